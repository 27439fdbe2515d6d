//! Puts this crate between UCX and the socket calls at which no setting or callback reaches it.

use std::cell::Cell;
use std::sync::Once;

use ucx_sys as sys;

use super::imports::Object;
use super::{broken_sockets, log, stale_events};

thread_local! {
    /// A static UCX shares these functions with the rest of the program, which must see no change.
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let replacements = [
            (c"send", broken_sockets::send as *const ()),
            (c"sendmsg", broken_sockets::sendmsg as *const ()),
            (c"accept", broken_sockets::accept as *const ()),
            (c"socket", stale_events::socket as *const ()),
            (c"epoll_wait", stale_events::epoll_wait as *const ()),
        ];
        let libucs = Object::containing(sys::ucs_status_string as *const () as usize);
        // SAFETY: this crate links UCX, so it stays loaded. Each has the C function's signature.
        let redirect = |libucs: Object| unsafe {
            replacements.iter().all(|&(name, function)| libucs.redirect(name, function as usize))
        };
        if !libucs.is_some_and(redirect) {
            log::warn(
                c"cannot guard UCX's sockets: a peer that dies over TCP can end this process",
            );
        }
    });
}

/// Runs a call in which UCX makes progress, or starts a socket connection.
#[inline(always)]
pub(crate) fn guarded<T>(call: impl FnOnce() -> T) -> T {
    IS_GUARDED.set(true);
    let result = call();
    IS_GUARDED.set(false);
    result
}

pub(super) fn is_guarded() -> bool {
    IS_GUARDED.get()
}

/// Whether this is the thread on which UCX accepts connections and runs their handshakes.
pub(super) fn is_ucxs_thread() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: a thread's name has at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"async\0")
}
