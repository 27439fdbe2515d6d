//! What is known about one endpoint, and the bookkeeping of its operations.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::SocketAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use ucx_sys as sys;

use super::EndpointId;
use super::close::Closing;
use super::ledger::Ledger;
use super::stream_buffer::StreamBuffer;
use super::table::Table;
use crate::context::Features;
use crate::error::{Error, ErrorKind, Result};
use crate::process::origin::Origin;
use crate::request::posted::Started;
use crate::worker::core::Core;
use crate::worker::counts::{Counts, Failures};
use crate::worker::slots::{Observer, SlotRef, failure};
use crate::worker::span::DeferredSpan;
use crate::worker::wait_list::WaitList;

/// Stands in `EndpointState::allowed` for operations that need no feature.
const OPEN: u32 = 1 << 31;

/// An endpoint only ever moves forward through these. `advance` in `close.rs` takes the steps down
/// the left, and `fail` those on the right.
///
/// ```text
/// Connecting ------------------------------------------+
///   | the handshake ends; by worker address, at once   |
/// Open ------------------------------------------------+
///   | `close`, or the last handle is dropped           | an error, a deadline, `abort`,
/// Draining --------------------------------------------+ or the peer's disconnect
///   | no send or RMA is pending                        |
/// Confirming ------------------------------------------+
///   | the peer has answered the goodbye and the flush  |
/// Finished <-------------------------------------------+
///   | nothing holds UCX's endpoint any more
/// Releasing
///   | UCX has closed it
/// Released
/// ```
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    /// Waits for the peer to accept.
    Connecting,
    /// Takes operations.
    Open,
    /// Refuses new operations, and waits for the pending ones.
    Draining,
    /// Waits for the peer to confirm that it has everything.
    Confirming,
    /// Has failed or been confirmed, but UCX's endpoint is still needed.
    Finished,
    /// Waits for UCX to close its endpoint.
    Releasing,
    /// Only the reason for its end, and any unread stream data, are left.
    Released,
}

/// Whether the peer is this crate, and so understands control messages.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PeerKind {
    Ours,
    /// Not known yet. If it is this crate, its hello is on the way.
    Unknown,
    /// Plain UCX.
    Plain,
}

/// How an operation matters to its endpoint. It is stored as the slot's note, and so comes back
/// when the operation ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// A send, which a graceful close waits for.
    Send,
    /// A put, get or atomic with its number in the ledger.
    Rma(u64),
    /// Cancelled when the endpoint ends.
    Receive,
    /// Nothing waits for it but its own request.
    Background,
    /// A ping or a stream's marker, which is pending until the peer answers it.
    Control,
    /// One of the endpoint's own steps of connecting or closing.
    Step,
    /// UCX's part of the flush with this id in the ledger.
    Flush(u64),
}

impl Role {
    fn to_note(self) -> u64 {
        match self {
            Role::Send => 0,
            Role::Receive => 1,
            Role::Background => 2,
            Role::Step => 3,
            Role::Control => 4,
            Role::Rma(number) => 6 + 2 * number,
            Role::Flush(id) => 7 + 2 * id,
        }
    }

    fn from_note(note: u64) -> Role {
        match note {
            0 => Role::Send,
            1 => Role::Receive,
            2 => Role::Background,
            3 => Role::Step,
            4 => Role::Control,
            _ if note & 1 == 0 => Role::Rma((note - 6) / 2),
            _ => Role::Flush((note - 7) / 2),
        }
    }
}

