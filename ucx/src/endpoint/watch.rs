//! Tells other crates that some endpoint to a peer's process has ended.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::Endpoint;
use super::state::EndpointState;
use crate::process::origin::Origin;
use crate::worker::threading::Threading;

static WATCHES: Mutex<Vec<Weak<Watch>>> = Mutex::new(Vec::new());

#[derive(Debug)]
struct Watch {
    peer: Option<Origin>,
    fired: AtomicBool,
}

/// Notices when any endpoint of this process, on any worker, to one peer's process is closed or
/// fails. UCX may then unmap that peer's GPU memory for all of them.
///
/// The process of a peer on plain UCX is unknown, so it counts as that of every peer.
#[derive(Clone, Debug)]
pub struct CloseWatch(Arc<Watch>);

impl CloseWatch {
    /// Starts to watch `endpoint`'s peer.
    pub fn new<M: Threading>(endpoint: &Endpoint<M>) -> CloseWatch {
        endpoint.inner.with(|state, _| {
            let watch = Arc::new(Watch {
                peer: state.peer.get(),
                fired: AtomicBool::new(state.handle().is_null()),
            });
            let mut watches = WATCHES.lock().unwrap_or_else(PoisonError::into_inner);
            watches.retain(|watch| watch.strong_count() > 0);
            watches.push(Arc::downgrade(&watch));
            CloseWatch(watch)
        })
    }

    /// Whether that has happened.
    pub fn has_fired(&self) -> bool {
        self.0.fired.load(Acquire)
    }
}

pub(super) fn announce(ended: &EndpointState) {
    for watch in
        WATCHES.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade)
    {
        if watch
            .peer
            .zip(ended.peer.get())
            .is_none_or(|(watched, ended)| watched.same_process(&ended))
        {
            watch.fired.store(true, Release);
        }
    }
}
