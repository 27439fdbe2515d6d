//! How an endpoint ends: gracefully, by abort, or because of its peer.
//!
//! UCX's graceful close neither waits for rendezvous sends nor can be cut short. So the endpoint
//! drains and confirms by its own steps, under a deadline, and only then lets UCX close. [`Phase`]
//! draws those steps. A graceful close goes through this file as follows:
//!
//! 1. `begin_close` refuses new operations and sets the deadline.
//! 2. Each operation or step that ends schedules the endpoint as a [`Hook`], which calls `advance`.
//! 3. Once nothing is pending, `confirm` sends the goodbye and a flush.
//! 4. When both are answered, `release` closes UCX's endpoint.
//! 5. When that has ended, `advance` sets the outcome, which the [`Close`] request waits for.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use ucx_sys as sys;

use super::state::{EndpointState, PeerKind, Phase, Role, decrement, increment};
use super::table::Table;
use super::{Endpoint, control};
use crate::context::ErrorMode;
use crate::error::{Error, ErrorKind, Result};
use crate::request::posted::Started;
use crate::request::{Operation, Request, opaque_debug};
use crate::workarounds::register::UNHEARD_RENDEZVOUS;
use crate::worker::Worker;
use crate::worker::core::{Core, Hook};
use crate::worker::lock::Locked;
use crate::worker::params::Params;
use crate::worker::queue_watch::QueueWatch;
use crate::worker::threading::Threading;
use crate::worker::timers::{Action, TimerId, deadline_after};
use crate::worker::wait_list::Ticket;

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a peer gets to read its queue, if it cannot be asked whether it has.
const LINGER: Duration = Duration::from_millis(100);

/// Bounds the search for a lost peer's last messages, as other peers can keep the worker busy.
const MAX_STEPS_FOR_LATE_MESSAGES: usize = 1024;

/// The part of an endpoint's state that connecting and closing use.
#[derive(Default)]
pub(crate) struct Closing {
    /// How many operations are pending that the endpoint posted by itself, such as a hello or a goodbye.
    pub(super) steps: Cell<usize>,
    /// How many operations with [`Role::Control`] are pending.
    pub(super) unanswered: Cell<usize>,
    /// When the current phase times out, and how long it was given.
    deadline: Cell<Option<(TimerId, Duration)>>,
    pub(super) peer_said_goodbye: Cell<bool>,
    pub(super) ucx_has_failed: Cell<bool>,
    /// While above 0, UCX's endpoint is not closed. See [`EndpointHold`](crate::raw::EndpointHold).
    pub(crate) holds: Cell<usize>,
    /// The first transfer that failed during the drain.
    drain_error: OnceCell<Error>,
    outcome: OnceCell<Result<()>>,
}

impl Closing {
    fn drain_result(&self) -> Result<()> {
        self.drain_error.get().cloned().map_or(Ok(()), Err)
    }
}

impl<M: Threading> Endpoint<M> {
    /// Closes gracefully: [`close_timeout`](Self::close_timeout) with 10 seconds.
    pub fn close(&self) -> Request<Close, M> {
        self.close_timeout(DEFAULT_TIMEOUT)
    }

    /// Refuses new operations, lets the pending ones end, and waits until the peer's worker has all
    /// that was sent. After that this process may exit.
    ///
    /// If that takes longer than `timeout`, it aborts and gives [`TimedOut`](ErrorKind::TimedOut).
    /// If the peer closes gracefully first, it succeeds unless that cut an operation short or left
    /// a put unflushed. A peer on plain UCX cannot say that it is closing, so then it gives
    /// [`PeerLost`](ErrorKind::PeerLost).
    ///
    /// Cancel-safe: the close goes on, and calling this again gives its result.
    pub fn close_timeout(&self, timeout: Duration) -> Request<Close, M> {
        self.inner.with(|state, _| {
            state.begin_close(timeout);
            Request::pending(self.worker(), Close(Ending::new(state)))
        })
    }

