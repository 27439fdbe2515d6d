//! Requests: what every operation returns, to be awaited or waited for.
//!
//! This file has [`Request`], which does the waiting, and the [`Operation`] trait, which says what
//! it waits for. Read `posted.rs` next: it is that trait for all that is posted to UCX. `data.rs`
//! describes buffers to UCX, and `timeout.rs` and `waiting.rs` add deadlines and sleeps.
//!
//! A receive, from its start to its result:
//!
//! 1. `Worker::tag_recv` in `ops/tag.rs` posts it, naming a slot (`worker/slots.rs`). The request
//!    keeps that slot and the buffer.
//! 2. [`Request::wait`], or a poll, calls UCX's progress until the slot has ended (`worker/wait.rs`).
//! 3. During one such call UCX runs `on_tag_received` (`worker/params.rs`), which fills the slot in.
//! 4. [`Operation::finish`] frees the slot, and makes the result from it and the buffer.

#[cfg(feature = "tokio")]
mod budget;
pub(crate) mod data;
pub(crate) mod posted;
pub(crate) mod timeout;
pub(crate) mod waiting;

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use self::timeout::{TimedOut, Timeout};
use crate::process::fork;
use crate::worker::Worker;
use crate::worker::core::Core;
use crate::worker::lock::Locked;
use crate::worker::threading::{Local, Shared, Threading};
use crate::worker::timers::deadline_after;

/// A kind of operation, which decides what its [`Request`] gives. They are all in [`op`](crate::op).
pub trait Operation<M: Threading>: Sized {
    /// The operation's result.
    type Output;

    // The methods are called with the operation's own worker locked. They seal the trait, as
    // their argument types cannot be named outside this crate.

    /// Whether `finish` may be called. If not, `waker` is woken when that may have changed.
    #[doc(hidden)]
    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool;

    /// Gives the result, after unlocking if that takes user code.
    #[doc(hidden)]
    fn finish(self, worker: &Worker<M>, core: Locked<'_>) -> Self::Output;

    /// Stops the operation if that is possible. Returns whether `finish` may be called.
    #[doc(hidden)]
    fn cancel(&mut self, _core: &Core) -> bool {
        true
    }

    /// Gives the operation up.
    #[doc(hidden)]
    fn abandon(self, core: &Core);
}

/// An operation that is already under way. Await it, or [`wait`](Self::wait) for it.
///
/// Awaiting works on any executor, and drives the worker.
///
/// # Dropping and cancel safety
///
/// Dropping a request never blocks and is always memory-safe. A receive that has not matched is
/// cancelled; any other operation goes on, and its buffer is dropped when it ends.
///
/// Only the result is lost, and for a receive that is the message. So every request is cancel-safe
/// when it is polled through `&mut` and kept, or ended with [`cancel`](Self::cancel). Each
/// operation says whether it is cancel-safe by value too.
#[must_use = "a request reports its result and hands its buffer back only if you wait for it"]
pub struct Request<O: Operation<M>, M: Threading = Local> {
    state: State<O, M>,
}

enum State<O: Operation<M>, M: Threading> {
    Ready(O::Output),
    Pending(Worker<M>, O),
    Spent,
}

// SAFETY: a pending operation is touched only with its worker locked, and its buffers are `Send`.
unsafe impl<O: Operation<Shared, Output: Send>> Send for Request<O, Shared> {}
// SAFETY: a shared reference gives access to nothing but the state's discriminant.
unsafe impl<O: Operation<Shared>> Sync for Request<O, Shared> {}

/// UCX points to a buffer's bytes, never into the request.
impl<O: Operation<M>, M: Threading> Unpin for Request<O, M> {}

/// What came of [`Request::cancel`].
#[derive(Debug)]
#[must_use]
pub enum Cancellation<O: Operation<M>, M: Threading = Local> {
    /// The operation has ended. Its result is an error of kind
    /// [`Cancelled`](crate::ErrorKind::Cancelled) if it was stopped, and the real one if it had
    /// finished first.
    Ended(O::Output),
    /// UCX cannot stop it: it is not a receive, or its message is already arriving.
    InFlight(Request<O, M>),
}

impl<O: Operation<M>, M: Threading> Request<O, M> {
    #[inline(always)]
    pub(crate) fn ready(output: O::Output) -> Self {
        Request { state: State::Ready(output) }
    }

