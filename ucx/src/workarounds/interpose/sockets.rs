//! Which of the process's sockets are UCX's.
//!
//! A socket is noted when UCX makes or accepts it. UCX's `close` is not watched, so an fd's number
//! may since have passed to the program. The inode tells whether it has.
//!
//! A *stranger* is an accepted socket whose client has not yet sent a whole greeting or connection
//! request. `strangers` checks those first bytes.

use std::cell::Cell;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::{ORIGINAL, is_from_ucx, silence, stale_events};
use crate::workarounds::register::INHERITED_SOCKETS;

/// What a socket is for. An accepted one has the role of the socket that listened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// It carries messages, or listens for such sockets.
    Lane = 1,
    /// It belongs to UCX's connection manager: a [`Listener`](crate::Listener), or a client of one.
    Manager = 2,
}

/// Linux's usual ceiling on fds. Sockets beyond it go unguarded.
const MAX_FDS: usize = 1 << 20;
const ROLE_MASK: u64 = 3;
/// The socket was accepted, and its client has yet to say who it is.
const STRANGER: u64 = 4;
/// The socket is a stranger's, and the listener that accepted it is gone.
const TO_REJECT: u64 = 8;
const INODE_SHIFT: u32 = 4;

/// By fd: the inode and those flags, or 0. It has no lock, so that a forked child can read it, and
/// its untouched pages cost nothing.
static TABLE: [AtomicU64; MAX_FDS] = [const { AtomicU64::new(0) }; MAX_FDS];
/// No entry from here on is in use.
static END: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static MAKING: Cell<Option<Role>> = const { Cell::new(None) };
}

/// Runs a call of UCX that may open fds, and gives its sockets that role. `call` must run none of
/// the program's code.
pub(crate) fn making<T>(role: Role, call: impl FnOnce() -> T) -> T {
    let outer = MAKING.replace(Some(role));
    let result = call();
    MAKING.set(outer);
    result
}

/// Whether an fd that this thread opens now is UCX's.
pub(super) fn is_ucx_opening() -> bool {
    MAKING.get().is_some() || is_from_ucx()
}

pub(super) fn inode(fd: c_int) -> Option<u64> {
    // SAFETY: `fstat` is harmless on any number, open or not.
    let fd = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?;
    let status = rustix::fs::fstat(fd).ok()?;
    rustix::fs::FileType::from_raw_mode(status.st_mode).is_socket().then_some(status.st_ino)
}

fn entry(fd: c_int) -> Option<&'static AtomicU64> {
    TABLE.get(usize::try_from(fd).ok()?)
}

/// Notes a socket that UCX has just made or accepted.
pub(super) fn note(fd: c_int, role: Role, is_stranger: bool) {
    if let (Some(entry), Some(inode)) = (entry(fd), inode(fd)) {
        END.fetch_max(fd as usize + 1, Relaxed);
        let flags = role as u64 | if is_stranger { STRANGER } else { 0 };
        entry.store(inode << INODE_SHIFT | flags, Relaxed);
    }
}

/// One of UCX's sockets, as it was a moment ago.
#[derive(Clone, Copy)]
pub(crate) struct Socket {
    pub(crate) fd: c_int,
    pub(super) inode: u64,
    pub(crate) role: Role,
    pub(crate) is_stranger: bool,
    pub(super) is_to_be_rejected: bool,
}

/// The socket with that number, if it is UCX's.
pub(super) fn find(fd: c_int) -> Option<Socket> {
    let entry = entry(fd)?;
    let noted = Some(entry.load(Relaxed)).filter(|&noted| noted != 0)?;
    let Some(inode) = inode(fd).filter(|&inode| inode == noted >> INODE_SHIFT) else {
        _ = entry.compare_exchange(noted, 0, Relaxed, Relaxed);
        return None;
    };
    let role = if noted & ROLE_MASK == Role::Lane as u64 { Role::Lane } else { Role::Manager };
    let (is_stranger, is_to_be_rejected) = (noted & STRANGER != 0, noted & TO_REJECT != 0);
    Some(Socket { fd, inode, role, is_stranger, is_to_be_rejected })
}

/// As [`find`], for a stranger. For other sockets it makes no system call.
#[inline]
pub(super) fn find_stranger(fd: c_int) -> Option<Socket> {
    entry(fd).filter(|entry| entry.load(Relaxed) & STRANGER != 0).and_then(|_| find(fd))
}

pub(crate) fn all() -> impl Iterator<Item = Socket> {
    (0..END.load(Relaxed) as c_int).filter_map(find)
}

impl Socket {
    pub(super) fn mark_introduced(self) {
        if let Some(entry) = entry(self.fd) {
            entry.fetch_and(!STRANGER, Relaxed);
        }
    }

    /// Has this stranger's request rejected before UCX sees it.
    pub(crate) fn mark_for_rejection(self) {
        // The number may have passed to another socket by now.
        let mark = |noted| (noted >> INODE_SHIFT == self.inode).then_some(noted | TO_REJECT);
        if let Some(entry) = entry(self.fd) {
            _ = entry.fetch_update(Relaxed, Relaxed, mark);
        }
    }
}

pub(super) unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    // UCX also calls the program's own transports. Rust opens its sockets with this flag; UCX never does.
    let is_ucxs = is_ucx_opening() && kind & libc::SOCK_CLOEXEC == 0;
    let flag = if is_ucxs && INHERITED_SOCKETS.is_on() { libc::SOCK_CLOEXEC } else { 0 };
    // SAFETY: no memory is involved.
    let mut fd = unsafe { (ORIGINAL.socket)(domain, kind | flag, protocol) };
    if fd >= 0 && is_ucxs {
        // SAFETY: the socket is new, so nothing else knows its number.
        fd = unsafe { stale_events::renumber(fd) };
        note(fd, MAKING.get().unwrap_or(Role::Lane), false);
        if kind == libc::SOCK_STREAM {
            // SAFETY: it is still ours alone.
            silence::keep_alive(unsafe { BorrowedFd::borrow_raw(fd) });
        }
    }
    fd
}
