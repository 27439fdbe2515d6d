//! The copier threads: a few threads that do large copies of host memory, so that no caller and no
//! worker is blocked by one.
//!
//! Work is done a short step at a time, and the pieces of work take turns, so a small transfer never
//! waits for the whole of a large one.
//!
//! These are not `ucx_device::Copier`, which runs the copy kernel on a GPU: see `gpus/`.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, process, ptr};

use futures_channel::oneshot;

use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Deadline, Lock};

/// Something that several threads can take steps of at once. It is dropped after its last step.
pub(crate) trait Work: Send + Sync {
    /// Takes a step, if any is left. Returns whether there may be more.
    fn step(&self) -> bool;
}

pub(crate) struct Copiers {
    max_threads: usize,
    state: Lock<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<dyn Work>>,
    /// Started with the first work.
    threads: Vec<JoinHandle<()>>,
    /// Callers that are copying while they wait. Each takes the place of one thread.
    helpers: usize,
    is_stopped: bool,
}

impl State {
    /// The next work to take a step of. It also goes to the back of the queue, so all take turns.
    fn next_turn(&mut self) -> Option<Arc<dyn Work>> {
        let work = self.queue.pop_front()?;
        self.queue.push_back(work.clone());
        Some(work)
    }

    fn position(&self, work: *const dyn Work) -> Option<usize> {
        self.queue.iter().rposition(|queued| ptr::addr_eq(Arc::as_ptr(queued), work))
    }
}

impl Copiers {
    /// The threads last until the second value is dropped.
    pub fn new(max_threads: usize) -> (Arc<Copiers>, StopCopiers) {
        let (state, has_work) = Default::default();
        let copiers = Arc::new(Copiers { max_threads, state, has_work });
        (copiers.clone(), StopCopiers { copiers, pid: process::id() })
    }

    /// Queues `work` for all threads. If there can be none, it is dropped undone.
    pub fn share(self: &Arc<Self>, work: Arc<dyn Work>) {
        let mut state = self.state.lock();
        while state.threads.len() < self.max_threads && !state.is_stopped {
            let (this, rank) = (self.clone(), state.threads.len());
            match thread::Builder::new().name("agent-copy".into()).spawn(move || this.serve(rank)) {
                Ok(thread) => state.threads.push(thread),
                Err(_) => break,
            }
        }
        if !state.threads.is_empty() {
            state.queue.push_back(work.clone());
        }
        drop(state);
        self.has_work.notify_all();
    }

    /// Runs `copy` on one of the threads. All that it holds is dropped before its result is given.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        copy: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = oneshot::channel();
        self.share(Arc::new(Once(Lock::new(Some(move || drop(sender.send(copy())))))));
        result.await.map_err(|_| no_thread())
    }

    /// Lets a blocked caller take steps too, until all steps of `awaited` are taken or `deadline`
    /// passes. It would otherwise only sleep, and on a busy host it is already running on a core,
    /// while the copier threads may be waiting for one.
    pub fn help(&self, awaited: &Weak<dyn Work>, deadline: Deadline) {
        let mut state = self.state.lock();
        state.helpers += 1;
        while state.position(awaited.as_ptr()).is_some()
            && deadline.left() != Some(Duration::ZERO)
            && let Some(work) = state.next_turn()
        {
            drop(state);
            self.take_step(work);
            state = self.state.lock();
        }
        state.helpers -= 1;
        if !state.queue.is_empty() {
            self.has_work.notify_all();
        }
    }

    fn serve(&self, rank: usize) {
        let must_wait = |state: &mut State| {
            !state.is_stopped
                && (state.queue.is_empty() || rank + state.helpers >= self.max_threads)
        };
        loop {
            let woken = self.has_work.wait_while(self.state.lock(), must_wait);
            let Some(work) = woken.unwrap_or_else(PoisonError::into_inner).next_turn() else {
                return;
            };
            self.take_step(work);
        }
    }

    fn take_step(&self, work: Arc<dyn Work>) {
        // The end of a transfer runs users' wakers and destructors. The panic hook reports their
        // panics, and other transfers must go on.
        _ = catch_unwind(AssertUnwindSafe(move || {
            if !work.step() {
                let mut state = self.state.lock();
                state.position(Arc::as_ptr(&work)).map(|index| state.queue.remove(index));
            }
        }));
    }
}

/// The error for work that was dropped undone.
pub(crate) fn no_thread() -> Error {
    let message = "no thread could be started to copy: raise the limit on processes (ulimit -u)";
    Error::new(ErrorKind::Exhausted, message)
}

struct Once<F>(Lock<Option<F>>);

impl<F: FnOnce() + Send> Work for Once<F> {
    fn step(&self) -> bool {
        let copy = self.0.lock().take();
        if let Some(copy) = copy {
            copy();
        }
        false
    }
}

/// Dropping it drops the queued work, and waits for the steps under way.
pub(crate) struct StopCopiers {
    copiers: Arc<Copiers>,
    pid: u32,
}

impl Drop for StopCopiers {
    fn drop(&mut self) {
        // A forked child has none of the threads.
        if process::id() != self.pid {
            return;
        }
        let mut state = self.copiers.state.lock();
        state.is_stopped = true;
        let (queue, threads) = (mem::take(&mut state.queue), mem::take(&mut state.threads));
        drop(state);
        drop(queue);
        self.copiers.has_work.notify_all();
        // A user's destructor can drop the agent on one of these threads.
        for other in threads.into_iter().filter(|it| it.thread().id() != thread::current().id()) {
            _ = other.join();
        }
    }
}
