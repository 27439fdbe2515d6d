//! Keeps UCX from ending the process when it answers a peer that has gone.
//!
//! Over TCP, the target of a put, get or atomic answers from inside its progress. If that `send`
//! fails, UCX calls `abort`; so any client that dies with a few gets under way kills its server.
//! No setting or callback reaches that path. So UCX's `send` goes through here, and a socket's first
//! failure reads as a full buffer. UCX then queues the answer, and meets the failure again when it
//! retries, where it handles it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, Once, PoisonError};
use std::{mem, ptr};

use ucx_sys as sys;

use super::imports::Object;
use super::log;

/// UCX does not retry on a socket whose end it has read, so some entries are never taken out.
const MOST_POSTPONED: usize = 1 << 16;

/// The inodes of the sockets whose next failure counts.
static POSTPONED: Mutex<BTreeSet<libc::ino_t>> = Mutex::new(BTreeSet::new());

thread_local! {
    /// A static UCX shares its `send` with the rest of the program, which must see no change.
    static IS_IN_PROGRESS: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let libucs = Object::containing(sys::ucs_status_string as *const () as usize);
        // SAFETY: this crate links UCX, so it stays loaded. `send` has the C function's signature.
        if !libucs.is_some_and(|it| unsafe { it.redirect(c"send", send as *const () as usize) }) {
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
        if sent < 0 && IS_IN_PROGRESS.get() {
            let errno = libc::__errno_location();
            let cause = *errno;
            let is_postponed = ![libc::EAGAIN, libc::EINTR].contains(&cause) && postpone(fd);
            *errno = if is_postponed { libc::EAGAIN } else { cause };
        }
        sent
    }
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
