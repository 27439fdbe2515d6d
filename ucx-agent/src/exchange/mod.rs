//! Sending and fetching metadata, over NIXL's socket protocol or through etcd.
//!
//! Read `Exchange` here first: it picks the route. `socket` is NIXL's protocol, and `timed` gives
//! TCP calls a deadline. `etcd` has NIXL's keys, on top of `gateway` (etcd's calls), `etcd_text`
//! (parsing their replies) and `nixl_config` (where etcd is).

#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "etcd")]
mod etcd_text;
#[cfg(feature = "etcd")]
mod gateway;
#[cfg(feature = "etcd")]
mod nixl_config;
mod socket;
mod timed;

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

#[cfg(feature = "etcd")]
pub(crate) use self::nixl_config::etcd_settings;
use crate::config::AgentConfig;
use crate::descriptor::RegDescList;
use crate::error::{Error, ErrorKind, Result};
use crate::events::Events;
use crate::peers::Peers;
use crate::regions::LocalRegions;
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

/// A [`Via`] that can go to another thread.
pub(crate) struct OwnedVia(Option<SocketAddr>, Option<String>);

impl OwnedVia {
    pub fn new(via: Via) -> OwnedVia {
        match via {
            Via::Socket(address) => OwnedVia(Some(address), None),
            Via::Etcd => OwnedVia(None, None),
            Via::EtcdLabel(label) => OwnedVia(None, Some(label.to_owned())),
        }
    }

    pub fn get(&self) -> Via<'_> {
        self.0.map(Via::Socket).or(self.1.as_deref().map(Via::EtcdLabel)).unwrap_or(Via::Etcd)
    }
}

/// An agent's sockets and etcd state. Its threads hold it weakly, so that they end with the agent.
pub(crate) struct Exchange {
    config: AgentConfig,
    regions: Arc<LocalRegions>,
    peers: Arc<Peers>,
    events: Events,
    sockets: socket::Sockets,
    #[cfg(feature = "etcd")]
    etcd: etcd::Store,
}

/// The label under which NIXL keeps full metadata in etcd.
const FULL_LABEL: &str = "metadata";

impl Exchange {
    pub fn new(
        config: AgentConfig,
        regions: Arc<LocalRegions>,
        peers: Arc<Peers>,
        events: Events,
    ) -> Exchange {
        Exchange {
            config,
            regions,
            peers,
            events,
            sockets: Default::default(),
            #[cfg(feature = "etcd")]
            etcd: Default::default(),
        }
    }

    fn own_name(&self) -> &str {
        &self.regions.identity.name
    }

    pub fn listen(self: &Arc<Self>, address: impl ToSocketAddrs) -> Result<SocketAddr> {
        socket::listen(self, address)
    }

    pub fn send_partial(
        self: &Arc<Self>,
        regions: &RegDescList,
        with_connection: bool,
        via: Via,
    ) -> Result<()> {
        if matches!(via, Via::Etcd | Via::EtcdLabel(FULL_LABEL)) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "partial metadata would replace the full one in etcd; give it a `Via::EtcdLabel`",
            ));
        }
        self.send(&self.regions.partial_metadata(regions, with_connection)?, via)
    }

    pub fn send(self: &Arc<Self>, blob: &[u8], via: Via) -> Result<()> {
        match via {
            Via::Socket(address) => socket::send(self, address, Frame::Load(blob)),
            Via::Etcd => etcd::publish(self, FULL_LABEL, blob),
            Via::EtcdLabel(label) => etcd::publish(self, label, blob),
        }
    }

    pub fn fetch(self: &Arc<Self>, name: &str, via: Via) -> Result<()> {
        match via {
            Via::Socket(address) => {
                self.peers.load(&socket::fetch(self, address)?, Some(name), true).map(drop)
            }
            Via::Etcd => etcd::fetch(self, name, FULL_LABEL),
            Via::EtcdLabel(label) => etcd::fetch(self, name, label),
        }
    }

    pub fn withdraw(self: &Arc<Self>, via: Via) -> Result<()> {
        match via {
            Via::Socket(address) => socket::send(self, address, Frame::Invalidate(self.own_name())),
            Via::Etcd | Via::EtcdLabel(_) => etcd::withdraw(self),
        }
    }
}

#[cfg(not(feature = "etcd"))]
mod etcd {
    use crate::error::{Error, ErrorKind, Result};
    use crate::exchange::Exchange;

    pub fn withdraw(_: &Exchange) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "etcd needs the `etcd` feature of `ucx-agent`"))
    }

    pub fn publish(exchange: &Exchange, _label: &str, _blob: &[u8]) -> Result<()> {
        withdraw(exchange)
    }

    pub fn fetch(exchange: &Exchange, _name: &str, _label: &str) -> Result<()> {
        withdraw(exchange)
    }
}
