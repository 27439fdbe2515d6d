//! Sees a shortage of file descriptors coming.

use std::fmt::Display;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use crate::error::{Error, Result};

/// Fails unless `count` more descriptors could be opened now.
///
/// UCX opens some for a moment at many steps, and at some of them ends the process if it cannot. So
/// nothing new is made from the last few, which leaves them for the connections that exist.
pub(crate) fn require_descriptors(count: usize, action: impl Display) -> Result<()> {
    let probe = || {
        let first = any_descriptor()?;
        // Each copy is closed at once, so that the probe takes no more than two from other threads.
        (1..count).try_fold(first.as_raw_fd(), |last, _| {
            fcntl_dupfd_cloexec(&first, last + 1).map(|copy| copy.as_raw_fd())
        })
    };
    probe().map(drop).map_err(|error| {
        // That is what asking for a number beyond the limit gives.
        let error = if error == Errno::INVAL { Errno::MFILE } else { error };
        Error::from_os(error.into(), &format!("{action} needs {count} free file descriptors"))
    })
}

/// Opens a descriptor that does nothing but take a place.
pub(crate) fn any_descriptor() -> rustix::io::Result<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC)
}

pub(crate) fn require_room_for_worker(transports: usize) -> Result<()> {
    require_descriptors(8 + 4 * transports, "creating a worker")
}