pub(crate) struct EndpointState {
    /// Null once handed to `ucp_ep_close_nbx`.
    pub(super) handle: Cell<sys::ucp_ep_h>,
    /// The features of the operations that may be posted now, so that one test checks everything.
    allowed: Cell<u32>,
    /// Whether messages, and active messages among them, were ever sent.
    pub(crate) sent_messages: Cell<bool>,
    pub(crate) sent_active_messages: Cell<bool>,
    pub(crate) ledger: Ledger,
    core: *const Core,
    pub(crate) id: EndpointId,
    pub(crate) phase: Cell<Phase>,
    /// The first error, other than our own graceful close.
    pub(crate) failure: OnceCell<Error>,
    pub(crate) peer_addr: Option<SocketAddr>,
    /// Known from the peer's address or hello.
    pub(crate) peer: Cell<Option<Origin>>,
    pub(super) is_client: bool,
    pub(super) has_greeted: Cell<bool>,
    /// Whether the stream was finished before the peer was known to understand the marker for that.
    pub(super) owes_end_of_stream: Cell<bool>,
    /// When the handshake stops waiting for the peer's hello.
    pub(super) hello_due: OnceCell<Instant>,
    pub(super) was_open: Cell<bool>,
    pub(super) kind_of_peer: Cell<PeerKind>,
    /// Handles and pending requests. The endpoint closes when none is left.
    users: Cell<usize>,
    /// Sends and RMA that UCX has not finished.
    pub(super) in_flight: Cell<usize>,
    pub(super) receives: Cell<usize>,
    pub(super) closing: Closing,
    pub(crate) stream: RefCell<StreamBuffer>,
    /// Woken when the endpoint connects, fails, closes or has stream data.
    pub(crate) waiters: WaitList,
    pub(crate) counts: Counts,
    pub(crate) failed_operations: Failures,
    /// From the endpoint's creation until it leaves the table, if a subscriber may want one.
    pub(super) span: RefCell<Option<DeferredSpan>>,
}

