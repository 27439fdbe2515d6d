//! A message's way from its link to the node's queue.
//!
//! A small message comes whole. Of a large one only the metadata comes at first, and it waits in its
//! link's fetch queue until its data is here. Only then is it an input for the peer's machine, so
//! order, credit and acknowledgement are the same for both.
//!
//! While the node's user reads with `Mesh::incoming`, a fetch is put off for the hold time. The
//! message that is next in order is then *offered*: its metadata goes into the node's queue, and the
//! reader's answer decides where the data goes.

use std::collections::VecDeque;
use std::task::{self, Poll};
use std::time::Instant;

use super::Driver;
use super::fetch::{Fetch, Fetched, Origin};
use super::timers::{CENTURY, Timer};
use crate::mesh::Message;
use crate::mesh::machine::{Cause, Input, Link};
use crate::mesh::message::{Unread, cost};
use crate::mesh::offer::Promise;
use crate::{Result, Threading};

/// All that is known of a message before its data.
pub struct Metadata {
    pub sequence: u64,
    /// Its place among all sends to this node. The first release does not say.
    pub number: Option<u64>,
    pub header: Vec<u8>,
    pub len: usize,
}

/// A whole message, as a peer's machine passes it on.
pub struct WholeMessage {
    metadata: Metadata,
    data: Fetched,
    /// If a reader has taken the message's offer.
    promise: Option<Promise>,
}

/// The large messages of one link, in order.
pub struct FetchQueue<M: Threading> {
    peer: u64,
    incarnation: u64,
    messages: VecDeque<Announced<M>>,
}

struct Announced<M: Threading> {
    metadata: Metadata,
    held_until: Instant,
    /// Until the fetch starts.
    origin: Option<Origin<M>>,
    fetch: Option<Fetch<M>>,
    /// While the message is on offer, or a reader has taken the offer.
    promise: Option<Promise>,
}

impl Metadata {
    fn bytes(&self) -> usize {
        self.header.len().saturating_add(self.len)
    }

    /// The input for a message that came with its data.
    pub fn with_data(self, link: Link, data: Vec<u8>) -> Input<WholeMessage> {
        WholeMessage { metadata: self, data: Fetched::Staged(data), promise: None }.into_input(link)
    }
}

impl WholeMessage {
    fn into_input(self, link: Link) -> Input<WholeMessage> {
        let (sequence, cost) = (self.metadata.sequence, cost(self.metadata.bytes()));
        Input::Data { link, sequence, cost, message: self }
    }
}

impl<M: Threading> Driver<M> {
    /// Puts a large message in its link's fetch queue.
    pub(super) fn announce(
        &mut self,
        peer: u64,
        link: Link,
        metadata: Metadata,
        origin: Origin<M>,
    ) {
        let Some((_, incarnation)) = self.next_due(peer, link) else {
            // As for a small message, the machine ends a link that it has not chosen.
            return self.feed(peer, Input::Failed(link, Cause::Garbled), None);
        };
        // A held send must not time out. Only our own timeout is known, so assume that peers share it.
        let hold_time = self.settings.hold_time.min(self.settings.send_timeout / 2).min(CENTURY);
        let held_until = Instant::now() + hold_time;
        let message =
            Announced { metadata, held_until, origin: Some(origin), fetch: None, promise: None };
        let fetches = self.fetch_queues.entry(link).or_insert(FetchQueue {
            peer,
            incarnation,
            messages: VecDeque::new(),
        });
        fetches.messages.push_back(message);
    }

    /// Gives up the large messages of a link that has ended.
    pub(super) fn drop_fetches(&mut self, link: Link) {
        if let Some(mut fetches) = self.fetch_queues.remove(&link) {
            fetches
                .messages
                .iter_mut()
                .for_each(|message| self.withdraw(fetches.peer, fetches.incarnation, message));
        }
    }

    /// Starts the fetches that are due, passes on those that have ended, and makes offers.
    pub(super) fn advance_fetches(&mut self, cx: &mut task::Context<'_>) {
        for link in Vec::from_iter(self.fetch_queues.keys().copied()) {
            self.start_fetches(link);
            while let Some((peer, result)) = self.take_fetched(link, cx) {
                match result {
                    Ok(whole) => self.feed(peer, whole.into_input(link), None),
                    Err(error) => {
                        self.feed(peer, Input::Failed(link, Cause::Transport), Some(error));
                    }
                }
            }
            self.offer_next(link);
        }
    }

    fn start_fetches(&mut self, link: Link) {
        let Some(mut fetches) = self.fetch_queues.remove(&link) else { return };
        let (now, is_holding) = (Instant::now(), self.mailbox.is_holding());
        for message in fetches.messages.iter_mut().filter(|message| message.origin.is_some()) {
            let sink = message.promise.as_ref().and_then(Promise::take_claim);
            let is_declined = message.promise.as_ref().is_some_and(Promise::is_declined);
            if sink.is_none() && !is_declined && is_holding && now < message.held_until {
                if !self.timers.is_set(Timer::Hold(link)) {
                    self.timers.set(Timer::Hold(link), message.held_until - now);
                }
                // The messages behind it arrived later, so their hold times have not ended either.
                break;
            }
            self.withdraw(fetches.peer, fetches.incarnation, message);
            message.fetch = message.origin.take().map(|origin| origin.fetch(sink));
        }
        self.fetch_queues.insert(link, fetches);
    }

