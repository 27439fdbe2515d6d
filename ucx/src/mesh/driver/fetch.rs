//! Getting the data of one large message, which stays with its sender until it is asked for.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use crate::mesh::copy::{copy_between, gather};
use crate::mesh::loan::{Completer, Sink};
use crate::op::{Fill, FillVectored};
use crate::{AmMessage, Buffer, BufferMut, Request, Result, Threading};

/// Where a message's data is.
pub enum Origin<M: Threading> {
    /// With a peer, which has announced it by rendezvous.
    Peer(AmMessage<M>),
    /// In the buffers of a send that this node has made to itself.
    Own(Vec<Box<dyn Buffer>>),
}

/// Where the data has gone.
pub enum Fetched {
    /// Into the node's own memory.
    Staged(Vec<u8>),
    /// Into the reader's buffers, which go back when this is completed.
    InPlace(Completer),
}

/// Data that is on its way.
pub enum Fetch<M: Threading> {
    Staging(Request<Fill<Vec<u8>>, M>),
    Placing(Request<FillVectored<Box<dyn BufferMut>>, M>, Option<Completer>),
    Copied(Option<Result<Fetched>>),
}

impl<M: Threading> Origin<M> {
    /// Starts to move the data into `sink`, which has room for it, or else into new memory.
    pub fn fetch(self, sink: Option<Sink>) -> Fetch<M> {
        match (self, sink) {
            (Origin::Peer(message), None) => Fetch::Staging(message.recv_vec()),
            (Origin::Peer(message), Some(Sink { parts, completer })) => {
                Fetch::Placing(message.recv_vectored(parts), Some(completer))
            }
            (Origin::Own(sources), None) => {
                Fetch::Copied(Some(gather(&sources).map(Fetched::Staged)))
            }
            (Origin::Own(sources), Some(Sink { mut parts, completer })) => {
                let copied = copy_between(&sources, &mut parts);
                Fetch::Copied(Some(copied.map(|()| Fetched::InPlace(completer))))
            }
        }
    }
}

impl<M: Threading> Fetch<M> {
    /// As for a future, do not call this again once it is ready.
    pub fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Fetched>> {
        const ONCE: &str = "a fetch ends once";
        Poll::Ready(Ok(match self {
            Fetch::Staging(request) => Fetched::Staged(ready!(Pin::new(request).poll(cx))?),
            Fetch::Placing(request, completer) => {
                ready!(Pin::new(request).poll(cx))?;
                Fetched::InPlace(completer.take().expect(ONCE))
            }
            Fetch::Copied(result) => result.take().expect(ONCE)?,
        }))
    }
}
