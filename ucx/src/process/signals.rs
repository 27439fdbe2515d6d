//! Gives back the signals that UCX takes when it is loaded.
//!
//! This must happen before `main`: Rust's runtime installs its stack overflow handler only where
//! it finds the default one.

use std::ffi::CStr;

#[used]
#[unsafe(link_section = ".init_array.00200")]
static CONSTRUCTOR: extern "C" fn() = restore_signals;

/// Refers to the constructor, so that linking any user of this crate keeps it.
pub(super) fn keep_constructor() {
    std::hint::black_box(&CONSTRUCTOR);
}

fn is_set(variable: &CStr) -> bool {
    // SAFETY: `variable` is a C string, and the result is not read.
    !unsafe { libc::getenv(variable.as_ptr()) }.is_null()
}

extern "C" fn restore_signals() {
    if ucx_sys::VENDORED {
        // A static UCX initialises after this, and its variable is the only way to stop it. It
        // takes no other signal by default.
        // SAFETY: both are C strings, and a program's constructors run before it has threads.
        unsafe { libc::setenv(c"UCX_DEBUG_SIGNO".as_ptr(), c"0".as_ptr(), 0) };
        return;
    }
    let restore = |signal| {
        // SAFETY: shared libraries have run their constructors, and UCX's handler is installed.
        unsafe { ucx_sys::ucs_debug_disable_signal(signal) }
    };
    if !is_set(c"UCX_DEBUG_SIGNO") && is_taken_by_ucx(libc::SIGHUP) {
        restore(libc::SIGHUP);
    }
    if !is_set(c"UCX_HANDLE_ERRORS") && !is_set(c"UCX_ERROR_SIGNALS") {
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE]
            .into_iter()
            .filter(|&s| is_taken_by_ucx(s))
            .for_each(restore);
    }
}

/// UCX warns when asked to restore a signal that it does not handle.
fn is_taken_by_ucx(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null new action only queries.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action
    };
    let file = super::library::file_containing;
    let libucs = file(ucx_sys::ucs_debug_disable_signal as *const ());
    libucs.is_some() && file(action.sa_sigaction as *const ()) == libucs
}
