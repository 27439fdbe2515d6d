//! Endpoints: connections to other workers, from the handshake to the close. UCX's own endpoint
//! neither remembers why it failed nor closes without losing data, so this layer adds both.
//!
//! Read `state.rs` first, which draws an endpoint's phases. `connect.rs` and `close.rs` move it
//! through them, with the messages of `control.rs`. `table.rs` lets UCX's callbacks find an endpoint.
//! `ledger.rs` and `read_back.rs` serve flushes, and `stream_buffer.rs` holds unread stream data.
//! `errors.rs` turns UCX's statuses into errors that name the peer and the cause.
//!
//! [`Endpoint`]'s other methods are with what they do:
//!
//! | Methods | Place |
//! |---|---|
//! | `close`, `abort`, `closed` | `close.rs` |
//! | `attach` | `memory/remote.rs` |
//! | `tag_send`, `tag_recv`, `am_send`, `stream`, `flush`, `ping` | `ops/`, a file for each family |
//! | `stats`, `route` | `stats/` |

pub(crate) mod close;
pub(crate) mod connect;
pub(crate) mod control;
pub(crate) mod control_header;
mod errors;
pub(crate) mod lanes;
pub(crate) mod ledger;
mod liveness;
pub(crate) mod read_back;
mod record;
mod socket_address;
pub(crate) mod state;
pub(crate) mod stream_buffer;
pub(crate) mod table;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::rc::Rc;

pub(crate) use self::socket_address::{RawSocketAddr, resolve};
use self::state::{EndpointState, Lease};
use crate::context::Transport;
use crate::error::{Error, ErrorKind, Result};
use crate::worker::Worker;
use crate::worker::bound::Bound;
use crate::worker::threading::{Local, Threading};

/// A connection to another worker.
///
/// It comes from [`Worker::connect`], [`Worker::connect_worker`] or a [`Listener`](crate::Listener).
/// It remembers its first error, and every later operation fails with that.
///
/// Cloning gives another handle to the same connection. Once the last handle, remote region,
/// stream and pending request is gone, it closes as by [`close`](Self::close), in the background
/// and without blocking. That needs the worker to live on, so before a program exits it should
/// wait for `close` itself.
pub struct Endpoint<M: Threading = Local> {
    pub(crate) inner: Bound<Lease, M>,
    id: EndpointId,
}

/// Tells an endpoint from all others that this process has had, without keeping it open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId(pub(crate) u64);

impl<M: Threading> Endpoint<M> {
    /// Call it with `worker`, which must be the state's own, locked.
    pub(crate) fn new(worker: &Worker<M>, state: &Rc<EndpointState>) -> Self {
        Endpoint { inner: Bound::new(worker, Lease::new(state)), id: state.id }
    }

    /// The worker that this endpoint belongs to.
    #[inline(always)]
    pub fn worker(&self) -> &Worker<M> {
        self.inner.worker()
    }

    /// This endpoint's identity, which its clones share.
    pub fn id(&self) -> EndpointId {
        self.id
    }

    /// The peer's socket address, unless the endpoint was made from a worker address.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.inner.with(|state, _| state.peer_addr)
    }

    /// Why the endpoint takes no more operations, or `None` while it does.
    pub fn error(&self) -> Option<Error> {
        self.inner.with(|state, _| state.error())
    }

    /// The transport of each of the endpoint's lanes. The first one carries small messages.
    pub fn transports(&self) -> Result<Vec<Transport>> {
        self.inner.with(|state, _| state.error().map_or_else(|| Ok(state.lanes()), Err))
    }

    /// Fails unless small messages go over the transport `name`, which may be a group as in
    /// `UCX_TLS`: `"shm"`, `"rc"`, `"rc_x"`, `"ib"`. Use it to keep a slow fallback from going unnoticed.
    pub fn require_transport(&self, name: &str) -> Result<()> {
        let transports = self.transports()?;
        let needs = match name {
            "shm" | "sm" | "mm" | "posix" | "sysv" => {
                "be on one host, with the same user and the same IPC, pid and network namespaces"
            }
            _ => "have a device for it that reaches the other, and no faster one",
        };
        match transports.first() {
            Some(used) if used.is_called(name) => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "{self} is reached over {transports:?}, not {name}: both contexts must allow \
                     that transport, and {needs}"
                ),
            )),
        }
    }
}

impl<M: Threading> Clone for Endpoint<M> {
    fn clone(&self) -> Self {
        Endpoint { inner: self.inner.clone(), id: self.id }
    }
}

impl<M: Threading> PartialEq for Endpoint<M> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<M: Threading> Eq for Endpoint<M> {}

impl<M: Threading> Hash for Endpoint<M> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

/// Names the peer, as errors do.
impl<M: Threading> fmt::Display for Endpoint<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.inner.with(|state, _| state.peer_name()))
    }
}
