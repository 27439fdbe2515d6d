//! Listeners, and the connection requests that reach them.
//!
//! UCX calls `on_request` for each client, which queues it. `Listener::accept` starts a handshake
//! with every queued client and gives the first that ends; `Listener::next_request` hands one
//! client to the user instead.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::net::{SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;
use std::{fmt, ptr};

use ucx_sys as sys;

use crate::context::IpVersion;
use crate::endpoint::connect::{self, Connect};
use crate::endpoint::state::{Lease, Phase};
use crate::endpoint::table::Table;
use crate::endpoint::{Endpoint, RawSocketAddr, control, resolve};
use crate::error::{Error, ErrorKind, Result};
use crate::process::log;
use crate::process::shortage::require_descriptors;
use crate::request::{Operation, Request, opaque_debug};
use crate::workarounds::interpose::{Role, making};
use crate::workarounds::listener_close;
use crate::worker::Worker;
use crate::worker::bound::Bound;
use crate::worker::core::Core;
use crate::worker::lock::Locked;
use crate::worker::threading::{Local, Threading};
use crate::worker::wait_list::Ticket;

/// The server's deadline for a handshake. It is long because clients have their own deadlines, and
/// a server that is busy with thousands of them must not cut those short.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(300);

impl<M: Threading> Worker<M> {
    /// Listens for connections. Port 0 picks a free port; see [`Listener::local_addr`].
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<Listener<M>> {
        let address = resolve(address, self.context().profile().ip_version)?;
        let core = self.lock();
        let shared = Rc::new(ListenerShared {
            core: &*core,
            handle: Cell::new(ptr::null_mut()),
            requests: RefCell::default(),
        });
        let raw = RawSocketAddr::new(address);
        let params = sys::ucp_listener_params_t {
            field_mask: (sys::UCP_LISTENER_PARAM_FIELD_SOCK_ADDR
                | sys::UCP_LISTENER_PARAM_FIELD_CONN_HANDLER)
                .into(),
            sockaddr: raw.for_ucx(),
            conn_handler: sys::ucp_listener_conn_handler_t {
                cb: Some(on_request),
                arg: Rc::as_ptr(&shared).cast_mut().cast(),
            },
            ..Default::default()
        };
        // SAFETY: the parameters point into `raw`, and `shared` outlives UCX's listener.
        let create =
            || unsafe { sys::ucp_listener_create(core.handle(), &params, shared.handle.as_ptr()) };
        core.set_up(format_args!("listening on {address}"), || making(Role::Manager, create))
            .map_err(|error| match error.kind() {
                ErrorKind::InUse => error.restate(
                    ErrorKind::InUse,
                    format!("{address} is in use: choose another port, or 0 for a free one"),
                ),
                _ => error,
            })?;

        let mut attributes = sys::ucp_listener_attr_t {
            field_mask: sys::UCP_LISTENER_ATTR_FIELD_SOCKADDR.into(),
            ..Default::default()
        };
        // SAFETY: the listener was just made.
        let asked = core.set_up("asking for the listener's port", || unsafe {
            sys::ucp_listener_query(shared.handle.get(), &mut attributes)
        });
        let local_addr = RawSocketAddr::read(&attributes.sockaddr).unwrap_or(address);
        let state = Rc::new(ListenerState { shared, local_addr, handshakes: RefCell::default() });
        asked.map(|()| Listener { inner: Bound::new(self, state), local_addr })
    }
}

/// Takes connections on a socket address.
///
/// Clones share the listener. When the last clone, pending accept and [`ConnectionRequest`] is
/// gone, it rejects the clients that are still waiting and frees the port. Accepted endpoints go on.
#[derive(Clone)]
pub struct Listener<M: Threading = Local> {
    inner: Bound<Rc<ListenerState>, M>,
    local_addr: SocketAddr,
}

impl<M: Threading> Listener<M> {
    /// The address that it listens on, with the real port.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// The worker that this listener, and the endpoints that it accepts, belong to.
    pub fn worker(&self) -> &Worker<M> {
        self.inner.worker()
    }

    /// Accepts the next client, and ends once the connection is set up. A slow client does not hold
    /// up the others. An error is about one client; the listener goes on.
    ///
    /// Dropping the endpoint closes the connection. So keep it until it has
    /// [`closed`](Endpoint::closed), even if you only answer through
    /// [`AmMessage::sender`](crate::AmMessage::sender).
    ///
    /// Cancel-safe: a connection that is being set up goes to the next call.
    pub fn accept(&self) -> Request<Accept, M> {
        self.inner.with(|state, _| {
            Request::pending(self.worker(), Accept { waiter: Waiter::new(state), found: None })
        })
    }

