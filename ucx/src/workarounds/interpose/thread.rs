//! Runs a timer of ours on the thread on which UCX accepts connections and runs their handshakes.
//!
//! UCX starts that thread with its first event handler, and ends it with the last. While any worker
//! lives, one of those handlers is a timer of ours. Its first tick marks the thread as UCX's, and each
//! one looks for silent sockets, so that needs no thread of its own.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use ucx_sys as sys;

use super::silence::Watch;
use super::sockets::{Role, making};
use crate::error::{Error, Result};
use crate::process::{fork, log};

const TICKS: Itimerspec = Itimerspec {
    it_value: Timespec { tv_sec: 0, tv_nsec: 1 },
    it_interval: Timespec { tv_sec: 1, tv_nsec: 0 },
};
/// How long to wait for the first tick. Another user of UCX in this process could be keeping the
/// thread busy.
const FIRST_TICK_TIMEOUT: Duration = Duration::from_secs(1);

thread_local! {
    static IS_UCXS: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(super) fn is_ucxs_thread() -> bool {
    IS_UCXS.get()
}

pub(super) fn mark_as_ucxs() {
    IS_UCXS.set(true);
}

/// Keeps our timer on UCX's thread. Every worker holds the process's one `Foothold` from before it
/// opens a socket.
pub(crate) struct Foothold {
    timer: OwnedFd,
    /// Present from the first tick on.
    watch: Mutex<Option<Watch>>,
    has_ticked: Condvar,
}

impl Foothold {
    pub(crate) fn get() -> Result<Arc<Foothold>> {
        static CURRENT: Mutex<Weak<Foothold>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        let foothold = current.upgrade().map_or_else(Foothold::new, Ok)?;
        *current = Arc::downgrade(&foothold);
        Ok(foothold)
    }

    fn new() -> Result<Arc<Foothold>> {
        const ACTION: &str = "starting UCX's thread";
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, flags)
            .and_then(|timer| {
                time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &TICKS).map(|_| timer)
            })
            .map_err(|error| Error::from_os(error.into(), ACTION))?;
        let this =
            Arc::new(Foothold { timer, watch: Mutex::new(None), has_ticked: Condvar::new() });
        // SAFETY: the destructor removes the handler, and waits for it, before the argument goes.
        let add = || unsafe {
            sys::ucs_async_set_event_handler(
                sys::UCS_ASYNC_MODE_THREAD_SPINLOCK,
                this.timer.as_raw_fd(),
                sys::UCS_EVENT_SET_EVREAD as _,
                Some(tick),
                Arc::as_ptr(&this).cast_mut().cast(),
                ptr::null_mut(),
            )
        };
        log::explained(ACTION, || making(Role::Lane, add))?;
        let watch = this.watch.lock().unwrap_or_else(PoisonError::into_inner);
        drop(
            this.has_ticked.wait_timeout_while(watch, FIRST_TICK_TIMEOUT, |watch| watch.is_none()),
        );
        Ok(this)
    }
}

unsafe extern "C" fn tick(_: c_int, _: sys::ucs_event_set_types_t, argument: *mut c_void) {
    mark_as_ucxs();
    // SAFETY: the argument outlives its handler.
    let this = unsafe { &*argument.cast::<Foothold>() };
    _ = rustix::io::read(&this.timer, &mut [0; 8]);
    this.watch.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default().look();
    this.has_ticked.notify_all();
}

impl Drop for Foothold {
    fn drop(&mut self) {
        if !fork::inherited() {
            // SAFETY: the handler is this value's own, and workers are never dropped on its thread.
            unsafe { sys::ucs_async_remove_handler(self.timer.as_raw_fd(), 1) };
        }
    }
}
