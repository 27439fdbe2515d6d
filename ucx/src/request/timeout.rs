//! Deadlines on requests.

use std::fmt;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::waiting::Sleep;
use super::{Operation, Request};
use crate::error::{Error, ErrorKind};
use crate::worker::Worker;
use crate::worker::threading::{Local, Threading};

/// A request that did not end in time, and is still under way. `?` drops it and gives an [`Error`]
/// of kind [`TimedOut`](ErrorKind::TimedOut).
///
/// So that `?` also works with `anyhow` and `Box<dyn Error + Send + Sync>`, this is `Send + Sync`
/// even where its request is not. Such a request is leaked if this is dropped on another thread.
pub struct TimedOut<R> {
    /// There until it is taken or dropped.
    request: Option<R>,
    /// The only thread that may have the request, unless any may.
    home: Option<ThreadId>,
    waited: Duration,
}

// SAFETY: a request that is not `Send` is taken or dropped only on its home thread.
unsafe impl<R> Send for TimedOut<R> {}
// SAFETY: a shared reference gives no access to the request.
unsafe impl<R> Sync for TimedOut<R> {}

impl<R> TimedOut<R> {
    /// Hands `request` back after `waited`, for crates with requests of their own.
    pub fn new(request: R, waited: Duration) -> Self
    where
        R: Send,
    {
        TimedOut { request: Some(request), home: None, waited }
    }

    /// As [`new`](Self::new), for a request that must stay on this thread.
    pub fn new_local(request: R, waited: Duration) -> Self {
        TimedOut { request: Some(request), home: Some(thread::current().id()), waited }
    }

    /// [`new`](Self::new) or [`new_local`](Self::new_local), for code that is generic over `M`.
    ///
    /// # Safety
    ///
    /// If `M` is [`Shared`](crate::Shared), `R` must be `Send`.
    pub unsafe fn new_for<M: Threading>(request: R, waited: Duration) -> Self {
        let home = (!M::SHARED).then(|| thread::current().id());
        TimedOut { request: Some(request), home, waited }
    }

    /// The request, to wait for again or to cancel.
    ///
    /// # Panics
    ///
    /// If the request is a local worker's, and this is not that worker's thread.
    pub fn into_request(mut self) -> R {
        assert!(self.is_at_home(), "a local worker's request cannot be used on another thread");
        self.request.take().expect("only this takes it")
    }

    fn is_at_home(&self) -> bool {
        self.home.is_none_or(|home| home == thread::current().id())
    }
}

impl<O: Operation<M>, M: Threading> TimedOut<Request<O, M>> {
    pub(super) fn of(request: Request<O, M>, waited: Duration) -> Self {
        // SAFETY: a shared worker's requests are all `Send`.
        unsafe { TimedOut::new_for::<M>(request, waited) }
    }
}

impl<R> Drop for TimedOut<R> {
    fn drop(&mut self) {
        if !self.is_at_home() {
            std::mem::forget(self.request.take());
        }
    }
}

impl<R> fmt::Display for TimedOut<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the operation did not end within {:?}", self.waited)
    }
}

impl<R> fmt::Debug for TimedOut<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimedOut").field("waited", &self.waited).finish_non_exhaustive()
    }
}

impl<R> std::error::Error for TimedOut<R> {}

impl<R> From<TimedOut<R>> for Error {
    fn from(late: TimedOut<R>) -> Error {
        Error::new(ErrorKind::TimedOut, late.to_string())
    }
}

impl<R> From<TimedOut<R>> for std::io::Error {
    fn from(late: TimedOut<R>) -> std::io::Error {
        Error::from(late).into()
    }
}

/// The future of [`Request::timeout`].
#[must_use = "futures do nothing unless awaited"]
pub struct Timeout<O: Operation<M>, M: Threading = Local> {
    request: Option<Request<O, M>>,
    /// A request that was ready from the start has no worker, and needs no timer.
    timer: Option<Request<Sleep, M>>,
    timeout: Duration,
}

impl<O: Operation<M>, M: Threading> Timeout<O, M> {
    pub(super) fn new(
        request: Request<O, M>,
        worker: Option<Worker<M>>,
        timeout: Duration,
    ) -> Self {
        Timeout {
            request: Some(request),
            timer: worker.map(|worker| worker.sleep(timeout)),
            timeout,
        }
    }
}

impl<O: Operation<M>, M: Threading> Future for Timeout<O, M> {
    type Output = Result<O::Output, TimedOut<Request<O, M>>>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        const SPENT: &str = "this timeout has already given its result";
        let this = self.get_mut();
        if let Poll::Ready(output) = Pin::new(this.request.as_mut().expect(SPENT)).poll(cx) {
            this.timer = None;
            return Poll::Ready(Ok(output));
        }
        ready!(this.timer.as_mut().map_or(Poll::Pending, |timer| Pin::new(timer).poll(cx)));
        Poll::Ready(Err(TimedOut::of(this.request.take().expect(SPENT), this.timeout)))
    }
}

impl<O: Operation<M>, M: Threading> fmt::Debug for Timeout<O, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeout")
            .field("request", &self.request)
            .field("timeout", &self.timeout)
            .finish()
    }
}
