//! Order, acknowledgement and credit for the messages on one connection.
//!
//! UCX lets a small message overtake a large one, and buffers whatever arrives. So messages are
//! numbered, and a sender posts only while the total cost that it has posted is below the credit
//! that the receiver has granted. One message may overshoot, so that any size can pass.

use std::collections::{BTreeMap, VecDeque};

use super::links::Chosen;
use super::{Action, Cause, Gauges, Link, SILENT_TICKS, Ticket};
use crate::mesh::frame::Frame;

/// Both directions of the chosen link.
#[derive(Clone, Debug, Hash)]
pub struct Flow<R> {
    on: Chosen,
    /// Whether the peer has shown that it too has chosen this link.
    open: bool,
    silent_ticks: u32,
    /// Whether the peer has offered to take numbers and headers.
    pub takes_numbered: bool,

    unacknowledged: VecDeque<Ticket>,
    acknowledged: u64,
    posted_cost: u64,
    credit: u64,

    received: u64,
    received_cost: u64,
    early: BTreeMap<u64, (u64, R)>,
    /// The count and the credit in our last `Ack`.
    told: Option<(u64, u64)>,
}

impl<R> Flow<R> {
    pub fn new(on: Chosen) -> Self {
        Flow {
            on,
            open: false,
            silent_ticks: 0,
            takes_numbered: false,
            unacknowledged: VecDeque::new(),
            acknowledged: 0,
            posted_cost: 0,
            credit: 0,
            received: 0,
            received_cost: 0,
            early: BTreeMap::new(),
            told: None,
        }
    }

    pub fn link(&self) -> Link {
        self.on.link
    }

    pub fn has_credit(&self) -> bool {
        self.posted_cost < self.credit
    }

    /// The sequence number of the next message to deliver, and the incarnation that sends it.
    pub fn next_due(&self) -> (u64, u64) {
        (self.received, self.on.incarnation)
    }

    pub fn gauges(&self) -> Gauges {
        Gauges {
            is_open: self.open,
            unacknowledged: self.unacknowledged.len(),
            credit: self.credit.saturating_sub(self.posted_cost),
            // The second tick sends the first ping, which has until the third to be answered.
            unanswered_pings: self.silent_ticks.saturating_sub(2),
        }
    }

    pub fn carries(&self, ticket: Ticket) -> bool {
        self.unacknowledged.contains(&ticket)
    }

    pub fn post(&mut self, ticket: Ticket, cost: u64, out: &mut Vec<Action<R>>) {
        let sequence = self.acknowledged + self.unacknowledged.len() as u64;
        self.unacknowledged.push_back(ticket);
        self.posted_cost += cost;
        let is_numbered = self.takes_numbered;
        out.push(Action::Post { link: self.on.link, sequence, ticket, is_numbered });
    }

    /// Takes in an `Ack`, and says whether it made sense.
    pub fn acknowledged(&mut self, received: u64, credit: u64, out: &mut Vec<Action<R>>) -> bool {
        let newly = received.checked_sub(self.acknowledged);
        let Some(newly) = newly.filter(|&n| n <= self.unacknowledged.len() as u64) else {
            return false;
        };
        self.open(out);
        (self.acknowledged, self.credit) = (received, credit);
        let arrived = self.unacknowledged.drain(..newly as usize);
        out.extend(arrived.map(|ticket| Action::Finish(ticket, Ok(()))));
        true
    }

    /// Takes in a message. Returns the cost of what it let through, or `None` for a repeat.
    pub fn receive(
        &mut self,
        sequence: u64,
        cost: u64,
        message: R,
        out: &mut Vec<Action<R>>,
    ) -> Option<u64> {
        if sequence < self.received || self.early.insert(sequence, (cost, message)).is_some() {
            return None;
        }
        self.heard();
        self.open(out);
        let before = self.received_cost;
        while let Some((cost, message)) = self.early.remove(&self.received) {
            self.received += 1;
            self.received_cost += cost;
            out.push(Action::Deliver { incarnation: self.on.incarnation, message });
        }
        Some(self.received_cost - before)
    }

    /// Sends an `Ack` if messages have arrived, or a quarter of the window has come free.
    pub fn acknowledge(&mut self, window: u64, unread_cost: u64, out: &mut Vec<Action<R>>) {
        let credit = self.received_cost.saturating_add(window).saturating_sub(unread_cost);
        let is_news = |(received, granted)| {
            received != self.received || credit.saturating_sub(granted) >= window.div_ceil(4)
        };
        if self.told.is_none_or(is_news) {
            self.told = Some((self.received, credit));
            out.push(Action::Say(self.on.link, Frame::Ack { received: self.received, credit }));
        }
    }

    pub fn heard(&mut self) {
        self.silent_ticks = 0;
    }

    /// Pings a quiet peer, and returns the link once it has been silent for too long.
    ///
    /// Ticks are counted rather than time, so that a pause of this node does not time the peer out.
    pub fn tick(&mut self, out: &mut Vec<Action<R>>) -> Option<Link> {
        self.silent_ticks += 1;
        if (2..=SILENT_TICKS).contains(&self.silent_ticks) {
            out.push(Action::Say(self.on.link, Frame::Ping { nonce: 0 }));
        }
        (self.silent_ticks > SILENT_TICKS).then_some(self.on.link)
    }

    /// Fails the messages in flight, and says whether the connection had opened.
    pub fn end(self, cause: Cause, out: &mut Vec<Action<R>>) -> bool {
        if self.open {
            out.push(Action::Lost { incarnation: self.on.incarnation, cause });
        }
        out.extend(self.unacknowledged.iter().map(|&ticket| Action::Finish(ticket, Err(cause))));
        self.open
    }

    fn open(&mut self, out: &mut Vec<Action<R>>) {
        if !std::mem::replace(&mut self.open, true) {
            out.push(Action::Connected { link: self.on.link, incarnation: self.on.incarnation });
        }
    }
}
