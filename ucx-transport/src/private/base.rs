//! UCX's base class of interfaces, which holds the user's handlers.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ptr::NonNull;
use std::{io, mem};

use ucx_sys::*;

use super::layout::*;
use super::{Transport, nothing, unsupported};

/// The start of every interface. UCX writes it through its own pointer.
#[repr(transparent)]
pub struct Base(UnsafeCell<BaseIface>);

impl Base {
    pub fn new() -> Base {
        // SAFETY: every field is a number, a raw pointer or an optional function.
        unsafe { mem::zeroed() }
    }

    /// Runs the user's handler for an active message, which must not keep the payload.
    ///
    /// # Safety
    ///
    /// `payload` stays readable during the call.
    #[inline(always)]
    pub unsafe fn deliver(&self, id: u8, payload: NonNull<[u8]>) {
        // SAFETY: UCX keeps each handler with its argument, and the caller vouches for the payload.
        unsafe {
            let AmHandler { cb, arg, .. } = (*self.0.get()).am[usize::from(id)];
            if let Some(handler) = cb {
                handler(arg, payload.as_ptr().cast(), payload.len(), 0);
            }
        }
    }

    /// Runs the user's error handler, which may destroy the endpoint.
    ///
    /// # Safety
    ///
    /// `ep` is a live endpoint of this interface.
    pub unsafe fn report_failure(&self, ep: uct_ep_h, status: ucs_status_t) {
        // SAFETY: UCX keeps the handler with its argument, and the caller vouches for `ep`.
        unsafe {
            let BaseIface { err_handler, err_handler_arg, .. } = *self.0.get();
            if let Some(handler) = err_handler {
                handler(err_handler_arg, ep, status);
            }
        }
    }

    pub fn max_endpoints(&self) -> usize {
        // SAFETY: nothing writes this field after initialisation.
        unsafe { (*self.0.get()).max_num_eps }
    }

    /// # Safety
    ///
    /// It has been initialised, and UCX does not use it afterwards.
    pub unsafe fn finalize(&self) {
        let all = UCT_PROGRESS_SEND | UCT_PROGRESS_RECV;
        // SAFETY: by the contract above, this is a complete object of that class.
        unsafe {
            uct_base_iface_progress_disable(self.0.get().cast(), all);
            ucs_class_call_cleanup_chain(&raw mut uct_base_iface_t_class, self.0.get().cast(), -1);
        }
    }
}

/// The arguments of an `iface_open` call that is under way. The pointers are valid for `'a`.
pub struct Opening<'a> {
    pub(super) md: *mut Md,
    pub(super) worker: uct_worker_h,
    pub(super) params: *const uct_iface_params_t,
    pub(super) config: &'a IfaceConfig,
    pub(super) internal_ops: &'static InternalOps,
}

impl Opening<'_> {
    pub fn initialize(self, base: &Base, mut ops: uct_iface_ops_t) -> io::Result<()> {
        ops.iface_progress_enable = Some(uct_base_iface_progress_enable);
        ops.iface_progress_disable = Some(uct_base_iface_progress_disable);
        let mut initialized_classes = 1;
        // SAFETY: `check_ucx` passed, so this is the constructor's signature and `base` has its
        // class's size. It copies `ops`, and keeps only the static table, `md` and `worker`.
        let status = unsafe {
            uct_base_iface_t_init(
                base.0.get(),
                &raw mut uct_base_iface_t_class,
                &mut initialized_classes,
                &mut ops,
                self.internal_ops,
                self.md,
                self.worker,
                self.params,
                self.config,
            )
        };
        match status {
            UCS_OK => Ok(()),
            _ => Err(io::Error::other(format!("UCX refused the parameters with status {status}"))),
        }
    }
}

pub(super) fn internal_ops<T: Transport>() -> &'static InternalOps {
    &InternalOps {
        iface_query_v2: query,
        iface_estimate_perf: uct_base_iface_estimate_perf,
        iface_vfs_refresh: nothing,
        ep_query: unsupported,
        ep_invalidate: unsupported,
        ep_connect_to_ep_v2: unsupported,
        iface_is_reachable_v2: is_reachable::<T>,
        ep_is_connected: is_connected::<T>,
        ep_get_device_ep: unsupported,
        ep_put_sgl_zcopy: unsupported,
    }
}

/// The transport has none of the newer capabilities.
unsafe extern "C" fn query(_iface: uct_iface_h, out: *mut IfaceAttributes) -> ucs_status_t {
    // SAFETY: UCX passes a place for the result.
    unsafe {
        (*out).max_put_sgl_zcopy_count = 0;
        (*out).flags = 0;
        (*out).tx_token_length = 0;
        (*out).rx_token_length = 0;
    }
    UCS_OK
}

unsafe extern "C" fn is_reachable<T: Transport>(
    iface: uct_iface_h,
    params: *const ReachableParams,
) -> c_int {
    // SAFETY: UCX passes our live interface, and an address from this transport if the mask says so.
    unsafe {
        (*params).field_mask & FIELD_IFACE_ADDR != 0 && T::can_reach(iface, (*params).iface_addr)
    }
    .into()
}

unsafe extern "C" fn is_connected<T: Transport>(
    ep: uct_ep_h,
    params: *const ConnectedParams,
) -> c_int {
    // SAFETY: UCX passes our live endpoint, and an address from this transport if the mask says so.
    unsafe {
        (*params).field_mask & FIELD_IFACE_ADDR != 0 && T::is_connected(ep, (*params).iface_addr)
    }
    .into()
}
