//! A GPU, and UCX contexts that can use it.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, result, sys};
use ucx::{Context, ContextBuilder, Error, ErrorKind, Features, MemoryType, Region, Result};

use crate::calls;
use crate::driver::{self, Place};

/// A GPU, and the CUDA stream on which this crate's own copies run.
///
/// It is `Send + Sync`, and cloning it is cheap. As in cudarc, a call makes the GPU's CUDA context
/// the calling thread's current one. That context then lasts as long as the process.
#[derive(Clone, Debug)]
pub struct Gpu {
    stream: Arc<CudaStream>,
}

impl Gpu {
    /// Opens the GPU with this number, on its default stream.
    ///
    /// Without a CUDA driver or a GPU, the error is [`Unsupported`](ErrorKind::Unsupported).
    pub fn new(ordinal: usize) -> Result<Gpu> {
        driver::require()?;
        // cudarc would wrap a larger number around.
        let context = CudaContext::new(ordinal.min(i32::MAX as usize))
            .map_err(driver::failed(format_args!("opening GPU {ordinal}")))?;
        Ok(Gpu::from(context.default_stream()))
    }

    /// The GPU whose CUDA context is the calling thread's current one, such as a framework has set.
    ///
    /// Like [`new`](Self::new), it makes that GPU's primary context current, which is the one that
    /// CUDA's runtime and torch use.
    pub fn current() -> Option<Gpu> {
        driver::require().ok()?;
        result::ctx::get_current().ok()??;
        let mut ordinal = 0;
        // SAFETY: the driver is loaded, and writes one number.
        unsafe { sys::cuCtxGetDevice(&mut ordinal) }.result().ok()?;
        Gpu::new(ordinal.try_into().ok()?).ok()
    }

    /// The stream, for cudarc's copies and kernel launches.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// The GPU's number.
    pub fn ordinal(&self) -> usize {
        self.stream.context().ordinal()
    }

    /// A UCX context with default settings, for this GPU's memory, lists and counters. It fails if
    /// UCX has no CUDA support.
    pub fn context(&self) -> Result<Context> {
        let context = self.context_builder()?.build()?;
        self.join(&context).map(|()| context)
    }

    /// Starts such a context with settings of your own. Build it on this thread, before another GPU
    /// is used there: UCX takes the GPU that is current at that moment for its lists.
    ///
    /// If you replace its features, keep [`Features::DEVICE`].
    pub fn context_builder(&self) -> Result<ContextBuilder> {
        self.bind()?;
        let device = if calls::require().is_ok() { Features::DEVICE } else { Features::empty() };
        Ok(Context::builder().features(Features::default() | device))
    }

    pub(crate) fn bind(&self) -> Result<()> {
        driver::bind(self.stream.context())
    }

    /// Waits for the work that is queued on the stream. Copies of borrowed memory rely on this, so
    /// an error that cudarc has recorded earlier is reported only after the wait.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.bind()?;
        // SAFETY: the stream lives as long as `self`, and its context is current.
        unsafe { result::stream::synchronize(self.stream.cu_stream()) }
            .and_then(|()| self.stream.context().check_err())
            .map_err(driver::failed("waiting for a CUDA stream"))
    }

    /// Copies `bytes` to the GPU, after the work that is queued on the stream.
    ///
    /// # Safety
    ///
    /// `to` must be the address of that many bytes of GPU memory.
    pub(crate) unsafe fn copy_in(&self, to: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.bind()?;
        // SAFETY: the caller's promise, and the copy ends before the borrow does.
        unsafe { result::memcpy_htod_async(to, bytes, self.stream.cu_stream()) }
            .map_err(driver::failed("copying to the GPU"))?;
        self.synchronize()
    }

    /// Checks that `context` can use GPU memory, and makes this GPU the current one.
    pub(crate) fn join(&self, context: &Context) -> Result<()> {
        context.require_memory_type(MemoryType::Cuda)?;
        self.bind()
    }

    /// The address of `len` bytes at `offset` of `region`, which must be memory of this GPU that is
    /// exposed through `context`. `what` names the range in errors.
    pub(crate) fn locate(
        &self,
        context: &Context,
        region: &Region,
        offset: usize,
        len: usize,
        what: &str,
    ) -> Result<u64> {
        check_range(offset, len, region.len(), what)?;
        let start = region.as_ptr().addr() as u64;
        let fault = match Place::of(start).filter(|_| region.memory_type() != MemoryType::Host) {
            _ if region.is_empty() => "is in an empty region".to_owned(),
            None => "is host memory: take it from Gpu::expose".to_owned(),
            Some(place) if place.ordinal != self.ordinal() => {
                format!("is on GPU {}, not on GPU {}", place.ordinal, self.ordinal())
            }
            Some(_) if region.context() != context => {
                "is exposed through another context than the worker's: use expose_in".to_owned()
            }
            Some(_) => return Ok(start + offset as u64),
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("{what} {fault}")))
    }

    /// Allocates with plain `cuMemAlloc`. cudarc would take from a pool, whose memory UCX cannot
    /// share with other processes.
    pub(crate) fn allocate(&self, size: usize) -> Result<u64> {
        self.bind()?;
        // SAFETY: callers initialise the memory before they let anyone read it.
        unsafe { result::malloc_sync(size.max(1)) }.map_err(driver::failed(format_args!(
            "allocating {size} bytes on GPU {}",
            self.ordinal()
        )))
    }
}

/// The GPU of one of cudarc's streams, on that stream.
impl From<Arc<CudaStream>> for Gpu {
    fn from(stream: Arc<CudaStream>) -> Gpu {
        driver::keep(stream.context());
        Gpu { stream }
    }
}

/// Checks that `what`, of `len` bytes at `offset`, fits into a region of `size` bytes.
#[inline]
pub(crate) fn check_range(offset: usize, len: usize, size: usize, what: &str) -> Result<()> {
    if offset <= size && len <= size - offset {
        return Ok(());
    }
    let message = format!("{what}, {len} bytes at offset {offset}, overruns its region of {size}");
    Err(Error::new(ErrorKind::OutOfBounds, message))
}