    /// Takes a message's offer out of the queue, unless a reader has it already.
    fn withdraw(&mut self, peer: u64, incarnation: u64, message: &mut Announced<M>) {
        message.promise.take_if(|promise| {
            let mut was_queued = false;
            self.mailbox.messages.change(|queue| {
                let is_this = |unread: &Result<Unread>| {
                    matches!(unread, Ok(Unread { offer: Some(offer), .. }) if promise.is_for(offer))
                };
                was_queued = queue.iter().rposition(is_this).and_then(|i| queue.remove(i)).is_some();
            });
            was_queued
        });
        if message.promise.is_some() {
            self.continuity.entry(peer).or_default().note_header(incarnation);
        }
    }

    fn take_fetched(
        &mut self,
        link: Link,
        cx: &mut task::Context<'_>,
    ) -> Option<(u64, Result<WholeMessage>)> {
        let fetches = self.fetch_queues.get_mut(&link)?;
        let Poll::Ready(data) = fetches.messages.front_mut()?.fetch.as_mut()?.poll(cx) else {
            return None;
        };
        let (peer, Announced { metadata, promise, .. }) =
            (fetches.peer, fetches.messages.pop_front()?);
        if fetches.messages.is_empty() {
            self.fetch_queues.remove(&link);
            self.timers.cancel(Timer::Hold(link));
        }
        Some((peer, data.map(|data| WholeMessage { metadata, data, promise })))
    }

    /// Offers the first message of a fetch queue, if all that were sent before it have been delivered.
    fn offer_next(&mut self, link: Link) {
        let Some(peer) = self.fetch_queues.get(&link).map(|fetches| fetches.peer) else { return };
        let Some((sequence, incarnation)) = self.next_due(peer, link) else { return };
        let first =
            self.fetch_queues.get_mut(&link).and_then(|fetches| fetches.messages.front_mut());
        let Some(Announced { metadata, origin: Some(_), promise: place @ None, .. }) = first else {
            return;
        };
        if metadata.sequence != sequence {
            return;
        }
        let (promise, offer) = Promise::new();
        *place = Some(promise);
        let continuity = self.continuity.entry(peer).or_default();
        let follows_gap = continuity.is_gap_before(incarnation, metadata.number);
        let (header, data) = (metadata.header.clone(), Vec::new());
        let message = Message { sender: peer, incarnation, follows_gap, header, data };
        self.arrived.push(Unread {
            message,
            len: metadata.len,
            since: Instant::now(),
            offer: Some(offer),
        });
        // `withdraw` searches only the queue, so the offer must not stay in `arrived`.
        self.queue_arrived();
    }

    fn next_due(&self, peer: u64, link: Link) -> Option<(u64, u64)> {
        self.peers.get(&peer)?.machine.next_due(link)
    }

    /// Hands the user a message that its machine has let through.
    pub(super) fn deliver(&mut self, peer: u64, incarnation: u64, whole: WholeMessage) {
        let WholeMessage { metadata, data, promise } = whole;
        let bytes = metadata.bytes();
        let continuity = self.continuity.entry(peer).or_default();
        let follows_gap = continuity.advance(incarnation, metadata.number);
        if follows_gap {
            tracing::debug!(node = self.id, peer, "messages may be missing before this one");
        }
        self.mailbox.count(peer, |counters| {
            counters.messages_received += 1;
            counters.bytes_received += bytes as u64;
            counters.messages_received_in_place += u64::from(matches!(data, Fetched::InPlace(_)));
            counters.gaps += u64::from(follows_gap);
        });
        match (data, promise) {
            (Fetched::InPlace(completer), _) => completer.complete(Ok(())),
            (Fetched::Staged(data), Some(promise)) => promise.fulfil(Ok(data)),
            (Fetched::Staged(data), None) => {
                let Metadata { header, len, .. } = metadata;
                let message = Message { sender: peer, incarnation, follows_gap, header, data };
                let unread = Unread { message, len, since: Instant::now(), offer: None };
                return self.arrived.push(unread);
            }
        }
        // Its reader has it already, so it takes no room in the window.
        self.links.push_peer_input(peer, Input::Consumed(cost(bytes)));
    }

    /// Moves the messages of this batch of inputs to the queue, which wakes its readers once.
    pub(super) fn queue_arrived(&mut self) {
        if !self.arrived.is_empty() {
            self.mailbox.messages.change(|queue| queue.extend(self.arrived.drain(..).map(Ok)));
        }
    }
}
