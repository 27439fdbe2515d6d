//! Checks for free fds before a call of UCX that needs some.

use std::fmt::Display;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use crate::error::{Error, Result};

/// Fails unless `count` more fds could be opened now.
///
/// UCX opens some for a moment at many steps, and at some of them ends the process if it cannot. So
/// new objects are refused while only a few are free, which leaves those for existing connections.
pub(crate) fn require_descriptors(count: usize, action: impl Display) -> Result<()> {
    let probe = || {
        let first = any_descriptor()?;
        // Each copy is closed at once, so that the probe takes no more than two from other threads.
        (1..count).try_fold(first.as_raw_fd(), |last, _| {
            fcntl_dupfd_cloexec(&first, last + 1).map(|copy| copy.as_raw_fd())
        })
    };
    probe().map(drop).map_err(|error| {
        // `EINVAL` is what asking for an fd number beyond the limit gives.
        let error = if error == Errno::INVAL { Errno::MFILE } else { error };
        Error::from_os(error.into(), &format!("{action} needs {count} free file descriptors"))
    })
}

/// Opens an fd whose only use is to occupy a number.
pub(crate) fn any_descriptor() -> rustix::io::Result<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC)
}

pub(crate) fn require_room_for_worker(transports: usize) -> Result<()> {
    const FDS_FOR_A_WORKER: usize = 8;
    const FDS_PER_TRANSPORT: usize = 4;
    require_descriptors(FDS_FOR_A_WORKER + FDS_PER_TRANSPORT * transports, "creating a worker")
}
