//! What the caller holds of a region.

use std::sync::Arc;
use std::{fmt, ptr};

use super::{Exposed, LocalRegion, LocalRegions, Owner};
use crate::descriptor::{MemType, XferDescriptor};
use crate::error::{Error, ErrorKind, Result};
use crate::identity::KeepAlive;
use crate::ranges::fits;

/// A region of the agent's memory. Dropping it deregisters the region.
///
/// Transfers under way keep the memory alive, and later posts are refused. Peers are not stopped:
/// they learn of it from the next metadata, and until then their writes can reach a later
/// pool of this agent that reuses the pages.
///
/// Peers may write at any time, so safe code copies in and out. A copy that overlaps a write sees
/// a mix of old and new bytes; order the two with a notification.
pub struct RegistrationHandle {
    local: Arc<LocalRegion>,
    /// Present if the range was registered already. The first owner is the region's.
    owner: Option<Owner>,
    regions: Arc<LocalRegions>,
    _agent: KeepAlive,
}

impl RegistrationHandle {
    pub(super) fn new(
        local: Arc<LocalRegion>,
        owner: Option<Owner>,
        regions: Arc<LocalRegions>,
        agent: KeepAlive,
    ) -> Self {
        RegistrationHandle { local, owner, regions, _agent: agent }
    }

    /// The first byte's address.
    pub fn addr(&self) -> usize {
        self.local.extent.addr
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.local.extent.len
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the memory is.
    pub fn mem_type(&self) -> MemType {
        self.local.extent.mem_type
    }

    /// The descriptor of the whole region.
    pub fn desc(&self) -> XferDescriptor {
        self.local.extent.desc()
    }

    /// The descriptor of `len` bytes at `offset`.
    pub fn block(&self, offset: usize, len: usize) -> Result<XferDescriptor> {
        if !fits(offset, len, self.len()) {
            let size = self.len();
            let message = format!("{len} bytes at offset {offset} do not fit a region of {size}");
            return Err(Error::new(ErrorKind::OutOfBounds, message));
        }
        Ok(XferDescriptor { addr: self.addr() + offset, len, ..self.desc() })
    }

    /// Copies the bytes at `offset` into `into`. For GPU memory that something else owns, use that
    /// owner's own calls to copy instead.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        Ok(match &self.local.region {
            Exposed::Plain(region) => region.read(offset, into),
            #[cfg(feature = "cuda")]
            Exposed::Gpu(region) => region.read(offset, into),
        }?)
    }

    /// A copy of the `len` bytes at `offset`, for the same memory as [`read`](Self::read).
    pub fn read_vec(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        self.block(offset, len)?;
        Ok(match &self.local.region {
            Exposed::Plain(region) => region.read_vec(offset, len),
            #[cfg(feature = "cuda")]
            Exposed::Gpu(region) => region.read_vec(offset, len),
        }?)
    }

    /// Copies `bytes` to `offset`, for the same memory as [`read`](Self::read).
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.local.check_writable()?;
        Ok(match &self.local.region {
            Exposed::Plain(region) => region.write(offset, bytes),
            #[cfg(feature = "cuda")]
            Exposed::Gpu(region) => region.write(offset, bytes),
        }?)
    }

    /// A block of host memory, without a copy.
    ///
    /// # Safety
    ///
    /// Nothing may write the block while the slice lives: no peer, transfer or thread.
    pub unsafe fn as_slice(&self, offset: usize, len: usize) -> Result<&[u8]> {
        // SAFETY: the block is in the region, which `self` holds; the rest is the caller's promise.
        self.host_block(offset, len).map(|block| unsafe { &*block })
    }

    /// A block of host memory, to fill without a copy.
    ///
    /// # Safety
    ///
    /// Nothing else may read or write the block while the slice lives: no peer, transfer or thread.
    #[allow(clippy::mut_from_ref, reason = "exclusive access is the caller's promise")]
    pub unsafe fn as_mut_slice(&self, offset: usize, len: usize) -> Result<&mut [u8]> {
        self.local.check_writable()?;
        // SAFETY: the block is in the region, which `self` holds; the rest is the caller's promise.
        self.host_block(offset, len).map(|block| unsafe { &mut *block })
    }

    fn host_block(&self, offset: usize, len: usize) -> Result<*mut [u8]> {
        self.block(offset, len)?;
        if self.mem_type() != MemType::Dram {
            let message = "GPU memory cannot be a slice: copy it, or pass its address to a kernel";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let start = self.local.region.as_ptr().wrapping_add(offset);
        Ok(ptr::slice_from_raw_parts_mut(if len == 0 { ptr::dangling_mut() } else { start }, len))
    }

    /// The memory of a pool from [`Agent::allocate_gpu`](crate::Agent::allocate_gpu), for cudarc's
    /// copies and as a kernel argument.
    #[cfg(feature = "cuda")]
    pub fn gpu_region(&self) -> Option<&ucx_device::GpuRegion> {
        match &self.local.region {
            Exposed::Gpu(region) => Some(region),
            Exposed::Plain(_) => None,
        }
    }

    /// The same as dropping the handle.
    pub fn deregister(self) {}
}

impl Drop for RegistrationHandle {
    fn drop(&mut self) {
        self.regions.remove(&self.local, self.owner.take());
    }
}

impl fmt::Debug for RegistrationHandle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("RegistrationHandle")
            .field("agent", &self.regions.identity.name)
            .field("kind", &self.local.kind)
            .field("mem_type", &self.mem_type())
            .field("dev_id", &self.local.extent.dev_id)
            .field("addr", &format_args!("{:#x}", self.addr()))
            .field("bytes", &self.len())
            .finish()
    }
}
