//! Keeps failures of UCX's sockets away from the places where UCX cannot bear them.
//!
//! No setting or callback reaches those, so UCX's `send`, `sendmsg` and `accept` go through here.
//!
//! | Failure | UCX would | So it reads as |
//! |---|---|---|
//! | Answering a put, get or atomic of a peer that has gone | Call `abort` | A full buffer, once. UCX queues the answer, and handles the failure when it retries |
//! | Greeting a peer that has just gone | Free the lane and go on using it | Success. UCX handles the failure when it reads |
//! | Accepting a lane, for lack of descriptors | Stop listening for good | No caller yet. UCX tries again |

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, Once, PoisonError};
use std::{mem, ptr};

use ucx_sys as sys;

use super::imports::Object;
use super::log;

/// Failures that say nothing of the socket.
const PASSING: [c_int; 3] = [libc::EAGAIN, libc::EINTR, libc::EFAULT];

/// What UCX's first message on a lane starts with.
const GREETING: u64 = 0xCAFE_BABE_1234_5678;

/// UCX does not retry on a socket whose end it has read, so some entries are never taken out.
const MOST_POSTPONED: usize = 1 << 16;

/// The inodes of the sockets whose next failure counts.
static POSTPONED: Mutex<BTreeSet<libc::ino_t>> = Mutex::new(BTreeSet::new());

thread_local! {
    /// A static UCX shares these functions with the rest of the program, which must see no change.
    static IS_IN_PROGRESS: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let libucs = Object::containing(sys::ucs_status_string as *const () as usize);
        // SAFETY: this crate links UCX, so it stays loaded. Each has the C function's signature.
        let redirect = |libucs: Object| unsafe {
            libucs.redirect(c"send", send as *const () as usize)
                && libucs.redirect(c"sendmsg", sendmsg as *const () as usize)
                && libucs.redirect(c"accept", accept as *const () as usize)
        };
        if !libucs.is_some_and(redirect) {
            log::warn(c"cannot guard UCX's sockets: a peer that dies during RMA over TCP can end this process");
        }
    });
}

/// Runs a call of UCX's progress.
#[inline(always)]
pub(crate) fn guarded<T>(progress: impl FnOnce() -> T) -> T {
    IS_IN_PROGRESS.set(true);
    let result = progress();
    IS_IN_PROGRESS.set(false);
    result
}

unsafe extern "C" fn send(fd: c_int, data: *const c_void, len: usize, flags: c_int) -> isize {
    // SAFETY: with no address this is `send`, whose contract the caller keeps. `errno` is this thread's.
    unsafe {
        let sent = libc::sendto(fd, data, len, flags, ptr::null(), 0);
        if sent >= 0 || PASSING.contains(&*libc::__errno_location()) {
            return sent;
        }
        if len >= 8 && data.cast::<u64>().read_unaligned() == GREETING {
            return len as isize;
        }
        postpone_in_progress(fd);
        sent
    }
}

/// While UCX replays what it has queued, a failure here would make the next answer fail.
unsafe extern "C" fn sendmsg(fd: c_int, message: *const libc::msghdr, flags: c_int) -> isize {
    // SAFETY: this is `sendmsg`, whose contract the caller keeps. `errno` is this thread's.
    unsafe {
        let sent = libc::syscall(libc::SYS_sendmsg, fd, message, flags) as isize;
        if sent < 0 && !PASSING.contains(&*libc::__errno_location()) {
            postpone_in_progress(fd);
        }
        sent
    }
}

/// Makes the failure in `errno` read as a full buffer, if it is the socket's first.
#[cold]
fn postpone_in_progress(fd: c_int) {
    // SAFETY: `errno` is this thread's.
    unsafe {
        let cause = *libc::__errno_location();
        let is_postponed = IS_IN_PROGRESS.get() && postpone(fd);
        *libc::__errno_location() = if is_postponed { libc::EAGAIN } else { cause };
    }
}

unsafe extern "C" fn accept(
    fd: c_int,
    from: *mut libc::sockaddr,
    len: *mut libc::socklen_t,
) -> c_int {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    const SHORTAGES: [c_int; 4] = [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM];
    // SAFETY: with no flags this is `accept`, whose contract the caller keeps. `errno` is this thread's.
    unsafe {
        let (accepted, errno) = (libc::accept4(fd, from, len, 0), libc::__errno_location());
        if accepted >= 0 {
            HAS_WARNED.store(false, Relaxed);
        } else if SHORTAGES.contains(&*errno) && (IS_IN_PROGRESS.get() || is_ucxs_thread()) {
            if !HAS_WARNED.swap(true, Relaxed) {
                log::warn(c"a peer waits to connect, but the process is out of file descriptors or memory");
            }
            *errno = libc::EAGAIN;
        }
        accepted
    }
}

fn is_ucxs_thread() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: a thread's name has at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"async\0")
}

/// Whether this is the socket's first failure.
#[cold]
fn postpone(fd: c_int) -> bool {
    // SAFETY: all zeroes is a valid `stat`, and the call writes only to that.
    let inode = unsafe {
        let mut status: libc::stat = mem::zeroed();
        (libc::fstat(fd, &mut status) == 0).then_some(status.st_ino)
    };
    let mut postponed = POSTPONED.lock().unwrap_or_else(PoisonError::into_inner);
    if postponed.len() >= MOST_POSTPONED {
        postponed.clear();
    }
    inode.is_some_and(|inode| !postponed.remove(&inode) && postponed.insert(inode))
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn only_ucxs_own_failures_are_hidden() {
        let (broken, _) = UnixStream::pair().unwrap();
        let attempt = |word: u64| {
            // SAFETY: the word has 8 bytes.
            match unsafe {
                send(broken.as_raw_fd(), (&raw const word).cast(), 8, libc::MSG_NOSIGNAL)
            } {
                -1 => Err(io::Error::last_os_error().kind()),
                sent => Ok(sent),
            }
        };
        assert_eq!(attempt(0), Err(ErrorKind::BrokenPipe));
        assert_eq!(attempt(GREETING), Ok(8));
        assert_eq!(guarded(|| attempt(0)), Err(ErrorKind::WouldBlock));
        assert_eq!(guarded(|| attempt(0)), Err(ErrorKind::BrokenPipe));
    }
}
