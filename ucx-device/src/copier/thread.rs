//! A thread that makes driver calls for others, with its GPU's context current.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll};
use std::{fmt, thread};

use futures_channel::oneshot;
use ucx::{Error, ErrorKind, Result};

use crate::driver;
use crate::gpu::Gpu;

type QueuedCall = Box<dyn FnOnce() + Send>;

/// Runs queued work in order, and ends when the last clone is gone and all is done.
#[derive(Clone)]
pub(super) struct Thread {
    queue: mpsc::Sender<QueuedCall>,
    gpu: Gpu,
}

impl Thread {
    pub(super) fn start(name: &str, gpu: &Gpu) -> Result<Thread> {
        let (sender, queue) = mpsc::channel::<QueuedCall>();
        // Work can run a user's destructor. The panic hook reports its panic, and the rest goes on.
        let serve = move || {
            for work in queue {
                _ = catch_unwind(AssertUnwindSafe(work));
            }
        };
        thread::Builder::new().name(name.into()).spawn(serve).map_err(|error| {
            Error::new(ErrorKind::Exhausted, format!("starting a thread for the GPU: {error}"))
        })?;
        let (thread, gpu) = (Thread { queue: sender, gpu: gpu.clone() }, gpu.clone());
        let enter =
            move || gpu.bind().and_then(|()| driver::exchange_capture_mode(driver::RELAXED));
        thread.run(enter).wait().map(|_| thread)
    }

    /// Queues `work`. All that it holds is dropped before its result can be seen.
    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (sender, result) = oneshot::channel();
        // If the work is not run to its end, the dropped sender says so.
        _ = self.queue.send(Box::new(move || {
            if !sender.is_canceled() {
                _ = sender.send(work());
            }
        }));
        Pending(result)
    }

    /// Wraps `value` so that it is dropped on this thread, wherever the wrapper is dropped.
    pub(super) fn wrap_for_drop<T: Send>(&self, value: T) -> DroppedOn<T> {
        DroppedOn { value: Some(value), thread: self.clone() }
    }
}

/// A value that is dropped on a [`Thread`], because its destructor can wait for the GPU.
pub(super) struct DroppedOn<T: Send + 'static> {
    /// Present until the drop.
    value: Option<T>,
    thread: Thread,
}

impl<T: Send> Deref for DroppedOn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only the destructor takes it")
    }
}

impl<T: Send> Drop for DroppedOn<T> {
    fn drop(&mut self) {
        let (value, gpu) = (self.value.take(), self.thread.gpu.clone());
        _ = self.thread.queue.send(Box::new(move || {
            _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
            // Freeing another GPU's memory leaves that GPU current.
            _ = gpu.bind();
        }));
    }
}

/// Work that a [`Copier`](crate::Copier) has queued. Await it, or [`wait`](Self::wait) for it.
///
/// It is cancel-safe. Dropping it skips work that has not begun; work that has begun runs to its end.
#[must_use = "dropping it can skip the work"]
pub struct Pending<T>(oneshot::Receiver<Result<T>>);

impl<T> Pending<T> {
    pub(super) fn ready(result: Result<T>) -> Pending<T> {
        let (sender, receiver) = oneshot::channel();
        _ = sender.send(result);
        Pending(receiver)
    }

    /// Blocks until the work has ended.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

fn not_run<T>(_: oneshot::Canceled) -> Result<T> {
    Err(Error::new(ErrorKind::Other, "the copier's work has panicked"))
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(cx).map(|received| received.unwrap_or_else(not_run))
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
