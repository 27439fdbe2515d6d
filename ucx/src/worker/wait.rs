//! Waiting for a condition on the worker, from a thread or from a future.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use super::Worker;
use super::core::Core;
use super::doorbell::wait_readable;
use super::idle::NAP;
use super::lock::Locked;
use super::threading::Threading;

/// Steps between looks at the clock, which costs as much as a step.
const STEPS_PER_LOOK: u32 = 64;

/// A future's poll spins before it returns `Pending`, because a reply often comes sooner than the
/// executor would come back. `Sleep::poll_credit` remembers how that went:
///
/// - At 0, a poll spins for [`STEPS_PER_LOOK`].
/// - Above 0, that many spins in a row have succeeded. The next is longer, to outlast a peer that
///   has returned to its own executor. At the limit one poll does not spin, so that the task yields.
/// - Below 0, spinning has failed, and that many polls go without it.
const STEPS_AFTER_A_SUCCESS: u32 = 4 * STEPS_PER_LOOK;
const POLL_SPINS_IN_A_ROW: i32 = 256;
const POLLS_AFTER_A_FAILED_SPIN: i32 = 16;
/// While a runtime's own task drives the worker, a spin gains little, and holds other tasks up.
const POLLS_AFTER_A_FAILED_SPIN_IN_A_RUNTIME: i32 = 1024;

/// How a spin has ended.
#[derive(Clone, Copy, PartialEq)]
enum Spin {
    Ready,
    /// Not ready, but the worker had other work.
    Busy,
    Idle,
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

impl<M: Threading> Worker<M> {
    /// The first spin of a blocking wait. If `is_ready`, returns with it locked.
    #[inline(always)]
    pub(crate) fn spin_until(
        &self,
        mut is_ready: impl FnMut(&Core, Option<&Waker>) -> bool,
    ) -> Option<Locked<'_>> {
        let core = self.lock().driving();
        if M::SHARED {
            // The slow path decides who may spin.
            if core.sleep.has_spinner.get() || core.tasks.is_driven_here() {
                return is_ready(&core, None).then_some(core);
            }
            core.sleep.note_visit();
        }
        match spin(&core, STEPS_PER_LOOK, false, &mut is_ready) {
            Spin::Ready => Some(core),
            Spin::Busy | Spin::Idle => None,
        }
    }

    /// Drives the worker until `is_ready`, and returns with it locked; or `None` at the deadline.
    ///
    /// Given a waker, `is_ready` must have it woken when its answer may change.
    #[inline]
    pub(crate) fn block_until(
        &self,
        deadline: Option<Instant>,
        mut is_ready: impl FnMut(&Core, Option<&Waker>) -> bool,
    ) -> Option<Locked<'_>> {
        if M::SHARED {
            return self.block_shared(deadline, is_ready);
        }
        let mut idle_since = None;
        loop {
            let core = self.lock().driving();
            let end = spin(&core, STEPS_PER_LOOK, deadline.is_some(), &mut is_ready);
            if end == Spin::Ready {
                return Some(core);
            }
            // This thread may soon sleep on the event fd, and use up a signal that a sleeping driver
            // of futures is waiting for too. So that one is woken first.
            core.rouse();
            let found_work = core.turn() || end == Spin::Busy;
            if is_ready(&core, None) {
                return Some(core);
            }
            if has_passed(deadline) {
                return None;
            }
            if found_work || core.has_deliveries() {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() >= core.sleep.idle.spin
            {
                // Getting ready to sleep can make progress too.
                let rest = core.rest();
                if is_ready(&core, None) {
                    return Some(core);
                }
                wait_readable([rest.event_fd], rest.until.into_iter().chain(deadline).min());
            }
        }
    }

