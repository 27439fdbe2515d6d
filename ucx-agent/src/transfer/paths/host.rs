//! Runs a path on which the CPU copies: at once if the job is small, and otherwise on the copiers.

use std::sync::Arc;

use crate::copiers::{Copiers, Work, no_thread};
use crate::sync::Lock;
use crate::transfer::job::{Job, Moved};
use crate::transfer::plan::{Batches, Segment};

/// A step takes about 0.1 ms. That hides the cost of taking turns, and a cancel need not wait.
const STEP_BYTES: usize = 512 << 10;
const STEP_SEGMENTS: usize = 1024;

/// Copies some of a job's segments. Several threads call it at once.
pub(in crate::transfer) type Copy = fn(&Job, &[Segment]) -> Moved;

/// Calls `then` when no thread is copying for `job` any more.
pub(in crate::transfer) fn start<F>(copiers: &Arc<Copiers>, job: Arc<Job>, copy: Copy, then: F)
where
    F: FnOnce(Arc<Job>, Moved) + Send + Sync + 'static,
{
    if job.plan.bytes <= STEP_BYTES && job.plan.segments.len() <= STEP_SEGMENTS {
        let moved = if job.is_wanted() { copy(&job, &job.plan.segments) } else { Ok(()) };
        return then(job, moved);
    }
    let progress = job.progress.clone();
    let state = Lock::new(State { batches: Batches::default(), moved: Ok(()), is_drained: false });
    let work: Arc<dyn Work> = Arc::new(Shared { job_and_then: Some((job, then)), copy, state });
    progress.quietly(|progress| progress.copying = Some(Arc::downgrade(&work)));
    copiers.share(work);
}

struct Shared<F: FnOnce(Arc<Job>, Moved)> {
    /// Present until the drop.
    job_and_then: Option<(Arc<Job>, F)>,
    copy: Copy,
    state: Lock<State>,
}

struct State {
    batches: Batches,
    moved: Moved,
    /// Whether a thread has found no more to do, as opposed to the work being dropped undone.
    is_drained: bool,
}

impl<F: FnOnce(Arc<Job>, Moved) + Send + Sync> Work for Shared<F> {
    fn step(&self) -> bool {
        let Some((job, _)) = &self.job_and_then else { return false };
        let is_wanted = job.is_wanted();
        let mut state = self.state.lock();
        let may_go_on = is_wanted && state.moved.is_ok();
        let batch =
            may_go_on.then(|| state.batches.next(&job.plan.segments, STEP_SEGMENTS, STEP_BYTES));
        let Some(batch) = batch.flatten() else {
            state.is_drained = true;
            return false;
        };
        drop(state);
        if let Err(stop) = (self.copy)(job, &batch) {
            // Failing the job wakes its waiters, which must not happen under the lock.
            let so_far = self.state.lock().moved.clone();
            let moved = job.combine(so_far, Err(stop));
            self.state.lock().moved = moved;
        }
        true
    }
}

impl<F: FnOnce(Arc<Job>, Moved)> Drop for Shared<F> {
    fn drop(&mut self) {
        let State { moved, is_drained, .. } = &*self.state.lock();
        if let Some((job, then)) = self.job_and_then.take() {
            then(job, if *is_drained { moved.clone() } else { Err(no_thread().into()) });
        }
    }
}
