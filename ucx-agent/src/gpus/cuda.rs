//! An agent's GPU copiers, and the spans of its regions. Each is set up once, and a failure is
//! remembered.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::Arc;

use ucx::{Descriptor, MemoryType, Region, Version};
pub(crate) use ucx_device::Span;
pub(crate) use ucx_device::for_agent::{QueuedWork, host_pointer};
use ucx_device::{Batch, Copier, for_agent};

use super::{Move, Reachable};
use crate::config::AgentConfig;
use crate::error::{Error, ErrorKind, Result};
use crate::events::Events;
use crate::fallback::Fallback;
use crate::sync::{Lock, on_own_thread};

/// In [`Spans`], marks the entry that says why no GPU could be chosen.
const NO_GPU: usize = usize::MAX;

pub(crate) struct Gpus(Arc<Inner>);

struct Inner {
    multiprocessors: Option<NonZeroU32>,
    is_forced_to_ucx: bool,
    events: Events,
    /// By the GPU's number.
    copiers: Lock<BTreeMap<usize, Result<Copier, Fallback>>>,
    /// Held while a copier is made, so that no GPU gets two.
    opening: Lock<()>,
}

/// A region's span for each GPU that has tried to reach it.
#[derive(Default)]
pub(crate) struct Spans(Lock<Vec<(usize, Result<Span, Fallback>)>>);

type Copying = Pin<Box<dyn Future<Output = Result<(), Fallback>> + Send>>;

/// For `map_err`: turns an error into `fallback`, and logs it, since a `Fallback` cannot carry it.
fn logged_as<E: std::fmt::Display>(fallback: Fallback) -> impl Fn(E) -> Fallback {
    move |error| {
        tracing::warn!(%error, "taking a slower path: {fallback}");
        fallback
    }
}

impl Inner {
    fn opened(&self, gpu: usize) -> Option<Result<Copier, Fallback>> {
        self.copiers.lock().get(&gpu).cloned()
    }

    fn open(&self, gpu: usize) -> Result<Copier, Fallback> {
        let _one_at_a_time = self.opening.lock();
        self.opened(gpu).unwrap_or_else(|| {
            let copier =
                for_agent::open(gpu, self.multiprocessors).map_err(logged_as(Fallback::NoKernel));
            self.copiers.lock().entry(gpu).or_insert(copier).clone()
        })
    }
}

impl Gpus {
    pub fn new(config: &AgentConfig, events: Events) -> Gpus {
        let (copiers, opening) = Default::default();
        let (multiprocessors, is_forced_to_ucx) = (config.kernel_multiprocessors, config.force_ucx);
        Gpus(Arc::new(Inner { multiprocessors, is_forced_to_ucx, events, copiers, opening }))
    }

    /// Opens the copier for a new region's GPU, and returns that GPU's number. `None` if the region
    /// is not CUDA memory, or `force_ucx` is set.
    ///
    /// It blocks to load the kernel there. Loading can hold up the application's own kernels, which
    /// matters less now than during a transfer.
    pub fn prepare_for(&self, region: &Region) -> Option<usize> {
        let is_cuda = matches!(region.memory_type(), MemoryType::Cuda | MemoryType::CudaManaged);
        let gpu = is_cuda
            .then(|| for_agent::gpu_of(region))
            .flatten()
            .filter(|_| !self.0.is_forced_to_ucx)?;
        if let Ok(copier) = self.0.open(gpu)
            && Version::loaded().minor() <= 22
            && for_agent::has_several_allocations(&copier, region).unwrap_or(false)
        {
            let message = format!(
                "the GPU memory at {:p} has several virtual memory handles, and this UCX gives an \
                 RDMA card only the first: for RDMA, turn off PyTorch's expandable_segments",
                region.as_ptr()
            );
            self.0.events.report(Error::new(ErrorKind::Unsupported, message));
        }
        Some(gpu)
    }

    async fn copier(&self, gpu: usize) -> Result<Copier, Fallback> {
        if let Some(opened) = self.0.opened(gpu) {
            return opened;
        }
        let inner = self.0.clone();
        on_own_thread(move || Ok(inner.open(gpu))).await.map_err(logged_as(Fallback::NoKernel))?
    }

