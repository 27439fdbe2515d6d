//! A node's deadlines, on one of the worker's timers.

use std::collections::{BTreeSet, HashMap};
use std::pin::Pin;
use std::task;
use std::time::{Duration, Instant};

use crate::mesh::machine::{Link, Ticket};
use crate::op::Sleep;
use crate::{Request, Threading, Worker};

/// A timer that is noticed this late shows that the worker was not being driven. Timers then wait
/// as long again, so that the answers that came meanwhile are read before a peer is timed out.
const LATE: Duration = Duration::from_millis(100);

pub const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The first number is the peer's id.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Overdue(u64, Link),
    Grace(u64, Link),
    Rest(u64),
    Send(u64, Ticket),
    Endpoint(u64, Ticket),
    /// The hold time of a large message on this link.
    Hold(Link),
    Tick,
}

pub struct Timers<M: Threading> {
    worker: Worker<M>,
    in_order: BTreeSet<(Instant, Timer)>,
    deadlines: HashMap<Timer, Instant>,
    alarm: Option<(Instant, Request<Sleep, M>)>,
    is_catching_up: bool,
}

impl<M: Threading> Timers<M> {
    pub fn new(worker: &Worker<M>) -> Self {
        Timers {
            worker: worker.clone(),
            in_order: BTreeSet::new(),
            deadlines: HashMap::new(),
            alarm: None,
            is_catching_up: false,
        }
    }

    /// Starts a timer, or starts it again.
    pub fn set(&mut self, timer: Timer, after: Duration) {
        self.cancel(timer);
        let deadline = Instant::now() + after.min(CENTURY);
        self.deadlines.insert(timer, deadline);
        self.in_order.insert((deadline, timer));
    }

    pub fn is_set(&self, timer: Timer) -> bool {
        self.deadlines.contains_key(&timer)
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&timer) {
            self.in_order.remove(&(deadline, timer));
        }
    }

    /// Gives the next timer that has run out.
    pub fn pop(&mut self) -> Option<Timer> {
        let now = Instant::now();
        if let Some((due, _)) = self.alarm.take_if(|alarm| alarm.0 <= now) {
            self.is_catching_up = !self.is_catching_up && now - due > LATE;
            if self.is_catching_up {
                self.set_alarm(now + LATE);
            }
        }
        let &(_, timer) = self.in_order.first().filter(|t| t.0 <= now && !self.is_catching_up)?;
        self.cancel(timer);
        Some(timer)
    }

    /// Has the task woken when `pop` may have more.
    pub fn watch(&mut self, cx: &mut task::Context<'_>) {
        if let Some(&(first, _)) = self.in_order.first()
            && self.alarm.as_ref().is_none_or(|alarm| first < alarm.0 && !self.is_catching_up)
        {
            self.set_alarm(first);
        }
        if self.alarm.as_mut().is_some_and(|alarm| Pin::new(&mut alarm.1).poll(cx).is_ready()) {
            cx.waker().wake_by_ref();
        }
    }

    fn set_alarm(&mut self, at: Instant) {
        self.alarm = Some((at, self.worker.sleep_until(at)));
    }
}
