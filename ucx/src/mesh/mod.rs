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

mod builder;
mod driver;
mod event;
mod frame;
mod machine;
mod mailbox;
mod outgoing;
mod queue;
mod request;

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

pub use builder::MeshBuilder;
pub use event::{Event, Message};
pub use request::Request;

use self::mailbox::{Command, Mailbox};
use self::outgoing::Outgoing;
use self::queue::{Queue, Reply};
use crate::{
    Buffer, BufferError, Endpoint, Error, ErrorKind, Local, Result, Task, Threading, Worker,
};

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
    /// list. A peer that has dialled this node needs no address while its connection lasts.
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
            self.0.mailbox.post(Command::Locate(peer, addresses));
        }
        Ok(())
    }

    /// [Disconnects](Self::disconnect) from `peer` and forgets its address. It may still dial us.
    pub fn remove_peer(&self, peer: u64) {
        self.disconnect(peer);
        self.0.mailbox.post(Command::Locate(peer, Vec::new()));
    }

    /// Ends the connection to `peer`. Unfinished sends and RMA in both directions fail, and the
    /// next use dials again.
    pub fn disconnect(&self, peer: u64) {
        self.0.mailbox.post(Command::Disconnect(peer));
    }

    /// Sends `buffer`'s contents to `peer`, connecting first if need be. It succeeds, and gives the
    /// buffer back, once the message is in the peer's queue.
    ///
    /// A peer gets messages in the order of these calls, so there is no need to wait for one send
    /// before making the next. A loss fails all of the peer's unfinished sends.
    ///
    /// | Error | Cause | Has it arrived? |
    /// |---|---|---|
    /// | [`Exhausted`](ErrorKind::Exhausted) | The [send limit](MeshBuilder::send_limit) is reached | No |
    /// | [`TimedOut`](ErrorKind::TimedOut) | No connection, or no room at the peer, within the [send timeout](MeshBuilder::send_timeout) | No |
    /// | [`Unreachable`](ErrorKind::Unreachable) | The peer has no address and no connection | No |
    /// | [`InvalidInput`](ErrorKind::InvalidInput) | `peer` is this node | No |
    /// | [`Config`](ErrorKind::Config) | The address leads to another node, or is of the wrong IP version | No |
    /// | [`InUse`](ErrorKind::InUse) | Another live node has this node's id | Perhaps |
    /// | [`InvalidData`](ErrorKind::InvalidData) | The peer speaks another mesh format | Perhaps |
    /// | [`PeerLost`](ErrorKind::PeerLost), [`Closed`](ErrorKind::Closed) | The connection ended | Perhaps |
    ///
    /// Dropping the future does not stop the send, and loses only its result.
    pub fn send<B: Buffer>(&self, peer: u64, buffer: B) -> Request<Result<B, BufferError<B>>, M> {
        let checked = self.check_peer(peer).and_then(|()| {
            self.worker().context().require_memory_type(buffer.memory_type())?;
            buffer.prepare()
        });
        let reply = Arc::<Queue<_>>::default();
        let message = Outgoing::new(buffer, reply.clone());
        match checked {
            Ok(()) => self.0.mailbox.post_message(peer, message),
            Err(error) => message.finish(Err(error)),
        }
        Request::new(self, reply)
    }

    /// Gives the next message from any peer. It fails only after [`close`](Self::close), once the
    /// messages that had arrived are read.
    ///
    /// Cancel-safe.
    pub fn recv(&self) -> Request<Result<Message>, M> {
        Request::new(self, self.0.mailbox.messages.clone()).on_take(|message, mailbox| {
            message.iter().for_each(|message| mailbox.note_read(message));
        })
    }

    /// Gives the next message if one is waiting. This does not drive the worker.
    pub fn try_recv(&self) -> Option<Message> {
        self.recv().take(None)?.ok()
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
    /// can fail as a [`send`](Self::send) does.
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

    /// The ids of the peers that are connected now, in ascending order.
    pub fn connected_peers(&self) -> Vec<u64> {
        self.0.mailbox.connected_peers()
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
        let message = format!("node {peer} cannot connect to itself: handle its own share locally");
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
        f.debug_struct("Mesh")
            .field("id", &self.id())
            .field("local_addr", &self.local_addr())
            .field("connected_peers", &self.connected_peers())
            .finish_non_exhaustive()
    }
}
