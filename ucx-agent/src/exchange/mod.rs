//! Sending and fetching metadata, over NIXL's socket protocol or through etcd.

#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "etcd")]
mod etcd_text;
#[cfg(feature = "etcd")]
mod gateway;
mod socket;
mod timed;

use std::net::{SocketAddr, ToSocketAddrs};

use crate::agent::Agent;
use crate::descriptor::RegDescList;
use crate::error::Result;
use crate::wire::Frame;

/// The way by which metadata travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Via<'a> {
    /// The listener of another agent, ours or NIXL's.
    Socket(SocketAddr),
    /// The etcd of [`AgentConfig::etcd`](crate::AgentConfig::etcd), under the label for full
    /// metadata. Needs the `etcd` feature.
    Etcd,
    /// The same etcd, under a label of the application's choice, for partial metadata.
    EtcdLabel(&'a str),
}

#[derive(Default)]
pub(crate) struct Exchange {
    sockets: socket::Sockets,
    #[cfg(feature = "etcd")]
    etcd: etcd::Store,
}

/// The label under which NIXL keeps full metadata in etcd.
const FULL_LABEL: &str = "metadata";

/// These calls block, for at most [`AgentConfig::timeout`](crate::AgentConfig::timeout).
impl Agent {
    /// Serves NIXL's socket protocol on `address` alone, for the rest of the agent's life.
    /// Returns the address with its real port.
    ///
    /// Like NIXL's, the listener has no authentication, and metadata gives access to memory.
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<SocketAddr> {
        socket::listen(self, address)
    }

    /// Sends the full metadata. A socket's receiver does not acknowledge it.
    pub fn send_local_md(&self, via: Via) -> Result<()> {
        self.send_md(&self.get_local_md(), via)
    }

    /// Sends what [`get_local_partial_md`](Self::get_local_partial_md) returns. In etcd it needs
    /// a label of its own.
    pub fn send_local_partial_md(
        &self,
        regions: &RegDescList,
        with_connection: bool,
        via: Via,
    ) -> Result<()> {
        if matches!(via, Via::Etcd | Via::EtcdLabel(FULL_LABEL)) {
            return Err(crate::Error::new(
                crate::ErrorKind::InvalidInput,
                "partial metadata would replace the full one in etcd; give it a `Via::EtcdLabel`",
            ));
        }
        self.send_md(&self.get_local_partial_md(regions, with_connection)?, via)
    }

    fn send_md(&self, blob: &[u8], via: Via) -> Result<()> {
        match via {
            Via::Socket(address) => socket::send(self, address, Frame::Load(blob)),
            Via::Etcd => etcd::publish(self, FULL_LABEL, blob),
            Via::EtcdLabel(label) => etcd::publish(self, label, blob),
        }
    }

    /// Fetches and loads the metadata of agent `name`, and returns once it is loaded.
    ///
    /// Full metadata is loaded as by [`reload_remote_md`](Self::reload_remote_md). In etcd, this
    /// waits for a missing key, and invalidates the peer when it withdraws its keys.
    pub fn fetch_remote_md(&self, name: &str, via: Via) -> Result<()> {
        match via {
            Via::Socket(address) => {
                self.load(&socket::fetch(self, address)?, Some(name), true).map(drop)
            }
            Via::Etcd => etcd::fetch(self, name, FULL_LABEL),
            Via::EtcdLabel(label) => etcd::fetch(self, name, label),
        }
    }

    /// Tells a listener to forget this agent, or withdraws all of its keys from etcd.
    pub fn invalidate_local_md(&self, via: Via) -> Result<()> {
        match via {
            Via::Socket(address) => socket::send(self, address, Frame::Invalidate(self.name())),
            Via::Etcd | Via::EtcdLabel(_) => etcd::withdraw(self),
        }
    }
}

#[cfg(not(feature = "etcd"))]
mod etcd {
    use crate::{Agent, Error, ErrorKind, Result};

    pub fn withdraw(_: &Agent) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "etcd needs the `etcd` feature of `ucx-agent`"))
    }

    pub fn publish(agent: &Agent, _label: &str, _blob: &[u8]) -> Result<()> {
        withdraw(agent)
    }

    pub fn fetch(agent: &Agent, _name: &str, _label: &str) -> Result<()> {
        withdraw(agent)
    }
}
