//! The agent's methods that prepare and post transfers.
//!
//! `Transfers`, in `transfer/`, does the work.

use super::Agent;
use crate::descriptor::{DescList, StridedDescriptor, XferDescList, XferOp};
use crate::error::Result;
use crate::transfer::{Transfer, XferDlistHandle, XferRequest};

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
        match name {
            "" => self.0.transfers.prepare_local(self.keep_alive(), list),
            _ => self.0.transfers.prepare_remote(self.keep_alive(), name, list),
        }
    }

    /// A request that pairs the blocks of two prepared lists by index. Pairs that follow each other
    /// on both sides are merged.
    ///
    /// Within one process, a source that overlaps a destination is
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput).
    pub fn make_xfer_req(
        &self,
        op: XferOp,
        local: &XferDlistHandle,
        local_indices: &[usize],
        remote: &XferDlistHandle,
        remote_indices: &[usize],
    ) -> Result<XferRequest> {
        let (here, there) = (local_indices.iter().copied(), remote_indices.iter().copied());
        self.0.transfers.pair(op, local, here, remote, there)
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
        let remote = self.0.transfers.prepare_remote(self.keep_alive(), peer, remote)?;
        let local = self.0.transfers.prepare_local(self.keep_alive(), local)?;
        self.0.transfers.pair(op, &local, 0..local.len(), &remote, 0..remote.len())
    }

    /// Starts a transfer. It goes on by itself, also if the [`Transfer`] is dropped.
    ///
    /// This does not block. A copy of up to 512 KiB between host memory on one host may have ended
    /// when it returns.
    pub fn post_xfer_req(&self, request: &XferRequest) -> Result<Transfer> {
        self.0.transfers.post(request)
    }
}
