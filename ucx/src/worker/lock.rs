//! Access to a core, and the delivery of user code once that access ends.

use std::marker::PhantomData;
use std::ops::Deref;
use std::task::Waker;

use super::core::Core;
use super::parked::Parked;
use crate::process::{contain_panic, log};

/// User code that has become due. It runs outside UCX, with the worker unlocked.
pub(crate) enum Delivery {
    Wake(Waker),
    Drop(#[allow(dead_code, reason = "held to be dropped")] Parked),
}

/// The right to use a core.
#[allow(missing_debug_implementations, reason = "public only in hidden trait methods")]
pub struct Locked<'a> {
    core: &'a Core,
    flags: u8,
    /// Sharing it would share the core's cells.
    _stays_on_its_thread: PhantomData<*const ()>,
}

const HOLDS_MUTEX: u8 = 1;
const RUNS_TASKS: u8 = 2;

impl<'a> Locked<'a> {
    #[inline]
    pub(crate) fn new(core: &'a Core) -> Self {
        core.mutex.lock();
        Locked { core, flags: HOLDS_MUTEX, _stays_on_its_thread: PhantomData }
    }

    /// As [`new`](Self::new), unless that would have to wait, or get ahead of a thread that waits.
    #[cfg(feature = "tokio")]
    pub(super) fn try_new(core: &'a Core) -> Option<Self> {
        (!core.mutex.is_wanted() && core.mutex.try_lock()).then(|| Locked {
            core,
            flags: HOLDS_MUTEX,
            _stays_on_its_thread: PhantomData,
        })
    }

    /// As [`new`](Self::new), for a loop that would otherwise hold the lock nearly always.
    pub(crate) fn after_others(core: &'a Core) -> Self {
        core.mutex.give_way();
        Locked::new(core).driving()
    }

    /// # Safety
    ///
    /// No other thread may have access to `core`.
    #[inline(always)]
    pub(super) unsafe fn unshared(core: &'a Core) -> Self {
        Locked { core, flags: 0, _stays_on_its_thread: PhantomData }
    }

    /// Marks the guard of a call that drives the worker, and so polls its tasks afterwards.
    #[inline(always)]
    pub(crate) fn driving(mut self) -> Self {
        self.flags |= RUNS_TASKS;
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
            deliver(self.core, self.flags);
        } else if self.flags & HOLDS_MUTEX != 0 {
            self.core.mutex.unlock();
        }
    }
}

/// Settles, releases the mutex, and then runs the user code that has become due.
///
/// It must not unwind, since that would drop a caller's buffer that UCX has just been given. Panics
/// are caught inside, and `extern "C"` tells the compiler that none gets out.
#[cold]
#[inline(never)]
#[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
extern "C" fn deliver(core: &Core, flags: u8) {
    let (shared, runs_tasks) = (flags & HOLDS_MUTEX != 0, flags & RUNS_TASKS != 0);
    let mut more = true;
    while more {
        core.settle();
        // While a stream is open, every call comes here, and most have nothing to deliver.
        if core.deliveries.borrow().is_empty() && !(runs_tasks && core.tasks.has_due()) {
            core.needs_attention.set(core.is_watching());
            if shared {
                core.mutex.unlock();
            }
            break;
        }
        let mut batch: [Option<Delivery>; 8] = Default::default();
        {
            let mut due = core.deliveries.borrow_mut();
            batch.iter_mut().take(due.len()).for_each(|place| *place = due.pop_front());
            more = !due.is_empty();
        }
        core.needs_attention.set(more || core.is_watching());
        if shared {
            core.mutex.unlock();
        }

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
            core.mutex.lock();
        }
    }
    log::deliver();
}
