//! Requests that only wait: for a time, or for any event.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::{Operation, Request, opaque_debug};
use crate::worker::Worker;
use crate::worker::core::Core;
use crate::worker::lock::Locked;
use crate::worker::threading::Threading;
use crate::worker::timers::{Action, TimerId, deadline_after};
use crate::worker::wait_list::{Ticket, renew};

impl<M: Threading> Worker<M> {
    /// Ends after `duration`. Waiting for it drives the worker, which serves peers' puts and gets.
    ///
    /// Cancel-safe.
    pub fn sleep(&self, duration: Duration) -> Request<Sleep, M> {
        self.sleep_until(deadline_after(duration))
    }

    /// As [`sleep`](Self::sleep), until `deadline`.
    pub fn sleep_until(&self, deadline: Instant) -> Request<Sleep, M> {
        let core = self.lock();
        let timer = TimerId::new(&core, deadline);
        // A blocking wait brings no waker, but must not sleep past the deadline either.
        core.timers.insert(&core, timer, Action::Wake(Waker::noop().clone()));
        Request::pending(self, Sleep(timer))
    }

    /// Ends when the worker has next found work to do, of whatever kind.
    ///
    /// To wait for a condition of your own: make this request, check the condition, then wait. A
    /// peer's put into shared memory, or through an RDMA card, is no work for the worker.
    ///
    /// Cancel-safe.
    pub fn next_event(&self) -> Request<NextEvent, M> {
        Request::pending(
            self,
            NextEvent { seen: self.lock().events.get(), ticket: Ticket::default() },
        )
    }
}

/// See [`Worker::sleep`].
pub struct Sleep(TimerId);
opaque_debug!(Sleep);

impl<M: Threading> Operation<M> for Sleep {
    type Output = ();

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        let expired = Instant::now() >= self.0.deadline;
        if let Some(waker) = waker.filter(|_| !expired) {
            let stored = match core.timers.remove(self.0) {
                Some(Action::Wake(stored)) => Some(stored),
                _ => None,
            };
            core.timers.insert(core, self.0, Action::Wake(renew(core, stored, waker)));
        }
        expired
    }

    fn finish(self, _: &Worker<M>, core: Locked<'_>) {
        Operation::<M>::abandon(self, &core);
    }

    fn abandon(self, core: &Core) {
        if let Some(Action::Wake(waker)) = core.timers.remove(self.0) {
            core.drop_later(waker);
        }
    }
}

/// See [`Worker::next_event`].
pub struct NextEvent {
    seen: u64,
    ticket: Ticket,
}
opaque_debug!(NextEvent);

impl<M: Threading> Operation<M> for NextEvent {
    type Output = ();

    #[inline]
    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        core.event_waiters.poll(core, &mut self.ticket, waker, || core.events.get() != self.seen)
    }

    fn finish(self, _: &Worker<M>, core: Locked<'_>) {
        Operation::<M>::abandon(self, &core);
    }

    fn abandon(self, core: &Core) {
        core.event_waiters.leave(core, &self.ticket);
    }
}
