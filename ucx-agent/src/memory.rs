//! The agent's own memory.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, ptr};

use ucx::{Buffer, MemoryType, Region};

use crate::agent::Agent;
use crate::descriptor::{MemType, XferDescriptor};
use crate::error::{Error, ErrorKind, Result};
use crate::ranges::{Extent, Regions, fits};

#[derive(Clone)]
pub(crate) enum Exposed {
    /// Host memory, or GPU memory that something else owns.
    Plain(Region),
    #[cfg(feature = "cuda")]
    Gpu(ucx_device::GpuRegion),
}

impl Exposed {
    /// Waits for the work that is queued on a GPU pool, which UCX knows nothing of.
    pub fn prepare(&self) -> Result<()> {
        Ok(match self {
            Exposed::Plain(region) => region.prepare(),
            #[cfg(feature = "cuda")]
            Exposed::Gpu(region) => region.prepare(),
        }?)
    }
}

impl Deref for Exposed {
    type Target = Region;

    fn deref(&self) -> &Region {
        match self {
            Exposed::Plain(region) => region,
            #[cfg(feature = "cuda")]
            Exposed::Gpu(region) => region,
        }
    }
}

pub(crate) struct LocalRegion {
    pub id: u64,
    pub extent: Extent,
    pub region: Exposed,
    pub is_deregistered: AtomicBool,
}

#[derive(Default)]
pub(crate) struct LocalRegions {
    /// Empty regions are left out: they hold no block.
    pub by_extent: Regions<Arc<LocalRegion>>,
    pub by_id: HashMap<u64, Arc<LocalRegion>>,
    /// Counts registrations and deregistrations. A region's id is the count before its own.
    pub changes: u64,
    /// The key of every range that has ever been in metadata. A NIXL agent that meets a second key
    /// for a range refuses this agent's name for good.
    pub published: HashMap<Extent, Box<[u8]>>,
}

impl Agent {
    /// Allocates and registers `len` zeroed bytes of host memory, under device id 0.
    ///
    /// Our agents on the same host map such a pool, and copy to and from it directly.
    pub fn allocate(&self, len: usize) -> Result<RegistrationHandle> {
        self.add_pool(MemType::Dram, 0, || Ok(Exposed::Plain(self.0.stock.context().expose(len)?)))
    }

    /// Registers memory that something else owns, such as a tensor or a mapping.
    ///
    /// `owner` is dropped once the handle is, and no transfer of this agent uses the memory.
    /// Registering a range that was published before is [`InUse`](ErrorKind::InUse) if UCX now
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
        let region = unsafe { self.0.stock.context().expose_raw(bytes, mem_type.into(), owner) }?;
        self.add_region(mem_type, range.dev_id, &Exposed::Plain(region))
    }

    /// Registers what `allocate` gives, passing over ranges that were published under another key.
    pub(crate) fn add_pool(
        &self,
        mem_type: MemType,
        dev_id: u64,
        mut allocate: impl FnMut() -> Result<Exposed>,
    ) -> Result<RegistrationHandle> {
        let mut passed_over = Vec::new();
        loop {
            let region = allocate()?;
            match self.add_region(mem_type, dev_id, &region) {
                // While it is held, the allocator cannot offer it again.
                Err(error) if error.kind() == ErrorKind::InUse => passed_over.push(region),
                added => return added,
            }
        }
    }

    fn add_region(
        &self,
        mem_type: MemType,
        dev_id: u64,
        region: &Exposed,
    ) -> Result<RegistrationHandle> {
        let extent = Extent { mem_type, dev_id, addr: region.as_ptr().addr(), len: region.len() };
        let descriptor = region.descriptor();
        let mut regions = self.0.regions.lock();
        if regions.by_extent.contains_key(&extent) {
            let message = format!("the range ({extent}) is already registered");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        if regions.published.get(&extent).is_some_and(|key| **key != *descriptor.raw_key()) {
            return Err(Error::new(
                ErrorKind::InUse,
                format!(
                    "the range ({extent}) was published under another key, and NIXL refuses a \
                     second one: keep its first registration, or use other memory"
                ),
            ));
        }
        let (id, is_deregistered) = (regions.changes, AtomicBool::new(false));
        let local = Arc::new(LocalRegion { id, extent, region: region.clone(), is_deregistered });
        regions.changes += 1;
        if extent.len > 0 {
            regions.by_extent.insert(extent, local.clone());
            regions.by_id.insert(id, local.clone());
        }
        Ok(RegistrationHandle { local, agent: self.clone() })
    }
}

impl From<MemType> for MemoryType {
    fn from(mem_type: MemType) -> MemoryType {
        match mem_type {
            MemType::Dram => MemoryType::Host,
            MemType::Vram => MemoryType::Cuda,
        }
    }
}

/// A region of the agent's memory. Dropping it deregisters the region.
///
/// Transfers under way keep the memory alive, and later posts are refused. Peers are not stopped:
/// they learn of it from the next full metadata, and until then their writes can reach a later
/// pool of this agent that reuses the pages.
///
/// Peers may write at any time, so safe code copies in and out. A copy that overlaps a write sees
/// a mix of old and new bytes; order the two with a notification.
pub struct RegistrationHandle {
    pub(crate) local: Arc<LocalRegion>,
    agent: Agent,
}

impl RegistrationHandle {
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

    /// Copies the bytes at `offset` into `into`. GPU memory that something else owns has its
    /// owner's copies instead.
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
        let mut bytes = vec![0; len];
        self.read(offset, &mut bytes).map(|()| bytes)
    }

    /// Copies `bytes` to `offset`, for the same memory as [`read`](Self::read).
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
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

    /// The same as dropping the handle.
    pub fn deregister(self) {}
}

impl Drop for RegistrationHandle {
    fn drop(&mut self) {
        self.local.is_deregistered.store(true, Ordering::Release);
        let mut regions = self.agent.0.regions.lock();
        regions.by_extent.remove(&self.local.extent);
        regions.by_id.remove(&self.local.id);
        regions.changes += 1;
    }
}

impl fmt::Debug for RegistrationHandle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "RegistrationHandle({})", self.local.extent)
    }
}
