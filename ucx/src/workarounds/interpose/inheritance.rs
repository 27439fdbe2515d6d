//! Keeps UCX's fds from child processes. A child that had its sockets would keep the connections
//! open, and the ports taken, after this process has died.
//!
//! `socket` and `accept` are guarded elsewhere, and do their part there.

use std::ffi::c_int;

use super::ORIGINAL;
use super::sockets::{self, is_ucx_opening};
use crate::workarounds::register::INHERITED_SOCKETS;

fn applies() -> bool {
    is_ucx_opening() && INHERITED_SOCKETS.is_on()
}

pub(super) unsafe extern "C" fn epoll_create(size: c_int) -> c_int {
    // SAFETY: no memory is involved.
    unsafe {
        if applies() {
            libc::epoll_create1(libc::EPOLL_CLOEXEC)
        } else {
            (ORIGINAL.epoll_create)(size)
        }
    }
}

pub(super) unsafe extern "C" fn pipe(ends: *mut c_int) -> c_int {
    // SAFETY: this is `pipe`, whose contract the caller keeps.
    unsafe { if applies() { libc::pipe2(ends, libc::O_CLOEXEC) } else { (ORIGINAL.pipe)(ends) } }
}

pub(super) unsafe extern "C" fn timerfd_create(clock: c_int, flags: c_int) -> c_int {
    let flag = if applies() { libc::TFD_CLOEXEC } else { 0 };
    // SAFETY: no memory is involved.
    unsafe { (ORIGINAL.timerfd_create)(clock, flags | flag) }
}

/// Covers a child that never calls `exec`.
pub(super) fn watch_forks() {
    extern "C" fn in_child() {
        // The numbers stay taken, so that a stray call of UCX cannot reach a file of the child's.
        // SAFETY: these calls are async-signal-safe, and the child has no use for UCX's sockets.
        unsafe {
            let nothing = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
            if nothing >= 0 {
                for socket in sockets::all() {
                    libc::dup3(nothing, socket.fd, libc::O_CLOEXEC);
                }
                libc::close(nothing);
            }
        }
    }
    if INHERITED_SOCKETS.is_on() {
        // SAFETY: the handler takes no lock and allocates nothing.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}
