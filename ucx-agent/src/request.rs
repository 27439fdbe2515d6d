//! Prepared lists and requests: transfers that are checked and merged, ready to post.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::agent::Agent;
use crate::descriptor::{DescList, StridedDescriptor, XferDescList};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::LocalRegion;
use crate::peer::{PeerRef, RemoteRegion};
use crate::plan::{Blocks, Plan};

/// The direction of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum XferOp {
    /// From the peer's memory into this agent's.
    Read,
    /// From this agent's memory into the peer's.
    Write,
}

/// A list whose blocks have been checked once, to pick from by index in many requests.
///
/// It keeps neither memory nor a peer alive.
pub struct XferDlistHandle {
    side: Side,
    agent: Agent,
}

enum Side {
    Local(Blocks<Weak<LocalRegion>>),
    Remote(PeerRef, Blocks<Weak<RemoteRegion>>),
}

impl XferDlistHandle {
    /// The number of blocks.
    pub fn len(&self) -> usize {
        match &self.side {
            Side::Local(blocks) => blocks.count(),
            Side::Remote(_, blocks) => blocks.count(),
        }
    }

    /// Whether there are no blocks.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl fmt::Debug for XferDlistHandle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("XferDlistHandle").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// A transfer that can be [posted](Agent::post_xfer_req) any number of times, also while it is
/// under way. Cloning is cheap.
///
/// It keeps neither memory nor a peer alive: posting fails once one of them is gone.
#[derive(Clone)]
#[must_use = "a request does nothing until it is posted"]
pub struct XferRequest {
    pub(crate) op: XferOp,
    pub(crate) plan: Arc<Plan<Weak<LocalRegion>, Weak<RemoteRegion>>>,
    pub(crate) peer: PeerRef,
    pub(crate) notification: Option<Arc<[u8]>>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) agent: Agent,
}

impl XferRequest {
    /// Sends `message` to the peer once all data has arrived, whether or not anyone polls. A
    /// transfer that fails sends nothing.
    pub fn with_notification(self, message: &[u8]) -> Self {
        XferRequest { notification: Some(message.into()), ..self }
    }

    /// Fails each transfer that has not ended `timeout` after its post, and stops it as
    /// [`Transfer::cancel`](crate::Transfer::cancel) does.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        XferRequest { timeout: Some(timeout), ..self }
    }
}

impl fmt::Debug for XferRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("XferRequest")
            .field("op", &self.op)
            .field("peer", &self.peer.name())
            .field("bytes", &self.plan.bytes)
            .finish_non_exhaustive()
    }
}

impl Agent {
    /// Checks a plain or a strided list against the regions of agent `name`.
    ///
    /// The empty name makes the local side of requests. This agent's own name makes a remote side,
    /// for transfers within the agent.
    pub fn prepare_xfer_dlist<D: Copy + Into<StridedDescriptor>>(
        &self,
        name: &str,
        list: &DescList<D>,
    ) -> Result<XferDlistHandle> {
        if !name.is_empty() {
            return self.prepare_remote(name, list);
        }
        let regions = self.0.regions.lock();
        let blocks = Blocks::resolve(list, self.name(), &regions.by_extent, Arc::downgrade)?;
        Ok(XferDlistHandle { side: Side::Local(blocks), agent: self.clone() })
    }

    fn prepare_remote<D: Copy + Into<StridedDescriptor>>(
        &self,
        name: &str,
        list: &DescList<D>,
    ) -> Result<XferDlistHandle> {
        let peer = self.peer(name)?;
        let blocks = Blocks::resolve(list, name, &peer.regions.lock().by_extent, Arc::downgrade)?;
        Ok(XferDlistHandle { side: Side::Remote(peer.downgrade(), blocks), agent: self.clone() })
    }

    /// A request that pairs the blocks of two prepared lists by index. Pairs that follow each other
    /// on both sides are merged.
    pub fn make_xfer_req(
        &self,
        op: XferOp,
        local: &XferDlistHandle,
        local_indices: &[usize],
        remote: &XferDlistHandle,
        remote_indices: &[usize],
    ) -> Result<XferRequest> {
        self.pair(op, local, local_indices.iter().copied(), remote, remote_indices.iter().copied())
    }

    /// A request that pairs the blocks of two plain lists in order. Pairs that follow each other on
    /// both sides are merged.
    pub fn create_xfer_req(
        &self,
        op: XferOp,
        local: &XferDescList,
        remote: &XferDescList,
        peer: &str,
    ) -> Result<XferRequest> {
        let (remote, local) =
            (self.prepare_remote(peer, remote)?, self.prepare_xfer_dlist("", local)?);
        self.pair(op, &local, 0..local.len(), &remote, 0..remote.len())
    }

    fn pair(
        &self,
        op: XferOp,
        local: &XferDlistHandle,
        local_indices: impl ExactSizeIterator<Item = usize>,
        remote: &XferDlistHandle,
        remote_indices: impl ExactSizeIterator<Item = usize>,
    ) -> Result<XferRequest> {
        self.check_own(&local.agent).and(self.check_own(&remote.agent))?;
        let (Side::Local(local), Side::Remote(peer, remote)) = (&local.side, &remote.side) else {
            let message =
                "prepare the local list under the empty name, and the remote one under the peer's";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        peer.get(self)?;
        let plan = Arc::new(Plan::new(local, local_indices, remote, remote_indices)?);
        let (peer, agent) = (peer.clone(), self.clone());
        Ok(XferRequest { op, plan, peer, notification: None, timeout: None, agent })
    }

    pub(crate) fn check_own(&self, maker: &Agent) -> Result<()> {
        if !Arc::ptr_eq(&self.0, &maker.0) {
            let message = format!("another agent, {:?}, prepared this", maker.name());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }
}
