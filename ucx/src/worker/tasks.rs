//! Futures that the worker itself polls, whoever drives it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{fmt, ptr};

use ucx_sys as sys;

use super::Worker;
use super::doorbell::Doorbell;
use super::threading::{Local, Shared, Threading};
use super::timers::deadline_after;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{contain_panic, fork};

/// After this many polls in a row, the worker gets its turn.
const POLLS_IN_A_ROW: usize = 32;

thread_local! {
    /// The worker that this thread is driving from further up its stack.
    static DRIVING: Cell<*const RunQueue> = const { Cell::new(ptr::null()) };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Futures that we poll ourselves must not draw on the budget of a tokio task further up the stack:
/// once it is spent, tokio holds their wakes back until that task yields, which a wait never does.
fn without_budget<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(feature = "tokio")]
    {
        let call = pin!(tokio::task::coop::unconstrained(async { body() }));
        match call.poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output,
            Poll::Pending => unreachable!("the call awaits nothing"),
        }
    }
    #[cfg(not(feature = "tokio"))]
    body()
}

/// The tasks that are due. Any thread may add to it.
pub(super) struct RunQueue {
    due: Mutex<VecDeque<Arc<TaskCell>>>,
    has_due: AtomicBool,
    /// Null once the worker is destroyed.
    worker: Mutex<sys::ucp_worker_h>,
    /// Stands in for the signal of a worker that has no events.
    bell: Option<Arc<Doorbell>>,
}

// SAFETY: the handle is only passed to `ucp_worker_signal`, which any thread may call.
unsafe impl Send for RunQueue {}
// SAFETY: as for `Send`.
unsafe impl Sync for RunQueue {}

impl RunQueue {
    pub(super) fn new(worker: sys::ucp_worker_h, bell: Option<Arc<Doorbell>>) -> Arc<RunQueue> {
        Arc::new(RunQueue {
            bell,
            due: Mutex::default(),
            has_due: AtomicBool::new(false),
            worker: Mutex::new(worker),
        })
    }

    #[inline]
    pub(super) fn has_due(&self) -> bool {
        self.has_due.load(Acquire)
    }

    /// Whether a caller further up will go on driving the worker, so that futures need not.
    #[inline]
    pub(super) fn is_driven_here(&self) -> bool {
        ptr::eq(DRIVING.get(), self)
    }

    fn while_driving<T>(&self, body: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a RunQueue, *const RunQueue);

        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                DRIVING.set(self.1);
                // Tasks that were woken meanwhile counted on this thread.
                if self.0.has_due() {
                    self.0.signal();
                }
            }
        }
        let _restore = Restore(self, DRIVING.replace(self));
        without_budget(body)
    }

    /// Runs `wake_tasks`, then polls the tasks that are due. Call it with the worker unlocked, and
    /// for a [`Local`] worker on its thread.
    pub(super) fn run_after(&self, wake_tasks: impl FnOnce()) {
        if self.is_driven_here() {
            return wake_tasks();
        }
        self.while_driving(|| {
            wake_tasks();
            (0..POLLS_IN_A_ROW).map_while(|_| self.pop()).for_each(TaskCell::poll);
        });
    }

    fn pop(&self) -> Option<Arc<TaskCell>> {
        let mut due = self.has_due().then(|| lock(&self.due))?;
        self.has_due.store(due.len() > 1, Release);
        due.pop_front()
    }

    /// Ends the sleep of whoever drives the worker.
    fn signal(&self) {
        let worker = lock(&self.worker);
        match &self.bell {
            _ if worker.is_null() || fork::inherited() => {}
            Some(bell) => bell.ring(),
            // SAFETY: `close` takes this mutex before the worker is destroyed.
            None => _ = unsafe { sys::ucp_worker_signal(*worker) },
        }
    }

    pub(super) fn close(&self) {
        *lock(&self.worker) = ptr::null_mut();
        lock(&self.due).clear();
    }
}

struct TaskCell {
    future: Mutex<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    is_due: AtomicBool,
    is_cancelled: AtomicBool,
    queue: Arc<RunQueue>,
}

// SAFETY: a future that is not `Send` belongs to a `Local` worker. Only that worker's thread polls
// it, and its `Task`, which stays on that thread, empties the cell before letting go of it.
unsafe impl Send for TaskCell {}
// SAFETY: as for `Send`.
unsafe impl Sync for TaskCell {}

impl TaskCell {
    fn poll(self: Arc<Self>) {
        // Reading the flag makes what the last waker wrote visible to this poll.
        self.is_due.swap(false, AcqRel);
        let Ok(mut future) = self.future.try_lock() else { return self.wake_by_ref() };
        let mut is_pending = false;
        if let Some(running) = future.as_mut().filter(|_| !self.is_cancelled.load(Acquire)) {
            let waker = Waker::from(self.clone());
            contain_panic(|| {
                is_pending =
                    running.as_mut().poll(&mut task::Context::from_waker(&waker)).is_pending()
            });
        }
        // No other driver may poll it once it has ended.
        self.is_cancelled.fetch_or(!is_pending, AcqRel);
        drop(future);
        // A `Task` that was dropped meanwhile found the cell locked, and left the future to us. Unlike a
        // load, `fetch_or` is sure to see the flag that it set.
        if self.is_cancelled.fetch_or(false, AcqRel) {
            self.empty();
        }
    }

