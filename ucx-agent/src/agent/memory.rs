//! The agent's methods that register memory.

use super::Agent;
use crate::descriptor::{MemType, XferDescriptor};
use crate::error::Result;
use crate::ranges::Extent;
use crate::regions::{Exposed, Kind, RegistrationHandle};

impl Agent {
    /// Allocates and registers `len` zeroed bytes of host memory, under device id 0.
    ///
    /// Our agents on the same host map such a pool, and copy to and from it directly.
    pub fn allocate(&self, len: usize) -> Result<RegistrationHandle> {
        let allocate = || Ok(Exposed::Plain(self.0.workers.stock.context().expose(len)?));
        self.0.regions.add_pool(self.keep_alive(), MemType::Dram, 0, allocate)
    }

    /// Registers memory that something else owns, such as a tensor or a mapping.
    ///
    /// `owner` is dropped once the handle is, and no transfer of this agent uses the memory.
    /// Registering exactly the same range again gives a second handle to the one region, which lasts,
    /// with its first owner, until both are dropped.
    ///
    /// UCX finds out which kind of GPU memory `Vram` is. The first region on a GPU blocks while the
    /// copy kernel is loaded there.
    ///
    /// # Safety
    ///
    /// `range` must be writable, initialised memory of `mem_type` (GPU memory for `Vram`), valid
    /// while `owner` lives. No Rust reference to a block may be alive while a transfer or a peer
    /// may write it. Deregistering does not stop a peer that has the metadata, so the memory may be
    /// freed or reused only once all peers have stopped.
    pub unsafe fn register_memory(
        &self,
        mem_type: MemType,
        range: XferDescriptor,
        owner: impl Send + Sync + 'static,
    ) -> Result<RegistrationHandle> {
        let (extent, context) = (Extent::new(mem_type, range), self.0.workers.stock.context());
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.0.regions.add_foreign(
                self.keep_alive(),
                context,
                extent,
                Kind::Writable,
                Box::new(owner),
            )
        }
    }

    /// As [`register_memory`](Self::register_memory), for memory that can only be a source, such as
    /// a file that is mapped for reading. A request that would write it is
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), here and at our agents.
    ///
    /// # Safety
    ///
    /// As for that call, but the memory need not be writable, and shared references to it may be
    /// alive. No peer may write it: NIXL does not know that it is read-only.
    pub unsafe fn register_read_only(
        &self,
        mem_type: MemType,
        range: XferDescriptor,
        owner: impl Send + Sync + 'static,
    ) -> Result<RegistrationHandle> {
        let (extent, context) = (Extent::new(mem_type, range), self.0.workers.stock.context());
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.0.regions.add_foreign(
                self.keep_alive(),
                context,
                extent,
                Kind::ReadOnly,
                Box::new(owner),
            )
        }
    }
}
