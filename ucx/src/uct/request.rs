//! What every operation returns.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::interface::Interface;
use super::link::Link;
use super::slot::{Slot, Stage};
use super::worker::Core;
use crate::error::Result;
use crate::process::fork;
use crate::request::timeout::TimedOut;
use crate::worker::timers::deadline_after;

/// An operation that is already under way, and will give a `T`. Await it on any executor, or
/// [`wait`](Self::wait) for it. Either drives the worker.
///
/// # Dropping and cancel safety
///
/// Dropping a request never blocks. A receive is cancelled, and a message that it had matched goes
/// to the next one. Any other operation goes on, and its buffer is dropped when it ends. So every
/// request is cancel-safe, except that its result is lost.
#[must_use = "a request reports its result and hands its buffer back only if you wait for it"]
pub struct Request<T: 'static> {
    /// The result. While the operation is pending, this holds what success would give, and so owns
    /// the buffer.
    value: Option<T>,
    pending: Option<Pending<T>>,
}

/// What came of [`Request::cancel`].
#[derive(Debug)]
#[must_use]
pub enum Cancellation<T: 'static> {
    /// The operation has ended. Its result is an error of kind
    /// [`Cancelled`](crate::ErrorKind::Cancelled) if it was stopped, and the real one if it had
    /// finished first.
    Ended(T),
    /// The transport has started it, and cannot stop it.
    InFlight(Request<T>),
}

pub(super) struct Pending<T> {
    pub(super) interface: Interface,
    pub(super) slot: Rc<Slot>,
    pub(super) place: Place,
    /// Turns `Request::value` into the real result, once the slot has the outcome.
    pub(super) conclude: fn(T, &Slot) -> T,
}

/// Where an operation waits while it is queued.
pub(super) enum Place {
    Link(Rc<Link>),
    Inbox(u8),
    /// It is never queued.
    Nowhere,
}

impl<T> Pending<T> {
    fn core(&self) -> &Core {
        self.interface.core()
    }

    fn is_finished(&self) -> bool {
        self.slot.stage.get() == Stage::Finished
    }
}

/// UCX points to a buffer's bytes, never into the request.
impl<T> Unpin for Request<T> {}

impl Request<Result<()>> {
    /// A request for an operation with no buffer to hand back.
    pub(super) fn plain(interface: Interface, slot: Rc<Slot>, place: Place) -> Self {
        let conclude = |_, slot: &Slot| slot.take_outcome();
        Request::pending(Ok(()), Pending { interface, slot, place, conclude })
    }
}

impl<T> Request<T> {
    #[inline]
    pub(super) fn ready(value: T) -> Self {
        Request { value: Some(value), pending: None }
    }

    pub(super) fn pending(success: T, pending: Pending<T>) -> Self {
        Request { value: Some(success), pending: Some(pending) }
    }

    /// How far it has come. This does not drive the worker.
    pub fn stage(&self) -> Stage {
        self.pending.as_ref().map_or(Stage::Finished, |pending| pending.slot.stage.get())
    }

    /// Whether waiting would return at once. This does not drive the worker.
    pub fn is_finished(&self) -> bool {
        self.stage() == Stage::Finished
    }

    /// Blocks until the operation ends. It spins briefly, then sleeps.
    ///
    /// # Panics
    ///
    /// As any future does, if polling has already given the result.
    #[inline]
    pub fn wait(mut self) -> T {
        self.block(None);
        self.take_result()
    }

    /// Blocks until the operation ends or `timeout` passes. It is still under way then, and the
    /// error hands the request back.
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<T, TimedOut<Self>> {
        match self.block(Some(deadline_after(timeout))) {
            true => Ok(self.take_result()),
            false => Err(TimedOut::new_local(self, timeout)),
        }
    }

    /// The async form of [`wait_timeout`](Self::wait_timeout), which needs no runtime's timers.
    /// Dropping it drops the request, so it is as cancel-safe as that.
    pub fn timeout(mut self, timeout: Duration) -> impl Future<Output = Result<T, TimedOut<Self>>> {
        let deadline = deadline_after(timeout);
        async move {
            poll_fn(|cx| {
                let is_over = self.drive(cx, Some(deadline)) || Instant::now() >= deadline;
                if is_over { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
            match self.is_finished() {
                true => Ok(self.take_result()),
                false => Err(TimedOut::new_local(self, timeout)),
            }
        }
    }

    /// Stops the operation if it is still [queued](Stage::Queued), and says what came of that.
    pub fn cancel(mut self) -> Cancellation<T> {
        if let Some(pending) = self.pending.as_ref().filter(|_| self.stage() == Stage::Queued) {
            match &pending.place {
                Place::Link(link) => link.cancel(&pending.slot),
                Place::Inbox(id) => pending.interface.port().inbox(*id).cancel(&pending.slot),
                Place::Nowhere => {}
            }
        }
        match self.is_finished() {
            true => Cancellation::Ended(self.take_result()),
            false => Cancellation::InFlight(self),
        }
    }

    #[inline]
    fn block(&self, deadline: Option<Instant>) -> bool {
        self.pending.as_ref().is_none_or(|it| it.core().block(deadline, || it.is_finished()))
    }

    fn drive(&self, cx: &task::Context<'_>, deadline: Option<Instant>) -> bool {
        self.pending.as_ref().is_none_or(|it| {
            it.is_finished() || it.core().poll(cx.waker(), deadline, || it.is_finished())
        })
    }

    /// The operation must have finished.
    #[inline]
    fn take_result(&mut self) -> T {
        let value = self.value.take().expect("this request has already given its result");
        let Some(Pending { interface, slot, conclude, .. }) = self.pending.take() else {
            return value;
        };
        let value = conclude(value, &slot);
        interface.core().slots.release(slot);
        value
    }
}

impl<T> Future for Request<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<T> {
        if self.drive(cx, None) { Poll::Ready(self.get_mut().take_result()) } else { Poll::Pending }
    }
}

impl<T> futures_core::FusedFuture for Request<T> {
    fn is_terminated(&self) -> bool {
        self.value.is_none()
    }
}

impl<T> Drop for Request<T> {
    #[inline]
    fn drop(&mut self) {
        let Some(pending) = self.pending.take() else { return };
        if fork::inherited() {
            return mem::forget((pending, self.value.take()));
        }
        let (is_finished, Pending { interface, slot, place, .. }) =
            (pending.is_finished(), pending);
        match place {
            Place::Inbox(id) => {
                interface.port().inbox(id).abandon(&slot);
                if is_finished {
                    interface.core().announce_change();
                }
            }
            _ if is_finished => {}
            _ => slot.holdings.borrow_mut().parked = Some(Box::new(self.value.take())),
        }
        interface.core().slots.release(slot);
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.stage()).finish()
    }
}
