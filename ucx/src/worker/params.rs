//! The parameters of UCX's posting calls, and the callbacks that they name.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use ucx_sys as sys;

use super::slots::{Outcome, SlotRef};

/// A `ucp_request_param_t` with only the announced fields written, as C callers do.
pub(crate) struct Params {
    fields: MaybeUninit<sys::ucp_request_param_t>,
    mask: u32,
}

type Callback = sys::ucp_request_param_t__bindgen_ty_1;

macro_rules! setters {
    ($($name:ident: $($field:ident).+: $type:ty = $bit:ident;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name(&mut self, value: $type) {
            // SAFETY: the field lies within `self.fields`, and is only written.
            unsafe { (&raw mut (*self.fields.as_mut_ptr()).$($field).+).write(value) };
            self.mask |= sys::$bit;
        }
    )*};
}

impl Params {
    setters! {
        set_callback: cb: Callback = UCP_OP_ATTR_FIELD_CALLBACK;
        set_argument: user_data: *mut c_void = UCP_OP_ATTR_FIELD_USER_DATA;
        set_flags: flags: u32 = UCP_OP_ATTR_FIELD_FLAGS;
        set_datatype: datatype: sys::ucp_datatype_t = UCP_OP_ATTR_FIELD_DATATYPE;
        set_reply_buffer: reply_buffer: *mut c_void = UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        set_memory_type: memory_type: sys::ucs_memory_type_t = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        set_memory_handle: memh: sys::ucp_mem_h = UCP_OP_ATTR_FIELD_MEMH;
        set_tag_info: recv_info.tag_info: *mut sys::ucp_tag_recv_info_t = UCP_OP_ATTR_FIELD_RECV_INFO;
    }

    #[inline(always)]
    fn new(slot: SlotRef, callback: Callback) -> Params {
        let mut params = Params { fields: MaybeUninit::uninit(), mask: 0 };
        params.set_callback(callback);
        params.set_argument(slot.as_argument());
        params
    }

    /// For an operation that reports only a status.
    #[inline(always)]
    pub(crate) fn send(slot: SlotRef) -> Params {
        Params::new(slot, Callback { send: Some(on_sent) })
    }

    #[inline(always)]
    pub(crate) fn tag_receive(slot: SlotRef) -> Params {
        Params::new(slot, Callback { recv: Some(on_tag_received) })
    }

    /// For a stream or active-message receive, whose callbacks have one signature.
    #[inline(always)]
    pub(crate) fn receive(slot: SlotRef) -> Params {
        Params::new(slot, Callback { recv_stream: Some(on_received) })
    }

    /// Makes UCX report through the callback even if the operation completes at once.
    #[inline(always)]
    pub(crate) fn always_call_back(&mut self) {
        self.mask |= sys::UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    }

    #[inline(always)]
    pub(crate) fn as_ptr(&mut self) -> *const sys::ucp_request_param_t {
        // SAFETY: the field lies within `self.fields`, and is only written.
        unsafe { (&raw mut (*self.fields.as_mut_ptr()).op_attr_mask).write(self.mask) };
        self.fields.as_ptr()
    }
}

/// # Safety
///
/// For UCX's completion callbacks only, with their own arguments.
#[inline(always)]
unsafe fn record(
    request: *mut c_void,
    status: sys::ucs_status_t,
    outcome: Outcome,
    argument: *mut c_void,
) {
    // SAFETY: `Params::new` made the argument. The request has completed, and nothing else frees it.
    unsafe {
        SlotRef::from_argument(argument).record(status, outcome);
        sys::ucp_request_free(request);
    }
}

unsafe extern "C" fn on_sent(
    request: *mut c_void,
    status: sys::ucs_status_t,
    argument: *mut c_void,
) {
    // SAFETY: these are the callback's arguments.
    unsafe { record(request, status, Outcome::default(), argument) }
}

unsafe extern "C" fn on_received(
    request: *mut c_void,
    status: sys::ucs_status_t,
    len: usize,
    argument: *mut c_void,
) {
    // SAFETY: these are the callback's arguments.
    unsafe { record(request, status, Outcome { len, tag: 0 }, argument) }
}

unsafe extern "C" fn on_tag_received(
    request: *mut c_void,
    status: sys::ucs_status_t,
    info: *const sys::ucp_tag_recv_info_t,
    argument: *mut c_void,
) {
    let matched = status == sys::UCS_OK || status == sys::UCS_ERR_MESSAGE_TRUNCATED;
    // SAFETY: these are the callback's arguments, and UCX fills `info` in for a matched receive.
    unsafe {
        let outcome = if matched {
            Outcome { len: (*info).length, tag: (*info).sender_tag }
        } else {
            Outcome::default()
        };
        record(request, status, outcome, argument)
    }
}
