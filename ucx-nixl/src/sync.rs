//! Locks that survive a panic, threads that run jobs in the background, and a check for a forked
//! child, which has none of those threads.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, process, thread};

use crate::error::{Result, Status};

/// The front ends turn a panic into an error, after which the host goes on calling.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The process that made an object. A forked child has none of its threads, so a destructor that
/// waited for them there would never end.
#[derive(Debug)]
pub(crate) struct OwningProcess(u32);

impl Default for OwningProcess {
    fn default() -> OwningProcess {
        OwningProcess(process::id())
    }
}

impl OwningProcess {
    pub fn is_this_process(&self) -> bool {
        self.0 == process::id()
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// Starts jobs in order, on threads that are made when needed. Dropping it discards the jobs that
/// have not started, and ends the threads.
pub(crate) struct Background {
    name: &'static str,
    max_threads: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_job: Condvar,
    is_done: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// The jobs that wait or run.
    unfinished: usize,
    threads: usize,
    is_closed: bool,
}

impl Background {
    pub fn new(name: &'static str, max_threads: usize) -> Background {
        Background { name, max_threads, shared: Arc::default() }
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut queue = lock(&self.shared.queue);
        if queue.threads <= queue.unfinished && queue.threads < self.max_threads {
            let shared = self.shared.clone();
            thread::Builder::new().name(self.name.into()).spawn(move || shared.serve()).map_err(
                |error| Status::Backend.because(format_args!("cannot start a thread: {error}")),
            )?;
            queue.threads += 1;
        }
        queue.unfinished += 1;
        queue.jobs.push_back(Box::new(job));
        self.shared.has_job.notify_one();
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.shared.queue).unfinished == 0
    }

    /// Waits until no job is left, for at most `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let queue = lock(&self.shared.queue);
        drop(self.shared.is_done.wait_timeout_while(queue, timeout, |it| it.unfinished > 0));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let mut queue = lock(&self.shared.queue);
        queue.is_closed = true;
        let _discarded = mem::take(&mut queue.jobs);
        drop(queue);
        self.shared.has_job.notify_all();
    }
}

impl Shared {
    fn serve(&self) {
        while let Some(job) = self.next_job() {
            job();
            lock(&self.queue).unfinished -= 1;
            self.is_done.notify_all();
        }
    }

    fn next_job(&self) -> Option<Job> {
        let must_wait = |queue: &mut Queue| queue.jobs.is_empty() && !queue.is_closed;
        let woken = self.has_job.wait_while(lock(&self.queue), must_wait);
        woken.unwrap_or_else(PoisonError::into_inner).jobs.pop_front()
    }
}
