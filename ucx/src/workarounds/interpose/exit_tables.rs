//! Keeps UCX's global tables in memory while the process exits.
//!
//! `exit` runs UCX's destructors, which free its table of event handlers among others. Other threads
//! run on meanwhile, so UCX's own thread, or one that drives a worker, would read freed memory. The
//! destructors change little else, so it is enough that their calls of `free` do nothing.

use std::ffi::c_void;
use std::sync::OnceLock;

use super::{Library, imports};
use crate::process::fork;
use crate::workarounds::register::TABLES_AT_EXIT;

type Free = unsafe extern "C" fn(*mut c_void);

/// The thread that runs the destructors, and the real `free` for all others.
static EXIT: OnceLock<(libc::pthread_t, Free)> = OnceLock::new();

pub(super) fn install() {
    if TABLES_AT_EXIT.is_on() {
        // SAFETY: this crate stays loaded. Handlers like this one run before any library's destructors.
        unsafe { libc::atexit(keep_tables) };
    }
}

extern "C" fn keep_tables() {
    // A forked child has no other thread, and the loader's lock may have been taken when it was made.
    if !fork::is_any_live() || fork::inherited() {
        return;
    }
    // SAFETY: `Free` is the type of `free`, and so is the guard's. UCX stays loaded.
    unsafe {
        let in_ucs = ucx_sys::ucs_status_string as *const ();
        if let Some(original) = imports::imported_by::<Free>(in_ucs, c"free")
            && let Some(library) = Library::Ucs.object()
            && EXIT.set((libc::pthread_self(), original)).is_ok()
        {
            library.redirect(c"free", free as *const () as usize);
        }
    }
}

unsafe extern "C" fn free(memory: *mut c_void) {
    // SAFETY: the caller of `free` has made its promises.
    unsafe {
        if let Some(&(exiting_thread, original)) = EXIT.get()
            && libc::pthread_self() != exiting_thread
        {
            original(memory);
        }
    }
}