    /// Ends the connection at once. Pending operations fail, and what they sent may or may not
    /// arrive. The peer sees [`PeerLost`](ErrorKind::PeerLost), at once over a socket connection
    /// and otherwise no later than when this worker ends.
    ///
    /// Without failure detection it does less; see [`ErrorMode::None`].
    pub fn abort(&self) {
        self.inner.with(|state, _| {
            state.fail(Error::new(
                ErrorKind::Closed,
                format!("the endpoint to {} was aborted", state.peer_name()),
            ));
        });
    }

    /// Ends when the endpoint has, and gives the reason: [`Closed`](ErrorKind::Closed) after a
    /// close on either side, otherwise usually [`PeerLost`](ErrorKind::PeerLost). Messages that the
    /// peer sent before a graceful close have arrived by then. By worker address the peer's
    /// endpoint is a separate one, so its close shows here only once its worker is gone.
    ///
    /// It does not keep the endpoint open. Cancel-safe.
    pub fn closed(&self) -> Request<Closed, M> {
        self.inner.with(|state, _| Request::pending(self.worker(), Closed(Ending::new(state))))
    }
}

impl EndpointState {
    pub(super) fn set_deadline(self: &Rc<Self>, timeout: Duration) {
        let timer = TimerId::new(self.core(), deadline_after(timeout));
        if self.closing.deadline.get().is_none_or(|(earlier, _)| timer < earlier) {
            self.clear_deadline();
            self.closing.deadline.set(Some((timer, timeout)));
            self.core().timers.insert(self.core(), timer, Action::Run(self.clone()));
        }
    }

    fn clear_deadline(&self) {
        if let Some((timer, _)) = self.closing.deadline.take() {
            self.core().timers.remove(timer);
        }
    }

    pub(super) fn begin_close(self: &Rc<Self>, timeout: Duration) {
        match self.phase.get() {
            Phase::Connecting => self.fail(Error::cancelled()),
            Phase::Open => {
                self.enter(Phase::Draining);
                self.set_deadline(timeout);
                self.advance();
            }
            Phase::Draining | Phase::Confirming => self.set_deadline(timeout),
            Phase::Finished | Phase::Releasing | Phase::Released => {}
        }
    }

    pub(super) fn transfer_completed(self: &Rc<Self>, result: &Result<()>) {
        if self.phase.get() > Phase::Open {
            if let Err(error) = result {
                _ = self.closing.drain_error.set(error.clone());
            }
            self.core().schedule(self.clone());
        }
    }

    pub(super) fn control_completed(self: &Rc<Self>) {
        decrement(&self.closing.unanswered);
        if self.phase.get() == Phase::Finished {
            self.core().schedule(self.clone());
        }
    }

    /// Takes in what one of the endpoint's own posting calls returned.
    pub(super) fn post_step(
        self: &Rc<Self>,
        post: impl FnOnce(&mut Params) -> sys::ucs_status_ptr_t,
    ) {
        let returned = post(&mut Params::send(self.core().slots.next()));
        if sys::UCS_PTR_IS_ERR(returned) {
            self.step_failed(&Error::from_status(sys::UCS_PTR_RAW_STATUS(returned), ""));
        } else if let Ok(Started::Pending(slot)) = self.started(returned, Role::Step) {
            if self.phase.get() == Phase::Releasing {
                slot.hold_close(returned);
            }
        } else {
            self.core().schedule(self.clone());
        }
    }

    pub(super) fn step_completed(self: &Rc<Self>, result: Result<()>) {
        decrement(&self.closing.steps);
        match result {
            Ok(()) => self.core().schedule(self.clone()),
            Err(error) => self.step_failed(&error),
        }
    }

