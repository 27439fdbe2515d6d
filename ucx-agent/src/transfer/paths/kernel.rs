//! The path on one host where a GPU reaches both ends: its own memory, a peer's through a mapping, or
//! a pinned pool. A launch of the copy kernel moves thousands of blocks.

use super::gpu_side::{GpuSide, reach};
use crate::gpus::{Gpus, Move, Span};
use crate::transfer::job::{Job, Moved, Window};

/// The second batch is made ready while the first runs.
const WINDOW: Window = Window { batches: 2, segments_each: 16 << 10, bytes_each: 256 << 20 };

/// First gets a span for every region, which is where mapping or pinning can decline the job. Then
/// gives each batch to `Gpus::copy`.
pub(in crate::transfer) async fn run(job: &Job, gpus: &Gpus) -> Moved {
    let side = GpuSide::of(job, gpus).await?;
    // For each region of the other side, by its index: its span for each GPU that copies a block of
    // it.
    let mut others: Vec<Vec<(usize, Span)>> =
        vec![Vec::new(); job.local.len().max(job.remote.len())];
    for segment in &job.plan.segments {
        let (on_gpu, other) = side.places(segment);
        let (gpu, spans) = (side.regions[on_gpu.region].0, &mut others[other.region]);
        if spans.iter().all(|(known, _)| *known != gpu) {
            spans.push((gpu, reach(gpus, gpu, side.other(job, other.region)).await?));
        }
    }
    job.run_batches(WINDOW, |batch| {
        let copied = gpus.copy(batch.iter().map(|segment| {
            let (on_gpu, other) = side.places(segment);
            let (gpu, span) = &side.regions[on_gpu.region];
            let reached = others[other.region].iter().find(|(known, _)| known == gpu);
            let (_, other_span) = reached.expect("each pair was reached above");
            let (to, from) =
                side.to_and_from(job, (span, on_gpu.offset), (other_span, other.offset));
            Move { gpu: *gpu, to, from, len: segment.len }
        }));
        async move { Ok(copied.await?) }
    })
    .await
}
