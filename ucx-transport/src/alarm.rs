//! The fd that UCX sleeps on: an epoll set of the fabric's doorbell and a timer.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, epoll, poll};
use rustix::io::retry_on_intr;
use rustix::time::{
    self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};

pub struct Alarm {
    epoll: OwnedFd,
    timer: OwnedFd,
    doorbell: RawFd,
    deadline: Option<Instant>,
}

impl Alarm {
    pub fn new(doorbell: BorrowedFd<'_>) -> io::Result<Alarm> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        for fd in [doorbell, timer.as_fd()] {
            epoll::add(&epoll, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        Ok(Alarm { epoll, timer, doorbell: doorbell.as_raw_fd(), deadline: None })
    }

    pub fn fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }

    /// Stops watching a doorbell that has failed, and might stay readable for ever.
    pub fn ignore_doorbell(&mut self) {
        // SAFETY: this only looks the number up in our own set, so it is harmless if that is closed.
        _ = epoll::delete(&self.epoll, unsafe { BorrowedFd::borrow_raw(self.doorbell) });
    }

    /// Makes the fd readable from `deadline` on, and no longer for an earlier one.
    pub fn set(&mut self, deadline: Option<Instant>) {
        if self.deadline == deadline {
            return;
        }
        self.deadline = deadline;
        // A wait of zero turns the timer off.
        let wait = deadline.map_or(Duration::ZERO, |deadline| {
            deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1))
        });
        let once = Itimerspec { it_interval: Timespec::default(), it_value: timespec(wait) };
        // It cannot fail on an open timer and a valid time.
        _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
    }
}

fn timespec(duration: Duration) -> Timespec {
    duration.try_into().unwrap_or(Timespec { tv_sec: i64::MAX, tv_nsec: 0 })
}

/// A value that changes every few milliseconds, and costs a few nanoseconds to read.
#[inline(always)]
pub fn coarse_time() -> u64 {
    let now = time::clock_gettime(ClockId::MonotonicCoarse);
    (now.tv_sec as u64) << 32 | now.tv_nsec as u64
}

/// Whether `fd` becomes readable within `timeout`.
pub fn is_readable(fd: RawFd, timeout: Duration) -> bool {
    // SAFETY: polling changes nothing, so it is harmless on a number that is closed.
    let mut entry =
        [PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(fd) }, PollFlags::IN)];
    _ = retry_on_intr(|| poll(&mut entry, Some(&timespec(timeout))));
    entry[0].revents().contains(PollFlags::IN)
}
