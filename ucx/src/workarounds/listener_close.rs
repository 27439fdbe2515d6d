//! Ends a UCX listener without leaving a dangling pointer to it.
//!
//! UCX's thread accepts a client's socket first, and reads its request later. Destroying the
//! listener in between makes that thread use freed memory. Leaking the listener would be no cure: a
//! request that arrives while the worker is destroyed leaves a handler that points to the worker.
//! So such a client's request is kept from ever reaching UCX.

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr;

use rustix::net::{self, sockopt};
use ucx_sys as sys;

use super::interpose::sockets::{self, Role};
use super::register::UNREAD_CLIENT;

/// Destroys the listener, and frees its port.
///
/// # Safety
///
/// `listener` must listen on `address` and have no undecided request, and its worker be locked.
pub(crate) unsafe fn close(listener: sys::ucp_listener_h, address: SocketAddr) {
    unsafe extern "C" fn ignore(_: c_int, _: sys::ucs_event_set_types_t, _: *mut c_void) {}

    let managed = || sockets::all().filter(|socket| socket.role == Role::Manager);
    let socket = managed()
        .map(|socket| socket.fd)
        .find(|&fd| UNREAD_CLIENT.is_on() && listens(fd) && local_address(fd) == Some(address));
    // SAFETY: only UCX's listener can listen on that address, so the socket is the caller's. Once
    // its handler is gone, it accepts nobody, and nothing but destroying the listener uses it.
    unsafe {
        if let Some(socket) =
            socket.filter(|&fd| sys::ucs_async_remove_handler(fd, 1) == sys::UCS_OK)
        {
            for client in managed() {
                if client.is_stranger && came_through(client.fd, address) {
                    client.mark_for_rejection();
                }
            }
            // A child process may have inherited the socket, and would keep the port taken.
            libc::shutdown(socket, libc::SHUT_RDWR);
            // UCX expects a handler to remove.
            let (mode, none) = (sys::UCS_ASYNC_MODE_THREAD_SPINLOCK, ptr::null_mut());
            sys::ucs_async_set_event_handler(mode, socket, 0, Some(ignore), none, ptr::null_mut());
        }
        // This waits for a request that UCX's thread is reading just now, and rejects it.
        sys::ucp_listener_destroy(listener);
    }
}

/// Whether a listener on `address` would have accepted that socket.
fn came_through(fd: RawFd, address: SocketAddr) -> bool {
    local_address(fd).is_some_and(|local| {
        let has_any_ip = address.ip().is_unspecified() && address.is_ipv6() == local.is_ipv6();
        local.port() == address.port() && (has_any_ip || local.ip() == address.ip())
    })
}

fn query<T>(fd: RawFd, ask: impl FnOnce(BorrowedFd) -> rustix::io::Result<T>) -> Option<T> {
    // SAFETY: the queries here change nothing, so they are harmless on any number, open or not.
    ask(unsafe { BorrowedFd::borrow_raw(fd) }).ok()
}

fn local_address(fd: RawFd) -> Option<SocketAddr> {
    query(fd, |fd| net::getsockname(fd))?.try_into().ok()
}

fn listens(fd: RawFd) -> bool {
    query(fd, |fd| sockopt::socket_acceptconn(fd)).unwrap_or(false)
}
