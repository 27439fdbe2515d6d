//! Keeps the end of the process from overlapping with the end of a worker or context.
//!
//! `exit` runs UCX's own destructors, which free tables that all workers use. A shared worker often
//! ends on its progress thread, just after `main` has dropped it and returned, and would then abort.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use super::fork;

/// How long `exit` waits for teardowns. It needs a limit, since a user's destructor can hold a
/// teardown up, or can itself be what called `exit`.
const MAX_WAIT: Duration = Duration::from_secs(5);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

/// While one exists, `exit` waits before it runs UCX's destructors.
pub(crate) struct Teardown(());

impl Teardown {
    /// `None` means that UCX's objects must be leaked: the process is ending, or is a forked child.
    pub(crate) fn begin() -> Option<Teardown> {
        UNDER_WAY.fetch_add(1, SeqCst);
        Some(Teardown(())).filter(|_| !IS_EXITING.load(SeqCst) && !fork::inherited())
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        UNDER_WAY.fetch_sub(1, SeqCst);
    }
}

/// Call it once.
pub(super) fn watch() {
    extern "C" fn wait_for_teardowns() {
        IS_EXITING.store(true, SeqCst);
        let start = Instant::now();
        while UNDER_WAY.load(SeqCst) > 0 && !fork::inherited() && start.elapsed() < MAX_WAIT {
            thread::sleep(Duration::from_millis(1));
        }
    }
    // SAFETY: the handler only touches atomics and sleeps, and this crate stays loaded.
    unsafe { libc::atexit(wait_for_teardowns) };
}
