//! The buffers of unfinished sends. One goes back when its machine has a verdict and UCX has let go.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use crate::mesh::machine::Ticket;
use crate::mesh::mailbox::Mailbox;
use crate::mesh::outgoing::Outgoing;
use crate::op::Transfer;
use crate::{BufferError, Error, Request, Result, Threading};

type Posted<M> = Request<Transfer<Outgoing>, M>;

pub struct Sends<M: Threading> {
    mailbox: Arc<Mailbox<M>>,
    with_us: HashMap<Ticket, Outgoing>,
    with_ucx: HashMap<Ticket, Posted<M>>,
    /// Sends that have their verdict, with their peers.
    returning: Vec<(u64, Posted<M>, Result<()>)>,
}

impl<M: Threading> Sends<M> {
    pub fn new(mailbox: Arc<Mailbox<M>>) -> Self {
        Sends { mailbox, with_us: HashMap::new(), with_ucx: HashMap::new(), returning: Vec::new() }
    }

    pub fn hold(&mut self, ticket: Ticket, message: Outgoing) {
        self.with_us.insert(ticket, message);
    }

    /// Hands a held message to UCX, and returns the error if that refuses it at once.
    pub fn post(
        &mut self,
        ticket: Ticket,
        post: impl FnOnce(Outgoing) -> Posted<M>,
    ) -> Option<Error> {
        let mut request = post(self.with_us.remove(&ticket)?);
        if !request.is_finished() {
            self.with_ucx.insert(ticket, request);
            return None;
        }
        let result = request.wait();
        let error = result.as_ref().err().map(|failed| failed.error().clone());
        self.hold(ticket, result.unwrap_or_else(BufferError::into_buffer));
        error
    }

    pub fn finish(&mut self, peer: u64, ticket: Ticket, verdict: Result<()>) {
        if let Some(message) = self.with_us.remove(&ticket) {
            self.mailbox.finish(peer, message, verdict);
        } else if let Some(request) = self.with_ucx.remove(&ticket) {
            self.returning.push((peer, request, verdict));
        }
    }

    /// Gives back what UCX has let go of, and says whether no send is left.
    pub fn have_ended(&mut self, cx: &mut task::Context<'_>) -> bool {
        self.returning.retain_mut(|(peer, request, verdict)| {
            let Poll::Ready(result) = Pin::new(request).poll(cx) else { return true };
            let message = result.unwrap_or_else(BufferError::into_buffer);
            self.mailbox.finish(*peer, message, verdict.clone());
            false
        });
        self.with_us.is_empty() && self.with_ucx.is_empty() && self.returning.is_empty()
    }
}
