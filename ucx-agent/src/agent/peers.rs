//! The agent's methods that give out its metadata, and load and forget that of peers.

use ucx::Transport;

use super::Agent;
use crate::descriptor::{MemType, RegDescList, XferDescList};
use crate::error::Result;
use crate::ranges::{Extent, covering};

impl Agent {
    /// The full metadata: how to reach this agent, and all its regions. Whoever has it can read
    /// and write this process's memory.
    pub fn get_local_md(&self) -> Vec<u8> {
        self.0.regions.full_metadata()
    }

    /// Metadata for some regions, which the list must name exactly.
    ///
    /// It says how to reach this agent if `with_connection` is set or the list is empty.
    pub fn get_local_partial_md(
        &self,
        list: &RegDescList,
        with_connection: bool,
    ) -> Result<Vec<u8>> {
        self.0.regions.partial_metadata(list, with_connection)
    }

    /// Loads full or partial metadata, connects, and returns the peer's name.
    ///
    /// More metadata for a known peer updates it on the same connection. Regions are added; those
    /// that one of our agents has deregistered by then are removed. Metadata from a new agent under
    /// a known name replaces the old one, whose requests become
    /// [`StalePeer`](crate::ErrorKind::StalePeer). Over RDMA that waits for the new agent's answer,
    /// and fails after about 6 s if it is gone.
    pub fn load_remote_md(&self, blob: &[u8]) -> Result<String> {
        Ok(self.0.peers.load(blob, None, false)?.name().to_owned())
    }

    /// As [`load_remote_md`](Self::load_remote_md), for metadata that you know to be full: regions
    /// that it lacks are removed. NIXL's own metadata does not say whether it is.
    pub fn reload_remote_md(&self, blob: &[u8]) -> Result<String> {
        Ok(self.0.peers.load(blob, None, true)?.name().to_owned())
    }

    /// Forgets a peer. Its requests become [`StalePeer`](crate::ErrorKind::StalePeer), and transfers under
    /// way have [`AgentConfig::timeout`](crate::AgentConfig::timeout) to end. The connections stay
    /// open while the peer lives, and serve again if it is loaded again.
    pub fn invalidate_remote_md(&self, name: &str) -> Result<()> {
        self.0.peers.invalidate_named(name)
    }

    /// Forgets every peer.
    pub fn invalidate_all_remotes(&self) {
        let others = self.0.peers.all().into_iter().filter(|peer| peer.name() != self.name());
        for peer in others {
            self.0.peers.invalidate(&peer);
        }
    }

    /// Whether the peer is loaded, and each of `blocks` lies in one of its regions.
    pub fn check_remote_metadata(&self, name: &str, blocks: Option<&XferDescList>) -> bool {
        let Ok(peer) = self.0.peers.find(name) else { return false };
        let regions = peer.regions.lock();
        blocks.is_none_or(|blocks| {
            let mut extents = blocks.iter().map(|&desc| Extent::new(blocks.mem_type(), desc));
            extents.all(|block| block.len == 0 || covering(&regions.by_extent, &block).is_some())
        })
    }

    /// A loaded peer's regions of one memory type, by device id and address.
    pub fn remote_regions(&self, name: &str, mem_type: MemType) -> Result<RegDescList> {
        let peer = self.0.peers.find(name)?;
        let regions = peer.regions.lock();
        let extents = regions.by_extent.keys().filter(|extent| extent.mem_type == mem_type);
        Ok(RegDescList::from_descs(mem_type, extents.map(|extent| extent.desc().into())))
    }

    /// The transports that UCX's puts and gets to a loaded peer can take.
    pub fn transfer_transports(&self, name: &str) -> Result<Vec<Transport>> {
        let peer = self.0.peers.find_for_messages(name)?;
        peer.stock.transports().map_err(|error| peer.explain(error))
    }

    /// Blocks until the connections to a loaded peer are up, for at most
    /// [`AgentConfig::timeout`](crate::AgentConfig::timeout). It is optional: without it, the first
    /// transfer waits for them.
    pub fn make_connection(&self, name: &str) -> Result<()> {
        let _span =
            tracing::debug_span!("make_connection", agent = self.name(), peer = name).entered();
        let peer = self.0.peers.find(name)?;
        let (stock, messages) = (peer.stock.flush(), peer.for_messages().flush());
        let both = async { stock.await.and(messages.await) };
        let connected = self.0.workers.stock.block_on_timeout(both, self.0.config.timeout);
        let connected = connected.and_then(|flushed| flushed).map_err(|error| peer.explain(error));
        connected.inspect_err(|error| tracing::debug!(%error, "connecting failed"))
    }
}