    /// The GPU to copy between this process's host memory and a peer's GPU region.
    pub async fn gpu_to_reach(
        &self,
        spans: &Spans,
        descriptor: &Descriptor,
    ) -> Result<usize, Fallback> {
        if let Some((gpu, span)) = spans.0.lock().first() {
            return span.as_ref().map(|_| *gpu).map_err(|why| *why);
        }
        let descriptor = descriptor.clone();
        let chosen = on_own_thread(move || Ok(for_agent::gpu_to_reach(&descriptor)?)).await;
        let chosen = chosen.map_err(logged_as(Fallback::Unmappable));
        let usable = match chosen {
            Ok(gpu) => self.copier(gpu).await.map(|_| gpu),
            Err(why) => Err(why),
        };
        // Remembers the failure, so that the next call returns it without asking the driver.
        usable.inspect_err(|&why| spans.0.lock().push((NO_GPU, Err(why))))
    }

    /// The span of `memory` for GPU number `gpu`, which `spans` keeps for next time.
    pub async fn reach(
        &self,
        gpu: usize,
        spans: &Spans,
        memory: Reachable<'_>,
    ) -> Result<Span, Fallback> {
        let known = |spans: &[(usize, Result<Span, Fallback>)]| {
            spans.iter().find(|(known, _)| *known == gpu).map(|(_, span)| span.clone())
        };
        // The region can be another agent's, so its span does not show that this one has a copier.
        let copier = self.copier(gpu).await?;
        if let Some(span) = known(&spans.0.lock()) {
            return span;
        }
        let (pending, fallback) = match memory {
            Reachable::Gpu(region) => (copier.reach(region), Fallback::Unmappable),
            Reachable::Pool(pool) => {
                // SAFETY: only pools are given as such, and only UCX knows of their pages.
                let pending = unsafe { for_agent::reach_pool(&copier, pool) };
                (pending, Fallback::Unpinnable)
            }
            Reachable::Remote(region) if region.descriptor().memory_type() == MemoryType::Host => (
                copier.reach_mapping(region.map().map_err(|_| Fallback::NotAPool)?),
                Fallback::Unpinnable,
            ),
            Reachable::Remote(region) => (copier.reach_remote(region), Fallback::Unmappable),
        };
        let span = pending.await.map_err(logged_as(fallback));
        // Another transfer may have done the same meanwhile.
        let mut spans = spans.0.lock();
        known(&spans).unwrap_or_else(|| {
            spans.push((gpu, span.clone()));
            span
        })
    }

    /// Unmaps those of a peer's `known` regions that the peer has freed, as shown by a `new` region
    /// in another allocation at the same addresses. Then waits for all unmapping so far. Otherwise
    /// the new memory could not be mapped, and UCX would abort on it.
    pub fn unmap_displaced<'a>(
        &self,
        known: impl Iterator<Item = (&'a Descriptor, &'a Spans)>,
        new: &[&Descriptor],
    ) {
        for (old, spans) in known {
            let mut spans = spans.0.lock();
            if !spans.is_empty() && new.iter().any(|new| for_agent::displace_each_other(old, new)) {
                spans.clear();
            }
        }
        let copiers = Vec::from_iter(self.0.copiers.lock().values().flatten().cloned());
        for copier in &copiers {
            for_agent::finish_unmapping(copier);
        }
    }

    /// Pinned host memory for all GPUs, if the agent uses any and the driver has some.
    pub async fn allocate_pinned(&self, len: usize) -> Option<Span> {
        let copier = self.0.copiers.lock().values().flatten().next().cloned()?;
        for_agent::allocate_pinned(&copier, len).await.map_err(logged_as(Fallback::Unpinnable)).ok()
    }

    /// Queues `moves` with `Copier::copy` (`copier/mod.rs` in `ucx-device`), a batch for each GPU.
    /// They are queued by this call, not by the first poll. The future ends when all of those have,
    /// also if one fails.
    pub fn copy<'a, I: Iterator<Item = Move<'a>>>(&self, moves: I) -> Copying {
        let queue = || {
            let mut batches = BTreeMap::<usize, Batch>::new();
            for Move { gpu, to, from, len } in moves {
                let pushed = batches.entry(gpu).or_default().push(to.0, to.1, from.0, from.1, len);
                pushed.map_err(logged_as(Fallback::Unmappable))?;
            }
            let copiers =
                batches.keys().map(|&gpu| self.0.opened(gpu).unwrap_or(Err(Fallback::NoKernel)));
            let copiers = copiers.collect::<Result<Vec<_>, _>>()?;
            Ok(Vec::from_iter(
                copiers.iter().zip(batches.into_values()).map(|(copier, batch)| copier.copy(batch)),
            ))
        };
        let queued: Result<_, Fallback> = queue();
        Box::pin(async move {
            let mut outcome = Ok(());
            for copy in queued? {
                outcome = outcome.and(copy.await);
            }
            outcome.map_err(logged_as(Fallback::NoKernel))
        })
    }
}
