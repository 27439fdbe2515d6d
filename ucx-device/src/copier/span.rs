//! Memory that the copy kernel can use, and how each kind of memory becomes such.
//!
//! To *reach* a region is to make its span. That checks GPU memory of this process, maps a peer's,
//! and pins host memory.

use std::sync::Arc;
use std::{fmt, ptr};

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self as cuda, CUresult};
use ucx::{
    Descriptor, Error, ErrorKind, Mapping, Region, RemoteRegion, Result, Shared, Threading, Version,
};

use super::pin::{Pin, device_address};
use super::{Copier, Pending};
use crate::driver::{Place, allocation_at, failed};
use crate::gpu::{Gpu, check_range};
use crate::ipc::Reference;
use crate::ipc::key::allocations_holding;

/// A region as one GPU's [`Copier`] reaches it. It keeps the memory, or its mapping, alive, also
/// after its peer is gone. Cloning is cheap.
#[derive(Clone)]
pub struct Span(Arc<Inner<dyn Send + Sync>>);

struct Inner<K: ?Sized> {
    address: u64,
    len: usize,
    /// The CUDA context whose kernels may use the address, or `None` for all.
    context: Option<usize>,
    _keeper: K,
}

fn context_of(gpu: &Gpu) -> usize {
    gpu.stream().context().cu_ctx().addr()
}

