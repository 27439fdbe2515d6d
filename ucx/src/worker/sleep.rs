//! Who drives the worker, whether they sleep, and how to wake them.
//!
//! A *driver* makes progress while futures wait; see [`Driver`]. It sleeps on UCX's event fd when the
//! worker is idle. But UCX can queue work without making that fd readable, so any call that may have
//! left work behind must [`rouse`](Core::rouse) a sleeping driver.
//!
//! On a shared worker, callers make progress too. The progress thread then steps [`Aside`](State::Aside),
//! and a caller that is about to rely on it calls it back with [`hand_over`](Core::hand_over).

use std::cell::{Cell, RefCell};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use ucx_sys as sys;

use super::alarm::Alarm;
use super::core::Core;
use super::doorbell::Doorbell;
use super::idle::{Idle, NAP, Rest};
use crate::locked_memory;
use crate::workarounds::register::{LATE_ARMING, UNPINNED_BUFFERS};

/// What drives the worker while futures wait.
pub(crate) enum Driver {
    /// The futures themselves, which an alarm wakes once they have gone to sleep.
    Futures(Option<Arc<Alarm>>),
    /// A task, and its waker while it sleeps.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    Task(Option<Waker>),
    Thread(Arc<Doorbell>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Awake,
    /// Asleep on the event fd, at most until the given time.
    Asleep(Option<Instant>),
    /// The progress thread stays out of the way of a caller who drives the worker.
    Aside,
}

/// The tasks on the user's runtime that drive a shared worker; see `runtime_task.rs`.
#[derive(Default)]
pub(super) struct RuntimeTasks {
    /// A task of an earlier generation has been given up on, and ends when it next runs.
    pub(super) generation: Cell<u64>,
    pub(super) count: Cell<u8>,
    /// Whether one has run lately, so that futures can rely on it.
    pub(super) are_driving: Cell<bool>,
    /// Counts the polls of futures that had to wait.
    pub(super) polls: Cell<u64>,
}

pub(crate) struct Sleep {
    pub(crate) state: Cell<State>,
    pub(crate) driver: RefCell<Driver>,
    pub(crate) event_fd: RawFd,
    /// What `event_fd` belongs to, if the worker has no events and so polls.
    bell: Option<Arc<Doorbell>>,
    pub(crate) idle: Idle,
    /// Progress waits until then for a reader to catch up; see [`Core::pause_until`].
    pause: Cell<Option<Instant>>,
    /// Whether a caller is spinning on a shared worker now, or has driven it lately.
    pub(super) has_spinner: Cell<bool>,
    /// The progress thread reads this one without the lock.
    visited: AtomicBool,
    /// Whether someone began to rely on the progress thread during that spin.
    pub(super) thread_is_needed: Cell<bool>,
    pub(super) runtime: RuntimeTasks,
    /// Decides whether a future's poll spins; see `wait.rs`.
    pub(super) poll_credit: Cell<i32>,
}

impl Sleep {
    pub(super) fn new(event_fd: RawFd, bell: Option<Arc<Doorbell>>, spin: Duration) -> Sleep {
        Sleep {
            state: Cell::new(State::Awake),
            driver: RefCell::new(Driver::Futures(None)),
            event_fd,
            bell,
            idle: Idle::new(spin),
            pause: Cell::new(None),
            has_spinner: Cell::new(false),
            visited: AtomicBool::new(false),
            thread_is_needed: Cell::new(false),
            runtime: RuntimeTasks::default(),
            poll_credit: Cell::new(0),
        }
    }

    #[inline]
    pub(super) fn note_visit(&self) {
        self.visited.store(true, Relaxed);
    }

    /// Whether anyone has driven the worker since this was last asked. It needs no lock.
    pub(crate) fn take_visit(&self) -> bool {
        self.visited.swap(false, Relaxed)
    }

    /// Whether callers are driving the worker, so that the progress thread would only compete.
    pub(crate) fn is_attended(&self) -> bool {
        let is_attended = self.take_visit() || self.has_spinner.get();
        if !is_attended && self.runtime.are_driving.replace(false) {
            // Their runtime has stopped or is blocked, so another may start its own.
            self.runtime.generation.set(self.runtime.generation.get() + 1);
            self.runtime.count.set(0);
        }
        is_attended
    }

    /// Makes sure that the driver is awake at `deadline`.
    pub(super) fn before(&self, core: &Core, deadline: Instant) {
        if matches!(self.state.get(), State::Asleep(until) if until.is_none_or(|until| until > deadline))
        {
            self.wake_driver(core);
        }
    }

    #[cold]
    fn wake_driver(&self, core: &Core) {
        self.idle.restart();
        self.signal_driver(core);
    }

    fn signal_driver(&self, core: &Core) {
        self.state.set(State::Awake);
        match &mut *self.driver.borrow_mut() {
            Driver::Futures(alarm) => alarm
                .iter()
                .flat_map(|alarm| alarm.take_sleepers())
                .for_each(|task| core.wake_later(task)),
            Driver::Task(waker) => waker.take().into_iter().for_each(|task| core.wake_later(task)),
            Driver::Thread(bell) => bell.ring(),
        }
    }

