//! Making endpoints.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use ucx_sys as sys;

use super::state::{EndpointState, Lease, PeerKind, Phase};
use super::table::{Table, on_failure};
use super::{Endpoint, RawSocketAddr, control, resolve};
use crate::context::ErrorMode;
use crate::error::{Error, ErrorKind, Result};
use crate::process::origin::Origin;
use crate::process::shortage::require_descriptors;
use crate::request::{Operation, Request, opaque_debug};
use crate::workarounds::interpose::broken_sockets::connecting_by_address;
use crate::workarounds::interpose::{Role, guarded, making};
use crate::workarounds::register::UNEQUAL_SEGMENTS;
use crate::workarounds::segment_sizes::SegmentSizes;
use crate::worker::Worker;
use crate::worker::address::Address;
use crate::worker::core::Core;
use crate::worker::lock::Locked;
use crate::worker::threading::Threading;
use crate::worker::timers::{Action, TimerId};
use crate::worker::wait_list::Ticket;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Enough for a connection with several lanes, and for UCX's own use meanwhile.
pub(crate) const DESCRIPTORS: usize = 12;

const CURE: &str = "the peer must be alive, in the same error mode, and share a transport and device with this context";

/// A hello may trail the end of the handshake. This runs out for a peer on plain UCX, or a slow one.
const HELLO_GRACE: Duration = Duration::from_millis(200);
/// A client answers the server's hello before its own connect ends, and so says which regions are its
/// own. This runs out only if it had stopped waiting for that hello, and makes no progress now.
const ANSWER_GRACE: Duration = Duration::from_secs(1);

impl<M: Threading> Worker<M> {
    /// Connects to a listener: [`connect_timeout`](Self::connect_timeout) with 10 seconds.
    pub fn connect(&self, address: impl ToSocketAddrs) -> Request<Connect, M> {
        self.connect_timeout(address, DEFAULT_TIMEOUT)
    }

    /// Connects to a listener, and ends when that has accepted. It can fail as
    /// [`Refused`](ErrorKind::Refused), [`Rejected`](ErrorKind::Rejected),
    /// [`Unreachable`](ErrorKind::Unreachable) or [`TimedOut`](ErrorKind::TimedOut). Resolving a host
    /// name blocks.
    ///
    /// Dropping the request gives the attempt up.
    pub fn connect_timeout(
        &self,
        address: impl ToSocketAddrs,
        timeout: Duration,
    ) -> Request<Connect, M> {
        let started = resolve(address, self.context().profile().ip_version).and_then(|address| {
            require_descriptors(DESCRIPTORS, format_args!("connecting to {address}"))?;
            let core = self.lock();
            let raw = RawSocketAddr::new(address);
            let params = sys::ucp_ep_params_t {
                field_mask: (sys::UCP_EP_PARAM_FIELD_SOCK_ADDR | sys::UCP_EP_PARAM_FIELD_FLAGS)
                    .into(),
                flags: sys::UCP_EP_PARAMS_FLAGS_CLIENT_SERVER
                    | sys::UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID,
                sockaddr: raw.for_ucx(),
                ..Default::default()
            };
            // SAFETY: the parameters point into `raw`.
            let state = unsafe { create(&core, params, Some(address), None, true) }?;
            // An id of the user's own takes the place of the one that invites the server's hello.
            let kind = match (core.profile.stock_peers, core.client_id) {
                (true, _) => PeerKind::Plain,
                (false, Some(_)) => PeerKind::Ours,
                (false, None) => PeerKind::Unknown,
            };
            Ok(Request::pending(self, Connect::new(state.handshake(kind, timeout))))
        });
        started.unwrap_or_else(|error| Request::ready(Err(error)))
    }

