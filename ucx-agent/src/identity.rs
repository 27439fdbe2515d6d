//! Who an agent is, for its parts, which do not know the agent itself.

use std::sync::Arc;

use ucx::Address;

/// What an agent's metadata says of the agent.
pub(crate) struct Identity {
    pub name: String,
    /// A random number that tells this agent from earlier ones of its name.
    pub incarnation: u64,
    pub stock_address: Address,
    /// In `ucx`'s envelope, as requests and metadata carry it.
    pub native_address: Vec<u8>,
}

/// All that a handle may know of the agent that made it.
pub(crate) trait Maker: Send + Sync {
    fn identity(&self) -> &Identity;
}

/// How the handles that users hold keep their agent running. No part or task may have one, or the
/// agent would never end.
pub(crate) type KeepAlive = Arc<dyn Maker>;