    #[inline(always)]
    pub(crate) fn pending(worker: &Worker<M>, operation: O) -> Self {
        Request { state: State::Pending(worker.clone(), operation) }
    }

    /// Blocks until the operation ends. It spins briefly, then sleeps.
    ///
    /// # Panics
    ///
    /// As any future does, if polling has already given the result.
    #[inline(always)]
    pub fn wait(self) -> O::Output {
        match self.into_state() {
            State::Ready(output) => output,
            State::Pending(worker, operation) => finish_blocking(worker, operation),
            State::Spent => spent(),
        }
    }

    /// Blocks until the operation ends or `timeout` passes. It is still under way then, and the
    /// error hands the request back.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let worker = ucx::Context::builder().net_devices("lo").build()?.worker()?;
    /// let late = worker.tag_recv(1, vec![0; 8]).wait_timeout(Duration::from_millis(1)).unwrap_err();
    /// let request = late.into_request(); // Or let `?` drop it and give a `ucx::Error`.
    /// # Ok::<(), ucx::Error>(())
    /// ```
    #[inline]
    pub fn wait_timeout(self, timeout: Duration) -> Result<O::Output, TimedOut<Self>> {
        match self.into_state() {
            State::Ready(output) => Ok(output),
            state => {
                let mut request = Request { state };
                request
                    .block(Some(deadline_after(timeout)))
                    .ok_or_else(|| TimedOut::of(request, timeout))
            }
        }
    }

    /// The async form of [`wait_timeout`](Self::wait_timeout), which needs no runtime's timers.
    /// Dropping it drops the request.
    pub fn timeout(self, timeout: Duration) -> Timeout<O, M> {
        let worker = match &self.state {
            State::Pending(worker, _) => Some(worker.clone()),
            _ => None,
        };
        Timeout::new(self, worker, timeout)
    }

    /// Whether waiting would return at once. This does not drive the worker.
    pub fn is_finished(&mut self) -> bool {
        self.advance(|worker, operation| {
            Some(worker.lock()).filter(|core| operation.poll(core, None))
        })
    }

    /// Stops the operation if UCX can, and reports what really happened. It does not block.
    pub fn cancel(mut self) -> Cancellation<O, M> {
        if self
            .advance(|worker, operation| Some(worker.lock()).filter(|core| operation.cancel(core)))
        {
            Cancellation::Ended(self.wait())
        } else {
            Cancellation::InFlight(self)
        }
    }

    #[inline(always)]
    fn into_state(self) -> State<O, M> {
        // SAFETY: the request is not dropped, so the state has one owner.
        unsafe { std::ptr::read(&ManuallyDrop::new(self).state) }
    }

    #[inline]
    fn block(&mut self, deadline: Option<Instant>) -> Option<O::Output> {
        self.try_finish(|worker, operation| {
            worker.block_until(deadline, |core, waker| operation.poll(core, waker))
        })
    }

    /// Keeps the result in the request, if `until_ready` finds that there is one.
    fn advance(
        &mut self,
        until_ready: impl for<'a> FnOnce(&'a Worker<M>, &mut O) -> Option<Locked<'a>>,
    ) -> bool {
        matches!(self.state, State::Spent)
            || self
                .try_finish(until_ready)
                .map(|output| self.state = State::Ready(output))
                .is_some()
    }

    /// Takes the result, if `until_ready` returns the lock under which it found one.
    #[inline(always)]
    fn try_finish(
        &mut self,
        until_ready: impl for<'a> FnOnce(&'a Worker<M>, &mut O) -> Option<Locked<'a>>,
    ) -> Option<O::Output> {
        // Should a waker's `clone` panic in here, the operation and its buffers are leaked.
        let mut state = ManuallyDrop::new(mem::replace(&mut self.state, State::Spent));
        // SAFETY: each arm moves out of `state` once, which is never dropped.
        unsafe {
            match &mut *state {
                State::Ready(output) => Some(std::ptr::read(output)),
                State::Pending(worker, operation) => {
                    let Some(core) = until_ready(worker, operation) else {
                        self.state = std::ptr::read(&*state);
                        return None;
                    };
                    let output = std::ptr::read(operation).finish(worker, core);
                    drop(std::ptr::read(worker));
                    Some(output)
                }
                State::Spent => spent(),
            }
        }
    }
}

