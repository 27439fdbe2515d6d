//! Keeps connections over shared memory alive in a process that has no fd left.
//!
//! UCX's keepalive reads the peer's `/proc/PID/stat`, and takes any failure for its death. So one
//! fd is kept in reserve, and closed for as long as that takes.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use super::{ORIGINAL, is_guarded, refill_spare_later};
use crate::process::shortage::any_descriptor;
use crate::workarounds::register::KEEPALIVE_DESCRIPTOR;

/// Another worker's keepalive may have the spare just now.
const ATTEMPTS: usize = 100;
const PAUSE: Duration = Duration::from_micros(200);

static SPARE: Mutex<Option<OwnedFd>> = Mutex::new(None);

fn spare() -> MutexGuard<'static, Option<OwnedFd>> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the spare, unless there is one or another thread has taken its place.
#[cold]
pub(super) fn keep() {
    refill(&mut spare());
}

/// Returns whether there is a spare now.
fn refill(spare: &mut Option<OwnedFd>) -> bool {
    *spare = spare.take().or_else(|| any_descriptor().ok());
    spare.is_some()
}

/// Runs a call that opens an fd without blocking. The spare is opened first, so that the call
/// cannot take the last free number. If there is no room even for the spare, this fails with
/// `EMFILE`.
pub(super) fn with_spare_kept(make: impl FnOnce() -> c_int) -> c_int {
    let mut spare = spare();
    if !KEEPALIVE_DESCRIPTOR.is_on() || refill(&mut spare) {
        return make();
    }
    // SAFETY: `errno` is this thread's.
    unsafe { *libc::__errno_location() = libc::EMFILE };
    -1
}

pub(super) unsafe extern "C" fn open(
    path: *const c_char,
    flags: c_int,
    mode: libc::mode_t,
) -> c_int {
    // SAFETY: this is `open`, whose contract the caller keeps.
    let attempt = || unsafe { (ORIGINAL.open)(path, flags, mode) };
    let applies = is_guarded() && KEEPALIVE_DESCRIPTOR.is_on();
    // SAFETY: UCX passes a C string.
    if !applies || !is_process_status(unsafe { CStr::from_ptr(path) }.to_bytes()) {
        return attempt();
    }
    refill_spare_later();
    let lacks_room = |fd| fd < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EMFILE);
    for _ in 0..ATTEMPTS {
        // The lock keeps a waiting `accept` from making the spare again before this has used it.
        let mut spare = spare();
        let mut fd = attempt();
        if lacks_room(fd) && spare.take().is_some() {
            fd = attempt();
        }
        if !lacks_room(fd) {
            return fd;
        }
        drop(spare);
        thread::sleep(PAUSE);
    }
    attempt()
}

fn is_process_status(path: &[u8]) -> bool {
    path.starts_with(b"/proc/") && path.ends_with(b"/stat")
}
