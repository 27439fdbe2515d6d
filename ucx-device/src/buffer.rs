//! GPU memory that operations can own.

use std::ops::Deref;
use std::{fmt, ptr};

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaViewMut, DevicePtr, DevicePtrMut, DeviceRepr};
use ucx::{Buffer, BufferMut, Error, ErrorKind, MemoryType, Result};

use crate::driver::{self, Place};
use crate::gpu::{Gpu, check_range};

impl Gpu {
    /// Allocates a buffer of `len` zeroed elements.
    pub fn alloc<T: Pod + DeviceRepr>(&self, len: usize) -> Result<GpuBuffer<T>> {
        let mut buffer = self.uninitialized::<T>(len)?;
        let size = buffer.num_bytes();
        // SAFETY: the bytes are plain data, and all of the slice's.
        if let Some(mut bytes) = unsafe { buffer.slice.transmute_mut::<u8>(size) } {
            self.stream().memset_zeros(&mut bytes).map_err(driver::failed("zeroing GPU memory"))?;
        }
        Ok(buffer)
    }

    /// Allocates a buffer that holds a copy of `values`.
    pub fn upload<T: Pod + DeviceRepr>(&self, values: &[T]) -> Result<GpuBuffer<T>> {
        let mut buffer = self.uninitialized(values.len())?;
        buffer.write_from_host(0, bytemuck::cast_slice(values)).map(|()| buffer)
    }

    fn uninitialized<T: Pod>(&self, len: usize) -> Result<GpuBuffer<T>> {
        let size = len.checked_mul(size_of::<T>()).ok_or_else(|| {
            Error::new(ErrorKind::Exhausted, format!("{len} elements are more than any GPU holds"))
        })?;
        let address = self.allocate(size)?;
        // SAFETY: the allocation has `len` elements and no other owner. CUDA lets the slice free it
        // in stream order.
        Ok(GpuBuffer::from(unsafe { self.stream().upgrade_device_ptr::<T>(address, len) }))
    }
}

/// GPU memory to send from and receive into, wherever the `ucx` crate takes a buffer.
///
/// It comes from [`Gpu::alloc`] or [`Gpu::upload`], or wraps one of cudarc's own slices:
///
/// ```no_run
/// # fn run(gpu: ucx_device::Gpu, peer: ucx::Endpoint) -> Result<(), Box<dyn std::error::Error>> {
/// # use ucx_device::GpuBuffer;
/// let slice = gpu.stream().clone_htod(&[1.0f32, 2.0])?;
/// let slice = peer.tag_send(7, GpuBuffer::from(slice)).wait()?.into_inner();
/// # Ok(())
/// # }
/// ```
///
/// Posting an operation first blocks until the work queued on the buffer's stream has finished, and
/// that which cudarc has queued for it on other streams.
///
/// Its length is fixed: a receive fills the front, and reports how many bytes. The elements are
/// [`Pod`] because a peer may send any bytes.
///
/// cudarc allocates from a pool where the GPU has one. UCX moves such memory between processes
/// through staging copies, and that of [`Gpu::alloc`] directly.
pub struct GpuBuffer<T = u8> {
    /// It comes first, so that it is dropped before the slice.
    gpu: BindOnDrop,
    slice: CudaSlice<T>,
    address: u64,
    memory_type: MemoryType,
}

/// cudarc frees a slice in whichever CUDA context is current. A progress thread, which drops the
/// buffers of abandoned requests, has none.
struct BindOnDrop(Gpu);

impl Drop for BindOnDrop {
    fn drop(&mut self) {
        _ = self.0.bind();
    }
}

impl<T> GpuBuffer<T> {
    /// The memory, for cudarc's calls and kernels that write it.
    pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.slice.as_view_mut()
    }

    /// The slice itself.
    pub fn into_inner(self) -> CudaSlice<T> {
        self.slice
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu.0
    }

    fn bytes(&self) -> *mut [u8] {
        let start = ptr::with_exposed_provenance_mut(self.address as usize);
        ptr::slice_from_raw_parts_mut(start, self.slice.num_bytes())
    }
}

impl<T: Pod + DeviceRepr> GpuBuffer<T> {
    /// Copies the elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = zeroes(self.slice.len())?;
        let copied = self.slice.stream().memcpy_dtoh(&self.slice, &mut values);
        copied.map_err(driver::failed("copying from the GPU"))?;
        self.gpu().synchronize().map(|()| values)
    }
}

impl<T: Pod> From<CudaSlice<T>> for GpuBuffer<T> {
    fn from(slice: CudaSlice<T>) -> Self {
        let gpu = BindOnDrop(Gpu::from(slice.stream().clone()));
        // cudarc records an event here, which on the default stream needs a current context.
        _ = gpu.0.bind();
        let address = slice.device_ptr(slice.stream()).0;
        let memory_type = Place::of(address).map_or(MemoryType::Cuda, |place| place.memory_type);
        GpuBuffer { gpu, slice, address, memory_type }
    }
}

/// The memory, for cudarc's calls and kernels that read it.
impl<T> Deref for GpuBuffer<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.slice
    }
}

// SAFETY: the slice owns its allocation, and cannot be replaced while it is wrapped. The host
// never reads the bytes as anything but plain data.
unsafe impl<T: Pod> Buffer for GpuBuffer<T> {
    fn contents(&self) -> *const [u8] {
        self.bytes()
    }

    fn memory_type(&self) -> MemoryType {
        self.memory_type
    }

    fn prepare(&self) -> Result<()> {
        self.gpu().bind()?;
        // This makes the slice's own stream wait for writes on others.
        drop(self.slice.device_ptr(self.slice.stream()));
        self.gpu().synchronize()
    }
}

// SAFETY: the space is the contents, and any bytes are valid elements.
unsafe impl<T: Pod> BufferMut for GpuBuffer<T> {
    fn space(&mut self) -> *mut [u8] {
        let stream = self.slice.stream().clone();
        // Reads on other streams must end too, and cudarc waits for those only through `&mut`.
        if stream.context().is_managing_stream_synchronization() {
            drop(self.slice.device_ptr_mut(&stream));
            stream.context().record_err(stream.synchronize());
        }
        self.bytes()
    }

    fn write_from_host(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        check_range(offset, bytes.len(), self.slice.num_bytes(), "the copy")?;
        // SAFETY: the range lies in the slice.
        unsafe { self.gpu().copy_in(self.address + offset as u64, bytes) }
    }
}

impl<T> fmt::Debug for GpuBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, ordinal) = (self.slice.num_bytes(), self.slice.ordinal());
        write!(f, "GpuBuffer({size} bytes at {:#x} on GPU {ordinal})", self.address)
    }
}

/// Host memory for a copy of GPU memory, which can be the larger of the two. `vec!` would abort.
pub(crate) fn zeroes<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| {
        let bytes = len.saturating_mul(size_of::<T>());
        Error::new(ErrorKind::Exhausted, format!("there is no host memory for {bytes} bytes"))
    })
}
