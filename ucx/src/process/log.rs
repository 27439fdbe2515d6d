//! Carries UCX's log to `tracing`, and its reasons into errors.
//!
//! UCX logs from inside its calls and from its own thread. A subscriber is user code, so lines
//! wait in a queue until [`deliver`] runs outside UCX.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, PoisonError};

use ucx_sys as sys;

use crate::error::{Error, Result};

/// Bounds the queue while no call delivers it.
const MAX_QUEUED: usize = 4096;

static QUEUE: Mutex<Vec<(sys::ucs_log_level_t, String)>> = Mutex::new(Vec::new());
static WAITING: AtomicBool = AtomicBool::new(false);
/// Someone who sets UCX's log variables expects UCX's own output.
static UCX_PRINTS_TOO: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The warnings and errors of the call that [`capture`] is running.
    static CAPTURED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let asked =
            ["UCX_LOG_LEVEL", "UCX_LOG_FILE"].iter().any(|name| std::env::var_os(name).is_some());
        UCX_PRINTS_TOO.store(asked, Relaxed);
        // SAFETY: this runs once, before this crate makes UCX start a thread that could log.
        unsafe { sys::ucx_sys_set_log_sink(Some(record)) };
    });
}

unsafe extern "C" fn record(level: c_int, text: *const c_char) -> c_int {
    let mut level = level as sys::ucs_log_level_t;
    if level == sys::UCS_LOG_LEVEL_FATAL
        || level == sys::UCS_LOG_LEVEL_PRINT
        || super::fork::inherited()
    {
        return 1;
    }
    // SAFETY: the shim passes a C string that lives for this call.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned();
    if is_harmless(&text) || IS_QUIET.try_with(Cell::get) == Ok(true) {
        level = sys::UCS_LOG_LEVEL_DEBUG;
    }
    if level <= sys::UCS_LOG_LEVEL_WARN {
        crate::locked_memory::note_logged(&text);
        _ = CAPTURED
            .try_with(|lines| lines.borrow_mut().as_mut().map(|lines| lines.push(text.clone())));
    }
    let mut queue = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
    if queue.len() < MAX_QUEUED {
        queue.push((level, text));
    }
    WAITING.store(true, Relaxed);
    UCX_PRINTS_TOO.load(Relaxed).into()
}

/// Whether a warning is about something that this crate allows.
fn is_harmless(text: &str) -> bool {
    // Names are checked beforehand, so this only means that a setting's transport is not in use.
    let is_unused_setting =
        text.starts_with("invalid configuration") || text.starts_with("unused configuration");
    // `UCX_DIR` is for the build, and `cargo run` passes it on.
    let is_build_variable = text.starts_with("unused environment variable: UCX_DIR ")
        || text.starts_with("unused env variable: UCX_DIR ");
    // A worker may be dropped with messages that nobody received.
    is_unused_setting || is_build_variable || text.starts_with("unexpected tag-receive descriptor")
}

#[inline]
pub(crate) fn is_waiting() -> bool {
    WAITING.load(Relaxed)
}

/// Hands queued lines to `tracing`. Call it outside UCX, with no worker locked.
pub(crate) fn deliver() {
    if !is_waiting() || !WAITING.swap(false, Relaxed) {
        return;
    }
    let lines = std::mem::take(&mut *QUEUE.lock().unwrap_or_else(PoisonError::into_inner));
    for (level, text) in lines {
        super::contain_panic(|| match level {
            sys::UCS_LOG_LEVEL_ERROR => tracing::error!(target: "ucx", "{text}"),
            sys::UCS_LOG_LEVEL_WARN => tracing::warn!(target: "ucx", "{text}"),
            sys::UCS_LOG_LEVEL_DIAG | sys::UCS_LOG_LEVEL_INFO => {
                tracing::info!(target: "ucx", "{text}")
            }
            sys::UCS_LOG_LEVEL_DEBUG => tracing::debug!(target: "ucx", "{text}"),
            _ => tracing::trace!(target: "ucx", "{text}"),
        });
    }
}

/// Logs a warning of our own from where no subscriber may run.
pub(crate) fn warn(text: &CStr) {
    // SAFETY: `text` is a C string.
    unsafe { record(sys::UCS_LOG_LEVEL_WARN as c_int, text.as_ptr()) };
}

/// Runs `call`, and returns the warnings and errors that UCX logged on this thread meanwhile.
pub(crate) fn capture<T>(call: impl FnOnce() -> T) -> (T, Vec<String>) {
    let swap = |lines| CAPTURED.try_with(|captured| captured.replace(lines)).ok().flatten();
    let outer = swap(Some(Vec::new()));
    let result = call();
    (result, swap(outer).unwrap_or_default())
}

/// Runs a call whose failure is no concern of the user's, and logs its lines as debugging ones.
pub(crate) fn quietly<T>(call: impl FnOnce() -> T) -> T {
    let outer = IS_QUIET.replace(true);
    let result = call();
    IS_QUIET.set(outer);
    result
}

/// Runs a set-up call. If it fails, the error names `action` and has the reason that UCX logged.
pub(crate) fn explained(
    action: impl std::fmt::Display,
    call: impl FnOnce() -> sys::ucs_status_t,
) -> Result<()> {
    let (status, lines) = capture(call);
    explain(action, status, &lines)
}

/// The second half of [`explained`], for a caller that has captured the lines itself.
pub(crate) fn explain(
    action: impl std::fmt::Display,
    status: sys::ucs_status_t,
    lines: &[String],
) -> Result<()> {
    if status == sys::UCS_OK {
        return Ok(());
    }
    let error = Error::from_status(status, action);
    let mut lines = lines.to_vec();
    lines.dedup();
    if lines.is_empty() {
        return Err(error);
    }
    let reason = lines.join("; ");
    Err(error.restate(error.kind(), format!("{error} ({reason})")).naming_shortage())
}
