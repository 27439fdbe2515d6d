//! Copies many scattered blocks with one kernel, where UCX would make a driver call for each.
//!
//! A kernel's fault ends its whole CUDA context, with the application's own work. So the kernel
//! gets only addresses within a [`Span`], which was checked when it was made and lives until the
//! copy ends.
//!
//! Read `Copier::copy` here first. It takes a `Batch` (`batch.rs`) and queues it on a thread
//! (`thread.rs`), where `engine.rs` launches `kernels/copy_blocks.cu` and waits for it. The result
//! then wakes whoever awaits the `Pending`. The methods of `Copier` that make spans are in
//! `span.rs`, with `pin.rs` for host memory. `for_agent.rs` and `queued.rs` serve `ucx-agent`
//! alone.

mod batch;
mod engine;
pub mod for_agent;
mod pin;
mod queued;
mod span;
mod thread;

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use ucx::{Error, ErrorKind, Result};

pub use self::batch::Batch;
use self::engine::Engine;
pub use self::span::Span;
pub use self::thread::Pending;
use self::thread::{DroppedOn, Thread};
use crate::gpu::Gpu;

/// Copies lists of blocks between a GPU's memory and that of peers on the same host, with a launch
/// or a few for a whole list.
///
/// ```no_run
/// # fn run(gpu: ucx_device::Gpu, ours: ucx_device::GpuRegion, theirs: ucx::RemoteRegion) -> ucx::Result<()> {
/// use ucx_device::{Batch, Copier};
///
/// let copier = Copier::new(&gpu)?;
/// let (here, there) = (copier.reach(&ours).wait()?, copier.reach_remote(&theirs).wait()?);
/// let mut batch = Batch::new();
/// for block in [7, 2, 40] {
///     batch.push(&there, block * 4096, &here, block * 4096, 4096)?;
/// }
/// copier.copy(batch).wait()?; // Or `.await`. The bytes are in the peer's GPU now.
/// # Ok(())
/// # }
/// ```
///
/// It has a CUDA stream of the highest priority, which neither waits for other streams nor holds
/// them up. So finish the work that makes the bytes before you copy them. All calls of the driver
/// are made on two threads of its own, which sleep when idle. Clones share all that.
#[derive(Clone)]
pub struct Copier {
    gpu: Gpu,
    engine: Arc<DroppedOn<Engine>>,
    /// Runs the engine, one batch at a time.
    copying: Thread,
    /// Mapping, pinning and undoing those can wait for any kernel, and must not hold up copies.
    setup: Thread,
}

impl Copier {
    /// Loads the kernel and tries it on scratch memory. A copy takes at most a quarter of the GPU's
    /// multiprocessors.
    ///
    /// This blocks, and the driver may wait for running kernels, so do it at start-up.
    pub fn new(gpu: &Gpu) -> Result<Copier> {
        Copier::start(gpu, None)
    }

    /// As [`new`](Self::new), with a copy taking at most `count` multiprocessors.
    pub fn with_multiprocessors(gpu: &Gpu, count: NonZeroU32) -> Result<Copier> {
        Copier::start(gpu, Some(count))
    }

    fn start(gpu: &Gpu, multiprocessors: Option<NonZeroU32>) -> Result<Copier> {
        let (copying, setup) = (Thread::start("gpu-copy", gpu)?, Thread::start("gpu-setup", gpu)?);
        let loading = gpu.clone();
        let engine = setup.run(move || Engine::load(&loading, multiprocessors)).wait()?;
        Ok(Copier {
            gpu: gpu.clone(),
            engine: Arc::new(setup.wrap_for_drop(engine)),
            copying,
            setup,
        })
    }

    /// Copies the blocks of `batch`, in no order among themselves, and after earlier batches.
    ///
    /// The batch's memory is kept until the copy has ended, whatever is dropped meanwhile.
    pub fn copy(&self, batch: Batch) -> Pending<()> {
        if !batch.spans.iter().all(|span| span.is_for(&self.gpu)) {
            let ordinal = self.gpu.ordinal();
            let message =
                format!("a span is for another GPU than {ordinal}: reach it through this copier");
            return Pending::ready(Err(Error::new(ErrorKind::InvalidInput, message)));
        }
        let engine = self.engine.clone();
        self.copying.run(move || {
            // SAFETY: each block lies in one of the batch's spans, which this GPU's kernels can
            // use. Only this thread runs the engine.
            let copied = unsafe { engine.copy(&batch.blocks) };
            // Without this, the closure would take the blocks and leave the spans behind.
            drop(batch);
            copied
        })
    }
}

impl fmt::Debug for Copier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Copier").field("gpu", &self.gpu.ordinal()).finish_non_exhaustive()
    }
}
