//! Starts UCX's handshake (its *wireup*) on an endpoint, and tells when it has ended.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use ucx::raw::Access;
use ucx::{Endpoint, Result, Threading};
use ucx_sys as sys;

/// An endpoint from a worker address starts its handshake only once it needs an answer. So this is
/// an empty active message with the reply flag, which UCX holds back until the handshake has ended.
/// It goes to the id that the `ucx` crate reserves and ignores. Dropping this does not stop it.
pub(super) struct Handshake<'a, M: Threading> {
    endpoint: &'a Endpoint<M>,
    /// UCX's request, or null if the message went at once. It is used only with the worker locked.
    request: AtomicPtr<c_void>,
}

impl<'a, M: Threading> Handshake<'a, M> {
    pub(super) fn start(endpoint: &'a Endpoint<M>) -> Result<Self> {
        let params = sys::ucp_request_param_t {
            op_attr_mask: sys::UCP_OP_ATTR_FIELD_FLAGS,
            flags: sys::UCP_AM_SEND_FLAG_REPLY | sys::UCP_AM_SEND_FLAG_EAGER,
            ..Default::default()
        };
        let action = format!("starting the handshake with {endpoint}");
        let access = Access::new(endpoint.worker());
        let (handle, mut request) = (access.endpoint(endpoint)?, ptr::null_mut());
        // SAFETY: the endpoint is open and its worker locked. The message has no memory to outlive.
        access.call(&action, || unsafe {
            let id = u16::MAX.into();
            request = sys::ucp_am_send_nbx(handle, id, ptr::null(), 0, ptr::null(), 0, &params);
            if sys::UCS_PTR_IS_PTR(request) {
                sys::UCS_OK
            } else {
                sys::UCS_PTR_RAW_STATUS(request)
            }
        })?;
        Ok(Handshake { endpoint, request: request.into() })
    }

    /// The endpoint, if its peer has yet to answer. If it has failed, its error.
    pub(super) fn awaited(&self) -> Result<Option<&'a Endpoint<M>>> {
        let (access, request) = (Access::new(self.endpoint.worker()), self.request.load(Relaxed));
        access.endpoint(self.endpoint)?;
        // SAFETY: the request has not been freed, and its worker is locked.
        let status =
            (!request.is_null()).then(|| unsafe { sys::ucp_request_check_status(request) });
        // After a failed send, the endpoint's own error is about to come.
        Ok(status.is_some_and(|status| status != sys::UCS_OK).then_some(self.endpoint))
    }
}

impl<M: Threading> Drop for Handshake<'_, M> {
    fn drop(&mut self) {
        let request = *self.request.get_mut();
        if !request.is_null() {
            let _locked = Access::new(self.endpoint.worker());
            // SAFETY: the request is this value's own, and the endpoint keeps its worker alive.
            unsafe { sys::ucp_request_free(request) };
        }
    }
}
