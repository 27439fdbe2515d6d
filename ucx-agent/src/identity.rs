//! An agent's name and addresses. Its parts and handles use these instead of the `Agent` itself.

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
pub(crate) trait HasIdentity: Send + Sync {
    fn identity(&self) -> &Identity;
}

/// A strong reference to the agent, held by each handle that a user has. No part or task may hold
/// one: the agent owns those, so the cycle would keep it alive for ever.
pub(crate) type KeepAlive = Arc<dyn HasIdentity>;
