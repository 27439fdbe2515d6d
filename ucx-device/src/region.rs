//! GPU memory that peers may read and write.

use std::ops::{Deref, RangeBounds};
use std::sync::Arc;
use std::{fmt, ptr};

use bytemuck::Pod;
use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs, PushKernelArg, SyncOnDrop, result,
};
use ucx::{Buffer, BufferMut, Context, MemoryType, Region, Registration, Result, Slice};

use crate::buffer::GpuBuffer;
use crate::buffer::zeroes;
use crate::driver;
use crate::gpu::{Gpu, check_range};
use crate::pool::Pool;

impl Gpu {
    /// Allocates `len` zeroed bytes on this GPU that the peers of `context` may read and write.
    pub fn expose(&self, context: &Context, len: usize) -> Result<GpuRegion> {
        self.join(context)?;
        let (address, lease) = Pool::of(context).take(self, len)?;
        // SAFETY: the lease covers `len` bytes at `address`, and nothing else uses them.
        unsafe { result::memset_d8_async(address, 0, len, self.stream().cu_stream()) }
            .map_err(driver::failed("zeroing GPU memory"))?;
        self.synchronize()?;
        let start = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the bytes are initialised GPU memory, to which no reference can exist, and the
        // pool keeps them for later regions until the context has no worker left.
        let region = unsafe {
            context.expose_raw(ptr::slice_from_raw_parts_mut(start, len), MemoryType::Cuda, lease)
        }?;
        Ok(GpuRegion { region, address, gpu: self.clone() })
    }
}

impl<T: Pod> GpuBuffer<T> {
    /// Lets the peers of `context` read and write this memory. The region frees it.
    ///
    /// A peer's [list](crate::MemoryList) cannot point at memory from cudarc's pool.
    ///
    /// # Safety
    ///
    /// A peer that has the descriptor can write even after the region is dropped. So its last clone
    /// may be dropped only once all peers have stopped.
    pub unsafe fn expose(mut self, context: &Context) -> Result<GpuRegion> {
        let (gpu, memory_type) = (self.gpu().clone(), self.memory_type());
        gpu.join(context)?;
        self.prepare()?;
        let bytes = self.space();
        // SAFETY: the buffer owns the bytes, to which no reference can exist. Late writes are the
        // caller's promise.
        let region = unsafe { context.expose_raw(bytes, memory_type, self) }?;
        Ok(GpuRegion { region, address: bytes.addr() as u64, gpu })
    }
}

/// A [`Region`] in GPU memory, from [`Gpu::expose`]. It dereferences to one, for its
/// [`descriptor`](Region::descriptor) and for lists and counters.
///
/// It is also a buffer for operations, a kernel argument (a device pointer), and a source or target
/// of cudarc's copies. Operations, [`read`](Self::read) and [`write`](Self::write) wait for the
/// work on its [`Gpu`]'s stream. Nothing waits for a kernel on another stream, and a peer's access
/// waits for nothing. Clones share the memory.
///
/// Dropping it does not stop peers. The memory stays allocated for later regions of the same
/// context, which a late write can reach, and is freed with that context.
#[derive(Clone)]
pub struct GpuRegion {
    region: Region,
    /// A kernel argument is passed by reference.
    address: u64,
    gpu: Gpu,
}

impl GpuRegion {
    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.region.len()
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.region.is_empty()
    }

    /// Copies the bytes at `offset` into `into`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let from = self.address_of(offset, into.len())?;
        // SAFETY: both ranges are valid, and the copy ends before the borrow does.
        unsafe { result::memcpy_dtoh_async(into, from, self.gpu.stream().cu_stream()) }
            .map_err(driver::failed("copying from the GPU"))?;
        self.gpu.synchronize()
    }

    /// A copy of the `len` bytes at `offset`.
    pub fn read_vec(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        self.address_of(offset, len)?;
        let mut bytes = zeroes(len)?;
        self.read(offset, &mut bytes).map(|()| bytes)
    }

    /// Copies `bytes` to `offset`. They are there for peers when this returns.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.address_of(offset, bytes.len())?;
        // SAFETY: the range lies in the region.
        unsafe { self.gpu.copy_in(to, bytes) }
    }

    /// A part of the region, as a buffer for operations.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<GpuRegion>> {
        Ok(Slice::new(self.clone(), range)?)
    }

    /// Exposes the same memory through a second context too, under a descriptor of its own.
    pub fn expose_in(&self, context: &Context) -> Result<GpuRegion> {
        self.gpu.join(context)?;
        Ok(GpuRegion { region: self.region.expose_in(context)?, ..self.clone() })
    }

    fn address_of(&self, offset: usize, len: usize) -> Result<u64> {
        check_range(offset, len, self.len(), "the copy")?;
        self.gpu.bind().map(|()| self.address + offset as u64)
    }

    /// Orders a copy on `stream` with the region's own stream, before and after.
    fn lend<'a>(&self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        let is_other = stream != &**self.gpu.stream();
        if is_other {
            stream.context().record_err(stream.join(self.gpu.stream()));
        }
        (self.address, SyncOnDrop::Sync(is_other.then_some(stream)))
    }
}

impl Deref for GpuRegion {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}

// SAFETY: the memory is the inner region's, which never changes.
unsafe impl Buffer for GpuRegion {
    fn contents(&self) -> *const [u8] {
        self.region.contents()
    }

    fn memory_type(&self) -> MemoryType {
        self.region.memory_type()
    }

    fn prepare(&self) -> Result<()> {
        self.gpu.synchronize()
    }

    fn registration(&self) -> Option<&Registration> {
        self.region.registration()
    }
}

// SAFETY: as for `Buffer`.
unsafe impl BufferMut for GpuRegion {
    fn space(&mut self) -> *mut [u8] {
        self.region.space()
    }

    fn write_from_host(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.write(offset, bytes)
    }
}

impl DeviceSlice<u8> for GpuRegion {
    fn len(&self) -> usize {
        self.region.len()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.gpu.stream()
    }
}

impl DevicePtr<u8> for GpuRegion {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.lend(stream)
    }
}

impl DevicePtrMut<u8> for GpuRegion {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.lend(stream)
    }
}

// SAFETY: the argument is a device pointer, stored in a region that outlives the launch call.
unsafe impl<'a, 'b: 'a> PushKernelArg<&'b GpuRegion> for LaunchArgs<'a> {
    fn arg(&mut self, region: &'b GpuRegion) -> &mut Self {
        self.arg(&region.address)
    }
}

impl fmt::Debug for GpuRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, ordinal) = (self.len(), self.gpu.ordinal());
        write!(f, "GpuRegion({size} bytes at {:#x} on GPU {ordinal})", self.address)
    }
}
