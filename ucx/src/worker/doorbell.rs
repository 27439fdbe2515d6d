//! Sleeping on file descriptors.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Instant;

use crate::error::{Error, Result};

/// Wakes a thread that sleeps in [`Doorbell::wait`]. A ring before the wait is not lost.
pub(crate) struct Doorbell(OwnedFd);

impl Doorbell {
    pub(crate) fn new() -> Result<Doorbell> {
        // SAFETY: no memory is involved, and on success nothing else owns the descriptor.
        unsafe {
            match libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) {
                -1 => {
                    Err(Error::from_os(io::Error::last_os_error(), "creating an event descriptor"))
                }
                fd => Ok(Doorbell(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

    pub(crate) fn ring(&self) {
        // SAFETY: the descriptor is our own event descriptor.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }

    /// Sleeps until a ring, until `also` is readable, or until `deadline`. Returns whether it rang.
    pub(crate) fn wait(&self, also: Option<RawFd>, deadline: Option<Instant>) -> bool {
        let [rang, _] = wait_readable([Some(self.0.as_raw_fd()), also], deadline);
        // SAFETY: the descriptor is our own event descriptor, and the count goes to a temporary.
        rang && unsafe { libc::eventfd_read(self.0.as_raw_fd(), &mut 0) } == 0
    }
}

/// Sleeps until one of `fds` is readable, a signal arrives or `deadline` passes.
pub(crate) fn wait_readable<const N: usize>(
    fds: [Option<RawFd>; N],
    deadline: Option<Instant>,
) -> [bool; N] {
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
