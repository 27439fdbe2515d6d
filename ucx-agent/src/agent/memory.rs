//! The agent's methods that register memory.

use std::ptr;
use std::sync::Arc;

use super::Agent;
use crate::descriptor::{MemType, XferDescriptor};
use crate::error::Result;
use crate::regions::{Exposed, LocalRegion, RegistrationHandle};

impl Agent {
    /// Allocates and registers `len` zeroed bytes of host memory, under device id 0.
    ///
    /// Our agents on the same host map such a pool, and copy to and from it directly.
    pub fn allocate(&self, len: usize) -> Result<RegistrationHandle> {
        let allocate = || Ok(Exposed::Plain(self.0.workers.stock.context().expose(len)?));
        Ok(self.handle_of(self.0.regions.add_pool(MemType::Dram, 0, allocate)?))
    }

    /// Registers memory that something else owns, such as a tensor or a mapping.
    ///
    /// `owner` is dropped once the handle is, and no transfer of this agent uses the memory.
    /// Registering a range that was published before is [`InUse`](crate::ErrorKind::InUse) if UCX now
    /// gives it another key, as RDMA cards and GPUs do, since NIXL cannot accept that.
    ///
    /// # Safety
    ///
    /// `range` must be writable, initialised memory of `mem_type` (CUDA memory for `Vram`), valid
    /// while `owner` lives. No Rust reference to a block may be alive while a transfer or a peer
    /// may write it. Deregistering does not stop a peer that has the metadata, so the memory may be
    /// freed or reused only once all peers have stopped.
    pub unsafe fn register_memory(
        &self,
        mem_type: MemType,
        range: XferDescriptor,
        owner: impl Send + Sync + 'static,
    ) -> Result<RegistrationHandle> {
        let bytes =
            ptr::slice_from_raw_parts_mut(ptr::with_exposed_provenance_mut(range.addr), range.len);
        // SAFETY: the caller's promise is the same.
        let region =
            unsafe { self.0.workers.stock.context().expose_raw(bytes, mem_type.into(), owner) }?;
        Ok(self.handle_of(self.0.regions.add(mem_type, range.dev_id, &Exposed::Plain(region))?))
    }

    pub(super) fn handle_of(&self, local: Arc<LocalRegion>) -> RegistrationHandle {
        RegistrationHandle::new(local, self.0.regions.clone(), self.keep_alive())
    }
}
