//! The few messages that two endpoints of this crate exchange by themselves.
//!
//! They are active messages with id 65535 and the reply flag.
//!
//! All but hello are rendezvous messages whose data is never fetched. Releasing one answers it.
//!
//! A peer on plain UCX would log a warning for each, so the hello must be invited: a client with no
//! id of its own presents [`ANONYMOUS_CLIENT`]. By worker address, the address itself tells.

use std::ffi::c_void;
use std::rc::Rc;

use ucx_sys as sys;

use super::control_header::Header;
use super::state::{EndpointState, PeerKind, Phase, Role};
use super::table::Table;
use crate::context::Features;
use crate::error::{Error, ErrorKind, Result};
use crate::request::posted::Started;
use crate::workarounds::segment_sizes::SegmentSizes;
use crate::worker::core::{Core, Hook};
use crate::worker::params::Params;

pub(crate) const ID: u16 = u16::MAX;

/// The client id of a worker that has none: `ucx-rust` in ASCII.
pub(crate) const ANONYMOUS_CLIENT: u64 = u64::from_be_bytes(*b"ucx-rust");

/// Posts a control message on an endpoint whose handle is valid.
fn post(state: &EndpointState, kind: Header, params: &mut Params) -> sys::ucs_status_ptr_t {
    /// An empty message might not go by rendezvous.
    static DATA: u8 = 0;
    let mut space = Default::default();
    let bytes = kind.encode(&mut space);
    // As a list of one part the byte is not registered. Otherwise all workers would share its page in
    // UCX's cache, where one's aborted message waits for the others', and can outlast its worker.
    let part = sys::ucp_dt_iov_t { buffer: (&raw const DATA).cast_mut().cast(), length: 1 };
    params.set_datatype(sys::ucp_dt_make_iov());
    let words = (size_of_val(&part) + bytes.len()).div_ceil(size_of::<u64>());
    let list = state.core().slots.next().scratch(words).cast::<sys::ucp_dt_iov_t>();
    let header = list.wrapping_add(1).cast::<u8>();
    let protocol = match kind {
        Header::Hello(..) => sys::UCP_AM_SEND_FLAG_EAGER,
        _ => sys::UCP_AM_SEND_FLAG_RNDV,
    };
    params.set_flags(sys::UCP_AM_SEND_FLAG_REPLY | protocol);
    // SAFETY: the scratch space has room for the list and the header, and stays in place as the data does.
    unsafe {
        list.write(part);
        header.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        sys::ucp_am_send_nbx(
            state.handle(),
            ID.into(),
            header.cast(),
            bytes.len(),
            list.cast(),
            1,
            params.as_ptr(),
        )
    }
}

pub(super) fn say_hello(state: &Rc<EndpointState>) {
    state.has_greeted.set(true);
    let profile = &state.core().profile;
    let hello = Header::Hello(profile.origin, Some(profile.segment_sizes));
    state.post_step(|params| post(state, hello, params));
}

pub(super) fn say_goodbye(state: &Rc<EndpointState>) {
    state.post_step(|params| post(state, Header::Goodbye, params));
}

/// Sends a stream's marker, if the peer would understand it.
pub(crate) fn send_marker(state: &Rc<EndpointState>, kind: Header) -> Result<Started> {
    state.ready_for(Features::STREAM)?;
    if state.kind_of_peer.get() != PeerKind::Ours {
        // A slow peer's hello may yet come, and its reader would then wait for the end for ever.
        if kind == Header::EndOfStream {
            state.owes_end_of_stream.set(true);
        }
        return Ok(Started::Done(Default::default()));
    }
    // A close waits for neither: the peer holds a checkpoint until its user reads, and a goodbye
    // ends the stream too.
    state.started(post(state, kind, &mut Params::send(state.core().slots.next())), Role::Control)
}

pub(crate) fn send_ping(state: &Rc<EndpointState>) -> Result<Started> {
    state.ready_for(Features::empty())?;
    if !state.peer_is_ours() {
        let message = format!(
            "{} is on plain UCX, which answers no ping: have its program answer a message",
            state.peer_name()
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    // A close then sends a goodbye, whose answer comes after the ping's.
    state.sent_messages.set(true);
    let returned = post(state, Header::Ping, &mut Params::send(state.core().slots.next()));
    state.started(returned, Role::Control)
}

/// Answers a hello, once UCX has returned.
struct Greet(Rc<EndpointState>, Option<SegmentSizes>);

impl Hook for Greet {
    fn run(self: Rc<Self>, _: &Core) {
        let state = &self.0;
        if state.phase.get() <= Phase::Draining && state.owes_hello() {
            say_hello(state);
        }
        if state.phase.get() <= Phase::Draining
            && let Err(error) = state.check_segment_sizes(self.1)
        {
            state.fail(error);
        }
        if state.phase.get() == Phase::Open && state.owes_end_of_stream.take() {
            state.post_step(|params| post(state, Header::EndOfStream, params));
        }
        state.advance();
    }
}

/// UCX's handler for control messages. `argument` is the core.
pub(crate) unsafe extern "C" fn on_message(
    argument: *mut c_void,
    header: *const c_void,
    header_len: usize,
    data: *mut c_void,
    _len: usize,
    params: *const sys::ucp_am_recv_param_t,
) -> sys::ucs_status_t {
    // SAFETY: UCX calls this from within a call on the core's worker, with valid parameters.
    let (core, params) = unsafe { (&*argument.cast::<Core>(), &*params) };
    let has = |flag: sys::ucp_am_recv_attr_t| params.recv_attr & u64::from(flag) != 0;
    if header_len == 0 || !has(sys::UCP_AM_RECV_ATTR_FIELD_REPLY_EP) {
        return sys::UCS_OK;
    }
    // SAFETY: the header has `header_len` bytes during this call.
    let header = unsafe { std::slice::from_raw_parts(header.cast::<u8>(), header_len) };
    let Some(state) = core.extension::<Table>().find(params.reply_ep) else { return sys::UCS_OK };
    match Header::decode(header) {
        Some(Header::Hello(origin, sizes)) => {
            state.peer.set(Some(origin));
            state.kind_of_peer.set(PeerKind::Ours);
            core.schedule(Rc::new(Greet(state, sizes)));
        }
        Some(kind @ (Header::Goodbye | Header::EndOfStream)) => {
            if kind == Header::Goodbye {
                state.closing.peer_said_goodbye.set(true);
                core.schedule(state.clone());
            }
            // UCX drops unread stream data when the peer disconnects, which may be its next act.
            state.collect_stream_data();
            state.stream.borrow_mut().end(core);
            state.waiters.wake_all(core);
        }
        Some(Header::Checkpoint) if has(sys::UCP_AM_RECV_ATTR_FLAG_RNDV) => {
            state.collect_stream_data();
            if state.stream.borrow_mut().hold_checkpoint(data) {
                return sys::UCS_INPROGRESS;
            }
        }
        _ => {}
    }
    sys::UCS_OK
}