impl Span {
    /// # Safety
    ///
    /// While `keeper` lives, the kernels of `gpu`, or without one those of every GPU, must be able
    /// to use the `len` bytes at `address`, and no Rust reference to them may be alive during a copy.
    pub(super) unsafe fn new(
        gpu: Option<&Gpu>,
        address: u64,
        len: usize,
        keeper: impl Send + Sync + 'static,
    ) -> Span {
        Span(Arc::new(Inner { address, len, context: gpu.map(context_of), _keeper: keeper }))
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(super) fn address_of(&self, offset: usize, len: usize, what: &str) -> Result<u64> {
        check_range(offset, len, self.0.len, what).map(|()| self.0.address + offset as u64)
    }

    pub(super) fn is_for(&self, gpu: &Gpu) -> bool {
        self.0.context.is_none_or(|context| context == context_of(gpu))
    }

    pub(super) fn is_same_as(&self, other: &Span) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Span({} bytes at {:#x})", self.0.len, self.0.address)
    }
}

/// Reach each region once, and keep its span.
impl Copier {
    /// Reaches a region of this process that is in GPU memory: this GPU's, or that of one to which
    /// it has peer access.
    pub fn reach(&self, region: &Region) -> Pending<Span> {
        let (gpu, region) = (self.gpu.clone(), self.setup.wrap_for_drop(region.clone()));
        self.setup.run(move || {
            let (start, len) = (region.as_ptr().addr() as u64, region.len());
            // Virtual memory can be many allocations side by side, with gaps.
            let mut next = start;
            while next < start + len as u64 {
                enable_access(&gpu, next)?;
                next = allocation_at(next)?.end;
            }
            // SAFETY: every byte is mapped for this GPU, and the region keeps it so.
            Ok(unsafe { Span::new(Some(&gpu), start, len, region) })
        })
    }

    /// Reaches the GPU memory of another process on this host. It must come from `cuMemAlloc`, as
    /// that of [`Gpu::expose`] and PyTorch's default allocator does, and `cuda_ipc` must be among
    /// the endpoint's transports. Otherwise this is [`Unsupported`](ErrorKind::Unsupported).
    pub fn reach_remote<M: Threading>(&self, region: &RemoteRegion<M>) -> Pending<Span> {
        // A handle means nothing on another host, or names other memory there.
        match region.endpoint().transports() {
            Ok(lanes) if lanes.iter().any(|lane| lane.name() == "cuda_ipc") => {}
            Ok(lanes) => {
                let peer = region.endpoint();
                let message = format!(
                    "{peer} is reached over {lanes:?}, but its GPU memory can be mapped only over cuda_ipc"
                );
                return Pending::ready(Err(Error::new(ErrorKind::Unsupported, message)));
            }
            Err(error) => return Pending::ready(Err(error)),
        }
        let (this, descriptor) = (self.clone(), region.descriptor().clone());
        self.setup.run(move || this.open(&descriptor))
    }

    /// Reaches the host memory of a peer on this host, and pins it while the span lives.
    pub fn reach_mapping(&self, mapping: Mapping<Shared>) -> Pending<Span> {
        // SAFETY: the mapping keeps its writable pages, and lends no reference to safe code.
        unsafe { self.pin(mapping.as_ptr(), mapping.len(), mapping, false) }
    }

    /// # Safety
    ///
    /// The `len` bytes at `start` must be writable host memory while `keeper` lives, with no Rust
    /// reference to them during a copy. With `trusts_others`, a pin that they have must last as long.
    pub(super) unsafe fn pin(
        &self,
        start: *mut u8,
        len: usize,
        keeper: impl Send + Sync + 'static,
        trusts_others: bool,
    ) -> Pending<Span> {
        let (this, start) = (self.clone(), start.expose_provenance());
        self.setup.run(move || {
            // SAFETY: the caller's promise. The pin is dropped before the keeper.
            let pin = unsafe { Pin::new(start, len) }?;
            if pin.is_none() && !trusts_others {
                let message =
                    "something else has pinned this memory, and could unpin it under a copy";
                return Err(Error::new(ErrorKind::InUse, message));
            }
            let address = device_address(start)?;
            // SAFETY: the pages stay mapped and pinned while those two live.
            Ok(unsafe {
                Span::new(Some(&this.gpu), address, len, this.setup.wrap_for_drop((pin, keeper)))
            })
        })
    }

    fn open(&self, descriptor: &Descriptor) -> Result<Span> {
        let (key, len) = (descriptor.raw_key(), descriptor.len());
        let mut failure = "its key has no handle for all of it: allocate it with cuMemAlloc, not from a pool or as virtual memory".to_owned();
        for shared in allocations_holding(key, descriptor.address(), len as u64) {
            let [mut likely, mut other] = shared.handles;
            // Where the handle lies in a key depends on the peer's UCX release. Most peers run the
            // same as this process, so that place is tried first and its error is reported.
            if Version::loaded() < Version::new(1, 22, 0) {
                (likely, other) = (other, likely);
            }
            let opened = Reference::open(&self.gpu, likely)
                .or_else(|error| Reference::open(&self.gpu, other).map_err(|_| error));
            let Ok(reference) = opened.inspect_err(|error| failure = error.to_string()) else {
                continue;
            };
            // The size that counts is the driver's, not the peer's word for it.
            if reference.base + shared.size <= allocation_at(reference.base)?.end {
                let address = reference.base + shared.offset;
                // SAFETY: the range lies in the allocation, which the reference keeps mapped.
                return Ok(unsafe {
                    Span::new(Some(&self.gpu), address, len, self.setup.wrap_for_drop(reference))
                });
            }
            failure = "its allocation is smaller than its key says".to_owned();
        }
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("a peer's region cannot be mapped: {failure}"),
        ))
    }
}

/// Lets the kernels of `gpu`, which is current, use the allocation at `address`.
fn enable_access(gpu: &Gpu, address: u64) -> Result<()> {
    let ordinal = gpu.ordinal();
    let refuse = |why| {
        let message = format!("GPU {ordinal} cannot reach the memory at {address:#x}, which {why}");
        Err(Error::new(ErrorKind::Unsupported, message))
    };
    let Some(place) = Place::of(address) else { return refuse("is not GPU memory") };
    match (place.ordinal == ordinal, place.context) {
        (true, None) => Ok(()),
        (true, Some(owner)) if owner == context_of(gpu) => Ok(()),
        (true, Some(_)) => refuse("belongs to another CUDA context"),
        (false, None) => refuse("is another GPU's, and not from cuMemAlloc"),
        (false, Some(owner)) => {
            let owner = ptr::with_exposed_provenance_mut(owner);
            // SAFETY: the context is alive, as it owns memory that the caller keeps.
            match unsafe { cuda::cuCtxEnablePeerAccess(owner, 0) } {
                CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
                status => Err(failed(format_args!(
                    "reaching GPU {} from GPU {ordinal}",
                    place.ordinal
                ))(DriverError(status))),
            }
        }
    }
}
