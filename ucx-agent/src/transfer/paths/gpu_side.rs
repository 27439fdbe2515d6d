//! Picks which of a job's two ends decides the GPUs that copy, and gets spans for its regions. The
//! copy is always launched by this process, also if that end is the peer's.

use crate::fallback::Fallback;
use crate::gpus::{Gpus, Reachable, Span};
use crate::regions::{Kind, LocalRegion};
use crate::transfer::job::{Job, Memory};
use crate::transfer::plan::{Place, Segment};

pub(super) struct GpuSide {
    pub is_local: bool,
    /// For each of that end's regions, the GPU that copies its blocks, and its span there.
    pub regions: Vec<(usize, Span)>,
}

impl GpuSide {
    /// The local end if that is GPU memory, and otherwise the remote one.
    pub async fn of(job: &Job, gpus: &Gpus) -> Result<GpuSide, Fallback> {
        let is_local = job.local.iter().any(|local| !local.is_on_host());
        let mut regions = Vec::new();
        for index in 0..if is_local { job.local.len() } else { job.remote.len() } {
            let memory = if is_local { Memory::Own(&job.local[index]) } else { job.there(index) };
            let gpu = match memory {
                Memory::Own(own) => own.gpu.ok_or(Fallback::NoCuda)?,
                Memory::Peers(remote) => {
                    gpus.gpu_to_reach(&remote.spans, remote.region.descriptor()).await?
                }
            };
            regions.push((gpu, reach(gpus, gpu, memory).await?));
        }
        Ok(GpuSide { is_local, regions })
    }

    /// A segment's place on this side, and that on the other.
    pub fn places(&self, segment: &Segment) -> (Place, Place) {
        if self.is_local {
            (segment.local, segment.remote)
        } else {
            (segment.remote, segment.local)
        }
    }

    /// The region of that index on the other side.
    pub fn other<'a>(&self, job: &'a Job, index: usize) -> Memory<'a> {
        if self.is_local { job.there(index) } else { Memory::Own(&job.local[index]) }
    }

    /// The destination and the source, given the end on this side and that on the other.
    pub fn to_and_from<T>(&self, job: &Job, on_gpu: T, other: T) -> (T, T) {
        if self.is_local { job.to_and_from(on_gpu, other) } else { job.to_and_from(other, on_gpu) }
    }
}

/// The span of `memory` for GPU number `gpu`. Host memory must be a pool.
pub(super) async fn reach(gpus: &Gpus, gpu: usize, memory: Memory<'_>) -> Result<Span, Fallback> {
    match memory {
        Memory::Own(own) => gpus.reach(gpu, &own.spans, reachable(own)?).await,
        Memory::Peers(remote) => {
            gpus.reach(gpu, &remote.spans, Reachable::Remote(&remote.region)).await
        }
    }
}

/// Other host memory is never pinned here: its owner may pin it too, or unpin it under a kernel.
fn reachable(own: &LocalRegion) -> Result<Reachable<'_>, Fallback> {
    match own.kind {
        _ if !own.is_on_host() => Ok(Reachable::Gpu(&own.region)),
        Kind::Pool => Ok(Reachable::Pool(&own.region)),
        _ => Err(Fallback::NotAPool),
    }
}