    /// Gives the next client's request, for you to accept or reject.
    ///
    /// Cancel-safe.
    pub fn next_request(&self) -> Request<NextRequest, M> {
        self.inner.with(|state, _| Request::pending(self.worker(), NextRequest(Waiter::new(state))))
    }
}

impl<M: Threading> fmt::Debug for Listener<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("local_addr", &self.local_addr).finish()
    }
}

/// A client that waits for a decision. Dropping this rejects it.
pub struct ConnectionRequest<M: Threading = Local> {
    inner: Bound<Undecided, M>,
}

impl<M: Threading> ConnectionRequest<M> {
    /// The client's [id](crate::WorkerBuilder::client_id), if it has one.
    pub fn client_id(&self) -> Option<u64> {
        self.inner.with(|request, _| {
            Some(request.client.id).filter(|id| ![0, control::ANONYMOUS_CLIENT].contains(id))
        })
    }

    /// The client's socket address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.inner.with(|request, _| request.client.address)
    }

    /// Accepts, and ends once the connection is set up, or fails after 10 seconds.
    ///
    /// Dropping the request ends the connection.
    pub fn accept(self) -> Request<Connect, M> {
        self.inner.with(|request, _| {
            request.is_decided.set(true);
            // SAFETY: the request keeps its listener alive, and taking `self` makes this its one decision.
            match unsafe {
                request.client.accept(&request.listener.shared, connect::DEFAULT_TIMEOUT)
            } {
                Ok(endpoint) => Request::pending(self.inner.worker(), Connect::new(endpoint)),
                Err(error) => Request::ready(Err(error)),
            }
        })
    }

    /// Rejects. The client's connect fails as [`Rejected`](ErrorKind::Rejected).
    pub fn reject(self) {}
}

impl<M: Threading> fmt::Debug for ConnectionRequest<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectionRequest")
            .field("peer_addr", &self.peer_addr())
            .field("client_id", &self.client_id())
            .finish()
    }
}

#[derive(Clone, Copy)]
struct Client {
    request: sys::ucp_conn_request_h,
    address: SocketAddr,
    id: u64,
}

impl Client {
    /// # Safety
    ///
    /// The request must be undecided, and have come through `shared`.
    unsafe fn accept(self, shared: &ListenerShared, timeout: Duration) -> Result<Lease> {
        require_descriptors(
            connect::DESCRIPTORS,
            format_args!("accepting the peer at {}", self.address),
        )
        .inspect_err(|_| shared.reject(self.request))?;
        // SAFETY: the caller's promise.
        unsafe { connect::accept(shared.core(), self.request, self.address, self.id, timeout) }
    }
}

struct Undecided {
    client: Client,
    is_decided: Cell<bool>,
    listener: Rc<ListenerState>,
}

impl Drop for Undecided {
    fn drop(&mut self) {
        if !self.is_decided.get() {
            self.listener.shared.reject(self.client.request);
        }
    }
}

/// The part of a listener that is shared with UCX's callback, [`on_request`]. It is apart from
/// [`ListenerState`] because it must exist before UCX's listener does.
struct ListenerShared {
    core: *const Core,
    handle: Cell<sys::ucp_listener_h>,
    requests: RefCell<VecDeque<Client>>,
}

impl ListenerShared {
    fn core(&self) -> &Core {
        // SAFETY: whatever holds this also keeps the worker alive.
        unsafe { &*self.core }
    }

    /// `request` must be this listener's, and undecided.
    fn reject(&self, request: sys::ucp_conn_request_h) {
        // SAFETY: the listener is alive. Rejecting fails only if the client has left.
        _ = self.core().set_up("rejecting", || unsafe {
            sys::ucp_listener_reject(self.handle.get(), request)
        });
    }
}

struct ListenerState {
    shared: Rc<ListenerShared>,
    local_addr: SocketAddr,
    /// Connections that `accept` has started to set up.
    handshakes: RefCell<Vec<Lease>>,
}

