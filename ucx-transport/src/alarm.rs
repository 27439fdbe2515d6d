//! The descriptor that UCX sleeps on: the fabric's doorbell and a timer, as one.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};
use std::{io, ptr};

pub struct Alarm {
    epoll: OwnedFd,
    timer: OwnedFd,
    doorbell: RawFd,
    deadline: Option<Instant>,
}

impl Alarm {
    pub fn new(doorbell: BorrowedFd<'_>) -> io::Result<Alarm> {
        // SAFETY: each call returns a new descriptor that nothing else owns, or fails.
        let (epoll, timer) = unsafe {
            let epoll = OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))?);
            let timer = checked(libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC))?;
            (epoll, OwnedFd::from_raw_fd(timer))
        };
        for fd in [doorbell.as_raw_fd(), timer.as_raw_fd()] {
            let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
            // SAFETY: the descriptors are open, and the call only reads `event`.
            checked(unsafe {
                libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, fd, &mut event)
            })?;
        }
        Ok(Alarm { epoll, timer, doorbell: doorbell.as_raw_fd(), deadline: None })
    }

    pub fn fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }

    /// Stops watching a doorbell that has failed, and might stay readable for ever.
    pub fn ignore_doorbell(&mut self) {
        // SAFETY: no memory is involved. A descriptor that is no longer in the set is an error.
        unsafe { libc::epoll_ctl(self.fd(), libc::EPOLL_CTL_DEL, self.doorbell, ptr::null_mut()) };
    }

    /// Makes the descriptor readable from `deadline` on, and no longer for an earlier one.
    pub fn set(&mut self, deadline: Option<Instant>) {
        if self.deadline == deadline {
            return;
        }
        self.deadline = deadline;
        // A wait of zero turns the timer off.
        let wait = deadline.map_or(Duration::ZERO, |deadline| {
            deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1))
        });
        let time = libc::itimerspec {
            it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
            it_value: libc::timespec {
                tv_sec: wait.as_secs() as _,
                tv_nsec: wait.subsec_nanos().into(),
            },
        };
        // SAFETY: the call only reads `time`. It cannot fail on an open timer and a valid time.
        unsafe { libc::timerfd_settime(self.timer.as_raw_fd(), 0, &time, ptr::null_mut()) };
    }
}

/// A value that changes every few milliseconds, and costs a few nanoseconds to read.
#[inline(always)]
pub fn coarse_time() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    (time.tv_sec as u64) << 32 | time.tv_nsec as u64
}

/// Whether `fd` becomes readable within `timeout`.
pub fn is_readable(fd: RawFd, timeout: Duration) -> bool {
    let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    loop {
        // SAFETY: `entry` is one valid `pollfd`.
        match checked(unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as i32) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return entry.revents & libc::POLLIN != 0,
        }
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
