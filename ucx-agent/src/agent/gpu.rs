//! GPU pools, and memory views for kernels.

use ucx::Shared;
use ucx_device::{Gpu, MemoryList};

use super::Agent;
use crate::descriptor::{DescList, MemType, XferDescList, XferDescriptor};
use crate::error::{Error, ErrorKind, Result};
use crate::ranges::{Extent, locate};
use crate::regions::{Exposed, RegistrationHandle};

/// Blocks that a GPU kernel can put from and to: a list of the `ucx-device` crate, which is a
/// kernel argument, keeps its memory alive, and says when a peer's loss has made it invalid.
///
/// It keeps its peers' connections open, also after their metadata is invalidated.
pub type MemView = MemoryList<Shared>;

/// A block in a view of several peers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteDescriptor {
    /// The block, in its agent's memory.
    pub range: XferDescriptor,
    /// The agent's name.
    pub agent: String,
}

/// The remote side of a view. `None` is a gap, which leaves its index unused.
pub type RemoteDescList = DescList<Option<RemoteDescriptor>>;

impl Agent {
    /// Allocates and registers `len` zeroed bytes on `gpu`, whose ordinal is their device id.
    ///
    /// A transfer of this memory starts once the work that was on `gpu`'s stream at its post is done.
    pub fn allocate_gpu(&self, gpu: &Gpu, len: usize) -> Result<RegistrationHandle> {
        let allocate = || Ok(Exposed::Gpu(gpu.expose(self.0.workers.stock.context(), len)?));
        self.0.regions.add_pool(self.keep_alive(), MemType::Vram, gpu.ordinal() as u64, allocate)
    }

    /// A view of this agent's blocks alone. Needs UCX 1.21; see [`prep_mem_view`](Self::prep_mem_view).
    pub fn prep_mem_view_local(&self, local: &XferDescList) -> Result<MemView> {
        self.prep_mem_view(local, &RemoteDescList::new(MemType::Vram))
    }

    /// A view of peers' blocks alone; see [`prep_mem_view`](Self::prep_mem_view).
    pub fn prep_mem_view_remote(&self, remote: &RemoteDescList) -> Result<MemView> {
        self.prep_mem_view(&XferDescList::new(MemType::Vram), remote)
    }

    /// A view of local and remote GPU blocks, for kernels on the
    /// [agent's GPU](crate::AgentConfig::gpu).
    ///
    /// It blocks until the wireup with each peer has ended, for at most
    /// [`AgentConfig::timeout`](crate::AgentConfig::timeout). UCX 1.20 allows one peer, no gaps,
    /// and no more local blocks than remote ones.
    pub fn prep_mem_view(&self, local: &XferDescList, remote: &RemoteDescList) -> Result<MemView> {
        let Some(gpu) = &self.0.config.gpu else {
            let message = "views need an agent that was made with `AgentConfig::gpu`";
            return Err(Error::new(ErrorKind::Config, message));
        };
        let mut view = gpu.list(&self.0.workers.stock).timeout(self.0.config.timeout);
        for (index, &desc) in local.iter().enumerate() {
            let block = Extent::new(local.mem_type(), desc);
            let (offset, found) =
                locate(&self.0.regions.table.lock().by_extent, index, &block, self.name())
                    .map(|(extent, found)| (block.addr - extent.addr, found.clone()))?;
            view = view.local(&found.region, offset, block.len);
        }
        for (index, desc) in remote.iter().enumerate() {
            let Some(RemoteDescriptor { range, agent }) = desc else {
                view = view.gap();
                continue;
            };
            let (peer, block) = (self.0.peers.find(agent)?, Extent::new(remote.mem_type(), *range));
            let (offset, found) = locate(&peer.regions.lock().by_extent, index, &block, agent)
                .map(|(extent, found)| (block.addr - extent.addr, found.clone()))?;
            view = view.remote(&found.region, offset, block.len);
        }
        Ok(view.build()?)
    }
}
