//! What concerns the whole process: the loaded library, its log, fds, signals, forks and exit.
//!
//! Read `initialize` here first. The files stand mostly alone:
//!
//! - `library`, `components`, `cuda_hooks`: which UCX is loaded, and what it has.
//! - `log`: UCX's log, and how its lines get into errors.
//! - `signals`, `fork`, `exit`: the start of the process, its children and its end.
//! - `origin`, `neighbour`: telling processes apart, and looking at one through `/proc`.
//! - `shortage`: refusing new work before fds run out.

pub(crate) mod components;
pub(crate) mod cuda_hooks;
pub(crate) mod exit;
pub(crate) mod fork;
pub(crate) mod library;
pub(crate) mod log;
pub(crate) mod neighbour;
pub(crate) mod origin;
pub(crate) mod shortage;
mod signals;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::Result;

/// The part of [`workarounds::initialize`](crate::workarounds::initialize) that repairs nothing.
pub(crate) fn initialize() -> Result<()> {
    signals::finish();
    library::check_version()?;
    log::install();
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        library::stay_loaded();
        exit::watch();
    });
    fork::watch()
}

/// Runs someone else's code on their behalf: a waker, a destructor or a log subscriber.
///
/// The panic hook has reported a panic already. Unwinding further would only lose the result of
/// whichever unrelated call happened to deliver this, or end a progress thread.
pub(crate) fn contain_panic(user_code: impl FnOnce()) {
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(user_code))
        && let Err(second) = panic::catch_unwind(AssertUnwindSafe(|| drop(payload)))
    {
        std::mem::forget(second);
    }
}

pub(crate) fn page_size() -> usize {
    // SAFETY: no memory is involved.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Collects what one of UCX's `print` functions writes.
pub(crate) fn printed(print: impl FnOnce(*mut libc::FILE)) -> String {
    let (mut text, mut len) = (std::ptr::null_mut(), 0);
    // SAFETY: both locals outlive the stream. Closing it leaves `len` bytes at `text`, ours to free.
    unsafe {
        let stream = libc::open_memstream(&raw mut text, &raw mut len);
        if stream.is_null() {
            return String::new();
        }
        print(stream);
        libc::fclose(stream);
        if text.is_null() {
            return String::new();
        }
        let output =
            String::from_utf8_lossy(std::slice::from_raw_parts(text.cast(), len)).into_owned();
        libc::free(text.cast());
        output
    }
}