impl ListenerState {
    /// Starts a handshake with every waiting client, and returns one that has come to an end.
    fn accept_any(&self) -> Option<Result<Lease>> {
        let next_client = || self.shared.requests.borrow_mut().pop_front();
        while let Some(client) = next_client() {
            // SAFETY: the queue holds undecided requests of this listener.
            match unsafe { client.accept(&self.shared, HANDSHAKE_TIMEOUT) } {
                Ok(endpoint) => self.handshakes.borrow_mut().push(endpoint),
                Err(left) if left.kind() == ErrorKind::PeerLost => {}
                Err(error) => return Some(Err(error)),
            }
        }
        let mut handshakes = self.handshakes.borrow_mut();
        // A handshake that timed out is dropped silently: a stalled client is not the server's
        // error.
        handshakes.retain(|endpoint| {
            endpoint.failure.get().is_none_or(|error| error.kind() != ErrorKind::TimedOut)
        });
        let index =
            handshakes.iter().position(|endpoint| endpoint.phase.get() != Phase::Connecting)?;
        let endpoint = handshakes.remove(index);
        Some(endpoint.handshake_result().map(|()| endpoint))
    }
}

impl Drop for ListenerState {
    fn drop(&mut self) {
        let shared = &self.shared;
        // Destroying the listener would leave these clients waiting.
        for client in shared.requests.take() {
            shared.reject(client.request);
        }
        // SAFETY: the worker is alive and locked, and no request of this listener is left.
        unsafe { listener_close::close(shared.handle.get(), self.local_addr) };
    }
}

unsafe extern "C" fn on_request(request: sys::ucp_conn_request_h, argument: *mut c_void) {
    let fields =
        sys::UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR | sys::UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID;
    let mut attributes =
        sys::ucp_conn_request_attr_t { field_mask: fields.into(), ..Default::default() };
    // SAFETY: the argument is the `ListenerShared`, which outlives UCX's listener; the request is
    // new.
    let (shared, status) = unsafe {
        (&*argument.cast::<ListenerShared>(), sys::ucp_conn_request_query(request, &mut attributes))
    };
    let (core, address) = (shared.core(), RawSocketAddr::read(&attributes.client_address));
    // A listener on `[::]` hears IPv4 clients too, and accepting one corrupts UCX's heap.
    let is_usable = |it: &SocketAddr| {
        status == sys::UCS_OK && it.is_ipv6() == (core.profile.ip_version == IpVersion::V6)
    };
    let Some(address) = address.filter(is_usable) else {
        log::warn(c"rejected a client whose IP version is not this context's");
        return shared.reject(request);
    };
    shared.requests.borrow_mut().push_back(Client { request, address, id: attributes.client_id });
    core.extension::<Table>().arrivals.wake_all(core);
}

struct Waiter {
    listener: Rc<ListenerState>,
    table: Rc<Table>,
    ticket: Ticket,
}

impl Waiter {
    fn new(listener: &Rc<ListenerState>) -> Waiter {
        Waiter {
            listener: listener.clone(),
            table: listener.shared.core().extension(),
            ticket: Ticket::default(),
        }
    }

    fn leave(self, core: &Core) -> Rc<ListenerState> {
        self.table.arrivals.leave(core, &self.ticket);
        self.listener
    }
}

/// See [`Listener::accept`].
pub struct Accept {
    waiter: Waiter,
    found: Option<Result<Lease>>,
}
opaque_debug!(Accept);

impl<M: Threading> Operation<M> for Accept {
    type Output = Result<Endpoint<M>>;

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        let Waiter { listener, table, ticket } = &mut self.waiter;
        table.arrivals.poll(core, ticket, waker, || false);
        self.found = self.found.take().or_else(|| listener.accept_any());
        self.found.is_some()
    }

    fn finish(self, worker: &Worker<M>, core: Locked<'_>) -> Self::Output {
        self.waiter.leave(&core);
        let found = self.found.unwrap_or_else(|| Err(Error::cancelled()));
        found.map(|endpoint| Endpoint::new(worker, &endpoint))
    }

    fn abandon(self, core: &Core) {
        self.waiter.leave(core);
    }
}

/// See [`Listener::next_request`].
pub struct NextRequest(Waiter);
opaque_debug!(NextRequest);

impl<M: Threading> Operation<M> for NextRequest {
    type Output = Result<ConnectionRequest<M>>;

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        let Waiter { listener, table, ticket } = &mut self.0;
        table.arrivals.poll(core, ticket, waker, || !listener.shared.requests.borrow().is_empty())
    }

    fn finish(self, worker: &Worker<M>, core: Locked<'_>) -> Self::Output {
        let listener = self.0.leave(&core);
        let client =
            listener.shared.requests.borrow_mut().pop_front().ok_or_else(Error::cancelled)?;
        Ok(ConnectionRequest {
            inner: Bound::new(worker, Undecided { client, is_decided: Cell::new(false), listener }),
        })
    }

    fn abandon(self, core: &Core) {
        self.0.leave(core);
    }
}