    fn step_failed(self: &Rc<Self>, error: &Error) {
        // A peer with no handler for control messages, or whose endpoint is closed, says so.
        let was_answered = self.phase.get() == Phase::Confirming
            && matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Cancelled);
        if self.phase.get() < Phase::Finished && !was_answered {
            self.fail(self.describe(error));
        }
        self.core().schedule(self.clone());
    }

    /// Takes every step that is due.
    pub(crate) fn advance(self: &Rc<Self>) {
        let is_idle = self.closing.steps.get() == 0;
        match self.phase.get() {
            Phase::Connecting if is_idle && self.owes_hello() => control::say_hello(self),
            Phase::Connecting if is_idle && !self.awaits_hello() => {
                self.clear_deadline();
                self.enter(Phase::Open);
            }
            Phase::Draining if is_idle && self.in_flight.get() == 0 => self.confirm(),
            // A worker's flush may have begun since the drain, and over RDMA takes longer.
            Phase::Confirming
                if is_idle && self.in_flight.get() + self.closing.holds.get() == 0 =>
            {
                self.ledger.confirm_all();
                self.enter(Phase::Finished);
                self.release();
            }
            Phase::Finished => self.release(),
            Phase::Releasing if is_idle => {
                self.clear_deadline();
                _ = self.closing.outcome.set(self.closing.drain_result());
                self.enter(Phase::Released);
            }
            _ => {}
        }
        if self.peer_needs_no_more() {
            _ = self.closing.outcome.set(self.closing.drain_result());
            self.waiters.wake_all(self.core());
        }
    }

    /// A peer that has said goodbye may never answer again. Over a socket its disconnect follows;
    /// by worker address nothing does, so a close must not wait for it.
    fn peer_needs_no_more(&self) -> bool {
        let is_drained = self.phase.get() >= Phase::Confirming && self.closing.holds.get() == 0;
        is_drained
            && self.peer_addr.is_none()
            && self.peer_said_goodbye()
            && !self.ledger.has_unconfirmed_writes()
    }

    fn confirm(self: &Rc<Self>) {
        let says_goodbye = self.owes_goodbye();
        self.enter(Phase::Confirming);
        // To older releases, a rendezvous message with no handler is a read past an array's end.
        if says_goodbye && self.kind_of_peer.get() != PeerKind::Ours && UNHEARD_RENDEZVOUS.is_on() {
            let (core, until) = (self.core(), Instant::now() + LINGER);
            increment(&self.closing.steps);
            let action = Action::Run(Rc::new(Linger(self.clone())));
            core.timers.insert(core, TimerId::new(core, until), action);
        } else if says_goodbye {
            control::say_goodbye(self);
        }
        if self.phase.get() == Phase::Confirming {
            // SAFETY: the endpoint has not failed, so its handle is valid.
            self.post_step(|params| unsafe {
                sys::ucp_ep_flush_nbx(self.handle(), params.as_ptr())
            });
        }
    }

    /// Over shared memory a flush does not wait for the peer to read its queue, and a peer that
    /// sees the disconnect first drops the rest. A goodbye's answer proves that it has read it.
    fn owes_goodbye(&self) -> bool {
        if self.peer_said_goodbye() {
            // It may not have our answer yet, and would then take our disconnect for a crash.
            return true;
        }
        if self.kind_of_peer.get() == PeerKind::Ours {
            // By worker address, a peer that only serves RMA need not be making progress.
            return self.peer_addr.is_some()
                || self.sent_messages.get()
                || self.stream.borrow().is_open;
        }
        // A peer on plain UCX logs a warning for it, so send it only where data is at stake.
        let is_at_stake = if self.has_failure_detection() {
            &self.sent_messages
        } else {
            &self.sent_active_messages
        };
        is_at_stake.get() && self.lanes().first().is_some_and(|lane| lane.is_shared_memory())
    }

    fn has_failure_detection(&self) -> bool {
        self.core().profile.error_mode == ErrorMode::Peer
    }

    /// Records the endpoint's first error, and ends all that can be ended.
    pub(crate) fn fail(self: &Rc<Self>, error: Error) {
        let (core, closing) = (self.core(), &self.closing);
        if self.phase.get() >= Phase::Releasing || self.failure.set(error.clone()).is_err() {
            return;
        }
        let is_from_ucx = error.status().is_some();
        let lost_writes = self.ledger.needs_flush();
        self.clear_deadline();
        self.enter(Phase::Finished);
        if !self.fail_flushes(&error) && lost_writes {
            core.extension::<Table>().add_loss(self.id, error.clone());
        }
        let is_graceful = closing.peer_said_goodbye.get() && is_from_ucx && !lost_writes;
        // Sends may have ended well in the very progress that brought the disconnect.
        while is_graceful && self.in_flight.get() > 0 && core.slots.settle_one(core) {}
        let is_whole = is_graceful && self.in_flight.get() == 0;
        _ = closing.outcome.set(if is_whole { closing.drain_result() } else { Err(error) });
        if is_from_ucx {
            core.extension::<QueueWatch>().note_lost_peer();
            // What the peer sent before it went may still be queued on another lane.
            for _ in 0..MAX_STEPS_FOR_LATE_MESSAGES {
                if self.receives.get() == 0 || !core.progress_ucx() {
                    break;
                }
            }
        }
        self.cancel_receives();
        self.release();
    }

    fn cancel_receives(self: &Rc<Self>) {
        if self.receives.get() > 0 {
            self.core().slots.cancel_receives_of(self.core(), Rc::as_ptr(self).cast());
        }
    }

    /// Closes UCX's endpoint, once nothing needs it.
    fn release(self: &Rc<Self>) {
        // Without failure detection UCX cannot end pending operations, and its close would free the
        // endpoint under them. So they keep the endpoint, be they the user's or our own.
        let can_end_operations = self.has_failure_detection() || self.closing.ucx_has_failed.get();
        let pending =
            self.in_flight.get() + self.closing.steps.get() + self.closing.unanswered.get();
        if self.phase.get() != Phase::Finished
            || self.closing.holds.get() > 0
            || pending > 0 && !can_end_operations
        {
            return;
        }
        // A forced close cannot hang, and loses nothing once the peer has confirmed. But by worker
        // address the peer's own endpoint shares our lanes, and force would break it. So there it is
        // used only after a failure.
        let force = self.has_failure_detection()
            && (self.failure.get().is_some() || self.peer_addr.is_some());
        if force || self.closing.ucx_has_failed.get() {
            self.progress_until_quiet();
        }
        self.cancel_receives();
        let handle = self.forget_handle();
        self.core().extension::<Table>().remove(handle);
        self.enter(Phase::Releasing);
        self.core().rouse();
        self.post_step(|params| {
            params.set_flags(if force { sys::UCP_EP_CLOSE_FLAG_FORCE } else { 0 });
            // SAFETY: the handle was valid until now, and nothing has it any more.
            unsafe { sys::ucp_ep_close_nbx(handle, params.as_ptr()) }
        });
        // UCX closes the sockets in a later progress, which the peer must not have to wait for.
        if force {
            self.progress_until_quiet();
        }
    }

    /// Makes progress until nothing in UCX points to this endpoint. A forced close frees it while two
    /// things still may, and UCX then crashes on its next progress:
    ///
    /// - A flush that met wireup or a full lane, and is to resume on the next progress. Any progress
    ///   that finds work can schedule that, so this goes on until a few in a row find none.
    /// - The keepalive's cursor, if the endpoint is still connecting. It moves every 32nd progress.
    fn progress_until_quiet(&self) {
        const STEPS_TO_MOVE_THE_CURSOR: usize = 40;
        const IDLE_STEPS_FOR_QUIET: usize = 3;
        const MAX_FURTHER_STEPS: usize = 32;
        let at_least = if self.was_open.get() { 0 } else { STEPS_TO_MOVE_THE_CURSOR };
        let mut idle_in_a_row = 0;
        for count in 0..at_least + MAX_FURTHER_STEPS {
            idle_in_a_row = if self.core().progress_ucx() { 0 } else { idle_in_a_row + 1 };
            if count >= at_least && idle_in_a_row >= IDLE_STEPS_FOR_QUIET {
                break;
            }
        }
    }

    /// Lets go of all that refers to UCX's endpoint, and returns its handle.
    pub(super) fn forget_handle(&self) -> sys::ucp_ep_h {
        self.stream.borrow_mut().release_checkpoints(self.core());
        self.stream.borrow_mut().release_fragments();
        if self.stream.borrow().is_open {
            self.core().extension::<Table>().remove_stream_reader();
        }
        self.record_end();
        self.phase.set(Phase::Releasing);
        self.handle.replace(std::ptr::null_mut())
    }

    fn time_out(self: &Rc<Self>, waited: Duration) {
        let peer = self.peer_name();
        let message = match self.phase.get() {
            Phase::Connecting => format!(
                "{peer} did not complete the connection within {waited:?}: check that it is a UCX listener, and is accepting"
            ),
            _ if self.closing.holds.get() > 0 => format!(
                "the endpoint to {peer} was still held open after {waited:?}: drop its device memory lists first"
            ),
            _ => format!(
                "{peer} did not confirm the close within {waited:?}, so data may be lost: it must receive what was sent, and keep making progress"
            ),
        };
        let error = Error::new(ErrorKind::TimedOut, message);
        self.clear_deadline();
        _ = self.closing.outcome.set(Err(error.clone()));
        self.waiters.wake_all(self.core());
        self.fail(error);
    }
}

