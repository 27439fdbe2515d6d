//! Resets those of UCX's sockets whose other end has been silent for too long.
//!
//! `TCP_USER_TIMEOUT` would also end the connection to a live process that is stopped, or reads slowly.
//! Its host still acknowledges probes, so this goes by acknowledgements alone.

use std::collections::{HashMap, HashSet};
use std::ffi::{CString, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, mem, ptr};

use rustix::net::sockopt;

use super::sockets::{self, Role, Socket};
use super::strangers;
use crate::error::{Error, ErrorKind, Result};
use crate::workarounds::register::{SILENT_HOSTS, STRAY_CLIENTS};

const VARIABLE: &str = "RUST_UCX_SILENCE_TIMEOUT";
/// UCX probes an idle lane after 10 s, and sockets are looked at every second. That makes 27 s in all.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// A real peer greets on a new lane only when its worker next makes progress, and it may be busy.
const TIMEOUTS_FOR_A_LANES_GREETING: u32 = 10;

unsafe extern "C" {
    fn ucs_config_sscanf_time(text: *const c_char, seconds: *mut f64, _: *const c_void) -> c_int;
}

static TIMEOUT: LazyLock<Result<Duration>> = LazyLock::new(|| {
    let Some(text) = env::var_os(VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_TIMEOUT);
    };
    let (text, mut seconds) = (CString::new(text.into_vec()).unwrap_or_default(), 0.0);
    // SAFETY: UCX reads the C string, and writes only the local.
    let is_time = unsafe { ucs_config_sscanf_time(text.as_ptr(), &mut seconds, ptr::null()) } != 0;
    if !is_time || seconds.is_nan() || seconds <= 0.0 {
        let message = format!("{VARIABLE}={text:?} is not a time above zero, such as 15s or 2m");
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
});

pub(in crate::workarounds) fn check_setting() -> Result<()> {
    TIMEOUT.clone().map(drop)
}

/// Has the kernel probe a socket that is idle, or whose peer reads nothing, and leave the verdict to
/// [`Watch`]. The sockets that it accepts inherit that, and UCX's own keepalive settings come on top.
pub(super) fn keep_alive(socket: BorrowedFd) {
    /// From Linux 6.15 on. Before that, the probes of a peer that reads nothing slow to one in 2 minutes.
    const TCP_RTO_MAX_MS: c_int = 44;
    const MAX_PROBES: u32 = 127;
    if !SILENT_HOSTS.is_on() {
        return;
    }
    _ = sockopt::set_socket_keepalive(socket, true);
    _ = sockopt::set_tcp_keepidle(socket, PROBE_INTERVAL);
    _ = sockopt::set_tcp_keepintvl(socket, PROBE_INTERVAL);
    _ = sockopt::set_tcp_keepcnt(socket, MAX_PROBES);
    // The kernel gives up after 15 such pauses, which must not come before the timeout.
    let pause =
        TIMEOUT.as_ref().map_or(0, |timeout| (*timeout / 3).max(PROBE_INTERVAL).as_millis());
    let pause = c_int::try_from(pause).unwrap_or_default();
    // SAFETY: the call reads the one number.
    unsafe {
        let (fd, value) = (socket.as_raw_fd(), (&raw const pause).cast());
        libc::setsockopt(fd, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, value, size_of::<c_int>() as _);
    }
}

/// Since when each socket, by its inode, has been waiting for an answer.
#[derive(Default)]
pub(super) struct Watch(HashMap<u64, Instant>);

impl Watch {
    pub(super) fn look(&mut self) {
        let (Ok(timeout), now, earlier) = (&*TIMEOUT, Instant::now(), mem::take(&mut self.0))
        else {
            return;
        };
        let mut strangers = HashSet::new();
        for socket in sockets::all() {
            strangers.extend(socket.is_stranger.then_some(socket.inode));
            let Some(silence) = silence(socket, *timeout) else { continue };
            // An answer since the last look starts the wait anew.
            let since = earlier.get(&socket.inode).filter(|&&since| now - since <= silence.so_far);
            let since = *self.0.entry(socket.inode).or_insert(*since.unwrap_or(&now));
            if now - since >= silence.allowed {
                reset(socket);
            }
        }
        strangers::retain(|inode| strangers.contains(&inode));
    }
}

struct Silence {
    /// How long ago the last answer came.
    so_far: Duration,
    /// How long the socket may wait for the next.
    allowed: Duration,
}

/// `None` unless the socket is waiting for an answer.
fn silence(socket: Socket, timeout: Duration) -> Option<Silence> {
    const SYN_SENT: u8 = 2;
    const CLOSE: u8 = 7;
    // SAFETY: all zeroes is valid for the struct, and the calls write no more than it and the count.
    // They change nothing, so it does no harm if the number has just passed to another file.
    let (info, unread) = unsafe {
        let (mut info, mut unread): (libc::tcp_info, c_int) = mem::zeroed();
        let (to, mut len) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
        if libc::getsockopt(socket.fd, libc::IPPROTO_TCP, libc::TCP_INFO, to, &mut len) != 0 {
            return None;
        }
        if socket.is_stranger {
            libc::ioctl(socket.fd, libc::FIONREAD, &mut unread);
        }
        (info, unread)
    };
    let unanswered = |allowed| Some(Silence { so_far: Duration::MAX, allowed });
    // A stranger (see `sockets`) with unread bytes is not silent: our worker may just be busy.
    if socket.is_stranger && unread == 0 && STRAY_CLIENTS.is_on() {
        let timeouts = if socket.role == Role::Lane { TIMEOUTS_FOR_A_LANES_GREETING } else { 1 };
        return unanswered(timeout.saturating_mul(timeouts));
    }
    let so_far = Duration::from_millis(info.tcpi_last_ack_recv.into());
    match (info.tcpi_state, info.tcpi_retransmits, info.tcpi_probes) {
        _ if !SILENT_HOSTS.is_on() => None,
        (SYN_SENT, ..) => unanswered(timeout),
        (CLOSE, ..) | (_, 0, 0) => None,
        // Probes can be minutes apart, and the loss of one says nothing.
        (_, 0, 1) => Some(Silence { so_far, allowed: Duration::MAX }),
        _ => Some(Silence { so_far, allowed: timeout }),
    }
}

/// Makes the socket fail as if its peer had reset it, and drops what it has yet to send.
#[cold]
fn reset(socket: Socket) {
    // UCX may close the number at any moment, and the program reuse it. A duplicate stays what it is.
    // SAFETY: duplicating is harmless on any number, open or not.
    let original = unsafe { BorrowedFd::borrow_raw(socket.fd) };
    match rustix::io::fcntl_dupfd_cloexec(original, 0) {
        Ok(copy) if sockets::inode(copy.as_raw_fd()) == Some(socket.inode) => {
            _ = rustix::net::connect_unspec(&copy);
            // UCX's lanes look only at sockets that are readable, which that does not make it.
            _ = rustix::net::shutdown(&copy, rustix::net::Shutdown::Both);
        }
        // The next look tries again.
        _ => {}
    }
}
