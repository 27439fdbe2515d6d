//! Keeps an event of a closed socket from reaching a new socket that has the same number.
//!
//! UCX's thread takes events from `epoll`, and then finds each one's handler by descriptor number.
//! If that number is closed and reused in between, a new connection hears that it is writable or
//! broken. A server then skips a step of its handshake, and calls through an unset pointer.
//!
//! So this notes which numbers that thread has events for, and gives UCX's new sockets others.
//! UCX 1.13 also queues events past their socket's end, which this cannot see.

use std::cell::Cell;
use std::ffi::c_int;
use std::slice;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::guards::{ORIGINAL, is_guarded, is_ucxs_thread};

/// The numbers in the events that are being dispatched, by thread, as others may have UCX's name.
static TAKEN: Mutex<Vec<(libc::pthread_t, c_int)>> = Mutex::new(Vec::new());

/// UCX names its thread only after starting it, so a thread's first answers are not final.
const LOOKS_AT_THE_NAME: u8 = 16;

#[derive(Clone, Copy)]
enum Caller {
    UcxsThread,
    Other { looks_left: u8 },
}

thread_local! {
    static CALLER: Cell<Caller> = const { Cell::new(Caller::Other { looks_left: LOOKS_AT_THE_NAME }) };
}

fn taken() -> MutexGuard<'static, Vec<(libc::pthread_t, c_int)>> {
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// [`is_ucxs_thread`], without a system call on every poll of a TCP lane.
fn is_dispatcher() -> bool {
    if let Caller::Other { looks_left: looks_left @ 1.. } = CALLER.get() {
        let other = Caller::Other { looks_left: looks_left - 1 };
        CALLER.set(if is_ucxs_thread() { Caller::UcxsThread } else { other });
    }
    matches!(CALLER.get(), Caller::UcxsThread)
}

pub(super) unsafe extern "C" fn epoll_wait(
    epoll: c_int,
    events: *mut libc::epoll_event,
    most: c_int,
    timeout: c_int,
) -> c_int {
    // SAFETY: this is `epoll_wait`, whose contract the caller keeps.
    let wait = |timeout| unsafe { (ORIGINAL.epoll_wait)(epoll, events, most, timeout) };
    if !is_dispatcher() {
        return wait(timeout);
    }
    // SAFETY: no memory is involved.
    let this_thread = unsafe { libc::pthread_self() };
    taken().retain(|&(thread, _)| thread != this_thread);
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
    taken.extend(events.iter().map(|event| (this_thread, event.u64 as c_int)));
    count
}

pub(super) unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    // SAFETY: no memory is involved.
    let fd = unsafe { (ORIGINAL.socket)(domain, kind, protocol) };
    // SAFETY: the socket is new, so nothing else knows its number.
    if fd >= 0 && is_guarded() { unsafe { renumber(fd) } } else { fd }
}

/// Gives `fd` a number that UCX's thread has no event for, unless there is none to be had.
///
/// # Safety
///
/// The caller must own `fd`, and use only the result from now on.
pub(super) unsafe fn renumber(mut fd: c_int) -> c_int {
    let taken = taken();
    while taken.iter().any(|&(_, number)| number == fd) {
        // SAFETY: the descriptor is the caller's, who gets its duplicate instead.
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
        let dispatcher = std::thread::Builder::new().name("async".into()).spawn(|| {
            let (old, _old_peer) = UnixStream::pair().unwrap();
            let (new, mut new_peer) = UnixStream::pair().unwrap();
            let number = old.into_raw_fd();
            let mut event = libc::epoll_event { events: libc::EPOLLOUT as u32, u64: number as u64 };
            // SAFETY: every descriptor is this test's, and there is room for one event.
            let mut moved = unsafe {
                let epoll = OwnedFd::from_raw_fd(libc::epoll_create1(0));
                libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, number, &mut event);
                assert_eq!(epoll_wait(epoll.as_raw_fd(), &mut event, 1, -1), 1);
                // As if the old socket were closed, and the new one made.
                libc::dup2(new.as_raw_fd(), number);
                let moved = renumber(number);
                assert_ne!(moved, number);

                assert_eq!(epoll_wait(epoll.as_raw_fd(), &mut event, 1, 0), 0);
                assert!(taken().is_empty(), "the next wait ends the dispatch");
                UnixStream::from_raw_fd(moved)
            };
            moved.write_all(b"same").unwrap();
            let mut heard = [0; 4];
            new_peer.read_exact(&mut heard).unwrap();
            assert_eq!(&heard, b"same");
        });
        dispatcher.unwrap().join().unwrap();
    }
}
