//! Ends a UCX listener without leaving a dangling pointer to it.
//!
//! UCX's thread accepts a client's socket first, and reads its request later. Destroying the
//! listener in between makes that thread use freed memory. UCX has no call that tells whether there
//! is such a client, so this looks at the process's sockets.

use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, RawFd};
use std::{fs, ptr};

use rustix::net::{self, SocketAddrAny, sockopt};
use ucx_sys as sys;

use super::register::UNREAD_CLIENT;

/// Frees the listener's port. Returns whether the listener is destroyed too. If not, it is leaked,
/// and its callback can still run until the worker ends. `accepted` has the worker's known clients.
///
/// # Safety
///
/// `listener` must listen on `address` and have no undecided request, and its worker be locked.
pub(crate) unsafe fn close(
    listener: sys::ucp_listener_h,
    address: SocketAddr,
    accepted: &HashSet<SocketAddr>,
) -> bool {
    unsafe extern "C" fn ignore(_: c_int, _: sys::ucs_event_set_types_t, _: *mut c_void) {}

    let is_its_socket = |&fd: &RawFd| local_address(fd) == Some(address) && listens(fd);
    let socket =
        UNREAD_CLIENT.is_on().then(|| descriptors().into_iter().find(is_its_socket)).flatten();
    // SAFETY: only UCX's listener can listen on that address, so the socket is the caller's. Once
    // its handler is gone, nothing but destroying the listener uses it.
    unsafe {
        if let Some(socket) =
            socket.filter(|&fd| sys::ucs_async_remove_handler(fd, 1) == sys::UCS_OK)
        {
            let must_stay = has_unknown_client(address, accepted);
            // A child process may have inherited the socket, and would keep the port taken.
            libc::shutdown(socket, libc::SHUT_RDWR);
            if must_stay {
                libc::close(socket);
                return false;
            }
            // UCX expects a handler to remove.
            let (mode, none) = (sys::UCS_ASYNC_MODE_THREAD_SPINLOCK, ptr::null_mut());
            sys::ucs_async_set_event_handler(mode, socket, 0, Some(ignore), none, ptr::null_mut());
        }
        sys::ucp_listener_destroy(listener);
    }
    true
}

fn has_unknown_client(address: SocketAddr, accepted: &HashSet<SocketAddr>) -> bool {
    descriptors().into_iter().any(|fd| {
        local_address(fd).is_some_and(|local| local.port() == address.port())
            && !listens(fd)
            && peer_address(fd).is_none_or(|peer| !accepted.contains(&peer))
    })
}

fn descriptors() -> Vec<RawFd> {
    match fs::read_dir("/proc/self/fd") {
        Ok(all) => all.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect(),
        // Listing takes a descriptor, so all may be in use.
        // SAFETY: no memory is involved.
        Err(_) => (0..unsafe { libc::sysconf(libc::_SC_OPEN_MAX) }.min(1 << 20) as RawFd).collect(),
    }
}

fn query<T>(fd: RawFd, ask: impl FnOnce(BorrowedFd) -> rustix::io::Result<T>) -> Option<T> {
    // SAFETY: the queries here change nothing, so they are harmless on any number, open or not.
    ask(unsafe { BorrowedFd::borrow_raw(fd) }).ok()
}

/// An IPv4 address in IPv6 form is an IPv4 connection.
fn canonical(address: SocketAddrAny) -> Option<SocketAddr> {
    let mut address = SocketAddr::try_from(address).ok()?;
    address.set_ip(address.ip().to_canonical());
    Some(address)
}

fn local_address(fd: RawFd) -> Option<SocketAddr> {
    canonical(query(fd, |fd| net::getsockname(fd))?)
}

fn peer_address(fd: RawFd) -> Option<SocketAddr> {
    canonical(query(fd, |fd| net::getpeername(fd))??)
}

fn listens(fd: RawFd) -> bool {
    query(fd, |fd| sockopt::socket_acceptconn(fd)).unwrap_or(false)
}
