//! What cudarc does not offer safely: a missing driver as an error, and facts about pointers.

use std::ffi::c_void;
use std::fmt::Display;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cudarc::driver::sys::{
    self as cuda, CUpointer_attribute as Attribute, CUresult, CUstreamCaptureMode as CaptureMode,
};
use cudarc::driver::{CudaContext, DriverError, result};
use ucx::{Error, ErrorKind, MemoryType, Result};

/// cudarc panics in its first call if there is no driver.
pub(crate) fn require() -> Result<()> {
    static IS_PRESENT: OnceLock<bool> = OnceLock::new();
    // SAFETY: this loads the CUDA driver, whose initialisers have no preconditions.
    if *IS_PRESENT.get_or_init(|| unsafe { cuda::is_culib_present() }) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Unsupported,
        "no GPU: the CUDA driver (libcuda.so.1) was not found; install NVIDIA's driver, or add its \
         directory to LD_LIBRARY_PATH",
    ))
}

/// Turns the driver's error into one that names `action`.
pub(crate) fn failed(action: impl Display) -> impl FnOnce(DriverError) -> Error {
    move |error| {
        let (kind, cure) = match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => (ErrorKind::Exhausted, ""),
            CUresult::CUDA_ERROR_NO_DEVICE => {
                (ErrorKind::Unsupported, "; check nvidia-smi and CUDA_VISIBLE_DEVICES")
            }
            CUresult::CUDA_ERROR_STUB_LIBRARY => {
                (ErrorKind::Unsupported, "; install NVIDIA's driver in place of the toolkit's stub")
            }
            CUresult::CUDA_ERROR_INVALID_DEVICE => {
                (ErrorKind::InvalidInput, "; GPUs count from 0, among CUDA_VISIBLE_DEVICES")
            }
            _ => (ErrorKind::Other, ""),
        };
        let text = error.error_string().map_or("CUDA error".into(), |text| text.to_string_lossy());
        Error::new(kind, format!("{action}: {text} ({:?}){cure}", error.0))
    }
}

/// Makes `context` the thread's current one. cudarc's own call would instead give up on an error
/// that some destructor has left in the context.
pub(crate) fn bind(context: &CudaContext) -> Result<()> {
    // SAFETY: the handle is valid while `context` lives, and `keep` makes it live as long as the
    // process.
    unsafe { result::ctx::set_current(context.cu_ctx()) }
        .map_err(failed(format_args!("using GPU {}", context.ordinal())))
}

/// In any other mode, a thread's calls would spoil a graph that another thread is capturing.
pub(crate) const RELAXED: CaptureMode = CaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

/// Sets this thread's capture mode, and gives the one that it had.
pub(crate) fn exchange_capture_mode(mut mode: CaptureMode) -> Result<CaptureMode> {
    // SAFETY: this swaps the local with a setting of this thread's.
    let status = unsafe { cuda::cuThreadExchangeStreamCaptureMode(&mut mode) };
    status.result().map(|()| mode).map_err(failed("setting a thread's capture mode"))
}

/// Runs `calls` with `context` current, and then restores the thread's context and capture mode. It
/// is for threads that are not this crate's.
pub(crate) fn with_context<T>(
    context: &CudaContext,
    calls: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let mode = exchange_capture_mode(RELAXED)?;
    // SAFETY: the handle is valid while `context` lives, and it is popped below.
    let pushed = unsafe { cuda::cuCtxPushCurrent_v2(context.cu_ctx()) }.result();
    let pushed = pushed.map_err(failed(format_args!("using GPU {}", context.ordinal())));
    let outcome = pushed.and_then(|()| {
        let outcome = calls();
        // SAFETY: this takes off the context that was pushed above.
        _ = unsafe { cuda::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        outcome
    });
    exchange_capture_mode(mode).and(outcome)
}

/// Keeps `context` for the rest of the process, as CUDA's runtime does. Any UCX context that is
/// handed a buffer makes streams, events and mappings in it, and is not told when it ends.
pub(crate) fn keep(context: &Arc<CudaContext>) {
    static KEPT: Mutex<Vec<Arc<CudaContext>>> = Mutex::new(Vec::new());
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if !kept.contains(context) {
        kept.push(context.clone());
    }
}

/// The GPU allocation that an address lies in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    pub(crate) memory_type: MemoryType,
    pub(crate) ordinal: usize,
    /// The CUDA context that owns it. Virtual memory and stream-ordered pools have none.
    pub(crate) context: Option<usize>,
    /// No other allocation of this process ever has the same.
    id: u64,
}

impl Place {
    /// `None` for host memory, and for addresses that are not mapped.
    pub(crate) fn of(address: u64) -> Option<Place> {
        let (mut kind, mut is_managed, mut ordinal, mut id) = (0u32, 0u32, 0u32, 0u64);
        let mut context: cuda::CUcontext = ptr::null_mut();
        let queries: [(_, *mut c_void); 5] = [
            (Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut kind).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut is_managed).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID, (&raw mut id).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_CONTEXT, (&raw mut context).cast()),
        ];
        let (mut names, mut values) = (queries.map(|query| query.0), queries.map(|query| query.1));
        // SAFETY: each attribute has a local of its own type, and the driver takes any address.
        let status = unsafe {
            cuda::cuPointerGetAttributes(5, names.as_mut_ptr(), values.as_mut_ptr(), address)
        };
        if status.result().is_err() || kind != cuda::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 {
            return None;
        }
        let context = Some(context.expose_provenance()).filter(|&context| context != 0);
        // This is UCX's own rule. It takes a stream-ordered pool's memory for managed.
        let is_plain = is_managed == 0 && (context.is_some() || is_virtual(address));
        let memory_type = if is_plain { MemoryType::Cuda } else { MemoryType::CudaManaged };
        Some(Place { memory_type, ordinal: ordinal as usize, context, id })
    }
}

/// Whether `address` is mapped with CUDA's virtual memory calls, as PyTorch's expandable segments are.
fn is_virtual(address: u64) -> bool {
    let mut handle = 0;
    // SAFETY: the driver takes any address, and the reference that it adds is given back.
    unsafe {
        let pointer = ptr::without_provenance_mut(address as usize);
        let retained = cuda::cuMemRetainAllocationHandle(&mut handle, pointer).result();
        retained.inspect(|()| _ = cuda::cuMemRelease(handle)).is_ok()
    }
}

/// The addresses of the allocation that holds `address`, or of that handle's part of virtual memory.
/// It needs a current context.
pub(crate) fn allocation_at(address: u64) -> Result<Range<u64>> {
    let (mut base, mut size) = (0, 0);
    // SAFETY: the driver takes any address, and writes only the two locals.
    unsafe { cuda::cuMemGetAddressRange_v2(&mut base, &mut size, address) }
        .result()
        .map_err(failed(format_args!("finding the GPU allocation at {address:#x}")))?;
    Ok(base..base + size as u64)
}
