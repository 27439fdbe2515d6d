//! Gives back the signals that UCX takes when it is loaded.
//!
//! This must happen before `main`: Rust's runtime installs its stack overflow handler only where
//! it finds the default one.

use std::ffi::CStr;
use std::sync::Once;

use super::library::{file_containing, is_in_library};

#[used]
#[unsafe(link_section = ".init_array.00200")]
static CONSTRUCTOR: extern "C" fn() = restore_signals;

/// Does what the constructor could not.
pub(super) fn finish() {
    static ONCE: Once = Once::new();
    // Referring to the constructor makes the linker keep it.
    std::hint::black_box(&CONSTRUCTOR);
    // In a shared library the constructor cannot safely set `UCX_DEBUG_SIGNO`, as the host program
    // may have threads by then. So a vendored UCX has taken `SIGHUP`.
    ONCE.call_once(|| {
        if ucx_sys::VENDORED && is_in_library() {
            restore_hangup();
        }
    });
}

fn is_set(variable: &CStr) -> bool {
    // SAFETY: `variable` is a C string, and the result is not read.
    !unsafe { libc::getenv(variable.as_ptr()) }.is_null()
}

extern "C" fn restore_signals() {
    if ucx_sys::VENDORED {
        // A static UCX initialises after this, and its variable is the only way to stop it. It
        // takes no other signal by default.
        if !is_in_library() {
            // SAFETY: both are C strings, and a program's constructors run before it has threads.
            unsafe { libc::setenv(c"UCX_DEBUG_SIGNO".as_ptr(), c"0".as_ptr(), 0) };
        }
        return;
    }
    restore_hangup();
    if !is_set(c"UCX_HANDLE_ERRORS") && !is_set(c"UCX_ERROR_SIGNALS") {
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            if is_taken_by_ucx(signal) {
                restore(signal);
            }
        }
    }
}

fn restore_hangup() {
    if !is_set(c"UCX_DEBUG_SIGNO") && is_taken_by_ucx(libc::SIGHUP) {
        restore(libc::SIGHUP);
    }
}

fn restore(signal: i32) {
    // SAFETY: callers have seen UCX's handler installed, so its constructors have run.
    unsafe { ucx_sys::ucs_debug_disable_signal(signal) }
}

/// UCX warns when asked to restore a signal that it does not handle.
fn is_taken_by_ucx(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null new action only queries.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action
    };
    let libucs = file_containing(ucx_sys::ucs_debug_disable_signal as *const ());
    libucs.is_some() && file_containing(action.sa_sigaction as *const ()) == libucs
}
