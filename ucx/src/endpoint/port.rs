//! Ends a UCX listener without leaving a dangling pointer to it.
//!
//! UCX's thread accepts a client's socket first, and reads its request later. Destroying the
//! listener in between makes that thread use freed memory. UCX has no call that tells whether there
//! is such a client, so this looks at the process's sockets.

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::{fs, mem, ptr};

use ucx_sys as sys;

use super::RawSocketAddr;
use super::table::Table;
use crate::worker::core::Core;

/// Frees the listener's port. Returns whether the listener is destroyed too. If not, it is leaked,
/// and its callback can still run until the worker ends.
///
/// # Safety
///
/// `listener` must be `core`'s, listen on `address`, and have no undecided request.
pub(crate) unsafe fn close(
    core: &Core,
    listener: sys::ucp_listener_h,
    address: SocketAddr,
) -> bool {
    unsafe extern "C" fn ignore(_: c_int, _: sys::ucs_event_set_types_t, _: *mut c_void) {}

    let is_its_socket = |&fd: &RawFd| name(fd, libc::getsockname) == Some(address) && listens(fd);
    let socket = descriptors().into_iter().find(is_its_socket);
    // SAFETY: only UCX's listener can listen on that address, so the socket is the caller's. Once
    // its handler is gone, nothing but destroying the listener uses it.
    unsafe {
        if let Some(socket) =
            socket.filter(|&fd| sys::ucs_async_remove_handler(fd, 1) == sys::UCS_OK)
        {
            let must_stay = has_unknown_client(core, address);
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

fn has_unknown_client(core: &Core, address: SocketAddr) -> bool {
    let accepted = core.extension::<Table>().filter(|state| !state.is_client);
    let known = std::collections::HashSet::<_>::from_iter(accepted.iter().map(|it| it.peer_addr));
    descriptors().into_iter().any(|fd| {
        name(fd, libc::getsockname).is_some_and(|local| local.port() == address.port())
            && !listens(fd)
            && name(fd, libc::getpeername).is_none_or(|peer| !known.contains(&Some(peer)))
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

type Query = unsafe extern "C" fn(c_int, *mut libc::sockaddr, *mut libc::socklen_t) -> c_int;

/// One of the two addresses of `fd`, if it is an IP socket.
fn name(fd: RawFd, query: Query) -> Option<SocketAddr> {
    // SAFETY: all zeroes is a valid `sockaddr_storage`, and the query writes at most `len` bytes.
    unsafe {
        let mut raw = RawSocketAddr(mem::zeroed());
        let mut len = size_of_val(&raw.0) as libc::socklen_t;
        let is_ip = query(fd, (&raw mut raw.0).cast(), &mut len) == 0
            && [libc::AF_INET, libc::AF_INET6].contains(&raw.0.ss_family.into());
        is_ip.then(|| raw.get())
    }
}

fn listens(fd: RawFd) -> bool {
    let (mut value, mut len) = (0 as c_int, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the call writes at most `len` bytes to `value`.
    unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_ACCEPTCONN,
            (&raw mut value).cast(),
            &mut len,
        )
    };
    value != 0
}
