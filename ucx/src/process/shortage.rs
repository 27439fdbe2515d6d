//! Sees a shortage of file descriptors coming.

use std::fmt::Display;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::error::{Error, Result};

/// Fails unless `count` more descriptors could be opened now.
///
/// UCX opens some for a moment at many steps, and at some of them ends the process if it cannot. So
/// nothing new is made from the last few, which leaves them for the connections that exist.
pub(crate) fn require_descriptors(count: usize, action: impl Display) -> Result<()> {
    let own = |fd| match fd {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
    };
    let probe = || {
        // SAFETY: no memory is involved.
        let first = own(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) })?;
        // Each copy is closed at once, so that the probe takes no more than two from other threads.
        (1..count).try_fold(first.as_raw_fd(), |last, _| {
            // SAFETY: no memory is involved.
            let copy = unsafe { libc::fcntl(first.as_raw_fd(), libc::F_DUPFD_CLOEXEC, last + 1) };
            own(copy).map(|copy| copy.as_raw_fd())
        })
    };
    probe().map(drop).map_err(|error| {
        // That is what asking for a number beyond the limit gives.
        let is_at_limit = error.raw_os_error() == Some(libc::EINVAL);
        let error = if is_at_limit { io::Error::from_raw_os_error(libc::EMFILE) } else { error };
        Error::from_os(error, &format!("{action} needs {count} free file descriptors"))
    })
}

pub(crate) fn require_room_for_worker(transports: usize) -> Result<()> {
    require_descriptors(8 + 4 * transports, "creating a worker")
}
