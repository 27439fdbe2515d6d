//! Keeps an event of a closed socket from reaching a new socket that has the same number.
//!
//! UCX's thread takes events from `epoll`, and then finds each one's handler by fd number. If that
//! number is closed and reused in between, a new connection hears that it is writable or broken. A
//! server then skips a step of its handshake, and calls through an unset pointer.
//!
//! So this notes which numbers that thread has events for, and gives UCX's new sockets others.
//!
//! If a worker is busy, its events wait in a queue, and UCX 1.13 leaves them there past their socket's
//! end. Nothing shows when they leave it, so the latest numbers that had such an event are avoided too.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::slice;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{ORIGINAL, is_ucxs_thread};
use crate::process::library::older_than;
use crate::workarounds::register::STALE_EVENTS;

/// More than the handshakes that one call of progress is likely to hold up.
const MAX_QUEUED: usize = 64;

/// The fd numbers that may still have an event on its way.
struct Taken {
    /// Those in the events that UCX's thread is dispatching.
    dispatching: Vec<c_int>,
    /// On an old UCX, those that were last reported writable or broken, oldest first.
    perhaps_queued: VecDeque<c_int>,
}

impl Taken {
    fn note(&mut self, event: &libc::epoll_event) {
        let number = event.u64 as c_int;
        self.dispatching.push(number);
        // A socket that wrongly hears that it is readable only finds nothing to read.
        if event.events != libc::EPOLLIN as u32 && older_than(20) {
            self.perhaps_queued.retain(|&earlier| earlier != number);
            if self.perhaps_queued.len() == MAX_QUEUED {
                self.perhaps_queued.pop_front();
            }
            self.perhaps_queued.push_back(number);
        }
    }

    fn contains(&self, number: c_int) -> bool {
        self.dispatching.contains(&number) || self.perhaps_queued.contains(&number)
    }
}

fn taken() -> MutexGuard<'static, Taken> {
    static TAKEN: Mutex<Taken> =
        Mutex::new(Taken { dispatching: Vec::new(), perhaps_queued: VecDeque::new() });
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) unsafe extern "C" fn epoll_wait(
    epoll: c_int,
    events: *mut libc::epoll_event,
    most: c_int,
    timeout: c_int,
) -> c_int {
    // SAFETY: this is `epoll_wait`, whose contract the caller keeps.
    let wait = |timeout| unsafe { (ORIGINAL.epoll_wait)(epoll, events, most, timeout) };
    if !is_ucxs_thread() || !STALE_EVENTS.is_on() {
        return wait(timeout);
    }
    taken().dispatching.clear();
    // Taking events and noting them must be one step, so the sleep comes first and takes none.
    let mut readable = libc::pollfd { fd: epoll, events: libc::POLLIN, revents: 0 };
    // SAFETY: the call writes only to that one entry.
    if let nothing @ ..=0 = unsafe { libc::poll(&mut readable, 1, timeout) } {
        return nothing;
    }
    let mut taken = taken();
    let count = wait(0);
    // SAFETY: the kernel has written that many events.
    let events = unsafe { slice::from_raw_parts(events, count.max(0) as usize) };
    for event in events {
        taken.note(event);
    }
    count
}

/// Gives `fd` a number that UCX's thread has no event for, unless there is none to be had.
///
/// # Safety
///
/// The caller must own `fd`, and use only the result from now on.
pub(super) unsafe fn renumber(mut fd: c_int) -> c_int {
    let taken = taken();
    while taken.contains(fd) {
        // SAFETY: the fd is the caller's, who gets its duplicate instead.
        unsafe {
            let is_kept_on_exec = libc::fcntl(fd, libc::F_GETFD) & libc::FD_CLOEXEC == 0;
            let duplicate = if is_kept_on_exec { libc::F_DUPFD } else { libc::F_DUPFD_CLOEXEC };
            let higher = libc::fcntl(fd, duplicate, fd + 1);
            if higher < 0 {
                break;
            }
            libc::close(std::mem::replace(&mut fd, higher));
        }
    }
    fd
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_new_socket_avoids_a_number_whose_event_is_being_dispatched() {
        let dispatcher = std::thread::spawn(|| {
            crate::workarounds::interpose::thread::mark_as_ucxs();
            let (old, _old_peer) = UnixStream::pair().unwrap();
            let (new, mut new_peer) = UnixStream::pair().unwrap();
            let number = old.into_raw_fd();
            let mut event = libc::epoll_event { events: libc::EPOLLOUT as u32, u64: number as u64 };
            // SAFETY: every fd is this test's, and there is room for one event.
            let mut moved = unsafe {
                let epoll = OwnedFd::from_raw_fd(libc::epoll_create1(0));
                libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, number, &mut event);
                assert_eq!(epoll_wait(epoll.as_raw_fd(), &mut event, 1, -1), 1);
                // As if the old socket were closed, and the new one made.
                libc::dup2(new.as_raw_fd(), number);
                let moved = renumber(number);
                assert_ne!(moved, number);

                assert_eq!(epoll_wait(epoll.as_raw_fd(), &mut event, 1, 0), 0);
                assert!(taken().dispatching.is_empty(), "the next wait ends the dispatch");
                assert_eq!(taken().contains(number), older_than(20), "an old UCX may queue it");
                UnixStream::from_raw_fd(moved)
            };
            moved.write_all(b"same").unwrap();
            let mut heard = [0; 4];
            new_peer.read_exact(&mut heard).unwrap();
            assert_eq!(&heard, b"same");
        });
        dispatcher.join().unwrap();
    }
}
