//! Frees a shared-memory [`Queue`] that a dead sender has blocked.
//!
//! A sender that dies between taking a slot and filling it would keep every later message, of every
//! peer on this host, from the worker. Slots do not say who took them, and a live sender's must be
//! left alone. So one is voided only when all of this holds:
//!
//! - It has been unfinished for [`GRACE`].
//! - A peer has gone since the last look before it was taken.
//! - Every thread that could have taken it has moved on.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use super::core::{Core, Extension, Hook};
use super::timers::{Action, TimerId};
use crate::process::log;
use crate::workarounds::shm_fifo::Queue;
use crate::workarounds::shm_fifo::sharers::{Segment, Thread};

/// As often as UCX's keepalive wakes a worker.
const INTERVAL: Duration = Duration::from_secs(2);
const INTERVAL_IN_A_STALL: Duration = Duration::from_millis(250);
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct QueueWatch {
    queues: RefCell<Vec<Watched>>,
    last_loss: Cell<Option<SystemTime>>,
}

impl Extension for QueueWatch {}

struct Watched {
    queue: Queue,
    /// No slot that is unfinished now was taken before this.
    clean_at: SystemTime,
    rung_at_head: u64,
    stall: Option<Stall>,
}

/// The slots that were unfinished at one look.
struct Stall {
    head: u64,
    seen: SystemTime,
    next_search: Instant,
    /// The threads that may yet fill them, once those have been searched for.
    suspects: Option<(Segment, Vec<Thread>)>,
}

impl QueueWatch {
    /// `queues` must be this worker's. Its timers, which alone use them, end with it.
    pub(super) fn start(core: &Core, queues: Vec<Queue>) {
        let (watch, clean_at) = (core.extension::<QueueWatch>(), SystemTime::now());
        let watched = |queue| Watched { queue, clean_at, rung_at_head: 0, stall: None };
        watch.queues.replace(queues.into_iter().map(watched).collect());
        watch.look_after(core, INTERVAL);
    }

    pub(crate) fn note_lost_peer(&self) {
        self.last_loss.set(Some(SystemTime::now()));
    }

    fn look_after(self: Rc<Self>, core: &Core, pause: Duration) {
        core.timers.insert(core, TimerId::new(core, Instant::now() + pause), Action::Run(self));
    }
}

impl Hook for QueueWatch {
    fn run(self: Rc<Self>, core: &Core) {
        let mut pause = INTERVAL;
        for watched in self.queues.borrow_mut().iter_mut().filter(|_| core.is_alive()) {
            watched.look(self.last_loss.get());
            if watched.stall.is_some() {
                pause = INTERVAL_IN_A_STALL;
            }
        }
        self.look_after(core, pause);
    }
}

impl Watched {
    fn look(&mut self, last_loss: Option<SystemTime>) {
        let (queue, now) = (&self.queue, SystemTime::now());
        let head = queue.head();
        // The kernel's record is by the wall clock, which can be set back.
        self.clean_at = self.clean_at.min(now);
        if let Some(stall) = &mut self.stall {
            let is_stuck = |head| queue.unfinished(head).next().is_some();
            if is_stuck(stall.head) {
                // What `/proc` does not tell now, it may tell at the next look.
                if !stall.is_a_dead_senders(queue, self.clean_at, last_loss).unwrap_or(false) {
                    return;
                }
                for index in queue.unfinished(stall.head) {
                    log::warn(c"a peer died while sending over shared memory: dropping that message, which UCX reports as id 0");
                    // SAFETY: every live thread that could have taken the slot has since slept or run.
                    // That misjudges one that slept or spun within its copy for all of `GRACE`.
                    unsafe { queue.void(index) };
                }
            }
            self.clean_at = stall.seen;
        }
        let stall = Stall { head, seen: now, next_search: Instant::now() + GRACE, suspects: None };
        self.stall = queue.unfinished(head).next().map(|_| stall);
        if self.stall.is_none() {
            self.clean_at = now;
            // A sender may have died after taking on the job of waking this worker, and before doing it.
            // Later senders then think that it is awake, so it signals itself.
            if !queue.is_armed() && std::mem::replace(&mut self.rung_at_head, head) != head {
                queue.ring_bell();
            }
        }
    }
}

impl Stall {
    fn is_a_dead_senders(
        &mut self,
        queue: &Queue,
        taken_after: SystemTime,
        last_loss: Option<SystemTime>,
    ) -> io::Result<bool> {
        // The search reads the map of every process, so it is made once.
        if self.suspects.is_none() && Instant::now() >= self.next_search {
            self.next_search = Instant::now() + INTERVAL;
            let segment = Segment::at(queue.address())?;
            let threads = segment.writers()?;
            self.suspects = Some((segment, threads));
        }
        let Some((segment, threads)) = &mut self.suspects else {
            return Ok(false);
        };
        threads.retain_mut(|thread| !thread.has_moved_on().unwrap_or(false));
        let has_lost_peer = segment.last_left().or(last_loss) >= Some(taken_after);
        Ok(threads.is_empty() && has_lost_peer)
    }
}
