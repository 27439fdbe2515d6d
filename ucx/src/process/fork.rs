//! Tells a forked child from its parent.
//!
//! UCX's objects share sockets, epoll sets and shared memory with the parent, so a child must leak
//! them rather than destroy them.

use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::error::{Error, ErrorKind, Result};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static INHERITED: AtomicBool = AtomicBool::new(false);

/// Counts as live UCX state for as long as it exists.
#[derive(Debug)]
pub(crate) struct Live(());

impl Live {
    pub(crate) fn new() -> Live {
        LIVE.fetch_add(1, Relaxed);
        Live(())
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, Relaxed);
    }
}

/// Whether any context, or any memory domain or worker of `uct`, exists.
pub(crate) fn is_any_live() -> bool {
    LIVE.load(Relaxed) > 0
}

/// Whether this process was forked from one with live UCX state. If so, every object is inherited,
/// because [`watch`] lets it make no new ones.
#[inline]
pub(crate) fn inherited() -> bool {
    INHERITED.load(Relaxed)
}

/// Starts to notice forks, and refuses to go on in a child.
pub(super) fn watch() -> Result<()> {
    extern "C" fn in_child() {
        INHERITED.store(LIVE.load(Relaxed) > 0, Relaxed);
    }
    static ONCE: Once = Once::new();
    // SAFETY: the handler only touches atomics, which is async-signal-safe.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    if inherited() {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "UCX does not work in a child forked from a process that was using it: \
             fork before creating a context, or exec in the child",
        ));
    }
    Ok(())
}
