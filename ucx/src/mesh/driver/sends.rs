//! The buffers of unfinished sends. A send's buffers go back to the user once its machine has
//! ended it and UCX has released them.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task;

use crate::mesh::loan::Completer;
use crate::mesh::machine::Ticket;
use crate::mesh::mailbox::Mailbox;
use crate::mesh::send::Outgoing;
use crate::op::Transfer;
use crate::{Buffer, Error, Request, Result, Threading};

pub type Posted<M> = Request<Transfer<Vec<Box<dyn Buffer>>>, M>;

pub struct Sends<M: Threading> {
    mailbox: Arc<Mailbox<M>>,
    waiting: HashMap<Ticket, Outgoing>,
    posted: HashMap<Ticket, InFlight<M>>,
    /// Sends that have ended but whose buffers UCX may still hold, with their peers.
    returning: Vec<(u64, InFlight<M>, Result<()>)>,
}

pub struct InFlight<M: Threading> {
    pub number: u64,
    pub completer: Completer,
    /// While UCX has the buffers.
    pub request: Option<Posted<M>>,
}

impl<M: Threading> Sends<M> {
    pub fn new(mailbox: Arc<Mailbox<M>>) -> Self {
        Sends { mailbox, waiting: HashMap::new(), posted: HashMap::new(), returning: Vec::new() }
    }

    pub fn hold(&mut self, ticket: Ticket, message: Outgoing) {
        self.waiting.insert(ticket, message);
    }

    /// Hands a held message to `post`, and returns the error if UCX refuses it at once.
    pub fn post(
        &mut self,
        ticket: Ticket,
        post: impl FnOnce(Outgoing) -> InFlight<M>,
    ) -> Option<Error> {
        let mut send = post(self.waiting.remove(&ticket)?);
        let finished = send.request.take_if(|request| request.is_finished());
        self.posted.insert(ticket, send);
        finished?.wait().err().map(Error::from)
    }

    pub fn finish(&mut self, peer: u64, ticket: Ticket, result: Result<()>) {
        if let Some(message) = self.waiting.remove(&ticket) {
            self.mailbox.finish(peer, message.number, message.source.completer, result);
        } else if let Some(send) = self.posted.remove(&ticket) {
            self.returning.push((peer, send, result));
        }
    }

    /// Returns the buffers that UCX has released, and says whether no send is left.
    pub fn poll_ended(&mut self, cx: &mut task::Context<'_>) -> bool {
        let is_released = |(_, send, _): &mut (u64, InFlight<M>, Result<()>)| {
            send.request.as_mut().is_none_or(|request| Pin::new(request).poll(cx).is_ready())
        };
        for (peer, send, result) in self.returning.extract_if(.., is_released) {
            self.mailbox.finish(peer, send.number, send.completer, result);
        }
        self.waiting.is_empty() && self.posted.is_empty() && self.returning.is_empty()
    }
}