    /// Makes an endpoint to the worker at `address`. The peer is not asked, and gets no endpoint:
    /// to answer, it connects to this worker's address.
    ///
    /// The endpoint can be used at once. An unreachable peer shows here or in a later operation.
    ///
    /// UCX can give it the TCP socket of an endpoint that either worker has just aborted to the
    /// other. It then fails as [`PeerLost`](ErrorKind::PeerLost): connect again. And UCX keeps
    /// a closed one's socket until either worker ends, so keep endpoints to peers that live on.
    pub fn connect_worker(&self, address: &Address) -> Result<Endpoint<M>> {
        require_descriptors(DESCRIPTORS, "connecting to a worker")?;
        let core = self.lock();
        address.check_compatible(&core.profile)?;
        // UCX would take over a dead socket whose end it has not read, with any half-read message.
        core.finish_ready_work();
        let params = sys::ucp_ep_params_t {
            field_mask: sys::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS.into(),
            address: address.as_raw().as_ptr().cast(),
            ..Default::default()
        };
        // SAFETY: the address is whole: it passed its checksum, or the caller of `from_raw` said so.
        let (state, failure) = connecting_by_address(|| unsafe {
            create(&core, params, None, address.origin(), false)
        });
        let state = state?;
        // Over RDMA nothing else would tell until the handshake has timed out.
        let has_ended = core.profile.has_rdma && state.peer_is_known_dead();
        let failure =
            failure.or_else(|| has_ended.then(|| io::Error::other("its process has ended")));
        if let Some(cause) = failure {
            let message = format!("connecting to {}: {cause}; {CURE}", state.peer_name());
            let error = Error::new(ErrorKind::Unreachable, message);
            // Without failure detection, only an endpoint that UCX has seen fail can be closed.
            core.finish_ready_work();
            state.fail(error.clone());
            return Err(error);
        }
        state
            .check_segment_sizes(address.segment_sizes())
            .inspect_err(|it| state.fail(it.clone()))?;
        state.kind_of_peer.set(address.origin().map_or(PeerKind::Plain, |_| PeerKind::Ours));
        super::liveness::watch(&core, &state);
        state.enter(Phase::Open);
        Ok(Endpoint::new(self, &state))
    }
}

/// # Safety
///
/// What `params` points to must be valid.
unsafe fn create(
    core: &Core,
    mut params: sys::ucp_ep_params_t,
    peer_addr: Option<SocketAddr>,
    peer: Option<Origin>,
    is_client: bool,
) -> Result<Rc<EndpointState>> {
    params.field_mask |=
        u64::from(sys::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | sys::UCP_EP_PARAM_FIELD_ERR_HANDLER);
    params.err_mode = match core.profile.error_mode {
        ErrorMode::Peer => sys::UCP_ERR_HANDLING_MODE_PEER,
        ErrorMode::None => sys::UCP_ERR_HANDLING_MODE_NONE,
    };
    params.err_handler = sys::ucp_err_handler_t {
        cb: Some(on_failure),
        arg: std::ptr::from_ref(core).cast_mut().cast(),
    };

    let state = Rc::new(EndpointState::new(core, peer_addr, is_client));
    state.peer.set(peer);
    let action = if is_client || peer_addr.is_none() { "connecting to" } else { "accepting" };
    // SAFETY: the caller's promise. The core outlives its worker, and so the error handler.
    let create = || unsafe { sys::ucp_ep_create(core.handle(), &params, state.handle.as_ptr()) };
    let create = || making(if is_client { Role::Manager } else { Role::Lane }, || guarded(create));
    core.set_up(format_args!("{action} {}", state.peer_name()), create).map_err(
        |error| match error.kind() {
            ErrorKind::PeerLost if is_client => state.describe(&error),
            _ if error.is_unmappable() => {
                // A client that has left is not an error for its listener, which skips lost ones.
                let is_server = !is_client && peer_addr.is_some();
                let kind = if is_server { ErrorKind::PeerLost } else { ErrorKind::Unreachable };
                error.restate(kind, format!("{error}; {CURE}"))
            }
            ErrorKind::Unreachable | ErrorKind::Unsupported => {
                error.restate(error.kind(), format!("{error}; {CURE}"))
            }
            _ => error,
        },
    )?;
    core.extension::<Table>().insert(&state);
    state.open_span();
    Ok(state)
}

/// Starts the server's side of a connection.
///
/// # Safety
///
/// `request` must be undecided and its listener alive. This decides it, even on failure.
pub(crate) unsafe fn accept(
    core: &Core,
    request: sys::ucp_conn_request_h,
    from: SocketAddr,
    client_id: u64,
    timeout: Duration,
) -> Result<Lease> {
    let params = sys::ucp_ep_params_t {
        field_mask: sys::UCP_EP_PARAM_FIELD_CONN_REQUEST.into(),
        conn_request: request,
        ..Default::default()
    };
    // SAFETY: the caller's promise.
    let state = unsafe { create(core, params, Some(from), None, false) }?;
    let kind = match client_id {
        control::ANONYMOUS_CLIENT => PeerKind::Ours,
        1.. if !core.profile.stock_peers => PeerKind::Unknown,
        _ => PeerKind::Plain,
    };
    Ok(state.handshake(kind, timeout))
}

