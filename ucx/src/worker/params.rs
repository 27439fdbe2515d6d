//! The parameters of UCX's posting calls, and the callbacks that they name.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use ucx_sys as sys;

use super::slots::{Outcome, SlotRef, sender_gone};

/// A `ucp_request_param_t` with only the announced fields written, as C callers do.
pub(crate) struct Params(MaybeUninit<sys::ucp_request_param_t>);

type Callback = sys::ucp_request_param_t__bindgen_ty_1;

macro_rules! setters {
    ($($name:ident: $($field:ident).+: $type:ty = $bit:ident;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name(&mut self, value: $type) {
            // SAFETY: the field lies within the struct, and is only written.
            unsafe { (&raw mut (*self.0.as_mut_ptr()).$($field).+).write(value) };
            self.announce(sys::$bit);
        }
    )*};
}

impl Params {
    setters! {
        set_callback: cb: Callback = UCP_OP_ATTR_FIELD_CALLBACK;
        set_argument: user_data: *mut c_void = UCP_OP_ATTR_FIELD_USER_DATA;
        set_request: request: *mut c_void = UCP_OP_ATTR_FIELD_REQUEST;
        set_flags: flags: u32 = UCP_OP_ATTR_FIELD_FLAGS;
        set_datatype: datatype: sys::ucp_datatype_t = UCP_OP_ATTR_FIELD_DATATYPE;
        set_reply_buffer: reply_buffer: *mut c_void = UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        set_memory_type: memory_type: sys::ucs_memory_type_t = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        set_memory_handle: memh: sys::ucp_mem_h = UCP_OP_ATTR_FIELD_MEMH;
        set_tag_info: recv_info.tag_info: *mut sys::ucp_tag_recv_info_t = UCP_OP_ATTR_FIELD_RECV_INFO;
    }

    #[inline(always)]
    fn new(slot: SlotRef, callback: Callback) -> Params {
        let mut fields = MaybeUninit::<sys::ucp_request_param_t>::uninit();
        // SAFETY: the field lies within the struct, and is only written.
        unsafe { (&raw mut (*fields.as_mut_ptr()).op_attr_mask).write(0) };
        let mut params = Params(fields);
        params.set_callback(callback);
        params.set_argument(slot.as_argument());
        params
    }

    /// For an operation that reports only a status.
    #[inline(always)]
    pub(crate) fn send(slot: SlotRef) -> Params {
        Params::new(slot, Callback { send: Some(on_sent) })
    }

    /// UCX's request for a receive lies in the slot, which is faster than UCX's pool. It also avoids
    /// a fault: UCX reuses pooled requests for answers to RMA without setting their datatype, and would
    /// then read an earlier receive's length as that.
    #[inline(always)]
    fn receive(slot: SlotRef, callback: Callback) -> Params {
        let mut params = Params::new(slot, callback);
        params.set_request(slot.request_room_end());
        params
    }

    #[inline(always)]
    pub(crate) fn tag_receive(slot: SlotRef) -> Params {
        Params::receive(slot, Callback { recv: Some(on_tag_received) })
    }

    #[inline(always)]
    pub(crate) fn am_receive(slot: SlotRef) -> Params {
        Params::receive(slot, Callback { recv_am: Some(on_am_received) })
    }

    pub(crate) fn stream_receive(slot: SlotRef) -> Params {
        Params::receive(slot, Callback { recv_stream: Some(on_stream_received) })
    }

    /// Makes UCX report through the callback even if the operation completes at once.
    #[inline(always)]
    pub(crate) fn always_call_back(&mut self) {
        self.announce(sys::UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    }

    /// Has UCX pick the protocol for the rate of many such operations, not for the latency of one.
    pub(crate) fn prefer_throughput(&mut self) {
        self.announce(sys::UCP_OP_ATTR_FLAG_MULTI_SEND);
    }

    #[inline(always)]
    fn announce(&mut self, bit: u32) {
        // SAFETY: `new` has initialised the mask.
        unsafe { (*self.0.as_mut_ptr()).op_attr_mask |= bit };
    }

    #[inline(always)]
    pub(crate) fn as_ptr(&self) -> *const sys::ucp_request_param_t {
        self.0.as_ptr()
    }
}

unsafe extern "C" fn on_sent(
    request: *mut c_void,
    status: sys::ucs_status_t,
    argument: *mut c_void,
) {
    // SAFETY: `Params::new` made the argument. The request has completed, and nothing else frees it.
    unsafe {
        SlotRef::from_argument(argument).record(status, Outcome::default());
        sys::ucp_request_free(request);
    }
}

unsafe extern "C" fn on_am_received(
    _request: *mut c_void,
    status: sys::ucs_status_t,
    len: usize,
    argument: *mut c_void,
) {
    // SAFETY: `Params::new` made the argument.
    let slot = unsafe { SlotRef::from_argument(argument) };
    match status {
        sys::UCS_ERR_CANCELED => slot.end_part(Err(sender_gone())),
        _ => slot.record(status, Outcome { len, tag: 0 }),
    }
}

unsafe extern "C" fn on_stream_received(
    _request: *mut c_void,
    status: sys::ucs_status_t,
    len: usize,
    argument: *mut c_void,
) {
    // SAFETY: `Params::new` made the argument.
    unsafe { SlotRef::from_argument(argument) }.record(status, Outcome { len, tag: 0 });
}

unsafe extern "C" fn on_tag_received(
    _request: *mut c_void,
    status: sys::ucs_status_t,
    info: *const sys::ucp_tag_recv_info_t,
    argument: *mut c_void,
) {
    // SAFETY: `Params::new` made the argument.
    let slot = unsafe { SlotRef::from_argument(argument) };
    // SAFETY: this is called only for a matched receive, whose `info` UCX has filled in.
    let outcome = || unsafe { Outcome { len: (*info).length, tag: (*info).sender_tag } };
    match status {
        sys::UCS_OK => slot.record_received(outcome()),
        sys::UCS_ERR_MESSAGE_TRUNCATED => slot.record(status, outcome()),
        _ => slot.record(status, Outcome::default()),
    }
}
