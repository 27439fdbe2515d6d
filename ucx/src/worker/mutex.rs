//! The mutex of a shared worker.
//!
//! It differs from the standard one in two ways. It knows whether anyone waits, so that a spinning
//! holder can step aside. And unlocking is a plain store, where the standard one has a second atomic
//! exchange, which costs a sixth of a small message. The price is that a holder can, very rarely,
//! miss a thread that is just falling asleep. So sleepers also look again by themselves.

use std::hint;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rustix::thread::futex::{self, Flags, Timespec};

const FREE: u32 = 0;
const HELD: u32 = 1;

/// Most calls hold the mutex for less time than this many spins take.
const SPINS_BEFORE_SLEEP: u32 = 100;
const LONGEST_SLEEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// How often a holder in a loop yields to waiting threads before it goes on anyway.
const MOST_YIELDS: u32 = 4;

#[derive(Default)]
pub(super) struct WorkerMutex {
    state: AtomicU32,
    /// The threads that spin or sleep for it.
    waiting: AtomicU32,
    /// 1 if the next unlock must wake one of them. They sleep on this word and not on `state`, so
    /// that none falls asleep after its request has been used up.
    wake_request: AtomicU32,
}

impl WorkerMutex {
    #[inline(always)]
    pub(super) fn lock(&self) {
        if !self.try_lock() {
            self.wait_and_lock();
        }
    }

    #[inline(always)]
    pub(super) fn try_lock(&self) -> bool {
        self.state.swap(HELD, Acquire) == FREE
    }

    /// Only the thread that has locked it may call this.
    #[inline(always)]
    pub(super) fn unlock(&self) {
        self.state.store(FREE, Release);
        if self.wake_request.load(Relaxed) != 0 {
            self.wake_one();
        }
    }

    #[cold]
    fn wake_one(&self) {
        if self.wake_request.swap(0, Relaxed) != 0 {
            _ = futex::wake(&self.wake_request, Flags::PRIVATE, 1);
        }
    }

    #[cold]
    fn wait_and_lock(&self) {
        self.waiting.fetch_add(1, Relaxed);
        let mut has_slept = false;
        while !self.spin_and_lock() {
            self.wake_request.store(1, SeqCst);
            if self.state.load(SeqCst) == HELD {
                _ = futex::wait(&self.wake_request, Flags::PRIVATE, 1, Some(&LONGEST_SLEEP));
            }
            has_slept = true;
        }
        // An unlock wakes only one sleeper, so that one passes the request on for the others.
        if self.waiting.fetch_sub(1, Relaxed) > 1 && has_slept {
            self.wake_request.store(1, Relaxed);
        }
    }

    fn spin_and_lock(&self) -> bool {
        for _ in 0..SPINS_BEFORE_SLEEP {
            if self.state.load(Relaxed) == FREE && self.try_lock() {
                return true;
            }
            hint::spin_loop();
        }
        false
    }

    #[inline]
    pub(super) fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    /// Lets waiting threads go first. Otherwise a progress loop would starve them.
    #[inline]
    pub(super) fn give_way(&self) {
        for _ in 0..MOST_YIELDS {
            if !self.is_wanted() {
                break;
            }
            std::thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::thread;

    use super::*;

    #[test]
    fn threads_that_spin_and_sleep_for_it_exclude_each_other() {
        let (mutex, count) = (WorkerMutex::default(), AtomicU64::new(0));
        let work = || {
            for round in 0..20_000 {
                mutex.lock();
                let before = count.load(Relaxed);
                if round % 100 == 0 {
                    thread::yield_now();
                }
                count.store(before + 1, Relaxed);
                mutex.unlock();
            }
        };
        thread::scope(|scope| [(); 8].map(|()| drop(scope.spawn(work))));
        assert_eq!((count.into_inner(), mutex.is_wanted()), (8 * 20_000, false));
    }
}
