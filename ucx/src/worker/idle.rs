//! When an idle worker stops spinning, and how it then sleeps. UCP's and UCT's workers share this.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use super::doorbell::wait_readable;

/// The longest sleep while the event fd cannot be relied on.
pub(crate) const NAP: Duration = Duration::from_millis(1);

/// How an idle worker may be left alone.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Rest {
    pub(crate) event_fd: Option<RawFd>,
    pub(crate) until: Option<Instant>,
}

impl Rest {
    /// No sleep at all, since there may be work.
    pub(crate) fn none() -> Rest {
        Rest::nap(Duration::ZERO, None)
    }

    /// A sleep that no event ends, and that does not pass `timer`.
    pub(super) fn nap(length: Duration, timer: Option<Instant>) -> Rest {
        let end = Instant::now() + length;
        Rest { event_fd: None, until: Some(timer.map_or(end, |timer| timer.min(end))) }
    }
}

/// Its methods take `events`, a count that the worker raises whenever it has found work.
pub(crate) struct Idle {
    /// How long to keep polling an idle worker before sleeping.
    pub(crate) spin: Duration,
    /// When the driver first found nothing to do, and the event count then.
    since: Cell<Option<(Instant, u64)>>,
    /// How often in a row UCX refused to arm, and the event count then.
    refusals: Cell<(u32, u64)>,
}

impl Idle {
    pub(crate) fn new(spin: Duration) -> Idle {
        Idle { spin, since: Cell::new(None), refusals: Cell::new((0, 0)) }
    }

    /// Has the driver spin again before it next sleeps.
    pub(crate) fn restart(&self) {
        self.since.set(None);
    }

    /// Whether the driver, having found nothing to do, has spun for long enough.
    pub(crate) fn has_spun_enough(&self, events: u64) -> bool {
        let now = Instant::now();
        match self.since.get() {
            Some((since, then)) if then == events => now - since >= self.spin,
            _ => {
                self.since.set(Some((now, events)));
                self.spin.is_zero()
            }
        }
    }

    /// How to sleep until `timer` at most, given whether UCX has just armed `event_fd`.
    pub(crate) fn rest(
        &self,
        events: u64,
        event_fd: RawFd,
        is_armed: bool,
        timer: Option<Instant>,
    ) -> Rest {
        let (count, then) = self.refusals.get();
        let is_repeat = then == events;
        let is_readable = || wait_readable([Some(event_fd)], Some(Instant::now()))[0];
        // While a TCP peer has not accepted, UCX arms, but its fd stays readable with no work.
        if is_armed && !(is_repeat && is_readable()) {
            self.refusals.set((0, events));
            return Rest { event_fd: Some(event_fd), until: timer };
        }
        // Usually work has just arrived. But while a peer's queue is full, UCX refuses for good.
        let count = if is_repeat { count.saturating_add(1) } else { 1 };
        self.refusals.set((count, events));
        let length = Duration::from_micros(20) * count.saturating_sub(2).saturating_pow(2);
        Rest::nap(NAP.min(length), timer)
    }
}
