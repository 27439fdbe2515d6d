//! What `ucx-agent` needs beyond the public API. It may change in any release.

use std::num::NonZeroU32;
use std::{ptr, thread};

use cudarc::driver::sys as cuda;
use cudarc::driver::{DriverError, result};
use ucx::{Descriptor, Error, ErrorKind, Region, Result};

use super::pin::PinnedBytes;
pub use super::queued::QueuedWork;
use super::{Copier, Pending, Span};
use crate::driver::{self, Place, failed};
use crate::gpu::Gpu;
use crate::ipc::key::allocations_holding;

/// A copier for the GPU of that number. The caller's current CUDA context stays as it is.
pub fn open(ordinal: usize, multiprocessors: Option<NonZeroU32>) -> Result<Copier> {
    let open = move || Copier::start(&Gpu::new(ordinal)?, multiprocessors);
    let failed = |why| Error::new(ErrorKind::Exhausted, format!("opening GPU {ordinal}: {why}"));
    let opening = thread::Builder::new().spawn(open).map_err(|error| failed(error.to_string()))?;
    opening.join().map_err(|_| failed("the driver lacks a function of CUDA 12".to_owned()))?
}

/// The number of the GPU that holds `region`, if CUDA knows the memory.
pub fn gpu_of(region: &Region) -> Option<usize> {
    driver::require().ok()?;
    Place::of(region.as_ptr().addr() as u64).map(|place| place.ordinal)
}

/// The GPU that should copy between this process's host memory and a peer's GPU memory. A context
/// costs hundreds of megabytes, so a GPU whose context is open already is preferred to the GPU that
/// holds the memory.
pub fn gpu_to_reach(descriptor: &Descriptor) -> Result<usize> {
    driver::require()?;
    let (key, len) = (descriptor.raw_key(), descriptor.len() as u64);
    let owners =
        Vec::from_iter(allocations_holding(key, descriptor.address(), len).map(|it| it.gpu));
    let rank = |ordinal| -> Result<_, DriverError> {
        let device = result::device::get(ordinal)?;
        let (mut flags, mut is_open, mut uuid) = (0, 0, cuda::CUuuid { bytes: [0; 16] });
        // SAFETY: the device exists, and the driver writes only the locals.
        unsafe {
            cuda::cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_open).result()?;
            cuda::cuDeviceGetUuid(&mut uuid, device).result()?;
        }
        let is_owner = owners.contains(&uuid.bytes.map(|byte| byte.to_ne_bytes()[0]));
        Ok(((is_open != 0, is_owner), ordinal as usize))
    };
    let ranks: Result<Vec<_>, _> = result::init()
        .and_then(|()| result::device::get_count())
        .and_then(|count| (0..count).map(rank).collect());
    match ranks.map_err(failed("listing the GPUs"))?.into_iter().max() {
        Some((rank, ordinal)) if rank != (false, false) && !owners.is_empty() => Ok(ordinal),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            "no GPU of this process can map the peer's memory",
        )),
    }
}

/// Whether two regions of one peer lie in different allocations at overlapping addresses, so that the
/// peer has freed one. The driver refuses to map the other while that one is mapped.
pub fn displace_each_other(one: &Descriptor, other: &Descriptor) -> bool {
    let allocations = |it: &Descriptor| {
        let found = allocations_holding(it.raw_key(), it.address(), it.len() as u64);
        Vec::from_iter(found.map(|shared| (it.address() - shared.offset, shared)))
    };
    let others = allocations(other);
    allocations(one).iter().any(|(start, one)| {
        others.iter().any(|(other_start, other)| {
            let overlap = *start < other_start + other.size && *other_start < start + one.size;
            overlap && !one.handles.iter().any(|handle| other.handles.contains(handle))
        })
    })
}

/// Blocks until `copier` has unmapped the spans that were dropped before this call.
pub fn finish_unmapping(copier: &Copier) {
    _ = copier.setup.run(|| Ok(())).wait();
}

/// Whether `region` goes on past the allocation that it begins in, as virtual memory can.
pub fn has_several_allocations(copier: &Copier, region: &Region) -> Result<bool> {
    let (start, len) = (region.as_ptr().addr() as u64, region.len() as u64);
    copier.setup.run(move || Ok(driver::allocation_at(start)?.end < start + len)).wait()
}

/// Reaches a pool in this process's host memory, and pins it unless UCX has.
///
/// # Safety
///
/// `pool` must come from [`ucx::Context::expose`], and nothing but UCX may have pinned it.
pub unsafe fn reach_pool(copier: &Copier, pool: &Region) -> Pending<Span> {
    // SAFETY: the region keeps its writable pages, and UCX's registration of them with its pin.
    unsafe { copier.pin(pool.as_ptr(), pool.len(), pool.clone(), true) }
}

/// Allocates `len` zeroed bytes of pinned host memory, which every GPU's copier can use.
pub fn allocate_pinned(copier: &Copier, len: usize) -> Pending<Span> {
    let setup = copier.setup.clone();
    copier.setup.run(move || {
        let bytes = PinnedBytes::new(len)?;
        // SAFETY: the bytes are the span's alone.
        Ok(unsafe { Span::new(None, bytes.address(), len, setup.wrap_for_drop(bytes)) })
    })
}

/// Where the host finds a span from [`allocate_pinned`].
pub fn host_pointer(pinned: &Span) -> *mut u8 {
    ptr::with_exposed_provenance_mut(pinned.address_of(0, 0, "").unwrap_or_default() as usize)
}