    /// One thread at a time spins in the progress thread's place. The others park at once.
    fn block_shared(
        &self,
        deadline: Option<Instant>,
        mut is_ready: impl FnMut(&Core, Option<&Waker>) -> bool,
    ) -> Option<Locked<'_>> {
        let mut core = self.lock().driving();
        // If this thread is the worker's driver, the call came from a waker or a destructor. Parking
        // would then wait for this very thread, so it makes the progress itself.
        while core.tasks.is_driven_here() && !is_ready(&core, None) {
            if has_passed(deadline) {
                return None;
            }
            let is_idle = !core.turn() && core.has_spun_enough();
            drop(core);
            if is_idle {
                thread::sleep(NAP);
            }
            core = Locked::after_others(&self.owner.core);
        }
        if !core.sleep.has_spinner.replace(true) {
            let mut idle_since = None;
            let ready = loop {
                let end = spin(&core, STEPS_PER_LOOK, true, &mut is_ready);
                if end == Spin::Ready {
                    break true;
                }
                if core.turn() || end == Spin::Busy {
                    idle_since = None;
                }
                if has_passed(deadline)
                    || idle_since.get_or_insert_with(Instant::now).elapsed() >= core.sleep.idle.spin
                {
                    break false;
                }
                drop(core);
                core = Locked::after_others(&self.owner.core);
            };
            core.sleep.has_spinner.set(false);
            core.sleep.note_visit();
            if core.sleep.thread_is_needed.take() {
                core.hand_over();
            }
            if ready {
                return Some(core);
            }
        }
        let waker = UNPARK.try_with(Waker::clone).unwrap_or_else(|_| unpark_waker());
        while !is_ready(&core, Some(&waker)) {
            if has_passed(deadline) {
                return None;
            }
            core.hand_over();
            drop(core);
            match deadline {
                Some(deadline) => {
                    thread::park_timeout(deadline.saturating_duration_since(Instant::now()))
                }
                None => thread::park(),
            }
            core = self.lock().driving();
        }
        Some(core)
    }

    /// Polls `is_ready` for a future. If it is, returns with the worker locked.
    #[inline(always)]
    pub(crate) fn poll_until(
        &self,
        waker: &Waker,
        mut is_ready: impl FnMut(&Core, Option<&Waker>) -> bool,
    ) -> Option<Locked<'_>> {
        let core = self.lock().driving();
        if is_ready(&core, None) {
            return Some(core);
        }
        if core.tasks.is_driven_here() {
            return is_ready(&core, Some(waker)).then_some(core);
        }
        let runtime_is_driving = M::SHARED && core.sleep.runtime.are_driving.get();
        if runtime_is_driving {
            core.sleep.runtime.polls.set(core.sleep.runtime.polls.get() + 1);
        }
        let credit = core.sleep.poll_credit.get();
        core.sleep.poll_credit.set(if credit < POLL_SPINS_IN_A_ROW { credit + 1 } else { 1 });
        let mut found_work = false;
        if (0..POLL_SPINS_IN_A_ROW).contains(&credit) && !core.sleep.idle.spin.is_zero() {
            let steps = if credit == 0 { STEPS_PER_LOOK } else { STEPS_AFTER_A_SUCCESS };
            match spin(&core, steps, false, &mut is_ready) {
                Spin::Ready => return Some(core),
                end => found_work = end == Spin::Busy,
            }
            core.sleep.poll_credit.set(match credit {
                _ if runtime_is_driving => -POLLS_AFTER_A_FAILED_SPIN_IN_A_RUNTIME,
                0 => -POLLS_AFTER_A_FAILED_SPIN,
                _ => 0,
            });
        } else if runtime_is_driving {
            return is_ready(&core, Some(waker)).then_some(core);
        }
        found_work |= core.turn();
        if is_ready(&core, Some(waker)) {
            return Some(core);
        }
        core.keep_going(waker, found_work);
        #[cfg(feature = "tokio")]
        if M::SHARED {
            super::runtime_task::spawn_if_wanted(&self.owner.core, core);
        }
        None
    }
}

/// Takes up to `steps` steps, until `is_ready`. It ends early if wakers are due or another thread
/// wants the lock, and with `watch_clock` after any work, since one piece of it can take long.
#[inline(always)]
fn spin(
    core: &Core,
    mut steps: u32,
    watch_clock: bool,
    is_ready: &mut impl FnMut(&Core, Option<&Waker>) -> bool,
) -> Spin {
    if is_ready(core, None) {
        return Spin::Ready;
    }
    let mut any_work = false;
    loop {
        any_work |= core.step();
        if is_ready(core, None) {
            return Spin::Ready;
        }
        steps -= 1;
        if steps == 0
            || any_work && (watch_clock || core.has_deliveries())
            || core.mutex.is_wanted()
        {
            return if any_work { Spin::Busy } else { Spin::Idle };
        }
    }
}

thread_local! {
    static UNPARK: Waker = unpark_waker();
}

fn unpark_waker() -> Waker {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    Waker::from(Arc::new(Unpark(thread::current())))
}
