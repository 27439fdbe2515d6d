//! Keeps failures of UCX's sockets away from the places where UCX mishandles them.
//!
//! | Failure | UCX would | So it reads as |
//! |---|---|---|
//! | Answering a put, get or atomic of a peer that has gone | Call `abort` | A full buffer, once. UCX queues the answer, and handles the failure when it retries |
//! | Going on with a zero-copy send to such a peer | Complete the send twice, or with assertions abort | A full buffer, until UCX has had the chance to read the socket's end. It handles the failure there |
//! | Greeting a peer that has just gone | Free the lane and go on using it | Success. UCX handles the failure when it reads |
//! | Connecting a lane to a peer that has gone | Free the lane at the socket's next event, with messages queued | The same failure, with no event after it. UCX fails the endpoint, and then frees the lane |
//! | The same, for an endpoint by worker address | Leak the lane and its fd | Success, and then a failure to read. UCX fails the endpoint |
//! | Connecting to a closed port of this host, from that same port | Take its own greeting for the peer's, and wait for ever | A refusal |
//! | Accepting a lane, for lack of fds | Stop listening for good | No caller yet. UCX tries again |

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::{io, slice};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::socket_error;
use rustix::net::{SocketAddrAny, connect_unspec, getsockname};

use super::{ORIGINAL, Role, is_from_ucx, is_guarded, sockets, spare_descriptor, stale_events};
use crate::process::log;
use crate::workarounds::register::{
    BROKEN_SENDS, FAILED_ACCEPTS, FAILED_CONNECTS, INHERITED_SOCKETS, STRAY_CLIENTS, UNREAD_CLIENT,
};

/// Failures that do not mean that the socket is broken.
const UNRELATED_ERRORS: [c_int; 3] = [libc::EAGAIN, libc::EINTR, libc::EFAULT];

/// What UCX's first message on a new socket starts with.
const GREETING: u64 = 0xCAFE_BABE_1234_5678;
/// On a socket that the peer made, it is only this message id, a length and this event.
const REQUEST_ID: u8 = 32;
const REQUEST_EVENT: u32 = 1;

/// UCX does not retry on a socket whose end it has read, so some entries are never taken out.
const MAX_POSTPONED: usize = 1 << 16;

/// How many failures have been put off, by the socket's inode.
static POSTPONED: Mutex<BTreeMap<u64, u8>> = Mutex::new(BTreeMap::new());

pub(super) unsafe extern "C" fn send(
    fd: c_int,
    data: *const c_void,
    len: usize,
    flags: c_int,
) -> isize {
    // SAFETY: this is `send`, whose contract the caller keeps. `errno` is this thread's.
    unsafe {
        let sent = (ORIGINAL.send)(fd, data, len, flags);
        if sent >= 0 || UNRELATED_ERRORS.contains(&*libc::__errno_location()) {
            return sent;
        }
        // UCX can send its greeting from any of its calls, so this is not limited to guarded ones.
        if len > 0 && is_greeting(slice::from_raw_parts(data.cast(), len)) && is_repaired(fd) {
            return len as isize;
        }
        postpone_in_progress(fd, |fd| postpone(fd, 1));
        sent
    }
}

/// It leaves `errno` alone.
fn is_repaired(fd: c_int) -> bool {
    BROKEN_SENDS.is_on() && sockets::find(fd).is_some()
}

fn is_greeting(message: &[u8]) -> bool {
    let rest = (message.len() as u32).wrapping_sub(5);
    let request = [&[REQUEST_ID][..], &rest.to_ne_bytes(), &REQUEST_EVENT.to_ne_bytes()];
    message.starts_with(&GREETING.to_ne_bytes())
        || message.iter().take(9).eq(request.into_iter().flatten())
}

/// While UCX replays what it has queued, a failure here would make the next answer fail.
pub(super) unsafe extern "C" fn sendmsg(
    fd: c_int,
    message: *const libc::msghdr,
    flags: c_int,
) -> isize {
    // SAFETY: this is `sendmsg`, whose contract the caller keeps. `errno` is this thread's.
    unsafe {
        let sent = (ORIGINAL.sendmsg)(fd, message, flags);
        if sent < 0 && !UNRELATED_ERRORS.contains(&*libc::__errno_location()) {
            // UCX can try twice for one event: after it has read, and as the socket is writable.
            postpone_in_progress(fd, |fd| has_unread(fd) || postpone(fd, 2));
        }
        sent
    }
}