    /// Drops the future, unless it is being polled: then its poller does.
    fn empty(&self) {
        let future = self.future.try_lock().ok().and_then(|mut future| future.take());
        contain_panic(|| drop(future));
    }
}

impl Wake for TaskCell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.is_cancelled.load(Acquire) || self.is_due.swap(true, AcqRel) {
            return;
        }
        let mut due = lock(&self.queue.due);
        due.push_back(self.clone());
        self.queue.has_due.store(true, Release);
        drop(due);
        if !self.queue.is_driven_here() {
            self.queue.signal();
        }
    }
}

/// A future from [`Worker::spawn`]. Dropping this drops the future.
#[must_use = "dropping a task stops it"]
pub struct Task<M: Threading = Local> {
    cell: Arc<TaskCell>,
    _threading: PhantomData<Worker<M>>,
}

impl<M: Threading> Drop for Task<M> {
    fn drop(&mut self) {
        if fork::inherited() {
            return std::mem::forget(self.cell.clone());
        }
        self.cell.is_cancelled.swap(true, AcqRel);
        self.cell.empty();
    }
}

impl<M: Threading> fmt::Debug for Task<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("ended", &self.cell.is_cancelled.load(Acquire)).finish()
    }
}

/// Holds for the futures that a worker can [spawn](Worker::spawn): any on [`Local`], and those
/// that are `Send` on [`Shared`].
pub trait CanSpawn<F>: sealed::CanSpawn<F> {}

impl<F, M: sealed::CanSpawn<F>> CanSpawn<F> for M {}

mod sealed {
    pub trait CanSpawn<F>: super::Threading {}

    impl<F> CanSpawn<F> for super::Local {}
    impl<F: Send> CanSpawn<F> for super::Shared {}
}

/// Wakes the thread in [`Worker::block_on`].
struct Blocked {
    is_woken: AtomicBool,
    thread: Thread,
    /// A local worker's thread sleeps on the event fd instead of parking.
    local_queue: Option<Arc<RunQueue>>,
}

impl Wake for Blocked {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Release);
        match &self.local_queue {
            Some(queue) if !queue.is_driven_here() => queue.signal(),
            Some(_) => {}
            None => self.thread.unpark(),
        }
    }
}

impl<M: Threading> Worker<M> {
    /// Runs `future` in the background, for protocols that must answer while the user is busy
    /// with something else. It must not block.
    ///
    /// Whoever drives the worker polls it: [`progress`](Self::progress), any wait or poll on this
    /// worker, or the progress thread. A call that only posts never does. A panic ends the task.
    pub fn spawn<F: Future<Output = ()> + 'static>(&self, future: F) -> Task<M>
    where
        M: CanSpawn<F>,
    {
        let cell = Arc::new(TaskCell {
            future: Mutex::new(Some(Box::pin(future))),
            is_due: AtomicBool::new(false),
            is_cancelled: AtomicBool::new(false),
            queue: self.owner.core.tasks.clone(),
        });
        cell.wake_by_ref();
        Task { cell, _threading: PhantomData }
    }

    /// Blocks until `future` ends, and drives this worker meanwhile, as [`wait`](crate::Request::wait)
    /// does for one request. The future must not block, or the worker's tasks stand still.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.block_on_until(pin!(future), None).expect("there is no deadline")
    }

    /// As [`block_on`](Self::block_on), but drops `future` when `timeout` passes. Pass `&mut future`
    /// to keep it.
    pub fn block_on_timeout<F: Future>(&self, future: F, timeout: Duration) -> Result<F::Output> {
        self.block_on_until(pin!(future), Some(deadline_after(timeout))).ok_or_else(|| {
            Error::new(ErrorKind::TimedOut, format!("the operation did not end within {timeout:?}"))
        })
    }

    fn block_on_until<F: Future>(
        &self,
        mut future: Pin<&mut F>,
        deadline: Option<Instant>,
    ) -> Option<F::Output> {
        let queue = &self.owner.core.tasks;
        let local_queue = (!M::SHARED).then(|| queue.clone());
        let blocked = Arc::new(Blocked {
            is_woken: AtomicBool::new(false),
            thread: thread::current(),
            local_queue,
        });
        let waker = Waker::from(blocked.clone());
        let mut is_last_chance = false;
        loop {
            if let Poll::Ready(output) =
                queue.while_driving(|| future.as_mut().poll(&mut task::Context::from_waker(&waker)))
            {
                return Some(output);
            }
            if is_last_chance {
                return None;
            }
            // A future that always wakes itself must starve neither the worker nor the deadline.
            self.progress();
            drop(self.block_until(deadline, |_, _| blocked.is_woken.load(Acquire)));
            blocked.is_woken.swap(false, AcqRel);
            is_last_chance = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        }
    }
}
