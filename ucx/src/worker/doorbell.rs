//! Sleeping on file descriptors.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Instant;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{read, write};

use crate::error::{Error, Result};

/// Wakes a thread that sleeps in [`Doorbell::wait`]. A ring before the wait is not lost.
pub(crate) struct Doorbell(OwnedFd);

impl Doorbell {
    pub(crate) fn new() -> Result<Doorbell> {
        let counter = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        counter
            .map(Doorbell)
            .map_err(|it| Error::from_os(it.into(), "creating an event descriptor"))
    }

    pub(crate) fn ring(&self) {
        _ = write(&self.0, &1u64.to_ne_bytes());
    }

    /// Sleeps until a ring, until `also` is readable, or until `deadline`. Returns whether it rang.
    pub(crate) fn wait(&self, also: Option<RawFd>, deadline: Option<Instant>) -> bool {
        let [rang, _] = wait_readable([Some(self.0.as_raw_fd()), also], deadline);
        rang && self.take_rings()
    }

    /// Whether it has rung since this was last asked.
    pub(crate) fn take_rings(&self) -> bool {
        read(&self.0, &mut [0; 8]).is_ok()
    }
}

impl AsRawFd for Doorbell {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Sleeps until one of `fds` is readable, a signal arrives or `deadline` passes.
pub(crate) fn wait_readable<const N: usize>(
    fds: [Option<RawFd>; N],
    deadline: Option<Instant>,
) -> [bool; N] {
    // rustix cannot express the entry for no descriptor.
    let mut entries =
        fds.map(|fd| libc::pollfd { fd: fd.unwrap_or(-1), events: libc::POLLIN, revents: 0 });
    let timeout = deadline.map(|deadline| {
        let left = deadline.saturating_duration_since(Instant::now());
        libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() }
    });
    let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: `entries` has `N` elements, and the timeout is null or outlives the call.
    unsafe { libc::ppoll(entries.as_mut_ptr(), N as _, timeout, std::ptr::null()) };
    entries.map(|entry| entry.revents != 0)
}
