//! The limit on the memory that RDMA cards may pin, which is `ulimit -l`.
//!
//! `workarounds/interpose/pinning.rs` notes here when the kernel refuses to pin, and the log notes
//! what UCX then lacks, so that a later error can name the limit as its cause. RC is RDMA's
//! reliable connection.

use std::cell::Cell;
use std::fs;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// What has run out, and the cure.
pub(crate) const SHORTAGE: &str =
    "locked memory for RDMA: raise `ulimit -l`, or give the process CAP_IPC_LOCK";

/// An operation reports its failure within this time of the refusal.
const RECENT: Duration = Duration::from_secs(1);

static LAST_REFUSAL: Mutex<Option<Instant>> = Mutex::new(None);

thread_local! {
    static LACKS_BUFFERS: Cell<bool> = const { Cell::new(false) };
    /// The size of this thread's last refusal, and whether it was for RC's send buffers.
    static REFUSED_HERE: Cell<(usize, bool)> = const { Cell::new((0, false)) };
}

/// The limit in bytes, if there is one and it applies to this process.
pub(crate) fn limit() -> Option<u64> {
    // The capability counts only in the first user namespace, which has every user id.
    let is_exempt = capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && fs::read_to_string("/proc/self/uid_map").is_ok_and(|ids| ids.contains("4294967295"));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)
}

/// Notes that the kernel has refused to pin `len` bytes for lack of room. Returns whether this thread's
/// last refusal was the same, and left RC without send buffers.
pub(crate) fn note_refusal(len: usize) -> bool {
    let is_repeat = REFUSED_HERE.replace((len, false)) == (len, true) && was_just_met();
    if limit().is_some() {
        *LAST_REFUSAL.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }
    is_repeat
}

/// Examines a warning or error that UCX has logged. Only its log shows that it failed to allocate
/// buffers of its own.
pub(crate) fn note_logged(line: &str) {
    if line.starts_with("Failed to allocate memory pool") && was_just_met() {
        LACKS_BUFFERS.set(true);
        REFUSED_HERE.set((REFUSED_HERE.get().0, line.contains("rc_send_desc")));
    }
}

/// Whether pinning ran into the limit within the last [`RECENT`].
pub(crate) fn was_just_met() -> bool {
    let last = *LAST_REFUSAL.lock().unwrap_or_else(PoisonError::into_inner);
    last.is_some_and(|time| time.elapsed() < RECENT)
}

/// Whether a call on this thread has just failed to pin UCX's own buffers. Asking clears the flag.
pub(crate) fn take_lack_of_buffers() -> bool {
    LACKS_BUFFERS.take() && was_just_met()
}
