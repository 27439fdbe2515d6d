//! *Stages*: buffers in host memory, in which blocks lie one after another on their way to or from
//! a GPU.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::{ptr, slice};

use ucx::{Buffer, BufferMut};

use crate::copiers::Copiers;
use crate::fallback::Fallback;
use crate::gpus::{Move, Span, host_pointer};
use crate::peers::Peer;
use crate::regions::LocalRegions;
use crate::sync::Lock;
use crate::transfer::job::Window;
use crate::wire::bulk::{MAX_DATA_BYTES, MAX_MESSAGE_BYTES, MAX_SPANS};

/// One stage is with the GPU, one with the CPU or the network, and one is ready to follow.
pub(super) const WINDOW: Window =
    Window { batches: 3, segments_each: MAX_SPANS, bytes_each: MAX_DATA_BYTES };
/// For all transfers with one peer. A bound for all peers would let a stopped one starve the rest.
const STAGES_PER_PEER: usize = 4;
const SPARE_STAGES: usize = 8;

/// An agent's supply of stages, and what fills and empties them.
pub(in crate::transfer) struct Stages {
    pub(super) regions: Arc<LocalRegions>,
    pub(super) copiers: Arc<Copiers>,
    spare: Lock<Vec<Backing>>,
}

enum Backing {
    Pinned(Span),
    /// For an agent with no GPU, which packs its host memory for a peer that has one.
    Heap(Vec<u8>),
}

impl Stages {
    pub fn new(regions: Arc<LocalRegions>, copiers: Arc<Copiers>) -> Arc<Stages> {
        Arc::new(Stages { regions, copiers, spare: Lock::default() })
    }

    /// A stage, pinned if possible. It may still hold bytes from its last use.
    pub(super) async fn take(self: &Arc<Self>) -> Stage {
        let take_spare = |is_pinned| {
            let mut spare = self.spare.lock();
            let found = spare.iter().rposition(|it| matches!(it, Backing::Pinned(_)) == is_pinned);
            found.map(|index| spare.remove(index))
        };
        let mut backing = match take_spare(true) {
            Some(pinned) => pinned,
            None => match self.regions.gpus.allocate_pinned(MAX_MESSAGE_BYTES).await {
                Some(span) => Backing::Pinned(span),
                None => {
                    take_spare(false).unwrap_or_else(|| Backing::Heap(vec![0; MAX_MESSAGE_BYTES]))
                }
            },
        };
        let start = match &mut backing {
            Backing::Pinned(span) => host_pointer(span),
            Backing::Heap(bytes) => bytes.as_mut_ptr(),
        };
        Stage { start, backing: Some(backing), is_with_gpu: false, supply: Arc::downgrade(self) }
    }
}

/// [`MAX_MESSAGE_BYTES`] bytes of host memory, which go back to their supply when this is dropped.
pub(super) struct Stage {
    start: *mut u8,
    /// Present until the drop.
    backing: Option<Backing>,
    is_with_gpu: bool,
    supply: Weak<Stages>,
}

// SAFETY: the bytes are this value's alone.
unsafe impl Send for Stage {}

/// A block of GPU memory: its GPU's number, a span for that GPU, an offset in it, and a length.
pub(super) type GpuBlock<'a> = (usize, &'a Span, usize, usize);

impl Stage {
    /// Has the GPU copy `blocks` into the stage from its start if `is_gather`, and else out of it.
    pub async fn gather_or_scatter(
        mut self,
        stages: &Stages,
        is_gather: bool,
        blocks: Vec<GpuBlock<'_>>,
    ) -> Result<Stage, Fallback> {
        let Some(Backing::Pinned(stage)) = &self.backing else { return Err(Fallback::Unpinnable) };
        let mut end = 0;
        let copied =
            stages.regions.gpus.copy(blocks.into_iter().map(|(gpu, span, offset, len)| {
                let (staged, on_gpu) = ((stage, end), (span, offset));
                let (to, from) = if is_gather { (staged, on_gpu) } else { (on_gpu, staged) };
                end += len;
                Move { gpu, to, from, len }
            }));
        // If this future is dropped, the kernel may go on, so the stage must not be used again.
        self.is_with_gpu = true;
        let copied = copied.await;
        self.is_with_gpu = false;
        copied.map(|()| self)
    }
}

impl Deref for Stage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the backing has that many initialised bytes. A kernel or UCX uses them only while
        // `gather_or_scatter` or an operation owns the stage.
        unsafe { slice::from_raw_parts(self.start, MAX_MESSAGE_BYTES) }
    }
}

impl DerefMut for Stage {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.start, MAX_MESSAGE_BYTES) }
    }
}

// SAFETY: the backing keeps the initialised bytes in place.
unsafe impl Buffer for Stage {
    fn contents(&self) -> *const [u8] {
        ptr::slice_from_raw_parts(self.start, MAX_MESSAGE_BYTES)
    }
}

// SAFETY: the bytes are writable, and a reference to them borrows the stage.
unsafe impl BufferMut for Stage {
    fn space(&mut self) -> *mut [u8] {
        self.contents().cast_mut()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if let Some(supply) = self.supply.upgrade().filter(|_| !self.is_with_gpu) {
            let mut spare = supply.spare.lock();
            if spare.len() < SPARE_STAGES {
                spare.extend(self.backing.take());
            }
        }
    }
}

/// The right to one stage for a transfer with a peer. It bounds the pinned memory at both ends.
pub(super) struct StagePermit<'a>(&'a Peer);

impl<'a> StagePermit<'a> {
    pub async fn of(peer: &'a Peer) -> StagePermit<'a> {
        peer.stages_taken.until(|taken| (*taken < STAGES_PER_PEER).then(|| *taken += 1)).await;
        StagePermit(peer)
    }
}

impl Drop for StagePermit<'_> {
    fn drop(&mut self) {
        self.0.stages_taken.update(|taken| *taken -= 1);
    }
}
