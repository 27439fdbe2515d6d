//! One connection per pair of peers, whoever dials first.
//!
//! A [`Mesh`] is a node with an id and a listener. Tell it its peers' addresses, and send to them
//! by id. It connects on first use, settles simultaneous dials, notices restarts and dials again.
//!
//! ```
//! use ucx::mesh::Mesh;
//!
//! let context = ucx::Context::builder().net_devices("lo").build()?;
//! let node = |id| Mesh::listen(&context.worker_builder().client_id(id).build_shared()?, "127.0.0.1:0");
//! let (one, two) = (node(1)?, node(2)?);
//! one.add_peer(2, two.local_addr())?;
//! two.add_peer(1, one.local_addr())?;
//!
//! // Both dial at once. One connection survives, and carries both messages.
//! let (ping, pong) = (one.send(2, "ping"), two.send(1, "pong"));
//! ping.wait()?;
//! pong.wait()?;
//! let message = two.recv().wait()?;
//! assert_eq!((message.sender(), message.data()), (1, &b"ping"[..]));
//! # Ok::<(), ucx::Error>(())
//! ```
//!
//! A node runs whenever its worker is driven. On a [`Shared`](crate::Shared) worker that is always.
//! On a [`Local`] one it is while the thread waits for anything on that worker, and peers give up
//! on a node that stays away for their [silence timeout](MeshBuilder::silence_timeout).

// A node has two halves. The user's handles only queue commands and wait for results. The `driver`,
// a task on the worker, makes all calls to UCX. Read `send.rs` first, and then `driver/mod.rs`.
//
// - The handles: this file, `builder`, `send`, `receive`, and their future in `request`.
// - What they return: `message`, `event`, `stats`, and `report` for the `metrics` crate.
// - Between the halves: `mailbox`, with its `queue`s and its `ledger` of sends. A user's buffers
//   cross as a `loan`, and a large message whose data is still with its sender as an `offer`.
// - The protocol: each peer's `machine` makes the decisions, and `frame` has the bytes.
// - `copy` has the few copies that UCX does not make.

mod builder;
mod copy;
mod driver;
mod event;
mod frame;
mod ledger;
mod loan;
mod machine;
mod mailbox;
mod message;
mod offer;
mod queue;
mod receive;
#[cfg(feature = "metrics")]
mod report;
mod request;
mod send;
mod stats;

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

pub use builder::MeshBuilder;
pub use event::Event;
pub use message::Message;
pub use receive::Incoming;
pub use request::Request;
pub use stats::{MeshStats, PeerStats, WaitingFor};

use self::mailbox::{Command, Mailbox};
use self::queue::Reply;
use crate::{Endpoint, Error, ErrorKind, Local, Result, Task, Threading, Worker};

/// A node of a mesh. A `Mesh<Shared>` is `Send + Sync`, and so are its futures.
///
/// Cloning gives another handle to the same node. Dropping the last handle and the last [`Request`]
/// aborts every connection, so wait for [`close`](Self::close) first.
pub struct Mesh<M: Threading = Local>(Arc<Node<M>>);

struct Node<M: Threading> {
    _driver: Task<M>,
    mailbox: Arc<Mailbox<M>>,
    worker: Worker<M>,
    id: u64,
    incarnation: u64,
    local_addr: SocketAddr,
}

impl Mesh {
    /// Starts a node with settings of your own, for either kind of worker.
    pub fn builder() -> MeshBuilder {
        MeshBuilder::default()
    }
}

impl<M: Threading> Mesh<M> {
    /// Starts a node with the default settings; see [`MeshBuilder::listen`].
    pub fn listen(worker: &Worker<M>, address: impl ToSocketAddrs) -> Result<Self> {
        Mesh::builder().listen(worker, address)
    }

    /// This node's id, which is its worker's client id.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// A random number that tells this node from earlier and later ones with the same id.
    pub fn incarnation(&self) -> u64 {
        self.0.incarnation
    }

