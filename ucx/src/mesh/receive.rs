//! Receiving: whole messages, or first the header and then the data into the caller's buffers.

use std::{fmt, mem};

use super::copy::scatter;
use super::loan::{Sink, lend, only, prepare};
use super::message::Unread;
use super::offer::never_arrived;
use super::{Mesh, Message, Request};
use crate::{BufferError, BufferMut, Error, ErrorKind, Local, MemoryType, Result, Threading};

impl<M: Threading> Mesh<M> {
    /// Gives the next message from any peer. It fails only after [`close`](Self::close), once the
    /// messages that had arrived are read.
    ///
    /// If sends can fail, look at [`Message::follows_gap`] before using the data.
    ///
    /// Cancel-safe.
    pub fn recv(&self) -> Request<Result<Message>, M> {
        self.0.mailbox.set_holding(false);
        Request::message(self, |unread| unread.offer.is_none(), |_, unread| Ok(unread?.message))
    }

    /// Gives the next message if one is waiting. This does not drive the worker.
    pub fn try_recv(&self) -> Option<Message> {
        self.recv().take(None)?.ok()
    }

    /// Gives the next message's header and size, so that you can choose the buffers for its data.
    /// It reads the same queue as [`recv`](Self::recv), and fails as that does.
    ///
    /// From this call until the next `recv` or `try_recv`, the node leaves large messages' data with
    /// their senders for the [hold time](super::MeshBuilder::hold_time), so that it can go straight
    /// into your buffers.
    ///
    /// Cancel-safe.
    pub fn incoming(&self) -> Request<Result<Incoming<M>>, M> {
        self.0.mailbox.set_holding(true);
        let open = |mesh: &Mesh<M>, unread: Result<Unread>| {
            Ok(Incoming { unread: unread?, is_received: false, mesh: mesh.clone() })
        };
        Request::message(self, |_| true, open)
    }
}

/// A message whose data is yet to be received; see [`Mesh::incoming`]. It keeps its node alive.
///
/// Dropping it discards the data, and its sender sees success.
pub struct Incoming<M: Threading = Local> {
    unread: Unread,
    is_received: bool,
    mesh: Mesh<M>,
}

impl<M: Threading> Incoming<M> {
    /// The id of the node that sent it.
    pub fn sender(&self) -> u64 {
        self.unread.message.sender
    }

    /// That node's [incarnation](Mesh::incarnation).
    pub fn incarnation(&self) -> u64 {
        self.unread.message.incarnation
    }

    /// Whether messages may be missing before this one; see [`Message::follows_gap`].
    pub fn follows_gap(&self) -> bool {
        self.unread.message.follows_gap
    }

    /// The header, which is empty if the sender gave none.
    pub fn header(&self) -> &[u8] {
        &self.unread.message.header
    }

    /// The size of the data in bytes.
    pub fn len(&self) -> usize {
        self.unread.len
    }

    /// Whether the data's size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Receives the data into `buffer`'s space, and gives the buffer back either way.
    ///
    /// | Error | Cause | The message |
    /// |---|---|---|
    /// | [`Truncated`](ErrorKind::Truncated) | The space is too small | Stays: call again |
    /// | [`Unsupported`](ErrorKind::Unsupported) | A device buffer lacks [`write_from_host`](BufferMut::write_from_host) | Stays |
    /// | [`InvalidInput`](ErrorKind::InvalidInput) | The data was already received | |
    /// | [`PeerLost`](ErrorKind::PeerLost) | The connection ended with the data still at the sender | Is lost, and its send fails |
    ///
    /// Cancel-safe through `&mut`. Dropping the request loses the buffer, and the data with it.
    pub fn recv<B: BufferMut>(&mut self, buffer: B) -> Request<Result<B, BufferError<B>>, M> {
        self.recv_packed(vec![buffer], only)
    }

    /// As [`recv`](Self::recv), filling the whole space of each buffer in turn. The space of a `Vec`
    /// or a [`Typed`](crate::Typed) is its capacity, so make each column's exactly its size.
    ///
    /// Cancel-safe through `&mut`.
    pub fn recv_vectored<B: BufferMut>(
        &mut self,
        buffers: Vec<B>,
    ) -> Request<Result<Vec<B>, BufferError<Vec<B>>>, M> {
        self.recv_packed(buffers, |buffers| buffers)
    }

    fn recv_packed<B: BufferMut, T: Send + 'static>(
        &mut self,
        mut buffers: Vec<B>,
        pack: fn(Vec<B>) -> T,
    ) -> Request<Result<T, BufferError<T>>, M> {
        let checked = self.check(&mut buffers);
        let (sink, returned) = lend(buffers, pack, |lent| Box::new(lent) as _, never_arrived);
        match checked {
            Ok(()) => self.fill(sink),
            Err(error) => sink.completer.complete(Err(error)),
        }
        Request::new(&self.mesh, returned)
    }

    fn check(&self, buffers: &mut [impl BufferMut]) -> Result<()> {
        if self.is_received {
            let message = "this message's data was already received: call Mesh::incoming again";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let (len, space) = (self.len(), buffers.iter_mut().map(|b| b.space().len()).sum::<usize>());
        if len > space {
            let message = format!(
                "a message of {len} bytes does not fit a space of {space}: receive it again with a \
                 larger one (a `Vec` offers its capacity)"
            );
            return Err(Error::new(ErrorKind::Truncated, message));
        }
        if prepare(buffers, self.mesh.worker().context())? == MemoryType::Host {
            return Ok(());
        }
        // The data may come by way of the node's own memory. A buffer that cannot take it from
        // there must be refused now, while the message can still stay.
        buffers.iter_mut().try_for_each(|buffer| buffer.write_from_host(0, &[]))
    }

    fn fill(&mut self, mut sink: Sink) {
        if let Some(offer) = self.unread.offer.take() {
            self.is_received = true;
            offer.claim(sink);
            return self.mesh.0.mailbox.wake_driver();
        }
        let data = &mut self.unread.message.data;
        let result = scatter(data, &mut sink.parts);
        if result.is_ok() {
            self.is_received = true;
            drop(mem::take(data));
        }
        sink.completer.complete(result);
    }
}

impl<M: Threading> Drop for Incoming<M> {
    fn drop(&mut self) {
        // The sender's later messages wait behind this one.
        if let Some(offer) = self.unread.offer.take() {
            offer.decline();
            self.mesh.0.mailbox.wake_driver();
        }
    }
}

impl<M: Threading> fmt::Debug for Incoming<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unread.message.debug("Incoming", self.len(), f)
    }
}