impl EndpointState {
    pub(super) fn new(
        core: &Core,
        peer_addr: Option<SocketAddr>,
        is_client: bool,
    ) -> EndpointState {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        EndpointState {
            handle: Cell::new(std::ptr::null_mut()),
            allowed: Cell::new(0),
            sent_messages: Cell::new(false),
            sent_active_messages: Cell::new(false),
            ledger: Ledger::default(),
            core,
            id: EndpointId(COUNT.fetch_add(1, Ordering::Relaxed)),
            phase: Cell::new(Phase::Connecting),
            failure: OnceCell::new(),
            peer_addr,
            peer: Cell::new(None),
            is_client,
            has_greeted: Cell::new(false),
            owes_end_of_stream: Cell::new(false),
            hello_due: OnceCell::new(),
            was_open: Cell::new(false),
            kind_of_peer: Cell::new(PeerKind::Plain),
            users: Cell::new(0),
            in_flight: Cell::new(0),
            receives: Cell::new(0),
            closing: Closing::default(),
            stream: RefCell::default(),
            waiters: WaitList::default(),
            counts: Counts::default(),
            failed_operations: Failures::default(),
            span: RefCell::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn handle(&self) -> sys::ucp_ep_h {
        self.handle.get()
    }

    pub(crate) fn core(&self) -> &Core {
        // SAFETY: the state is held by its core, or by something that keeps the worker alive.
        unsafe { &*self.core }
    }

    pub(super) fn enter(&self, phase: Phase) {
        if self.phase.replace(phase) == Phase::Connecting {
            self.core().extension::<Table>().arrivals.wake_all(self.core());
        }
        if phase == Phase::Open {
            self.was_open.set(true);
            self.record_connected();
        }
        self.allowed.set(if phase == Phase::Open {
            self.core().profile.usable_features().bits() | OPEN
        } else {
            0
        });
        self.waiters.wake_all(self.core());
    }

    /// Whether UCX has reported a failure, perhaps during the call that is still running.
    #[inline]
    pub(crate) fn has_failed_in_ucx(&self) -> bool {
        self.closing.ucx_has_failed.get()
    }

    pub(crate) fn holds(&self) -> &Cell<usize> {
        &self.closing.holds
    }

    pub(crate) fn peer_is_ours(&self) -> bool {
        self.kind_of_peer.get() == PeerKind::Ours
    }

    pub(crate) fn peer_said_goodbye(&self) -> bool {
        self.closing.peer_said_goodbye.get()
    }

    /// UCX's endpoint, if an operation that needs `feature` may be posted on it.
    #[inline(always)]
    pub(crate) fn ready_for(&self, feature: Features) -> Result<sys::ucp_ep_h> {
        let needed = if feature.is_empty() { OPEN } else { feature.bits() };
        if self.allowed.get() & needed != 0 {
            Ok(self.handle())
        } else {
            Err(self.refusal(feature))
        }
    }

    /// Reads what a posting call on this endpoint returned.
    #[inline(always)]
    pub(crate) fn started(
        self: &Rc<Self>,
        returned: sys::ucs_status_ptr_t,
        role: Role,
    ) -> Result<Started> {
        Started::read(returned, || self.take_slot(role), |status| self.explain(failure(status)))
    }

    #[inline(never)]
    fn take_slot(self: &Rc<Self>, role: Role) -> SlotRef {
        let slot = self.core().slots.take(self.core());
        self.track(slot, role, self.clone());
        slot
    }

    /// Counts an operation in. `observer` must pass its calls on to this endpoint.
    pub(crate) fn track(&self, slot: SlotRef, role: Role, observer: Rc<dyn Observer>) {
        slot.observe(observer, role.to_note());
        match role {
            Role::Send => increment(&self.in_flight),
            Role::Rma(_) => {
                increment(&self.in_flight);
                self.ledger.begin();
            }
            Role::Receive => increment(&self.receives),
            Role::Control => increment(&self.closing.unanswered),
            Role::Step => increment(&self.closing.steps),
            Role::Background | Role::Flush(_) => {}
        }
        if matches!(role, Role::Step | Role::Flush(_)) {
            slot.detach()
        } else {
            increment(&self.users)
        }
    }

    fn release_user(self: &Rc<Self>) {
        decrement(&self.users);
        if self.users.get() == 0 {
            self.begin_close(super::close::DEFAULT_TIMEOUT);
        }
    }
}

impl Observer for EndpointState {
    fn completed(self: Rc<Self>, _: &Core, note: u64, result: Result<()>) -> Result<()> {
        let role = Role::from_note(note);
        if role == Role::Step {
            self.step_completed(result);
            return Ok(());
        }
        let result = result.map_err(|error| self.explain(error));
        if let Err(error) = &result
            && matches!(role, Role::Send | Role::Rma(_) | Role::Receive)
            && error.kind() != ErrorKind::Cancelled
        {
            self.failed_operations.add(error);
        }
        match role {
            Role::Receive => decrement(&self.receives),
            Role::Send | Role::Rma(_) => {
                decrement(&self.in_flight);
                if let Role::Rma(number) = role {
                    self.rma_completed(number, &result);
                }
                self.transfer_completed(&result);
                // UCX does not tell the peer, whose receive would wait for ever.
                if let Err(error) = &result
                    && role == Role::Send
                    && error.is_unpinned()
                {
                    self.fail(error.clone());
                }
            }
            Role::Control => self.control_completed(),
            Role::Flush(id) => self.flush_completed(id, result.clone()),
            Role::Background | Role::Step => {}
        }
        result
    }

    fn released(self: Rc<Self>, _: &Core, _: u64) {
        self.release_user();
    }
}

pub(super) fn increment(count: &Cell<usize>) {
    count.set(count.get() + 1);
}

pub(super) fn decrement(count: &Cell<usize>) {
    count.set(count.get() - 1);
}

/// Keeps an endpoint from closing by itself.
pub(crate) struct Lease(Rc<EndpointState>);

impl Lease {
    pub(crate) fn new(state: &Rc<EndpointState>) -> Lease {
        increment(&state.users);
        Lease(state.clone())
    }
}

impl Deref for Lease {
    type Target = Rc<EndpointState>;

    #[inline(always)]
    fn deref(&self) -> &Rc<EndpointState> {
        &self.0
    }
}

impl Clone for Lease {
    fn clone(&self) -> Lease {
        Lease::new(&self.0)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.release_user();
    }
}

/// Counts as a pending receive, for one that is not yet posted with UCX.
pub(crate) struct Expecting(Lease);

impl Expecting {
    pub(crate) fn new(state: &Rc<EndpointState>) -> Expecting {
        increment(&state.receives);
        Expecting(Lease::new(state))
    }
}

impl Deref for Expecting {
    type Target = EndpointState;

    fn deref(&self) -> &EndpointState {
        &self.0
    }
}

impl Drop for Expecting {
    fn drop(&mut self) {
        decrement(&self.receives);
    }
}
