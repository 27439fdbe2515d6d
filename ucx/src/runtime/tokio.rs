//! Drives a local worker from a tokio task.

use std::convert::Infallible;
use std::fmt;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::pin::{Pin, pin};
use std::task::{self, Poll};
use std::time::Instant;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::error::{Error, ErrorKind, Result};
use crate::process::fork;
use crate::worker::Worker;
use crate::worker::doorbell::wait_readable;
use crate::worker::sleep::{self, State};

/// How many steps the driver takes before other tasks and timers get their turn.
const STEPS_PER_POLL: usize = 32;

impl Worker {
    /// A future that drives this worker from its event fd, and never ends. Pass it to
    /// `spawn_local`, or use [`run_until`](Self::run_until).
    ///
    /// It spins briefly when busy and sleeps when idle. Without it futures work too, but each
    /// burst of traffic wakes every task that waits on the worker.
    ///
    /// While it exists, it must be polled for anything to be awaited. Dropping it is safe at any
    /// time. A worker has one driver at a time.
    ///
    /// # Panics
    ///
    /// As tokio's own types do, if the runtime was built without I/O or timers.
    pub fn driver(&self) -> Result<Driver> {
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a driver needs a tokio runtime: make it inside one",
            ));
        }
        let fd = self.lock().sleep.event_fd;
        // SAFETY: the worker is alive, and so is its event fd. The `AsyncFd` owns the duplicate.
        let events = unsafe {
            let duplicate = BorrowedFd::borrow_raw(fd).try_clone_to_owned();
            duplicate.and_then(|fd| Ok(AsyncFd::register_with_interest(fd, Interest::READABLE)?))
        };
        let events =
            events.map_err(|error| Error::from_os(error, "watching the worker's event fd"))?;
        let timer = Box::pin(tokio::time::sleep_until(Instant::now().into()));

        let core = self.lock();
        if matches!(*core.sleep.driver.borrow(), sleep::Driver::Task(_)) {
            return Err(Error::new(ErrorKind::InUse, "this worker has a driver already"));
        }
        core.sleep.replace_driver(&core, sleep::Driver::Task(None));
        Ok(Driver { events, timer, worker: self.clone() })
    }

    /// Awaits `future` while a [`driver`](Self::driver) runs beside it.
    ///
    /// It is as cancel-safe as `future`.
    pub async fn run_until<F: Future>(&self, future: F) -> Result<F::Output> {
        let (mut driver, mut future) = (self.driver()?, pin!(future));
        std::future::poll_fn(|cx| match future.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => Pin::new(&mut driver).poll(cx).map(|never| match never {}),
        })
        .await
    }
}

/// See [`Worker::driver`]. It keeps the worker alive.
#[must_use = "a driver that is not polled stalls its worker's futures"]
pub struct Driver {
    events: AsyncFd<OwnedFd>,
    timer: Pin<Box<tokio::time::Sleep>>,
    worker: Worker,
}

impl Future for Driver {
    type Output = Infallible;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Infallible> {
        let Driver { events, timer, worker } = self.get_mut();
        let waker = cx.waker().clone();
        let core = worker.lock().driving();
        core.sleep.state.set(State::Awake);
        let mut found_work = core.turn();
        for _ in 1..STEPS_PER_POLL {
            if core.has_deliveries() {
                break;
            }
            found_work |= core.step();
        }
        if found_work || !core.has_spun_enough() {
            core.wake_later(waker);
            return Poll::Pending;
        }

        let rest = core.rest();
        core.sleep.state.set(State::Asleep(rest.until));
        let stale = core.sleep.driver.replace(sleep::Driver::Task(Some(waker)));
        drop(core);
        drop(stale);
        let mut is_due = false;
        if rest.event_fd.is_some() {
            // tokio reports edges, so an event that came before its readiness was cleared would
            // be lost without a look at the fd itself.
            while let Poll::Ready(Ok(mut readiness)) = events.poll_read_ready(cx) {
                readiness.clear_ready();
            }
            [is_due] = wait_readable([rest.event_fd], Some(Instant::now()));
        }
        if let Some(until) = rest.until {
            timer.as_mut().reset(until.into());
            is_due |= until <= Instant::now() || timer.as_mut().poll(cx).is_ready();
        }
        if is_due {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if !fork::inherited() {
            let core = self.worker.lock();
            core.sleep.replace_driver(&core, sleep::Driver::Futures(None));
            core.wake_every_waiter();
        }
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
