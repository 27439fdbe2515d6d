//! Deadlines, so that timeouts need no runtime.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::core::{Core, Hook};

pub(crate) enum Action {
    Wake(Waker),
    Run(Rc<dyn Hook>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerId {
    pub(crate) deadline: Instant,
    id: u64,
}

impl TimerId {
    pub(crate) fn new(core: &Core, deadline: Instant) -> TimerId {
        TimerId { deadline, id: core.new_id() }
    }
}

#[derive(Default)]
pub(crate) struct Timers(RefCell<BTreeMap<TimerId, Action>>);

impl Timers {
    pub(crate) fn insert(&self, core: &Core, timer: TimerId, action: Action) {
        self.0.borrow_mut().insert(timer, action);
        core.sleep.before(core, timer.deadline);
    }

    pub(crate) fn remove(&self, timer: TimerId) -> Option<Action> {
        self.0.borrow_mut().remove(&timer)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.0.borrow().first_key_value().map(|(timer, _)| timer.deadline)
    }

    /// Makes the timers that have expired due. Returns whether there were any.
    #[inline]
    pub(super) fn fire(&self, core: &Core) -> bool {
        !self.0.borrow().is_empty() && self.fire_expired(core)
    }

    fn fire_expired(&self, core: &Core) -> bool {
        let (now, mut timers) = (Instant::now(), self.0.borrow_mut());
        let before = timers.len();
        while let Some(expired) = timers.first_entry().filter(|entry| entry.key().deadline <= now) {
            match expired.remove() {
                Action::Wake(waker) => core.wake_later(waker),
                Action::Run(hook) => core.schedule(hook),
            }
        }
        timers.len() < before
    }

    #[cfg(feature = "tokio")]
    pub(super) fn wake_all(&self, core: &Core) {
        for action in self.0.borrow_mut().values_mut() {
            if let Action::Wake(waker) = action {
                core.wake_later(std::mem::replace(waker, Waker::noop().clone()));
            }
        }
    }

    /// Only hooks are left by now: a waker belongs to a request, which keeps the worker alive.
    pub(super) fn clear(&self) {
        self.0.take();
    }
}

/// The moment `timeout` from now, or one that no process lives to see.
pub(crate) fn deadline_after(timeout: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    Instant::now() + timeout.min(CENTURY)
}