    /// The address that this node listens on, with the real port.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local_addr
    }

    /// The worker that this node's endpoints belong to.
    pub fn worker(&self) -> &Worker<M> {
        &self.0.worker
    }

    /// Sets or changes the address at which to dial `peer`. Resolving a host name blocks.
    ///
    /// An existing connection stays. This node's own id is ignored, so all nodes can be given one
    /// list. A peer that has dialled this node needs no address while its connection lasts. No node has
    /// the id 0, which fails as [`InvalidInput`](ErrorKind::InvalidInput).
    pub fn add_peer(&self, peer: u64, address: impl ToSocketAddrs) -> Result<()> {
        let invalid = |message| Error::new(ErrorKind::InvalidInput, message);
        if peer == 0 {
            return Err(invalid("no node has the id 0: ids start at 1".to_owned()));
        }
        let addresses =
            address.to_socket_addrs().map(Vec::from_iter).ok().filter(|a| !a.is_empty());
        let addresses = addresses.ok_or_else(|| {
            invalid(format!("the address of node {peer} cannot be resolved: give HOST:PORT"))
        })?;
        if peer != self.id() {
            self.0.mailbox.post(Command::SetAddresses(peer, addresses));
        }
        Ok(())
    }

    /// [Disconnects](Self::disconnect) from `peer` and forgets its address. It may still dial us.
    pub fn remove_peer(&self, peer: u64) {
        self.disconnect(peer);
        self.0.mailbox.post(Command::SetAddresses(peer, Vec::new()));
    }

    /// Ends the connection to `peer`. Unfinished sends and RMA in both directions fail, and the
    /// next use dials again.
    pub fn disconnect(&self, peer: u64) {
        self.0.mailbox.post(Command::Disconnect(peer));
    }

    /// Gives the next event. It fails only after [`close`](Self::close), once all events are read.
    /// Events need not be read; the latest 1,024 are kept.
    ///
    /// Cancel-safe.
    pub fn next_event(&self) -> Request<Result<Event>, M> {
        Request::new(self, self.0.mailbox.events.clone())
    }

    /// Gives the next event if one is waiting. This does not drive the worker.
    pub fn try_next_event(&self) -> Option<Event> {
        self.next_event().take(None)?.ok()
    }

    /// Gives the pair's endpoint, for RMA or any other operation, connecting first if need be. It
    /// can fail as a [`send`](Self::send) does, and a node has no endpoint to itself.
    ///
    /// The endpoint fails when the peer is lost; ask again for the next one. Closing or aborting it
    /// counts as a loss.
    ///
    /// Cancel-safe: the node goes on connecting.
    pub fn endpoint(&self, peer: u64) -> Request<Result<Endpoint<M>>, M> {
        let (reply, answer) = Reply::new();
        match self.check_peer(peer) {
            Ok(()) => self.0.mailbox.post(Command::Endpoint(peer, reply)),
            Err(error) => reply.give(Err(error)),
        }
        Request::new(self, answer)
    }

    /// The ids of the peers that are connected now, in ascending order, without this node's own.
    pub fn connected_peers(&self) -> Vec<u64> {
        let mut peers = self.0.mailbox.connected_peers();
        peers.retain(|&peer| peer != self.id());
        peers
    }

    /// A snapshot of the traffic with each peer, and of what waits. It does not drive the worker,
    /// and takes time in proportion to the unread messages and unfinished sends.
    pub fn stats(&self) -> MeshStats {
        self.0.mailbox.stats(self.id())
    }

    /// How many times this node has dialled.
    pub fn dials(&self) -> u64 {
        self.0.mailbox.dials()
    }

    /// Refuses new sends, lets the unfinished ones end, says goodbye to every peer and frees the
    /// port. It gives the first error of those sends. After that this process may exit.
    ///
    /// Cancel-safe: the close goes on, and calling this again gives its result.
    pub fn close(&self) -> Request<Result<()>, M> {
        let (reply, answer) = Reply::new();
        self.0.mailbox.post_close(reply);
        Request::new(self, answer)
    }

    fn check_peer(&self, peer: u64) -> Result<()> {
        if peer != self.id() {
            return Ok(());
        }
        let message = format!("node {peer} has no endpoint to itself: use its memory directly");
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

impl<M: Threading> Clone for Mesh<M> {
    fn clone(&self) -> Self {
        Mesh(self.0.clone())
    }
}

impl<M: Threading> fmt::Debug for Mesh<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peers = self.stats().peers;
        let total = |figure: fn(&PeerStats) -> u64| peers.iter().map(figure).sum::<u64>();
        f.debug_struct("Mesh")
            .field("id", &self.id())
            .field("local_addr", &self.local_addr())
            .field("connected_peers", &self.connected_peers())
            .field("unfinished_sends", &total(|peer| peer.unfinished_sends))
            .field("unfinished_bytes", &total(|peer| peer.unfinished_bytes))
            .field("unread_messages", &total(|peer| peer.unread_messages))
            .field("unread_bytes", &total(|peer| peer.unread_bytes))
            .finish_non_exhaustive()
    }
}
