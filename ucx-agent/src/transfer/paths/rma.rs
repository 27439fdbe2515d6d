//! The path that NIXL uses too: a put or get for each block, and a flush.

use ucx::{Block, Region};

use crate::descriptor::XferOp;
use crate::transfer::job::{Job, Moved, Window};
use crate::transfer::plan::Segment;

const WINDOW: Window = Window { batches: 2, segments_each: 1024, bytes_each: 8 << 20 };

pub(in crate::transfer) async fn run(job: &Job) -> Moved {
    let moved = job.run_batches(WINDOW, |batch| start(job, &batch)).await;
    if job.op == XferOp::Read {
        return moved;
    }
    // A put ends once its buffer is free. Only a flush says that it has landed.
    let flushed = job.peer.stock.flush().await;
    moved.and(flushed.map_err(|error| job.peer.explain(error).into()))
}

fn start<'a>(job: &'a Job, batch: &[Segment]) -> impl Future<Output = Moved> + use<'a> {
    let regions = |segment: &Segment| (segment.local.region, segment.remote.region);
    let post = |run: &[Segment]| {
        let (local, remote) = regions(&run[0]);
        let (local, remote) = (Region::clone(&job.local[local].region), &job.remote[remote].region);
        let block =
            |s: &Segment| Block { local: s.local.offset, remote: s.remote.offset, len: s.len };
        let blocks = Vec::from_iter(run.iter().map(block));
        match job.op {
            XferOp::Read => remote.get_batch(&blocks, local),
            XferOp::Write => remote.put_batch(&blocks, local),
        }
    };
    let requests =
        Vec::from_iter(batch.chunk_by(|one, next| regions(one) == regions(next)).map(post));
    async move {
        let mut outcome = Ok(());
        // Each is awaited even after a failure, since until then its bytes can land.
        for request in requests {
            outcome = outcome.and(request.await.map(drop));
        }
        outcome.map_err(|error| job.peer.explain(error.into()).into())
    }
}
