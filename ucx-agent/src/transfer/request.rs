//! Prepared lists and requests: transfers that are checked and merged, ready to post.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Transfers;
use super::plan::{Blocks, Plan, first_overlap};
use crate::descriptor::{DescList, StridedDescriptor, XferOp};
use crate::error::{Error, ErrorKind, Result};
use crate::identity::KeepAlive;
use crate::peers::{Peer, PeerRef, RemoteRegion};
use crate::regions::{LocalRegion, read_only};

/// A list whose blocks have been checked once, to pick from by index in many requests.
///
/// It keeps neither memory nor a peer alive.
pub struct XferDlistHandle {
    side: Side,
    agent: KeepAlive,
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
        let mut fields = f.debug_struct("XferDlistHandle");
        fields.field("agent", &self.agent.identity().name);
        if let Side::Remote(peer, _) = &self.side {
            fields.field("peer", &peer.name()).field("peer_is_gone", &peer.is_gone());
        }
        fields.field("len", &self.len()).finish_non_exhaustive()
    }
}

/// A transfer that can be [posted](crate::Agent::post_xfer_req) any number of times, also while it is
/// under way. Cloning is cheap.
///
/// It keeps neither memory nor a peer alive: posting fails once one of them is gone.
#[derive(Clone)]
#[must_use = "a request does nothing until it is posted"]
pub struct XferRequest {
    pub(super) op: XferOp,
    pub(super) plan: Arc<Plan<Weak<LocalRegion>, Weak<RemoteRegion>>>,
    pub(super) peer: PeerRef,
    pub(super) notification: Option<Arc<[u8]>>,
    pub(super) timeout: Option<Duration>,
    pub(super) agent: KeepAlive,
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

    /// The bytes that each transfer of it moves.
    pub fn total_bytes(&self) -> usize {
        self.plan.bytes
    }
}

impl fmt::Debug for XferRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("XferRequest")
            .field("op", &self.op)
            .field("peer", &self.peer.name())
            .field("peer_is_gone", &self.peer.is_gone())
            .field("bytes", &self.plan.bytes)
            .field("blocks", &self.plan.blocks)
            .field("notifies", &self.notification.is_some())
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

impl Transfers {
    pub fn prepare_local<D: Copy + Into<StridedDescriptor>>(
        &self,
        agent: KeepAlive,
        list: &DescList<D>,
    ) -> Result<XferDlistHandle> {
        let blocks = Blocks::resolve(
            list,
            &agent.identity().name,
            &self.regions.table.lock().by_extent,
            Arc::downgrade,
        )?;
        Ok(XferDlistHandle { side: Side::Local(blocks), agent })
    }

    pub fn prepare_remote<D: Copy + Into<StridedDescriptor>>(
        &self,
        agent: KeepAlive,
        name: &str,
        list: &DescList<D>,
    ) -> Result<XferDlistHandle> {
        let peer = self.peers.find(name)?;
        let blocks = Blocks::resolve(list, name, &peer.regions.lock().by_extent, Arc::downgrade)?;
        Ok(XferDlistHandle { side: Side::Remote(peer.downgrade(), blocks), agent })
    }

    pub fn pair(
        &self,
        op: XferOp,
        local: &XferDlistHandle,
        local_indices: impl ExactSizeIterator<Item = usize>,
        remote: &XferDlistHandle,
        remote_indices: impl ExactSizeIterator<Item = usize>,
    ) -> Result<XferRequest> {
        self.check_own(&local.agent).and(self.check_own(&remote.agent))?;
        let agent = local.agent.clone();
        let (Side::Local(local), Side::Remote(peer, remote)) = (&local.side, &remote.side) else {
            let message =
                "prepare the local list under the empty name, and the remote one under the peer's";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        let loaded = peer.get(&self.peers)?;
        let plan = Arc::new(Plan::new(local, local_indices, remote, remote_indices)?);
        check_destinations(op, &plan, &loaded)?;
        let peer = peer.clone();
        Ok(XferRequest { op, plan, peer, notification: None, timeout: None, agent })
    }

    pub(super) fn check_own(&self, agent: &KeepAlive) -> Result<()> {
        if agent.identity().incarnation != self.regions.identity.incarnation {
            let message = format!("another agent, {:?}, prepared this", agent.identity().name);
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }
}

/// Refuses a plan that would write read-only memory, or memory that it also reads. The paths copy
/// blocks in any order and many at once, so an overlap has no right result.
fn check_destinations(
    op: XferOp,
    plan: &Plan<Weak<LocalRegion>, Weak<RemoteRegion>>,
    peer: &Peer,
) -> Result<()> {
    let local: Option<Vec<_>> = plan.local.iter().map(Weak::upgrade).collect();
    let remote: Option<Vec<_>> = plan.remote.iter().map(Weak::upgrade).collect();
    // If a region is gone, posting the request will report that.
    let (Some(local), Some(remote)) = (local, remote) else { return Ok(()) };
    if op == XferOp::Read {
        local.iter().try_for_each(|local| local.check_writable())?;
    } else if let Some(region) = remote.iter().find(|remote| remote.is_read_only) {
        return Err(read_only(format_args!(
            "at {:#x} in agent {:?}",
            region.address(),
            peer.name()
        )));
    }
    if peer.in_this_process.is_none() {
        return Ok(());
    }
    let range = |start: usize, len| start..start + len;
    let here = |index: usize| range(local[index].extent.addr, local[index].extent.len);
    let there = |index: usize| range(remote[index].address() as usize, remote[index].region.len());
    let regions_overlap =
        first_overlap((0..local.len()).map(here).collect(), (0..remote.len()).map(there).collect());
    let overlap = regions_overlap.and_then(|_| {
        let (here, there) = plan
            .segments
            .iter()
            .map(|it| {
                (
                    range(here(it.local.region).start + it.local.offset, it.len),
                    range(there(it.remote.region).start + it.remote.offset, it.len),
                )
            })
            .unzip();
        first_overlap(here, there)
    });
    overlap.map_or(Ok(()), |address| {
        let message = format!("the request both reads and writes the bytes at {address:#x}: copy them through other memory");
        Err(Error::new(ErrorKind::InvalidInput, message))
    })
}