/// The first spin is inlined, and keeps the operation in registers.
#[inline(always)]
fn finish_blocking<O: Operation<M>, M: Threading>(worker: Worker<M>, operation: O) -> O::Output {
    #[inline(never)]
    fn finish_later<O: Operation<M>, M: Threading>(worker: Worker<M>, operation: O) -> O::Output {
        let mut request = Request { state: State::Pending(worker, operation) };
        request.block(None).expect("there is no deadline")
    }
    // As in `try_finish`, a panic leaks both.
    let (worker, mut operation) = (ManuallyDrop::new(worker), ManuallyDrop::new(operation));
    let Some(core) = worker.spin_until(
        #[inline(always)]
        |core, _| operation.poll(core, None),
    ) else {
        return finish_later(ManuallyDrop::into_inner(worker), ManuallyDrop::into_inner(operation));
    };
    let output = ManuallyDrop::into_inner(operation).finish(&worker, core);
    drop(ManuallyDrop::into_inner(worker));
    output
}

#[cold]
fn spent() -> ! {
    panic!("this request has already given its result")
}

impl<O: Operation<M>, M: Threading> Future for Request<O, M> {
    type Output = O::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<O::Output> {
        with_budget(
            cx,
            #[inline(always)]
            |waker| {
                self.get_mut().try_finish(
                    #[inline(always)]
                    |worker, operation| {
                        worker.poll_until(
                            waker,
                            #[inline(always)]
                            |core, waker| operation.poll(core, waker),
                        )
                    },
                )
            },
        )
    }
}

/// Runs one `poll`, whose `None` means pending, unless the tokio task has spent its budget.
#[inline(always)]
pub(crate) fn with_budget<T>(
    cx: &mut task::Context<'_>,
    poll: impl FnOnce(&Waker) -> Option<T>,
) -> Poll<T> {
    #[cfg(feature = "tokio")]
    let charge = task::ready!(budget::Charge::begin(cx));
    let output = poll(cx.waker());
    #[cfg(feature = "tokio")]
    if output.is_some() {
        charge.complete();
    }
    output.map_or(Poll::Pending, Poll::Ready)
}

impl<O: Operation<M>, M: Threading> futures_core::FusedFuture for Request<O, M> {
    fn is_terminated(&self) -> bool {
        matches!(self.state, State::Spent)
    }
}

impl<O: Operation<M>, M: Threading> Drop for Request<O, M> {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn abandon<O: Operation<M>, M: Threading>(state: State<O, M>) {
            match state {
                State::Pending(worker, operation) if !fork::inherited() => {
                    operation.abandon(&worker.lock())
                }
                inherited => mem::forget(inherited),
            }
        }
        if matches!(self.state, State::Pending(..)) {
            abandon(mem::replace(&mut self.state, State::Spent));
        }
    }
}

impl<O: Operation<M>, M: Threading> fmt::Debug for Request<O, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.state {
            State::Ready(_) => "Request(ready)",
            State::Pending(..) => "Request(pending)",
            State::Spent => "Request(spent)",
        })
    }
}

/// Polls the request in `current`, first starting one with `start` if there is none.
pub(crate) fn poll_next<O: Operation<M>, M: Threading>(
    current: &mut Option<Request<O, M>>,
    cx: &mut task::Context<'_>,
    start: impl FnOnce() -> Request<O, M>,
) -> Poll<O::Output> {
    let output = task::ready!(Pin::new(current.get_or_insert_with(start)).poll(cx));
    *current = None;
    Poll::Ready(output)
}

/// Implements `Debug` for a type whose fields can be read only with its worker locked.
macro_rules! opaque_debug {
    ($name:ident $(<$parameter:ident $(: $bound:path)?>)?) => {
        impl $(<$parameter $(: $bound)?>)? std::fmt::Debug for $name $(<$parameter>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use opaque_debug;
