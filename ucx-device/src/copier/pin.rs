//! Host memory that kernels can use. Make and drop these with a GPU's context current.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self as cuda, CUpointer_attribute as Attribute, CUresult};
use ucx::Result;

use crate::driver::failed;

/// Zeroed bytes from the driver, which the host and every GPU know by the same address.
pub(super) struct PinnedBytes(usize);

impl PinnedBytes {
    pub(super) fn new(len: usize) -> Result<PinnedBytes> {
        let flags = cuda::CU_MEMHOSTALLOC_PORTABLE | cuda::CU_MEMHOSTALLOC_DEVICEMAP;
        let mut start = ptr::null_mut();
        // SAFETY: the driver writes only `start`, which then has `len` bytes that nobody else knows.
        unsafe {
            cuda::cuMemHostAlloc(&mut start, len, flags)
                .result()
                .map_err(failed(format_args!("allocating {len} bytes of pinned memory")))?;
            start.cast::<u8>().write_bytes(0, len);
        }
        Ok(PinnedBytes(start.expose_provenance()))
    }

    pub(super) fn address(&self) -> u64 {
        self.0 as u64
    }

    pub(super) fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

impl Drop for PinnedBytes {
    fn drop(&mut self) {
        // SAFETY: the bytes are this value's.
        _ = unsafe { cuda::cuMemFreeHost(self.as_ptr().cast()) };
    }
}

/// How many [`Pin`]s each range that we have pinned has, by its start and length. CUDA pins a range
/// once for all GPUs, and keeps no count.
fn our_pins() -> MutexGuard<'static, BTreeMap<(usize, usize), usize>> {
    static PINS: Mutex<BTreeMap<(usize, usize), usize>> = Mutex::new(BTreeMap::new());
    PINS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps memory pinned that something else allocated.
pub(super) struct Pin {
    start: usize,
    len: usize,
}

impl Pin {
    /// Gives `None` if something else has pinned the whole range, and so decides how long that lasts.
    ///
    /// # Safety
    ///
    /// The range must be writable host memory that stays mapped until the pin is dropped.
    pub(super) unsafe fn new(start: usize, len: usize) -> Result<Option<Pin>> {
        let mut pins = our_pins();
        if !pins.contains_key(&(start, len)) {
            let flags = cuda::CU_MEMHOSTREGISTER_PORTABLE | cuda::CU_MEMHOSTREGISTER_DEVICEMAP;
            // SAFETY: the caller's promise.
            match unsafe { cuda::cuMemHostRegister_v2(pointer(start), len, flags) }.result() {
                Err(DriverError(CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED))
                    if is_in_a_foreign_pin(start, len, &pins) =>
                {
                    return Ok(None);
                }
                pinned => {
                    pinned.map_err(failed(format_args!("pinning {len} bytes of host memory")))?
                }
            }
        }
        *pins.entry((start, len)).or_default() += 1;
        Ok(Some(Pin { start, len }))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let (mut pins, range) = (our_pins(), (self.start, self.len));
        match pins.remove(&range) {
            Some(count @ 2..) => _ = pins.insert(range, count - 1),
            // SAFETY: we pinned the range, and this was its last user.
            _ => _ = unsafe { cuda::cuMemHostUnregister(pointer(self.start)) },
        }
    }
}

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

fn is_in_a_foreign_pin(start: usize, len: usize, ours: &BTreeMap<(usize, usize), usize>) -> bool {
    let ask = |attribute| {
        let mut value = 0usize;
        // SAFETY: both attributes are one word, and the driver takes any address.
        let status = unsafe {
            cuda::cuPointerGetAttribute((&raw mut value).cast(), attribute, start as u64)
        };
        status.result().ok().map(|()| value)
    };
    let pin = ask(Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        .zip(ask(Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE));
    let overlaps = |&(other, size): &(usize, usize)| other < start + len && start < other + size;
    pin.is_some_and(|(base, size)| base <= start && start + len <= base + size)
        && !ours.keys().any(overlaps)
}

/// Where the current GPU's kernels find pinned memory.
pub(super) fn device_address(start: usize) -> Result<u64> {
    let mut address = 0;
    // SAFETY: the driver takes any address, and writes only the local.
    unsafe { cuda::cuMemHostGetDevicePointer_v2(&mut address, pointer(start), 0) }
        .result()
        .map_err(failed("mapping pinned memory for the GPU"))?;
    Ok(address)
}
