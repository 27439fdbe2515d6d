//! Gives UCX's atomics a way to be aborted. The work is in `ucx-sys/c/shim.c`, since only C can name
//! symbols that some releases lack.

use super::register::ATOMIC_ABORT;

/// Call it once, before any worker exists.
pub(super) fn install() {
    if ATOMIC_ABORT.is_on() {
        // SAFETY: no worker is using the protocols yet, and this release's have the known size.
        unsafe { ucx_sys::ucx_sys_make_atomics_abortable() }
    }
}
