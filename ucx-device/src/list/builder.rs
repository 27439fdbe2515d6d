//! Describing a list.

use std::collections::HashMap;
use std::time::Duration;

use ucx::{
    Descriptor, EndpointId, Error, ErrorKind, Local, MemoryType, Region, RemoteRegion, Result,
    Threading, Worker,
};

use super::{MemoryList, timeout, wireup};
use crate::calls::{self, too_old};
use crate::gpu::{Gpu, check_range};

impl Gpu {
    /// Starts a [`MemoryList`] for kernels on this GPU, over endpoints of `worker`.
    ///
    /// ```no_run
    /// # use ucx_device::{Counter, Gpu, GpuRegion};
    /// # fn run(gpu: Gpu, source: GpuRegion, remote: ucx::RemoteRegion) -> ucx::Result<()> {
    /// let list = gpu
    ///     .list(remote.endpoint().worker())
    ///     .local(&source, 0, 4096)
    ///     .remote(&remote, 0, 4096)
    ///     .remote(&remote, 4096, Counter::SIZE)
    ///     .build()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn list<M: Threading>(&self, worker: &Worker<M>) -> ListBuilder<M> {
        let elements = Elements {
            gpu: self.clone(),
            worker: worker.clone(),
            locals: Vec::new(),
            remotes: Vec::new(),
            regions: Vec::new(),
        };
        ListBuilder { elements, known: HashMap::new(), others: Vec::new(), timeout: None }
    }
}

/// Builds a [`MemoryList`]. Local and remote elements are each numbered from 0, as they are added.
///
/// On UCX 1.20 a list has one peer, no gaps, and no local element without the remote element of the
/// same number, which is the only one that it can be put to. Other lists are
/// [`Unsupported`](ErrorKind::Unsupported) there.
#[derive(Clone, Debug)]
#[must_use]
pub struct ListBuilder<M: Threading = Local, N: Threading = M> {
    elements: Elements<M>,
    /// Where each remote region is among those of `elements`.
    known: HashMap<(EndpointId, Descriptor), usize>,
    others: Vec<Worker<N>>,
    timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(super) struct Elements<M: Threading> {
    pub(super) gpu: Gpu,
    pub(super) worker: Worker<M>,
    pub(super) locals: Vec<Part<Region>>,
    /// These name their regions by index, so that each key is unpacked once. `None` is a gap.
    pub(super) remotes: Vec<Option<Part<usize>>>,
    pub(super) regions: Vec<RemoteRegion<M>>,
}

#[derive(Clone, Debug)]
pub(super) struct Part<R> {
    pub(super) region: R,
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl<M: Threading, N: Threading> ListBuilder<M, N> {
    /// Adds a local element: `len` bytes at `offset` of a region on this GPU.
    pub fn local(mut self, region: &Region, offset: usize, len: usize) -> Self {
        self.elements.locals.push(Part { region: region.clone(), offset, len });
        self
    }

    /// Adds a remote element: `len` bytes at `offset` of a peer's GPU region.
    pub fn remote(mut self, region: &RemoteRegion<M>, offset: usize, len: usize) -> Self {
        let regions = &mut self.elements.regions;
        let identity = (region.endpoint().id(), region.descriptor().clone());
        let index = *self.known.entry(identity).or_insert_with(|| {
            regions.push(region.clone());
            regions.len() - 1
        });
        self.elements.remotes.push(Some(Part { region: index, offset, len }));
        self
    }

    /// Leaves the next remote number unused, for example that of this process's own rank.
    pub fn gap(mut self) -> Self {
        self.elements.remotes.push(None);
        self
    }

    /// How long to wait for wireup. Without this it is the value of the environment variable
    /// `RUST_UCX_WIREUP_TIMEOUT`, such as `30s` or `500ms`, or else 5 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        ListBuilder { timeout: Some(timeout), ..self }
    }

    /// Names all other workers to drive while waiting: those of this thread that a peer is, or that
    /// a peer is waiting for. A shared worker drives itself.
    pub fn progress_workers<'a, O: Threading>(
        self,
        workers: impl IntoIterator<Item = &'a Worker<O>>,
    ) -> ListBuilder<M, O> {
        let ListBuilder { elements, known, timeout, .. } = self;
        ListBuilder { elements, known, timeout, others: workers.into_iter().cloned().collect() }
    }

    /// Blocks until every endpoint's wireup has ended, and creates the list.
    ///
    /// It starts the handshake where UCX has not, and sleeps between attempts. Each peer's worker
    /// must be making progress. The error is [`TimedOut`](ErrorKind::TimedOut) at the deadline,
    /// after which building again may succeed; or an endpoint's own, as soon as it has one.
    pub fn build(self) -> Result<MemoryList<M>> {
        self.elements.worker.clone().block_on(self.build_async())
    }

    /// The async form of [`build`](Self::build), for any executor.
    ///
    /// Cancel-safe: the handshake goes on, and a later list profits from it.
    pub async fn build_async(mut self) -> Result<MemoryList<M>> {
        self.elements.check()?;
        let timeout = self.timeout.map_or_else(timeout::from_environment, Ok)?;
        if calls::IS_PAIRED {
            self.elements.make_pairs()?;
        }
        wireup::run(&self.elements, &self.others, timeout).await
    }
}

impl<M: Threading> Elements<M> {
    /// Finds the mistakes that need no peer to find.
    fn check(&self) -> Result<()> {
        let invalid = |message: String| Err(Error::new(ErrorKind::InvalidInput, message));
        calls::require()?;
        self.gpu.join(self.worker.context())?;
        if self.regions.is_empty() && (self.locals.is_empty() || !self.remotes.is_empty()) {
            return invalid("a list needs an element, and gaps need a remote element".into());
        }
        for (index, Part { region, offset, len }) in self.locals.iter().enumerate() {
            let what = format!("local element {index}");
            self.gpu.locate(self.worker.context(), region, *offset, *len, &what)?;
        }
        for (index, part) in self.remotes.iter().enumerate() {
            let Some(part) = part else { continue };
            let (region, what) = (&self.regions[part.region], format!("remote element {index}"));
            check_range(part.offset, part.len, region.len(), &what)?;
            let fault = match region.descriptor().memory_type() {
                _ if region.endpoint().worker() != &self.worker => {
                    "is reached through another worker than the list's"
                }
                _ if region.is_empty() => "is in an empty region: use a gap",
                MemoryType::Cuda => continue,
                MemoryType::Host => "is host memory: the peer must take it from Gpu::expose",
                _ => "is pooled, managed or not CUDA's: the peer must take it from Gpu::expose",
            };
            return invalid(format!("{what} {fault}"));
        }
        Ok(())
    }

    /// Fits the elements to UCX 1.20, which wants local memory even where a counter has none.
    fn make_pairs(&mut self) -> Result<()> {
        if self.remotes.iter().any(Option::is_none) {
            return Err(too_old("a list with gaps", 21));
        }
        if self.regions.windows(2).any(|pair| pair[0].endpoint() != pair[1].endpoint()) {
            return Err(too_old("a list with several endpoints", 21));
        }
        if self.locals.len() > self.remotes.len() {
            return Err(too_old("a list with more local than remote elements", 21));
        }
        if self.locals.len() < self.remotes.len() {
            let filler = self.gpu.expose(self.worker.context(), 1)?;
            let filler = Part { region: Region::clone(&filler), offset: 0, len: 0 };
            self.locals.resize(self.remotes.len(), filler);
        }
        Ok(())
    }
}