    /// Changes the driver, and wakes whoever relied on the old one.
    pub(crate) fn replace_driver(&self, core: &Core, driver: Driver) {
        self.wake_driver(core);
        if let Driver::Futures(Some(alarm)) = self.driver.replace(driver) {
            alarm.stop();
        }
    }

    /// Ends the driver's thread, without waiting for it: it may be the caller, or in user code.
    pub(super) fn stop(&self, core: &Core) {
        self.replace_driver(core, Driver::Futures(None));
    }
}

impl Core {
    /// Wakes a sleeping driver, after a call that may have left work for it.
    #[inline(always)]
    pub(crate) fn rouse(&self) {
        if matches!(self.sleep.state.get(), State::Asleep(_)) {
            self.sleep.wake_driver(self);
        }
    }

    /// Calls the progress thread back, because the caller is about to rely on it.
    pub(super) fn hand_over(&self) {
        if self.recall_thread() {
            self.sleep.idle.restart();
        }
    }

    /// As [`hand_over`](Self::hand_over), but the thread may go straight to sleep if the worker has
    /// been idle for long enough. Returns whether it was woken.
    pub(super) fn recall_thread(&self) -> bool {
        self.sleep.visited.store(false, Relaxed);
        if self.sleep.has_spinner.get() {
            self.sleep.thread_is_needed.set(true);
            return false;
        }
        let is_aside = self.sleep.state.get() == State::Aside;
        if is_aside {
            self.sleep.signal_driver(self);
        }
        is_aside
    }

    /// Holds progress back until `until`, so that the transport pushes back on senders. Pending
    /// transfers override it, since the reader may be waiting for one.
    pub(crate) fn pause_until(&self, until: Option<Instant>) {
        if self.sleep.pause.replace(until).is_some() && until.is_none() {
            self.rouse();
        }
    }

    #[inline(always)]
    pub(crate) fn is_paused(&self) -> bool {
        self.sleep
            .pause
            .get()
            .is_some_and(|until| self.slots.transfers() == 0 && Instant::now() < until)
    }

    /// Whether the driver, having found nothing to do, has spun for long enough.
    pub(crate) fn has_spun_enough(&self) -> bool {
        self.sleep.idle.has_spun_enough(self.events.get())
    }

    /// Arms the event fd. Call it right after a turn that found nothing to do.
    pub(crate) fn rest(&self) -> Rest {
        let timer = self.timers.next_deadline();
        if self.is_paused() {
            return Rest::nap(NAP, timer);
        }
        let (idle, event_fd, has_rdma) =
            (&self.sleep.idle, self.sleep.event_fd, self.profile.has_rdma);
        if has_rdma && locked_memory::take_lack_of_buffers() && UNPINNED_BUFFERS.is_on() {
            self.for_each_extension(|extension| extension.lacks_rdma_buffers());
            self.needs_attention.set(true);
            return Rest::none();
        }
        if let Some(bell) = &self.sleep.bell {
            if bell.take_rings() {
                return Rest::none();
            }
            let nap = idle.rest(self.events.get(), event_fd, false, timer);
            return Rest { event_fd: Some(event_fd), ..nap };
        }
        // SAFETY: the worker is alive and locked.
        let is_armed = unsafe { sys::ucp_worker_arm(self.handle()) } == sys::UCS_OK;
        // A card signals only the completions that come after it was armed.
        if is_armed && has_rdma && LATE_ARMING.is_on() && (self.step() || self.has_deliveries()) {
            return Rest::none();
        }
        idle.rest(self.events.get(), event_fd, is_armed, timer)
    }

    /// Sees to it that progress goes on after the task of `waker` has returned `Pending`.
    pub(super) fn keep_going(&self, waker: &Waker, found_work: bool) {
        let alarm = match &*self.sleep.driver.borrow() {
            Driver::Futures(alarm) => Some(alarm.clone()),
            Driver::Task(_) => return,
            Driver::Thread(_) if self.sleep.runtime.are_driving.get() => return,
            Driver::Thread(_) => None,
        };
        let Some(alarm) = alarm else { return self.hand_over() };
        let waker = waker.clone();
        if found_work || !self.has_spun_enough() {
            return self.wake_later(waker);
        }
        // Without an alarm the task keeps polling, which is slow but right.
        let Some(alarm) = alarm.or_else(|| Alarm::start().ok()) else {
            return self.wake_later(waker);
        };
        self.sleep.driver.replace(Driver::Futures(Some(alarm.clone())));
        let rest = self.rest();
        self.sleep.state.set(State::Asleep(rest.until));
        match alarm.set(waker, rest) {
            Ok(duplicate) => self.drop_later(duplicate),
            Err(refused) => {
                self.rouse();
                self.wake_later(refused);
            }
        }
    }
}