fn has_unread(fd: c_int) -> bool {
    // SAFETY: UCX is sending on this socket, so it is open.
    rustix::io::ioctl_fionread(unsafe { BorrowedFd::borrow_raw(fd) }).is_ok_and(|bytes| bytes > 0)
}

/// Makes the failure in `errno` read as a full buffer, if `can_wait` says so of the socket.
#[cold]
fn postpone_in_progress(fd: c_int, can_wait: fn(c_int) -> bool) {
    // SAFETY: `errno` is this thread's.
    unsafe {
        let cause = *libc::__errno_location();
        let is_postponed = is_guarded() && is_repaired(fd) && can_wait(fd);
        *libc::__errno_location() = if is_postponed { libc::EAGAIN } else { cause };
    }
}

thread_local! {
    /// Within [`connecting_by_address`], the `errno` of a lane's failed `connect`, or 0.
    static HIDDEN_FAILURE: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// Runs a call that makes an endpoint by worker address. Also gives the failure that UCX was not
/// told of, with which the endpoint is bound to fail.
pub(crate) fn connecting_by_address<T>(call: impl FnOnce() -> T) -> (T, Option<io::Error>) {
    HIDDEN_FAILURE.set(Some(0));
    let result = call();
    (result, HIDDEN_FAILURE.take().filter(|&errno| errno != 0).map(io::Error::from_raw_os_error))
}

pub(super) unsafe extern "C" fn connect(
    fd: c_int,
    to: *const libc::sockaddr,
    len: libc::socklen_t,
) -> c_int {
    const UNDER_WAY: [c_int; 4] = [libc::EINPROGRESS, libc::EINTR, libc::EALREADY, libc::EISCONN];
    // SAFETY: this is `connect`, whose contract the caller keeps. `errno` is this thread's. After a
    // failure UCX needs only to be able to watch and close the fd, which need not be a socket. The
    // address is read only once the kernel has accepted it, and UCX passes its whole size.
    unsafe {
        let errno = libc::__errno_location();
        // Once one lane has failed, the others need not each wait for their own timeout.
        let (mut result, mut cause) = match HIDDEN_FAILURE.get() {
            Some(cause @ 1..) => (-1, cause),
            _ => ((ORIGINAL.connect)(fd, to, len), *errno),
        };
        if fd < 0 || !is_from_ucx() || !FAILED_CONNECTS.is_on() {
            return result;
        }
        let socket = BorrowedFd::borrow_raw(fd);
        if (result == 0 || cause == libc::EINPROGRESS)
            && let Ok(dialled) = SocketAddrAny::read(to.cast(), len).try_into()
            && is_own_address(socket, dialled)
        {
            cause = get_refused(socket, dialled);
            (result, *errno) = (-1, cause);
        }
        if result < 0 && cause == libc::EINPROGRESS && is_lane(fd) {
            cause = prompt_outcome(socket);
            (result, *errno) = (if cause == 0 { 0 } else { -1 }, cause);
        }
        if result < 0 && !UNDER_WAY.contains(&cause) {
            // The socket is replaced. To hide the failure, an eventfd stands in, which is readable
            // at once, so UCX fails when it reads. Otherwise an unset timerfd does, which never has
            // an event.
            let hides = HIDDEN_FAILURE.get().is_some();
            let stand_in = match hides {
                true => libc::eventfd(1, libc::EFD_CLOEXEC),
                false => libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC),
            };
            if stand_in >= 0 {
                libc::dup3(stand_in, fd, libc::O_CLOEXEC);
                libc::close(stand_in);
                if hides {
                    HIDDEN_FAILURE.set(Some(cause));
                    return 0;
                }
            }
            *errno = cause;
        }
        result
    }
}

/// Whether a connecting socket was given the very address that it dials. The kernel may pick a dead
/// peer's port as the source, and TCP then connects the socket to itself.
fn is_own_address(socket: BorrowedFd, dialled: SocketAddr) -> bool {
    let own = getsockname(socket).ok().and_then(|own| SocketAddr::try_from(own).ok());
    // The kernel takes a wildcard address to mean this host.
    let is_own_host = |own: SocketAddr| own.ip() == dialled.ip() || dialled.ip().is_unspecified();
    own.is_some_and(|own| own.port() == dialled.port() && is_own_host(own))
}

/// Resets such a socket and dials port 0 instead, where nothing can listen. UCX then meets a real
/// refusal, which it reports properly. Gives that `connect`'s `errno`.
fn get_refused(socket: BorrowedFd, mut dialled: SocketAddr) -> c_int {
    dialled.set_port(0);
    let outcome = connect_unspec(socket).and_then(|()| rustix::net::connect(socket, &dialled));
    outcome.err().map_or(libc::ECONNREFUSED, |error| error.raw_os_error())
}

