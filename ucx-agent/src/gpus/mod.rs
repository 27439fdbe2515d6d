//! What the transfer paths need of GPUs: a `ucx_device::Copier` for each GPU, and a *span* for each
//! region. A span is the region at an address that one GPU's kernels can use. To *reach* a region
//! is to make its span, which may need mapping or pinning.
//!
//! Read `cuda.rs`, which builds these on `ucx-device`. Without the `cuda` feature, `absent.rs` has
//! the same names and declines everything, so that no other module needs to know.

#[cfg_attr(feature = "cuda", path = "cuda.rs")]
#[cfg_attr(not(feature = "cuda"), path = "absent.rs")]
mod driver;

use ucx::{Region, RemoteRegion, Shared};

pub(crate) use self::driver::{Gpus, QueuedWork, Span, Spans, host_pointer};

/// The memory to make a span of.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) enum Reachable<'a> {
    /// GPU memory of this process.
    Gpu(&'a Region),
    /// A host pool of this process.
    Pool(&'a Region),
    /// GPU memory or a host pool of another process.
    Remote(&'a RemoteRegion<Shared>),
}

/// One block for the copier of GPU number `gpu`. Each end is a span and an offset in it.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Move<'a> {
    pub gpu: usize,
    pub to: (&'a Span, usize),
    pub from: (&'a Span, usize),
    pub len: usize,
}
