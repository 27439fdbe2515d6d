//! The agent's methods that send and fetch metadata.

use std::net::{SocketAddr, ToSocketAddrs};

use super::Agent;
use crate::descriptor::RegDescList;
use crate::error::Result;
use crate::exchange::Via;

/// These calls block, for at most [`AgentConfig::timeout`](crate::AgentConfig::timeout).
impl Agent {
    /// Serves NIXL's socket protocol on `address` alone, for the rest of the agent's life.
    /// Returns the address with its real port.
    ///
    /// Like NIXL's, the listener has no authentication, and metadata gives access to memory.
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<SocketAddr> {
        self.0.exchange.listen(address)
    }

    /// Whether the settings, the environment or NIXL's configuration file name an etcd. It does not
    /// try to reach it.
    #[cfg(feature = "etcd")]
    pub fn has_etcd(&self) -> bool {
        crate::exchange::etcd_settings(&self.0.config).is_ok()
    }

    /// Sends the full metadata. A socket's receiver does not acknowledge it.
    pub fn send_local_md(&self, via: Via) -> Result<()> {
        self.0.exchange.send(&self.get_local_md(), via)
    }

    /// Sends what [`get_local_partial_md`](Self::get_local_partial_md) returns. In etcd it needs
    /// a label of its own.
    pub fn send_local_partial_md(
        &self,
        regions: &RegDescList,
        with_connection: bool,
        via: Via,
    ) -> Result<()> {
        self.0.exchange.send_partial(regions, with_connection, via)
    }

    /// Fetches and loads the metadata of agent `name`, and returns once it is loaded.
    ///
    /// Full metadata is loaded as by [`reload_remote_md`](Self::reload_remote_md). In etcd, this
    /// waits for a key that is missing or that a dead agent left, and invalidates the peer when it
    /// withdraws its keys.
    pub fn fetch_remote_md(&self, name: &str, via: Via) -> Result<()> {
        self.0.exchange.fetch(name, via)
    }

    /// Tells a listener to forget this agent, or withdraws all of its keys from etcd.
    pub fn invalidate_local_md(&self, via: Via) -> Result<()> {
        self.0.exchange.withdraw(via)
    }
}