/// UCX handles the failure of any other socket well.
fn is_lane(fd: c_int) -> bool {
    sockets::find(fd).is_some_and(|socket| socket.role == Role::Lane)
}

/// Waits a moment for a `connect` that is under way, and gives its `errno`. A peer nearby answers in
/// that time, so UCX can greet it before the worker next makes progress, or learns that it has gone.
fn prompt_outcome(socket: BorrowedFd) -> c_int {
    const WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };
    match poll(&mut [PollFd::new(&socket, PollFlags::OUT)], Some(&WAIT)) {
        Ok(1) => socket_error(socket).and_then(|it| it).err().map_or(0, |it| it.raw_os_error()),
        _ => libc::EINPROGRESS,
    }
}

pub(super) unsafe extern "C" fn accept(
    fd: c_int,
    from: *mut libc::sockaddr,
    len: *mut libc::socklen_t,
) -> c_int {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    const SHORTAGES: [c_int; 4] = [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM];
    // SAFETY: this is `accept`, whose contract the caller keeps. `errno` is this thread's.
    unsafe {
        let Some(listener) = is_from_ucx().then(|| sockets::find(fd)).flatten() else {
            return (ORIGINAL.accept)(fd, from, len);
        };
        let flags = if INHERITED_SOCKETS.is_on() { libc::SOCK_CLOEXEC } else { 0 };
        let accepted = spare_descriptor::with_spare_kept(|| match flags {
            0 => (ORIGINAL.accept)(fd, from, len),
            _ => libc::accept4(fd, from, len, flags),
        });
        let errno = libc::__errno_location();
        if accepted >= 0 {
            HAS_WARNED.store(false, Relaxed);
            let accepted = stale_events::renumber(accepted);
            sockets::note(accepted, listener.role, STRAY_CLIENTS.is_on() || UNREAD_CLIENT.is_on());
            return accepted;
        } else if SHORTAGES.contains(&*errno) && FAILED_ACCEPTS.is_on() {
            if !HAS_WARNED.swap(true, Relaxed) {
                log::warn(c"a peer waits to connect, but the process is out of file descriptors or memory");
            }
            *errno = libc::EAGAIN;
        }
        accepted
    }
}

/// Whether this is among the socket's first `times` failures.
#[cold]
fn postpone(fd: c_int, times: u8) -> bool {
    let Some(inode) = sockets::inode(fd) else { return false };
    let mut postponed = POSTPONED.lock().unwrap_or_else(PoisonError::into_inner);
    if postponed.len() >= MAX_POSTPONED {
        postponed.clear();
    }
    let earlier = postponed.remove(&inode).unwrap_or(0);
    if earlier < times {
        postponed.insert(inode, earlier + 1);
    }
    earlier < times
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::workarounds::interpose::guarded;

    #[test]
    fn a_socket_that_ucx_could_not_connect_has_no_event() {
        let nowhere = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [1; 108] };
        // SAFETY: the address has the given size, and the socket is this test's.
        let has_event = || unsafe {
            let fd = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0);
            assert_eq!(connect(fd, (&raw const nowhere).cast(), 16), -1);
            assert_eq!(io::Error::last_os_error().kind(), ErrorKind::NotFound);
            let events = libc::POLLIN | libc::POLLOUT;
            let count = libc::poll(&mut libc::pollfd { fd, events, revents: 0 }, 1, 0);
            libc::close(fd);
            count > 0
        };
        assert!(has_event());
        assert!(!guarded(has_event));
    }

    #[test]
    fn a_request_on_the_peers_socket_is_a_greeting_too() {
        let mut request = [0; 34];
        request[..9].copy_from_slice(&[32, 29, 0, 0, 0, 1, 0, 0, 0]);
        assert!(is_greeting(&request));
        assert!(!is_greeting(&request[..33]));
        assert!(!is_greeting(&[32, 4, 0, 0, 0, 2, 0, 0, 0]), "that is the answer");
    }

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
        assert_eq!(attempt(GREETING), Err(ErrorKind::BrokenPipe));
        sockets::note(broken.as_raw_fd(), Role::Lane, false);
        assert_eq!(attempt(0), Err(ErrorKind::BrokenPipe));
        assert_eq!(attempt(GREETING), Ok(8));
        assert_eq!(guarded(|| attempt(0)), Err(ErrorKind::WouldBlock));
        assert_eq!(guarded(|| attempt(0)), Err(ErrorKind::BrokenPipe));
    }
}
