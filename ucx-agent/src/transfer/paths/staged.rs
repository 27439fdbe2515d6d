//! The path on one host between GPU memory and host memory that is not pinned. The kernel copies
//! between the GPU and a stage (a pinned buffer: see `stage.rs`), and the copier threads between
//! the stage and the host memory. Several stages are under way at once, so that the two overlap.

use std::sync::Arc;

use super::cma;
use super::gpu_side::GpuSide;
use super::stage::{Stage, StagePermit, Stages, WINDOW};
use crate::error::Error;
use crate::peers::CmaCopy;
use crate::transfer::job::{Job, Moved};
use crate::transfer::plan::Segment;

pub(in crate::transfer) async fn run(job: &Arc<Job>, stages: &Arc<Stages>) -> Moved {
    let side = Arc::new(GpuSide::of(job, &stages.regions.gpus).await?);
    if side.is_local && (0..job.remote.len()).any(|index| job.there(index).bytes().is_none()) {
        cma::confirm(job).await?;
    }
    job.run_batches(WINDOW, |batch| move_batch(job, &side, stages, batch)).await
}

async fn move_batch(
    job: &Arc<Job>,
    side: &Arc<GpuSide>,
    stages: &Arc<Stages>,
    batch: Vec<Segment>,
) -> Moved {
    let _permit = StagePermit::of(&job.peer).await;
    if !job.is_wanted() {
        return Ok(());
    }
    let blocks = Vec::from_iter(batch.iter().map(|segment| {
        let (place, _) = side.places(segment);
        let (gpu, span) = &side.regions[place.region];
        (*gpu, span, place.offset, segment.len)
    }));
    let (_, is_from_gpu) = side.to_and_from(job, true, false);
    let on_host = |mut stage: Stage| {
        let (job, side) = (job.clone(), side.clone());
        stages.copiers.run(move || copy_on_host(&job, &side, &batch, &mut stage).map(|()| stage))
    };
    let stage = stages.take().await;
    if is_from_gpu {
        on_host(stage.gather_or_scatter(stages, true, blocks).await?).await??;
    } else {
        on_host(stage).await??.gather_or_scatter(stages, false, blocks).await?;
    }
    Ok(())
}

fn copy_on_host(job: &Job, side: &GpuSide, batch: &[Segment], stage: &mut [u8]) -> Moved {
    let (_, is_from_gpu) = side.to_and_from(job, true, false);
    let (mut rest, mut cma_copies) = (stage, Vec::new());
    for segment in batch {
        let (_, place) = side.places(segment);
        let staged;
        (staged, rest) = rest.split_at_mut(segment.len);
        match side.other(job, place.region).bytes() {
            Some(bytes) if is_from_gpu => bytes.write(place.offset, staged).map_err(Error::from)?,
            Some(bytes) => bytes.read(place.offset, staged).map_err(Error::from)?,
            None => {
                let there = job.remote[place.region].address() + place.offset as u64;
                cma_copies.push(CmaCopy { here: staged.as_mut_ptr(), there, len: segment.len });
            }
        }
    }
    if cma_copies.is_empty() {
        return Ok(());
    }
    // SAFETY: each is a part of the stage, which is borrowed, and whose slice is not used again.
    unsafe { cma::copy_ranges(job, cma_copies.into_iter()) }
}