impl Hook for EndpointState {
    fn run(self: Rc<Self>, _: &Core) {
        self.advance();
        if let Some((_, waited)) =
            self.closing.deadline.get().filter(|(timer, _)| Instant::now() >= timer.deadline)
        {
            self.time_out(waited);
        }
    }
}

/// A pause in place of the goodbye, for a peer whose older UCX would crash on that message.
struct Linger(Rc<EndpointState>);

impl Hook for Linger {
    fn run(self: Rc<Self>, _: &Core) {
        self.0.step_completed(Ok(()));
    }
}

/// Waits for an endpoint's end.
struct Ending {
    state: Rc<EndpointState>,
    ticket: Ticket,
}

impl Ending {
    fn new(state: &Rc<EndpointState>) -> Ending {
        Ending { state: state.clone(), ticket: Ticket::default() }
    }

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        self.state
            .waiters
            .poll(core, &mut self.ticket, waker, || self.state.closing.outcome.get().is_some())
    }

    fn leave(self, core: &Core) -> Rc<EndpointState> {
        self.state.waiters.leave(core, &self.ticket);
        self.state
    }
}

/// See [`Endpoint::close`].
pub struct Close(Ending);
opaque_debug!(Close);

impl<M: Threading> Operation<M> for Close {
    type Output = Result<()>;

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        self.0.poll(core, waker)
    }

    fn finish(self, _: &Worker<M>, core: Locked<'_>) -> Result<()> {
        let state = self.0.leave(&core);
        core.extension::<Table>().forget_loss(state.id);
        state.closing.outcome.get().cloned().unwrap_or_else(|| Err(Error::cancelled()))
    }

    fn cancel(&mut self, core: &Core) -> bool {
        self.0.poll(core, None)
    }

    fn abandon(self, core: &Core) {
        self.0.leave(core);
    }
}

/// See [`Endpoint::closed`].
pub struct Closed(Ending);
opaque_debug!(Closed);

impl<M: Threading> Operation<M> for Closed {
    type Output = Error;

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        self.0.poll(core, waker)
    }

    fn finish(self, _: &Worker<M>, core: Locked<'_>) -> Error {
        let state = self.0.leave(&core);
        state.closing.outcome.get().and_then(|_| state.error()).unwrap_or_else(Error::cancelled)
    }

    fn abandon(self, core: &Core) {
        self.0.leave(core);
    }
}
