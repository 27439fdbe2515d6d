//! A worker's endpoints, by UCX's handle. Callbacks find them here, so a late one finds nothing.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::rc::Rc;

use foldhash::HashMap;
use ucx_sys as sys;

use super::EndpointId;
use super::state::{EndpointState, Phase};
use crate::context::{ErrorMode, Transport};
use crate::error::{Error, ErrorKind};
use crate::worker::core::{Core, Extension, Hook};
use crate::worker::wait_list::WaitList;

/// A worker flush reports one loss, so a few are enough to remember.
const MOST_LOSSES: usize = 64;

#[derive(Default)]
pub(crate) struct Table {
    open: RefCell<HashMap<sys::ucp_ep_h, Rc<EndpointState>>>,
    /// Failures that UCX has reported, and that the endpoints have not been told yet.
    failures: RefCell<Vec<(sys::ucp_ep_h, sys::ucs_status_t)>>,
    /// Endpoints that ended with writes which no flush has confirmed or reported.
    losses: RefCell<Vec<(EndpointId, Error)>>,
    /// Woken when a client arrives at any listener, or a handshake ends.
    pub(crate) arrivals: WaitList,
    /// How many streams and stream receives want the data that arrives.
    streams: Cell<usize>,
    /// Each of UCX's buffers that a stream holds has a clone of this, which counts them.
    pub(super) fragments: Rc<()>,
}

impl Table {
    pub(crate) fn add_stream_reader(&self, core: &Core) {
        self.streams.set(self.streams.get() + 1);
        core.start_watching();
    }

    pub(crate) fn remove_stream_reader(&self) {
        self.streams.set(self.streams.get() - 1);
    }

    pub(crate) fn find(&self, handle: sys::ucp_ep_h) -> Option<Rc<EndpointState>> {
        self.open.borrow().get(&handle).cloned()
    }

    pub(crate) fn filter(&self, wanted: impl Fn(&EndpointState) -> bool) -> Vec<Rc<EndpointState>> {
        self.open.borrow().values().filter(|state| wanted(state)).cloned().collect()
    }

    pub(super) fn insert(&self, state: &Rc<EndpointState>) {
        self.open.borrow_mut().insert(state.handle(), state.clone());
    }

    pub(super) fn remove(&self, handle: sys::ucp_ep_h) {
        self.failures.borrow_mut().retain(|&(failed, _)| failed != handle);
        self.open.borrow_mut().remove(&handle);
    }

    pub(super) fn add_loss(&self, id: EndpointId, error: Error) {
        let mut losses = self.losses.borrow_mut();
        if losses.len() < MOST_LOSSES {
            losses.push((id, error));
        }
    }

    pub(crate) fn forget_loss(&self, id: EndpointId) {
        self.losses.borrow_mut().retain(|(lost, _)| *lost != id);
    }

    pub(crate) fn take_loss(&self) -> Option<Error> {
        self.losses.take().into_iter().next().map(|(_, error)| error)
    }
}

/// UCX's error handler. `argument` is the core.
pub(super) unsafe extern "C" fn on_failure(
    argument: *mut c_void,
    handle: sys::ucp_ep_h,
    status: sys::ucs_status_t,
) {
    // SAFETY: UCX calls this from within a call on the core's worker, which holds it locked.
    let core = unsafe { &*argument.cast::<Core>() };
    let table = core.extension::<Table>();
    if let Some(state) = table.find(handle) {
        state.closing.ucx_has_failed.set(true);
    }
    table.failures.borrow_mut().push((handle, status));
    core.schedule(table);
}

impl Hook for Table {
    fn run(self: Rc<Self>, _: &Core) {
        let next = || {
            Some(self.failures.borrow_mut())
                .filter(|failures| !failures.is_empty())
                .map(|mut failures| failures.remove(0))
        };
        while let Some((handle, status)) = next() {
            if let Some(state) = self.find(handle) {
                state.closing.ucx_has_failed.set(true);
                state.fail(state.describe(&Error::from_status(status, "")));
                // One that had failed before may have been kept for operations that cannot end now.
                state.advance();
            }
        }
    }
}

impl Extension for Table {
    fn watch(&self, core: &Core) -> bool {
        if self.streams.get() > 0 {
            super::stream_buffer::collect_arrivals(core, self);
        }
        self.streams.get() > 0
    }

    /// When a connection ends, the peer's UCX drops stream data that was not yet taken from it, even
    /// though our flush has succeeded. Dropping the stream has begun a close, whose goodbye makes the
    /// peer take that data. So the worker stays until the close has been answered.
    fn has_unfinished_work(&self) -> bool {
        self.open.borrow().values().any(|state| {
            let is_closing = matches!(state.phase.get(), Phase::Draining | Phase::Confirming);
            is_closing && state.stream.borrow().is_open && state.sent_messages.get()
        })
    }

    fn lacks_rdma_buffers(&self) {
        let is_affected = |state: &EndpointState| match state.phase.get() {
            Phase::Connecting => true,
            phase => phase < Phase::Finished && state.lanes().iter().any(Transport::is_rdma),
        };
        for state in self.filter(is_affected) {
            let action = format!("making UCX's buffers for {}", state.peer_name());
            state.fail(Error::unpinned(action));
        }
    }

    fn shut_down(&self, core: &Core) {
        // Without a force close, destroying the worker is the only close that cannot linger.
        if core.profile.error_mode == ErrorMode::Peer {
            let error = Error::new(ErrorKind::Closed, "the worker was dropped");
            self.filter(|_| true).iter().for_each(|state| state.fail(error.clone()));
        }
        self.open.take().values().for_each(|state| _ = state.forget_handle());
    }
}
