//! The future that a node's calls return.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use super::Mesh;
use super::message::Unread;
use super::queue::Queue;
use crate::op::Sleep;
use crate::{Local, Result, Threading, TimedOut};

/// The result of a call on a [`Mesh`]. Await it on any executor, or [`wait`](Self::wait) for it;
/// both drive the worker. It keeps its node alive.
///
/// It is always cancel-safe when polled through `&mut`. Each call says what dropping it does.
#[must_use = "this reports its result, and hands a buffer back, only if you wait for it"]
pub struct Request<T, M: Threading = Local> {
    source: Source<T, M>,
    waiter_id: u64,
    has_given_result: bool,
    /// A request that never ends. Polling it keeps the worker going, as polling any request does.
    driving: Option<crate::Request<Sleep, M>>,
    mesh: Mesh<M>,
}

/// Where a request's result comes from.
enum Source<T, M: Threading> {
    /// A queue that holds the result itself.
    Answer(Arc<Queue<T>>),
    /// The first of the node's messages that is wanted, as `open` presents it.
    Messages { is_wanted: fn(&Unread) -> bool, open: fn(&Mesh<M>, Result<Unread>) -> T },
}

impl<T, M: Threading> Request<T, M> {
    pub(super) fn new(mesh: &Mesh<M>, queue: Arc<Queue<T>>) -> Self {
        Request::with_source(mesh, Source::Answer(queue))
    }

    pub(super) fn message(
        mesh: &Mesh<M>,
        is_wanted: fn(&Unread) -> bool,
        open: fn(&Mesh<M>, Result<Unread>) -> T,
    ) -> Self {
        Request::with_source(mesh, Source::Messages { is_wanted, open })
    }

    fn with_source(mesh: &Mesh<M>, source: Source<T, M>) -> Self {
        Request { source, waiter_id: 0, has_given_result: false, driving: None, mesh: mesh.clone() }
    }

    pub(super) fn take(&mut self, waker: Option<&Waker>) -> Option<T> {
        assert!(!self.has_given_result, "this request has already given its result");
        let result = match &self.source {
            Source::Answer(queue) => queue.take(&mut self.waiter_id, waker)?,
            Source::Messages { is_wanted, open } => {
                open(&self.mesh, self.mesh.0.mailbox.read(*is_wanted, &mut self.waiter_id, waker)?)
            }
        };
        self.has_given_result = true;
        Some(result)
    }

    fn timed_out(self, waited: Duration) -> TimedOut<Self> {
        // SAFETY: a shared node is `Send`, and so is each result that it makes one of these for:
        // buffers, a message whole or incoming, an event or a shared endpoint.
        unsafe { TimedOut::new_for::<M>(self, waited) }
    }

    /// Whether waiting would return at once. This does not drive the worker.
    pub fn is_finished(&self) -> bool {
        let messages = &self.mesh.0.mailbox.messages;
        self.has_given_result
            || match &self.source {
                Source::Answer(queue) => queue.has(|_| true),
                Source::Messages { is_wanted, .. } => {
                    messages.has(|unread| unread.as_ref().is_ok_and(is_wanted))
                }
            }
    }

    /// Blocks until there is a result.
    ///
    /// # Panics
    ///
    /// As any future does, if polling has already given the result.
    pub fn wait(mut self) -> T {
        self.take(None).unwrap_or_else(|| self.mesh.worker().clone().block_on(self))
    }

    /// Blocks until there is a result or `timeout` passes. The call is still under way then, and
    /// the error hands it back.
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<T, TimedOut<Self>> {
        let result = self
            .take(None)
            .or_else(|| self.mesh.worker().clone().block_on_timeout(&mut self, timeout).ok());
        result.ok_or_else(|| self.timed_out(timeout))
    }

    /// The async form of [`wait_timeout`](Self::wait_timeout), which needs no runtime's timers. It
    /// is as cancel-safe as the call itself.
    pub fn timeout(mut self, timeout: Duration) -> impl Future<Output = Result<T, TimedOut<Self>>> {
        let mut timer = self.mesh.worker().sleep(timeout);
        async move {
            let result = poll_fn(|cx| match self.take(Some(cx.waker())) {
                None => Pin::new(&mut timer).poll(cx).map(|()| self.take(None)),
                result => Poll::Ready(result),
            });
            result.await.ok_or_else(|| self.timed_out(timeout))
        }
    }
}

impl<T, M: Threading> Future for Request<T, M> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<T> {
        let this = self.get_mut();
        // A queue that is never empty must not starve the thread's other tasks.
        #[cfg(feature = "tokio")]
        let budget = task::ready!(tokio::task::coop::poll_proceed(cx));
        let result = this.take(None).or_else(|| {
            let worker = this.mesh.worker();
            _ = Pin::new(this.driving.get_or_insert_with(|| worker.sleep(Duration::MAX))).poll(cx);
            this.take(Some(cx.waker()))
        });
        #[cfg(feature = "tokio")]
        if result.is_some() {
            budget.made_progress();
        }
        result.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T, M: Threading> futures_core::FusedFuture for Request<T, M> {
    fn is_terminated(&self) -> bool {
        self.has_given_result
    }
}

impl<T, M: Threading> Drop for Request<T, M> {
    fn drop(&mut self) {
        match &self.source {
            _ if self.waiter_id == 0 => {}
            Source::Answer(queue) => queue.leave(self.waiter_id),
            Source::Messages { .. } => self.mesh.0.mailbox.messages.leave(self.waiter_id),
        }
    }
}

impl<T, M: Threading> fmt::Debug for Request<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("node", &self.mesh.id())
            .field("is_finished", &self.is_finished())
            .finish_non_exhaustive()
    }
}
