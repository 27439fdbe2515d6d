//! Screens what accepted clients send first: port scanners, health checks and HTTP clients connect
//! too. A client is a *stranger* until its first message is complete.
//!
//! UCX checks the first 8 bytes on a lane's socket itself. On a listener's socket it takes them for a
//! length, and whatever follows for a request.
//!
//! A request whose listener is gone is rejected here too; `listener_close` says why.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::io::Error;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::slice;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ucx_sys as sys;

use super::ORIGINAL;
use super::sockets::{self, Role, Socket};
use crate::workarounds::register::STRAY_CLIENTS;

/// `uct_tcp_sockcm_priv_data_hdr_t`: the request's length, a status and padding.
const HEADER_LEN: usize = 16;
const STATUS_OFFSET: usize = 8;
/// Far more than any address takes. UCX's own limit is a setting.
const LONGEST_REQUEST: usize = 1 << 20;
const LANE_GREETING_LEN: usize = 8;

/// What each stranger has sent so far, by the socket's inode.
static RECEIVED: Mutex<BTreeMap<u64, Vec<u8>>> = Mutex::new(BTreeMap::new());

fn received_so_far() -> MutexGuard<'static, BTreeMap<u64, Vec<u8>>> {
    RECEIVED.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Incomplete,
    Introduced,
    Stray,
}

pub(super) unsafe extern "C" fn recv(
    fd: c_int,
    to: *mut c_void,
    len: usize,
    flags: c_int,
) -> isize {
    // SAFETY: this is `recv`, whose contract the caller keeps.
    let receive = || unsafe { (ORIGINAL.recv)(fd, to, len, flags) };
    let Some(stranger) = sockets::find_stranger(fd) else { return receive() };
    let is_screened = STRAY_CLIENTS.is_on() || stranger.is_to_be_rejected;
    // With its buffer full and the request not, UCX would ask for no bytes again and again.
    if len == 0 && is_screened {
        // SAFETY: `errno` is this thread's.
        unsafe { *libc::__errno_location() = libc::ECONNRESET };
        return -1;
    }
    let received = receive();
    let may_go_on = match usize::try_from(received) {
        Ok(0) => false,
        // SAFETY: the call has written that many bytes.
        Ok(count) => screen(stranger, unsafe { slice::from_raw_parts(to.cast(), count) }),
        Err(_) => matches!(Error::last_os_error().kind(), WouldBlock | Interrupted),
    };
    match stranger.role {
        _ if may_go_on || !is_screened => received,
        // To UCX, the client has left.
        Role::Manager => 0,
        // UCX closes a lane that has ended only when its worker next wakes, which may be never. One
        // with a wrong greeting it closes at once.
        Role::Lane => {
            // SAFETY: the caller's buffer has that size.
            unsafe { to.write_bytes(0, len) };
            len as isize
        }
    }
}

/// Adds `bytes` to what the stranger has sent, and returns whether UCX may go on with the client.
fn screen(stranger: Socket, bytes: &[u8]) -> bool {
    let mut received_so_far = received_so_far();
    let so_far = received_so_far.entry(stranger.inode).or_default();
    so_far.extend_from_slice(bytes);
    let verdict = match stranger.role {
        Role::Manager => judge_request(so_far),
        Role::Lane if so_far.len() < LANE_GREETING_LEN => Verdict::Incomplete,
        Role::Lane => Verdict::Introduced,
    };
    if verdict != Verdict::Incomplete {
        received_so_far.remove(&stranger.inode);
    }
    match verdict {
        Verdict::Incomplete => true,
        Verdict::Stray => false,
        Verdict::Introduced if stranger.is_to_be_rejected => {
            reject(stranger);
            false
        }
        Verdict::Introduced => {
            stranger.mark_introduced();
            true
        }
    }
}

/// Answers a request as UCX would reject it. If that fails, the client has left.
fn reject(client: Socket) {
    let mut header = [0; HEADER_LEN];
    header[STATUS_OFFSET] = sys::UCS_ERR_REJECTED as u8;
    // SAFETY: the buffer has that size. UCX is reading this socket, so it stays open.
    unsafe { (ORIGINAL.send)(client.fd, header.as_ptr().cast(), HEADER_LEN, libc::MSG_NOSIGNAL) };
}

fn judge_request(bytes: &[u8]) -> Verdict {
    let Some((header, request)) = bytes.split_first_chunk::<HEADER_LEN>() else {
        return Verdict::Incomplete;
    };
    let (len, status) = (usize::from_ne_bytes(header.as_chunks().0[0]), header[STATUS_OFFSET]);
    if status != 0 || len > LONGEST_REQUEST || request.len() > len {
        return Verdict::Stray;
    } else if request.len() < len {
        return Verdict::Incomplete;
    }
    // After an endpoint's id comes `ucp_wireup_sockaddr_data_v1_t` or its successor, and an address,
    // whose first four bits are its version. The shortest address has 11 bytes.
    let address = match request.get(8..).unwrap_or_default() {
        [0..=2, 2, _, address @ ..] | [0x20..=0x23, address @ ..] => address,
        _ => return Verdict::Stray,
    };
    if address.len() > 10 && address[0] & 0x0f <= 1 { Verdict::Introduced } else { Verdict::Stray }
}

/// Forgets the bytes of clients that have left.
pub(super) fn retain(is_open: impl Fn(u64) -> bool) {
    received_so_far().retain(|&inode, _| is_open(inode));
}
