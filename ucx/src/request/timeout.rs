//! Deadlines on requests.

use std::fmt;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use super::waiting::Sleep;
use super::{Operation, Request};
use crate::error::{Error, ErrorKind};
use crate::worker::Worker;
use crate::worker::threading::{Local, Threading};

/// A request that did not end in time, and is still under way. `?` drops it and gives an [`Error`]
/// of kind [`TimedOut`](ErrorKind::TimedOut).
pub struct TimedOut<R> {
    request: R,
    waited: Duration,
}

impl<R> TimedOut<R> {
    /// Hands `request` back after `waited`, for crates with requests of their own.
    pub fn new(request: R, waited: Duration) -> Self {
        TimedOut { request, waited }
    }

    /// The request, to wait for again or to cancel.
    pub fn into_request(self) -> R {
        self.request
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
        Poll::Ready(Err(TimedOut::new(this.request.take().expect(SPENT), this.timeout)))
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