impl EndpointState {
    /// A flush on a new socket connection ends when both sides have set it up.
    fn handshake(self: &Rc<Self>, kind: PeerKind, timeout: Duration) -> Lease {
        let lease = Lease::new(self);
        self.set_deadline(timeout);
        self.kind_of_peer.set(kind);
        // Nothing else may be queued yet: if the peer goes away while UCX chooses the final lanes,
        // it sends what is queued on a lane that it could not make, and crashes.
        // SAFETY: the endpoint was just made, so its handle is valid.
        self.post_step(|params| unsafe { sys::ucp_ep_flush_nbx(self.handle(), params.as_ptr()) });
        lease
    }

    /// Refuses a peer whose buffers this endpoint's lanes would overrun, or that would overrun ours.
    pub(super) fn check_segment_sizes(&self, peers: Option<SegmentSizes>) -> Result<()> {
        let uses = |names: &[&str]| self.lanes().iter().any(|lane| names.contains(&lane.name()));
        let conflict =
            peers.and_then(|peers| self.core().profile.segment_sizes.conflict(peers, uses));
        let Some(settings) = conflict.filter(|_| UNEQUAL_SEGMENTS.is_on()) else { return Ok(()) };
        let message =
            format!("{} has another {settings}: give both contexts the same", self.peer_name());
        Err(Error::new(ErrorKind::Config, message))
    }

    pub(super) fn owes_hello(&self) -> bool {
        self.kind_of_peer.get() == PeerKind::Ours && !self.has_greeted.get()
    }

    /// Whether a connection that is set up should wait a little longer to learn what its peer is.
    pub(super) fn awaits_hello(self: &Rc<Self>) -> bool {
        let grace = match self.kind_of_peer.get() {
            PeerKind::Unknown => HELLO_GRACE,
            PeerKind::Ours if !self.is_client && self.peer.get().is_none() => ANSWER_GRACE,
            PeerKind::Ours | PeerKind::Plain => return false,
        };
        let until = self.hello_due.get_or_init(|| {
            let (core, until) = (self.core(), Instant::now() + grace);
            core.timers.insert(core, TimerId::new(core, until), Action::Run(self.clone()));
            until
        });
        Instant::now() < *until
    }

    /// Whether a finished handshake gives the user an endpoint. A client may have sent its messages
    /// and left by now, and its server must still get to read them.
    pub(crate) fn handshake_result(&self) -> Result<()> {
        match self.failure.get() {
            Some(error) if self.is_client && !self.was_open.get() && self.peer.get().is_none() => {
                Err(error.clone())
            }
            Some(error) if !matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Closed) => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }
}

/// See [`Worker::connect`] and [`ConnectionRequest::accept`](crate::ConnectionRequest::accept).
pub struct Connect {
    endpoint: Lease,
    ticket: Ticket,
}
opaque_debug!(Connect);

impl Connect {
    pub(crate) fn new(endpoint: Lease) -> Connect {
        Connect { endpoint, ticket: Ticket::default() }
    }
}

impl<M: Threading> Operation<M> for Connect {
    type Output = Result<Endpoint<M>>;

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        self.endpoint
            .waiters
            .poll(core, &mut self.ticket, waker, || self.endpoint.phase.get() != Phase::Connecting)
    }

    fn finish(self, worker: &Worker<M>, core: Locked<'_>) -> Result<Endpoint<M>> {
        let is_cancelled = self.endpoint.phase.get() == Phase::Connecting;
        let result =
            if is_cancelled { Err(Error::cancelled()) } else { self.endpoint.handshake_result() };
        let result = result.map(|()| Endpoint::new(worker, &self.endpoint));
        Operation::<M>::abandon(self, &core);
        result
    }

    fn abandon(self, core: &Core) {
        self.endpoint.waiters.leave(core, &self.ticket);
    }
}
