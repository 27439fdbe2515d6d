//! Lets UCX 1.13 give up an answer to a peer's handshake that is still waiting for its socket.
//!
//! When an endpoint fails or is closed, `ucp_request_send_state_ff` discards each queued request. It
//! frees a handshake's message of any type, but a build with assertions, such as Debian's, first
//! aborts if that is a reply. So the reply is labelled as an acknowledgement on its way there.

use std::ffi::{CStr, c_void};
use std::mem;
use std::sync::OnceLock;

use ucx_sys as sys;

use super::Library;
use crate::workarounds::register::OWED_ANSWER;

const DISCARD: &CStr = c"ucp_request_send_state_ff";
/// Where 1.13's `ucp_request_t` has `send.uct.func` and `send.wireup.type`, on 64-bit platforms.
const SENDER_OFFSET: usize = 0xe0;
const TYPE_OFFSET: usize = 0xa8;
/// `UCP_WIREUP_MSG_REPLY` and `UCP_WIREUP_MSG_ACK`.
const REPLY: u8 = 2;
const ACKNOWLEDGEMENT: u8 = 3;

type Discard = unsafe extern "C" fn(*mut u8, sys::ucs_status_t);

struct Functions {
    discard: Discard,
    /// The address of the function that sends a handshake's messages, which marks their requests.
    handshake_sender: usize,
}

static UCX: OnceLock<Functions> = OnceLock::new();

/// Does nothing to a UCX whose functions cannot be found by name, such as a static one.
pub(in crate::workarounds) fn install() {
    // SAFETY: the name is a C string.
    let find = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if !OWED_ANSWER.is_on() {
        return;
    }
    // SAFETY: this is the function's signature in 1.13, and null becomes `None`.
    let original = unsafe { mem::transmute::<*mut c_void, Option<Discard>>(find(DISCARD)) };
    let handshake_sender = find(c"ucp_wireup_msg_progress").addr();
    if let (Some(original), Some(libucp), 1..) = (original, Library::Ucp.object(), handshake_sender)
    {
        UCX.get_or_init(|| Functions { discard: original, handshake_sender });
        // SAFETY: this crate links UCX, so it stays loaded, and `discard` has the same signature.
        unsafe { libucp.redirect(DISCARD, discard as Discard as usize) };
    }
}

unsafe extern "C" fn discard(request: *mut u8, status: sys::ucs_status_t) {
    // It was set before the redirection, so this never waits.
    let ucx = UCX.wait();
    // SAFETY: UCX passes a send request that it is about to discard, and both offsets lie within
    // one. In a build with another layout the first test fails, and nothing is written.
    unsafe {
        let is_handshake =
            request.add(SENDER_OFFSET).cast::<usize>().read() == ucx.handshake_sender;
        if is_handshake && request.add(TYPE_OFFSET).read() == REPLY {
            request.add(TYPE_OFFSET).write(ACKNOWLEDGEMENT);
        }
        (ucx.discard)(request, status);
    }
}
