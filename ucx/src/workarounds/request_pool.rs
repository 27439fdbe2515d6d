//! Zeroes the requests of UCX's own pool before their first use.
//!
//! UCX leaves the datatype of an answer to an emulated put or get unset. If the peer is lost while
//! that answer is queued, UCX reads the field, and follows a wild pointer if it looks like an iov.
//! Sends leave the field alone, and receives, which do not, never use the pool.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::register::UNSET_DATATYPE;

/// The same for every context of the loaded library.
static REQUEST_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Call it before the context has a worker, as only workers have pools.
pub(crate) fn set_request_size(size: usize) {
    REQUEST_SIZE.store(size, Relaxed);
}

/// For UCX's `request_init`, which it calls once for each request when a pool grows.
pub(crate) fn initializer() -> ucx_sys::ucp_request_init_callback_t {
    UNSET_DATATYPE.is_on().then_some(zero)
}

unsafe extern "C" fn zero(end: *mut c_void) {
    let size = REQUEST_SIZE.load(Relaxed);
    // SAFETY: UCX's part of a request has that size, lies just below `end`, and is not yet in use.
    unsafe { end.cast::<u8>().sub(size).write_bytes(0, size) };
}
