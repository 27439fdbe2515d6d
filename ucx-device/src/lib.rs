//! GPU memory for the [`ucx`] crate, and transfers that GPU kernels start.
//!
//! ```no_run
//! # fn run(address: ucx::Address, descriptor: ucx::Descriptor) -> ucx::Result<()> {
//! let gpu = ucx_device::Gpu::new(0)?;
//! let context = gpu.context()?;
//! let worker = context.worker()?;
//! let peer = worker.connect_worker(&address)?;
//! let remote = peer.attach(&descriptor)?;
//!
//! // A GPU buffer goes wherever a host buffer does.
//! remote.put(0, gpu.upload(&[1.0f32; 256])?).wait()?;
//! peer.flush().wait()?;
//!
//! // A list lets a kernel do the same. Building it waits for the endpoint's wireup.
//! let source = gpu.expose(&context, 1024)?;
//! let list = gpu.list(&worker).local(&source, 0, 1024).remote(&remote, 0, 1024).build()?;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Send or receive GPU memory, also cudarc's slices | [`GpuBuffer`] |
//! | Let peers read and write GPU memory | [`Gpu::expose`] |
//! | Move many scattered blocks on one host, with one launch | [`Copier`] |
//! | Put from a kernel | [`Gpu::list`], [`KERNEL_HEADER`] |
//! | Learn that a peer's kernel has put | [`Gpu::counter`] |
//!
//! The CUDA driver is loaded at run time, so building needs no CUDA toolkit. UCX must have its CUDA
//! module, which the vendored one lacks. Lists and counters need UCX 1.20 or later.

// Reading order: `gpu.rs` first, then `buffer.rs` and `region.rs` for memory. `copier/` (copies
// that the host starts) and `list/` (puts that kernels start) are independent of each other.
// `driver.rs` wraps CUDA's calls, and `calls/` UCX's.
//
// `Gpu`'s methods are beside what they make: `alloc` and `upload` in `buffer.rs`, `expose` in
// `region.rs`, `list` in `list/builder.rs`, `counter` in `counter.rs`, and the rest in `gpu.rs`.

mod buffer;
mod calls;
mod copier;
mod counter;
mod driver;
mod gpu;
mod ipc;
mod list;
mod pause;
mod pool;
mod region;

pub use buffer::GpuBuffer;
#[doc(hidden)]
pub use copier::for_agent;
pub use copier::{Batch, Copier, Pending, Span};
pub use counter::Counter;
/// The cudarc that this crate's types are built on.
pub use cudarc;
pub use gpu::Gpu;
pub use list::MemoryList;
pub use list::builder::ListBuilder;
pub use region::GpuRegion;

/// The text of `ucx_device.cuh`, with which a kernel uses a [`MemoryList`] on any UCX version.
/// A build script can write it to a directory that it gives to nvcc.
pub const KERNEL_HEADER: &str = include_str!("../include/ucx_device.cuh");
