//! Every decision that a node makes about one peer, with no I/O and no clock.
//!
//! The caller feeds [`Input`]s to a [`Machine`] and carries out the [`Action`]s that it answers
//! with. Read those two enums and [`Machine::step`] first.
//!
//! `links` chooses the pair's one connection, and `flow` orders and paces the messages on it.
//! `gaps` notices missing messages; the caller keeps its state for longer than a machine's.
//! `explore` is the test that visits every state that two machines can reach.

#[cfg(test)]
mod explore;
mod flow;
mod gaps;
mod links;

use std::collections::VecDeque;

use super::frame::{Frame, Reason};
use flow::Flow;
pub use gaps::Continuity;
use links::Links;

/// A connection, or an attempt at one. The caller picks the numbers, from 1, and reuses none.
pub type Link = u64;
/// A message to send. The caller picks the numbers.
pub type Ticket = u64;

/// How many [`Input::Tick`]s in a row a peer may stay silent for.
pub const SILENT_TICKS: u32 = 4;

/// Something that happened. `R` is a received message.
#[derive(Debug)]
pub enum Input<R> {
    /// The user has a message for the peer.
    Send { ticket: Ticket, cost: u64, has_header: bool },
    /// Whether the user waits for a connection, apart from any message.
    Wanted(bool),
    /// The user has taken a message of this cost from the peer.
    Consumed(u64),
    /// A message's time is up, which also fails those behind it. If it is already posted, that ends
    /// its connection.
    Expired(Ticket),
    /// The user ends everything that concerns the peer.
    Disconnect,
    /// The caller dials the peer, as [`Machine::should_dial`] told it to.
    Dialling(Link),
    /// Instead of dialling itself, the node has made a link that returns every frame sent on it.
    Looped(Link),
    /// The peer's listener has accepted our dial.
    Answered(Link),
    /// Our listener has a request with the peer's client id.
    Request(Link),
    /// The peer has offered to take `Numbered` frames on this link.
    TakesNumbered(Link),
    /// A frame that carries no message has arrived.
    Frame(Link, Frame),
    /// The whole of a message has arrived.
    Data { link: Link, sequence: u64, cost: u64, message: R },
    /// A link is of no more use, for a cause that the caller has seen.
    Failed(Link, Cause),
    /// A link has used up the time allowed for setting it up.
    Overdue(Link),
    /// A dial went to an address that the peer no longer has.
    Abandon(Link),
    /// The grace that [`Action::Grace`] began is over.
    GraceOver(Link),
    /// The pause that [`Action::Rest`] began is over.
    Rested,
    /// The heartbeat's period has passed.
    Tick,
}

/// Something to do.
#[derive(Debug)]
pub enum Action<R> {
    /// Accept a request.
    Accept(Link),
    /// Reject a request, and forget the link.
    Reject(Link),
    /// Send a frame.
    Say(Link, Frame),
    /// Abort a link, and forget it.
    Abort(Link),
    /// Say `Bye`, close the link gracefully, and forget it.
    Leave(Link, Reason),
    /// Begin this link's grace, or begin it again.
    Grace(Link),
    /// Begin the pause before the next dial. An attempt or a connection has ended for this cause.
    Rest(Cause),
    /// Send a message, as a `Numbered` frame or else as `Data`.
    Post { link: Link, sequence: u64, ticket: Ticket, is_numbered: bool },
    /// A send has ended: the peer has the message, or it has failed.
    Finish(Ticket, Result<(), Cause>),
    /// Give a message to the user.
    Deliver { incarnation: u64, message: R },
    /// Report that both ends have agreed on this link.
    Connected { link: Link, incarnation: u64 },
    /// Report the end of what `Connected` reported.
    Lost { incarnation: u64, cause: Cause },
    /// Report that a caller with the peer's id is about to be turned away.
    TurnedAway(Link, Reason),
}

/// Why a link or a send has ended.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Cause {
    /// UCX refused, rejected or lost the link.
    Transport,
    /// UCX cannot use the peer's address.
    Unusable,
    /// The peer broke the protocol.
    Garbled,
    /// The link was not set up in time.
    Overdue,
    /// The peer stopped answering heartbeats.
    Silent,
    /// A posted message was not acknowledged in time.
    Stalled,
    /// The message, or one before it, waited too long for a connection or for credit.
    Expired,
    /// The message, or one before it, has a header, which the peer cannot take.
    NoHeaders,
    /// The peer dialled again, and its old connection did not answer.
    Replaced,
    /// Our user asked for it.
    Disconnected,
    /// The peer said so.
    Bye(Reason),
}

impl Cause {
    /// Whether dialling again cannot help until someone changes the set-up.
    pub fn is_final(self) -> bool {
        use Reason::{DuplicateId, Garbled, WrongNode};
        matches!(
            self,
            Cause::Unusable | Cause::Garbled | Cause::Bye(DuplicateId | Garbled | WrongNode { .. })
        )
    }
}

/// How the chosen link stands, for statistics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    pub is_open: bool,
    pub unacknowledged: usize,
    pub credit: u64,
    pub unanswered_pings: u32,
}

/// A message that is not yet posted.
#[derive(Clone, Copy, Debug, Hash)]
struct Waiting {
    ticket: Ticket,
    cost: u64,
    has_header: bool,
}

/// What a node knows about one peer.
#[derive(Clone, Debug, Hash)]
pub struct Machine<R> {
    links: Links,
    /// The traffic on the chosen link. There is one exactly while `links` has chosen.
    flow: Option<Flow<R>>,
    waiting: VecDeque<Waiting>,
    wanted: bool,
    window: u64,
    /// Counted across connections, so that reconnecting earns a sender no more room.
    unread_cost: u64,
}

