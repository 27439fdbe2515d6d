//! Access to a core, and the delivery of user code once that access ends.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::task::Waker;

use super::core::Core;
use super::parked::Parked;
use crate::process::{contain_panic, log};

/// User code that has become due. It runs outside UCX, with the worker unlocked.
pub(crate) enum Delivery {
    Wake(Waker),
    Drop(#[allow(dead_code, reason = "held to be dropped")] Parked),
}

/// A mutex that knows whether anyone waits, so that a spinning holder can step aside.
#[derive(Default)]
pub(super) struct Lock {
    mutex: Mutex<()>,
    waiting: AtomicUsize,
}

impl Lock {
    #[inline]
    fn acquire(&self) -> MutexGuard<'_, ()> {
        match self.mutex.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => self.wait_for_it(),
        }
    }

    #[cold]
    fn wait_for_it(&self) -> MutexGuard<'_, ()> {
        self.waiting.fetch_add(1, Relaxed);
        let guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiting.fetch_sub(1, Relaxed);
        guard
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    /// Lets waiting threads go first. The mutex alone would let a progress loop starve them.
    #[inline]
    pub(super) fn give_way(&self) {
        for _ in 0..4 {
            if !self.is_wanted() {
                break;
            }
            std::thread::yield_now();
        }
    }
}

/// The right to use a core.
#[allow(missing_debug_implementations, reason = "public only in hidden trait methods")]
pub struct Locked<'a> {
    core: &'a Core,
    guard: Option<MutexGuard<'a, ()>>,
    runs_tasks: bool,
    /// Sharing the guard would share the core's cells.
    _not_sync: PhantomData<Cell<()>>,
}

impl<'a> Locked<'a> {
    #[inline]
    pub(crate) fn new(core: &'a Core) -> Self {
        Locked { core, guard: Some(core.lock.acquire()), runs_tasks: false, _not_sync: PhantomData }
    }

    /// As [`new`](Self::new), for a loop that would otherwise hold the lock nearly always.
    pub(crate) fn after_others(core: &'a Core) -> Self {
        core.lock.give_way();
        Locked::new(core).driving()
    }

    /// # Safety
    ///
    /// No other thread may have access to `core`.
    #[inline(always)]
    pub(super) unsafe fn unshared(core: &'a Core) -> Self {
        Locked { core, guard: None, runs_tasks: false, _not_sync: PhantomData }
    }

    /// Marks the guard of a call that drives the worker, and so polls its tasks afterwards.
    #[inline(always)]
    pub(crate) fn driving(mut self) -> Self {
        self.runs_tasks = true;
        self
    }
}

impl Deref for Locked<'_> {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        self.core
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.core.needs_attention.get() {
            deliver(self.core, self.guard.take(), self.runs_tasks);
        }
    }
}

/// Never unwinds, so a caller whose buffer UCX holds keeps that buffer.
#[inline(never)]
fn deliver<'a>(core: &'a Core, mut guard: Option<MutexGuard<'a, ()>>, runs_tasks: bool) {
    let shared = guard.is_some();
    let mut more = true;
    while more {
        core.settle();
        let mut batch: [Option<Delivery>; 8] = Default::default();
        {
            let mut due = core.deliveries.borrow_mut();
            batch.iter_mut().take(due.len()).for_each(|place| *place = due.pop_front());
            more = !due.is_empty();
        }
        core.needs_attention.set(more || core.is_watching());
        drop(guard.take());

        let mut run_batch = || {
            for delivery in batch.iter_mut().map_while(Option::take) {
                contain_panic(|| match delivery {
                    Delivery::Wake(waker) => waker.wake(),
                    other => drop(other),
                });
            }
        };
        if runs_tasks {
            core.tasks.run_after(run_batch)
        } else {
            run_batch()
        }
        if more && shared {
            guard = Some(core.lock.acquire());
        }
    }
    log::deliver();
}
