//! The agent's calls for metadata and notifications, all of which are the UCX backend's.

use ucx_agent::{DescList, ErrorKind, MemType, Notification};

use super::Agent;
use crate::backend::Backend;
use crate::error::{Result, Status};
use crate::list::List;
use crate::ucx::Route;
use crate::{RegDescriptor, XferDescriptor};

impl Agent {
    /// The full metadata.
    pub fn metadata(&self) -> Result<Vec<u8>> {
        Ok(self.require_ucx(&[], Status::InvalidParam)?.agent.get_local_md())
    }

    /// Metadata for some regions. An empty list gives only the way to reach this agent.
    pub fn partial_metadata(
        &self,
        list: &List<RegDescriptor>,
        with_connection: bool,
        backends: &[Backend],
    ) -> Result<Vec<u8>> {
        let agent = &self.require_ucx(backends, Status::Backend)?.agent;
        Ok(agent.get_local_partial_md(&for_metadata(list)?, with_connection)?)
    }

    /// Loads a peer's metadata, and returns its name.
    pub fn load_metadata(&self, blob: &[u8]) -> Result<String> {
        Ok(self.require_ucx(&[], Status::Backend)?.agent.load_remote_md(blob)?)
    }

    /// Forgets a peer, if it is known. It first gives notifications a moment to go out.
    pub fn forget_peer(&self, name: &str) -> Result<()> {
        if name == self.name {
            return Err(Status::InvalidParam.because("an agent cannot remove itself"));
        }
        match self.ucx_among(&[]).map(|ucx| ucx.forget_peer(name)) {
            Some(Err(error)) if error.kind() != ErrorKind::UnknownPeer => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Whether a peer is loaded, with regions that hold `blocks`.
    pub fn knows(&self, name: &str, blocks: &List<XferDescriptor>) -> bool {
        let (ucx, blocks) = (self.ucx_among(&[]), for_metadata(blocks).ok());
        ucx.zip(blocks)
            .is_some_and(|(ucx, blocks)| ucx.agent.check_remote_metadata(name, Some(&blocks)))
    }

    /// Blocks until the connection to a loaded peer is up.
    pub fn connect(&self, name: &str, backends: &[Backend]) -> Result<()> {
        Ok(self.require_ucx(backends, Status::NotFound)?.agent.make_connection(name)?)
    }

    /// Sends the full metadata. This and the next three return at once, and log a later failure.
    pub fn send_metadata(&self, route: Route) -> Result<()> {
        self.require_ucx(&[], Status::InvalidParam)?.send_metadata(route)
    }

    /// Sends what [`partial_metadata`](Self::partial_metadata) gives.
    pub fn send_partial_metadata(
        &self,
        list: &List<RegDescriptor>,
        with_connection: bool,
        backends: &[Backend],
        route: Route,
    ) -> Result<()> {
        let ucx = self.require_ucx(backends, Status::Backend)?;
        ucx.send_partial_metadata(for_metadata(list)?, with_connection, route)
    }

    /// Fetches and loads a peer's metadata.
    pub fn fetch_metadata(&self, name: &str, route: Route) -> Result<()> {
        self.require_ucx(&[], Status::InvalidParam)?.fetch_metadata(name, route)
    }

    /// Has a peer, or etcd, forget this agent.
    pub fn withdraw_metadata(&self, route: Route) -> Result<()> {
        self.require_ucx(&[], Status::InvalidParam)?.withdraw_metadata(route)
    }

    /// Sends a notification to a loaded peer, or to this agent.
    pub fn notify(&self, name: &str, message: &[u8], backends: &[Backend]) -> Result<()> {
        Ok(self.require_ucx(backends, Status::Backend)?.agent.send_notification(name, message)?)
    }

    /// Takes the notifications that have arrived.
    pub fn notifications(&self, backends: &[Backend]) -> Result<Vec<Notification>> {
        Ok(self.require_ucx(backends, Status::Backend)?.agent.get_notifications())
    }
}

/// The type of an empty list means nothing, so UCX need not have it.
fn for_metadata<D: Clone>(list: &List<D>) -> Result<DescList<D>> {
    if list.descs.is_empty() { Ok(DescList::new(MemType::Dram)) } else { list.for_ucx() }
}