impl<R> Machine<R> {
    /// The state of node `id` towards `peer`, which may have `window` of cost unread here.
    pub fn new(id: u64, incarnation: u64, peer: u64, window: u64) -> Self {
        Machine {
            links: Links::new(id, incarnation, peer),
            flow: None,
            waiting: VecDeque::new(),
            wanted: false,
            window,
            unread_cost: 0,
        }
    }

    /// Whether the caller should dial the peer now.
    pub fn should_dial(&self) -> bool {
        (self.wanted || !self.waiting.is_empty()) && self.links.is_idle()
    }

    /// Whether there is a link that needs [`Input::Tick`]s.
    pub fn has_chosen(&self) -> bool {
        self.flow.is_some()
    }

    /// Whether a new machine would behave just as this one.
    pub fn is_blank(&self) -> bool {
        self.links.is_idle() && !self.should_dial() && self.unread_cost == 0
    }

    /// If `link` is the chosen one, the sequence number of the next message to deliver, and the
    /// incarnation that sends it.
    pub fn next_due(&self, link: Link) -> Option<(u64, u64)> {
        self.flow.as_ref().filter(|flow| flow.link() == link).map(Flow::next_due)
    }

    /// How the chosen link stands.
    pub fn gauges(&self) -> Gauges {
        self.flow.as_ref().map(Flow::gauges).unwrap_or_default()
    }

    /// Takes in one input, and appends what to do about it.
    pub fn step(&mut self, input: Input<R>, out: &mut Vec<Action<R>>) {
        let ended = match input {
            Input::Send { ticket, cost, has_header } => {
                self.waiting.push_back(Waiting { ticket, cost, has_header });
                None
            }
            Input::TakesNumbered(link) => {
                self.flow_on(link).into_iter().for_each(|flow| flow.takes_numbered = true);
                None
            }
            Input::Wanted(wanted) => {
                self.wanted = wanted;
                None
            }
            Input::Consumed(cost) => {
                self.unread_cost -= cost;
                None
            }
            Input::Expired(ticket) => self.expire(ticket, out),
            Input::Disconnect => {
                self.acknowledge(out);
                self.links.disconnect(out)
            }
            Input::Frame(link, frame) => self.hear(link, frame, out),
            Input::Data { link, sequence, cost, message } => match self.flow_on(link) {
                Some(flow) => match flow.receive(sequence, cost, message, out) {
                    Some(delivered_cost) => {
                        self.unread_cost += delivered_cost;
                        None
                    }
                    None => self.links.end(link, Cause::Garbled, out),
                },
                None => self.links.end(link, Cause::Garbled, out),
            },
            Input::Failed(link, cause) => self.links.end(link, cause, out),
            Input::Tick => {
                let silent = self.flow.as_mut().and_then(|flow| flow.tick(out));
                silent.and_then(|link| self.links.end(link, Cause::Silent, out))
            }
            other => self.links.step(other, out),
        };
        if let Some(cause) = ended {
            // A connection that never opened has carried nothing, so messages can wait for the next.
            let was_open = self.flow.take().is_some_and(|flow| flow.end(cause, out));
            if was_open || cause.is_final() || cause == Cause::Disconnected {
                self.fail_waiting(0, cause, out);
            }
        }
        self.links.settle(out);
        if self.flow.is_none() {
            self.flow = self.links.chosen().map(Flow::new);
        }
        self.post(out);
    }

    /// Tells the peer what has arrived and how much it may send. Call it after each batch of inputs.
    pub fn acknowledge(&mut self, out: &mut Vec<Action<R>>) {
        if let Some(flow) = &mut self.flow {
            flow.acknowledge(self.window, self.unread_cost, out);
        }
    }

    fn flow_on(&mut self, link: Link) -> Option<&mut Flow<R>> {
        self.flow.as_mut().filter(|flow| flow.link() == link)
    }

    fn hear(&mut self, link: Link, frame: Frame, out: &mut Vec<Action<R>>) -> Option<Cause> {
        if let Some(flow) = self.flow_on(link) {
            flow.heard();
            if let Frame::Ack { received, credit } = frame
                && flow.acknowledged(received, credit, out)
            {
                return None;
            }
        }
        self.links.hear(link, frame, out)
    }

    fn expire(&mut self, ticket: Ticket, out: &mut Vec<Action<R>>) -> Option<Cause> {
        if let Some(index) = self.waiting.iter().position(|waiting| waiting.ticket == ticket) {
            self.fail_waiting(index, Cause::Expired, out);
            return None;
        }
        // UCX cannot cancel a send: only the end of the connection brings the buffer back.
        let link = self.flow.as_ref().filter(|flow| flow.carries(ticket))?.link();
        self.links.end(link, Cause::Stalled, out)
    }

    /// Fails the waiting message at `index` and all behind it, which must not overtake it.
    fn fail_waiting(&mut self, index: usize, cause: Cause, out: &mut Vec<Action<R>>) {
        let failed = self.waiting.drain(index..);
        out.extend(failed.map(|waiting| Action::Finish(waiting.ticket, Err(cause))));
    }

    fn post(&mut self, out: &mut Vec<Action<R>>) {
        while let Some(flow) = self.flow.as_mut().filter(|flow| flow.has_credit())
            && let Some(&Waiting { ticket, cost, has_header }) = self.waiting.front()
        {
            if has_header && !flow.takes_numbered {
                return self.fail_waiting(0, Cause::NoHeaders, out);
            }
            self.waiting.pop_front();
            flow.post(ticket, cost, out);
        }
    }
}
