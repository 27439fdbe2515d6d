//! Small tools for waiting, shared by threads and futures.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use futures_util::future::select;

use crate::error::{Error, ErrorKind, Result};

/// A mutex without poisoning.
///
/// Calls into `ucx`, and dropping its handles, can run wakers and users' destructors. So none of
/// that is done while one of these is held, except for `Peers::loading`, which orders loads.
#[derive(Default)]
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Lock<T> {
        Lock(Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A value whose changes can be awaited.
///
/// The `event-listener` crate would do this, but it wakes tasks under its own lock. That deadlocks if a
/// waker is the last owner of a task that waits for the same value.
#[derive(Default)]
pub(crate) struct Watched<T>(Lock<State<T>>);

#[derive(Default)]
struct State<T> {
    value: T,
    waiters: Vec<(Ticket, Waker)>,
}

/// Identifies one wait, so that polling again replaces its waker, and dropping it can remove that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket(u64);

impl Ticket {
    pub fn new() -> Ticket {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Ticket(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl<T> Watched<T> {
    /// Reads or changes the value without waking anyone.
    pub fn quietly<R>(&self, visit: impl FnOnce(&mut T) -> R) -> R {
        visit(&mut self.0.lock().value)
    }

    /// Changes the value, and wakes all who wait.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut state = self.0.lock();
        let (result, waiters) = (change(&mut state.value), std::mem::take(&mut state.waiters));
        drop(state);
        for (_, waker) in waiters {
            waker.wake();
        }
        result
    }

    /// Gives what `check` finds, or has `waker` woken by the next update.
    pub fn poll<R>(
        &self,
        ticket: Ticket,
        waker: &Waker,
        check: impl FnOnce(&mut T) -> Option<R>,
    ) -> Poll<R> {
        let mut state = self.0.lock();
        if let Some(found) = check(&mut state.value) {
            return Poll::Ready(found);
        }
        let mut replaced = None;
        match state.waiters.iter_mut().find(|(known, _)| *known == ticket) {
            Some((_, stored)) if stored.will_wake(waker) => {}
            Some((_, stored)) => replaced = Some(std::mem::replace(stored, waker.clone())),
            None => state.waiters.push((ticket, waker.clone())),
        }
        // Dropping a waker can drop its task, and with that another wait on this value.
        drop((state, replaced));
        Poll::Pending
    }

    /// Forgets the waker of a wait that is over.
    pub fn withdraw(&self, ticket: Ticket) {
        let mut state = self.0.lock();
        let place = state.waiters.iter().position(|(known, _)| *known == ticket);
        let _waker = place.map(|place| state.waiters.swap_remove(place));
        drop(state);
    }

    /// Waits until `check` finds something.
    pub async fn until<R>(&self, mut check: impl FnMut(&mut T) -> Option<R>) -> R {
        struct Wait<'a, T>(&'a Watched<T>, Ticket);

        impl<T> Drop for Wait<'_, T> {
            fn drop(&mut self) {
                self.0.withdraw(self.1);
            }
        }
        let wait = Wait(self, Ticket::new());
        poll_fn(|cx| self.poll(wait.1, cx.waker(), &mut check)).await
    }
}

/// A moment to give up at. A timeout too long to add to the clock means no deadline.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Deadline = Deadline(None);

    pub fn after(timeout: Duration) -> Deadline {
        Deadline(Instant::now().checked_add(timeout))
    }

    pub fn left(self) -> Option<Duration> {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }
}

/// The output of whichever future ends first.
pub(crate) async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    select(pin!(first), pin!(second)).await.factor_first().0
}

/// Runs a call that blocks on a thread of its own. If the future is dropped, the call still ends.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, result) = oneshot::channel();
    let thread = std::thread::Builder::new().name("agent-call".into());
    thread.spawn(move || drop(sender.send(call()))).map_err(Error::io("starting a thread"))?;
    result.await.map_err(|_| Error::new(ErrorKind::Other, "the call panicked on its thread"))?
}
