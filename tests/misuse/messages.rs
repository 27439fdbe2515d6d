//! Tagged and active messages. Each has an id, which decides its bytes.

use std::any::Any;
use std::mem;

use ucx::{
    AmEnvelope, AmMessage, BufferError, Error, ErrorKind, Inbox, Protocol, Received, TagFilter,
    TagMessage,
};

use crate::buffer::{LARGEST, Tracked, contents, joined};
use crate::connections::State;
use crate::operation::{Due, Stake};
use crate::program::{Program, boxed};
use crate::temper::discard;
use crate::world::{Kind, World};

/// A tag is the program's number, one of two channels, and the message's id.
const CHANNEL_SHIFT: u32 = 31;
const NUMBER_SHIFT: u32 = 32;

#[derive(Debug)]
struct Message {
    from: usize,
    len: usize,
    /// `None` for an active message.
    channel: Option<u64>,
    is_refused: bool,
    has_arrived: bool,
}

/// A receive that was posted with a buffer, and so has a place in UCX's order of matching.
#[derive(Clone, Copy)]
struct Posting {
    place: u64,
    channel: Option<u64>,
}

enum Held<M: Kind> {
    Tagged(TagMessage<M>),
    Active(AmMessage<M>),
}

pub struct Mail<M: Kind> {
    messages: Vec<Message>,
    inboxes: [Option<Inbox<M>>; 2],
    /// Messages that wait for a buffer, with their ids.
    held: Vec<(usize, Held<M>)>,
    matches: Vec<(Posting, usize)>,
    /// How many tagged messages each side may have lost to receives that gave no result.
    excused: [usize; 2],
}

impl<M: Kind> Mail<M> {
    pub fn has_inbox(&self, side: usize) -> bool {
        self.inboxes[side].is_some()
    }

    pub fn new(world: &World<M>, number: u64) -> Self {
        let inboxes = world.sides.each_ref().map(|side| side.worker.am_inbox(number as u16));
        Mail {
            messages: Vec::new(),
            inboxes: inboxes.map(|inbox| Some(inbox.unwrap())),
            held: Vec::new(),
            matches: Vec::new(),
            excused: [0; 2],
        }
    }

    pub fn excuse_loss(&mut self, side: usize) {
        self.excused[side] += 1;
    }

    pub fn take_objects(&mut self) -> impl Iterator<Item = Box<dyn Any>> {
        mem::take(&mut self.inboxes).map(boxed).into_iter().chain(self.held.drain(..).map(boxed))
    }
}

fn body(id: usize, len: usize) -> &'static [u8] {
    contents(id * 61, len)
}

/// An active message's header: its id, and then bytes that depend on it.
fn header(id: usize) -> Vec<u8> {
    [&[id as u8], contents(id, id * 37 % 200)].concat()
}

/// Splits a transfer's result into its buffers and its error.
pub fn split<B>(result: Result<B, BufferError<B>>) -> (B, Option<Error>) {
    match result.map_err(BufferError::into_parts) {
        Ok(buffers) => (buffers, None),
        Err((error, buffers)) => (buffers, Some(error)),
    }
}

impl<M: Kind> Program<M> {
    fn compose(&mut self, from: usize, channel: Option<u64>) -> (usize, &'static [u8]) {
        let (id, len) = (self.mail.messages.len(), self.size());
        let is_refused = self.ends[from].state != State::Open;
        self.mail.messages.push(Message { from, len, channel, is_refused, has_arrived: false });
        self.count(from, if channel.is_some() { "tag_sends" } else { "am_sends" }, len);
        self.trace(format_args!("message {id} is {:?}", self.mail.messages[id]));
        (id, body(id, len))
    }

    /// The check of a send's result.
    pub fn sent<B>(
        &self,
        end: usize,
    ) -> impl FnOnce(&mut Self, Result<B, BufferError<B>>) + use<M, B> {
        let verdict = self.verdict(end);
        move |program, result| {
            let (buffers, error) = split(result);
            discard(buffers);
            verdict(program, error.as_ref());
        }
    }

    pub fn send_tagged(&mut self, end: usize) {
        let (endpoint, channel, due) = (self.endpoint(end), self.rng.u64(..2), Due::OnEnd(end));
        let (id, bytes) = self.compose(end, Some(channel));
        let tag = self.number << NUMBER_SHIFT | channel << CHANNEL_SHIFT | id as u64;
        match self.rng.u8(..10) {
            0 | 1 => {
                let send = endpoint.tag_send_sync(tag, self.filled(bytes));
                self.track("tag_send_sync", due, send, self.sent(end));
            }
            2 | 3 => {
                let send = endpoint.tag_send_vectored(tag, self.filled_parts(bytes));
                self.track("tag_send_vectored", due, send, self.sent(end));
            }
            4 => {
                let send = endpoint.tag_send(tag, self.filled(bytes));
                self.first_unowned_buffer += 1;
                self.objects.push(boxed(M::finish_in_task(endpoint.worker(), send)));
            }
            5 if bytes.len() < 100 && self.can_block(end) => {
                let sent = endpoint.tag_send_blocking(tag, bytes);
                self.verdict(end)(self, sent.as_ref().err());
            }
            _ => {
                let send = endpoint.tag_send(tag, self.filled(bytes));
                self.track("tag_send", due, send, self.sent(end));
            }
        }
    }

    /// Whether a call on `end` that has no deadline must return.
    pub fn can_block(&self, end: usize) -> bool {
        M::RUNS_BY_ITSELF && self.ends[end].state == State::Open && self.is_sound(end)
    }

    fn filter(&self, channel: Option<u64>) -> TagFilter {
        let lowest = if channel.is_some() { CHANNEL_SHIFT } else { NUMBER_SHIFT };
        let tag = self.number << NUMBER_SHIFT | channel.unwrap_or(0) << CHANNEL_SHIFT;
        TagFilter::masked(tag, u64::MAX << lowest)
    }

    pub fn receive_tagged(&mut self, end: usize) {
        let (endpoint, side) = (self.endpoint(end), end % 2);
        let channel = Some(self.rng.u64(..3)).filter(|&channel| channel < 2);
        let (worker, filter, due) = (endpoint.worker(), self.filter(channel), Due::Waiting(side));
        let posting = Posting { place: self.world.operations, channel };
        let room = if self.rng.u8(..5) == 0 { self.size() } else { 100_000 };
        let check = move |end: Option<usize>| {
            move |program: &mut Self, result: Result<Received<Tracked>, BufferError<Tracked>>| {
                match &result {
                    Ok(message) => {
                        assert_eq!(message.len, message.buffer.bytes.len());
                        program.matched(side, posting, message.tag, &message.buffer.bytes);
                    }
                    Err(error) => program.receive_failed(side, end, room, error.error()),
                }
                discard(result);
            }
        };
        let record = match self.rng.u8(..8) {
            0 | 1 => return self.probe(side, filter),
            2 => {
                self.track("tag_recv_vec", due, worker.tag_recv_vec(filter), move |program, got| {
                    match got {
                        Ok(Received { tag, buffer, .. }) => {
                            let id = program.arrived_tagged(side, tag, buffer.len());
                            assert!(
                                buffer == body(id, buffer.len()),
                                "message {id} has wrong bytes"
                            );
                        }
                        Err(error) => program.receive_failed(side, None, LARGEST, &error),
                    }
                })
            }
            3 => {
                let first = self.rng.usize(..=room.min(6000));
                let parts = vec![self.space(first), self.space(0), self.space(room - first)];
                let receive = worker.tag_recv_vectored(filter, parts);
                self.track("tag_recv_vectored", due, receive, move |program, result| {
                    match &result {
                        Ok(got) => program.matched(side, posting, got.tag, &joined(&got.buffer)),
                        Err(error) => program.receive_failed(side, None, room, error.error()),
                    }
                    discard(result);
                })
            }
            4 | 5 => {
                let receive = endpoint.tag_recv(filter, self.space(room));
                self.track("Endpoint::tag_recv", due, receive, check(Some(end)))
            }
            _ => {
                let receive = worker.tag_recv(filter, self.space(room));
                self.track("tag_recv", due, receive, check(None))
            }
        };
        record.stake = Stake::Message(side);
    }

    fn probe(&mut self, side: usize, filter: TagFilter) {
        let probe = self.world.sides[side].worker.tag_probe(filter);
        self.track("tag_probe", Due::Waiting(side), probe, move |program, result| match result {
            Ok(message) => {
                let id = program.arrived_tagged(side, message.info().tag, message.info().len);
                program.mail.held.push((id, Held::Tagged(message)));
            }
            Err(error) => assert!(program.was_cancelled(&error), "{error:?}"),
        });
    }

    fn receive_failed(&mut self, side: usize, end: Option<usize>, room: usize, error: &Error) {
        let has_ended = |end| self.has_ended(end);
        let is_too_long = |message: &Message| message.from % 2 != side && message.len > room;
        if error.kind() == ErrorKind::Truncated {
            assert!(self.mail.messages.iter().any(is_too_long), "{error:?}");
        } else if self.are_senders_sound(side) {
            // Then no message is lost either.
            return assert!(self.was_cancelled(error) || end.is_some_and(has_ended), "{error:?}");
        }
        self.mail.excuse_loss(side);
    }

    fn arrived(&mut self, side: usize, id: usize, len: usize, channel: Option<u64>) {
        let message = &mut self.mail.messages[id];
        assert_eq!((message.from % 2, message.len, message.channel), (side ^ 1, len, channel));
        assert!(!message.is_refused, "message {id} was refused, but has arrived");
        assert!(!mem::replace(&mut message.has_arrived, true), "message {id} has arrived twice");
    }

    fn arrived_tagged(&mut self, side: usize, tag: u64, len: usize) -> usize {
        assert_eq!(tag >> NUMBER_SHIFT, self.number);
        let id = tag as usize & ((1 << CHANNEL_SHIFT) - 1);
        self.arrived(side, id, len, Some(tag >> CHANNEL_SHIFT & 1));
        id
    }

    fn matched(&mut self, side: usize, posting: Posting, tag: u64, bytes: &[u8]) {
        let id = self.arrived_tagged(side, tag, bytes.len());
        assert!(bytes == body(id, bytes.len()), "message {id} has wrong bytes");
        self.count(side, "tag_receives", bytes.len());
        let messages = &self.mail.messages;
        let passes = |posting: Posting, id: usize| {
            posting.channel.is_none() || posting.channel == messages[id].channel
        };
        assert!(passes(posting, id), "message {id} went to another channel's receive");
        for &other in &self.mail.matches {
            let mut pair = [(posting, id), other];
            pair.sort_by_key(|(posting, _)| posting.place);
            let [(earlier, its), (_, next)] = pair;
            let is_overtaken = next < its && messages[next].from == messages[its].from;
            assert!(!(is_overtaken && passes(earlier, next)), "message {its} overtook {next}");
        }
        self.mail.matches.push((posting, id));
    }

    pub fn send_active(&mut self, end: usize) {
        let (endpoint, (id, bytes)) = (self.endpoint(end), self.compose(end, None));
        let protocol = [Protocol::Auto, Protocol::Eager, Protocol::Rendezvous][self.rng.usize(..3)];
        let (header, reply) = (header(id), self.rng.bool());
        self.trace(format_args!("by {protocol:?}, with reply: {reply}"));
        let envelope =
            AmEnvelope::new(self.number as u16).header(&header).reply(reply).protocol(protocol);
        let verdict = self.verdict(end);
        let check = move |program: &Self, error: Option<Error>| {
            // A rendezvous sender learns that there is no inbox.
            if error.is_none() || program.mail.inboxes[(end ^ 1) % 2].is_some() {
                verdict(program, error.as_ref());
            }
        };
        if self.rng.u8(..4) == 0 {
            let send = endpoint.am_send_vectored(envelope, self.filled_parts(bytes));
            self.track("am_send_vectored", Due::OnEnd(end), send, |program, result| {
                let (buffers, error) = split(result);
                discard(buffers);
                check(program, error);
            });
        } else {
            let send = endpoint.am_send(envelope, self.filled(bytes));
            self.track("am_send", Due::OnEnd(end), send, |program, result| {
                let (buffer, error) = split(result);
                discard(buffer);
                check(program, error);
            });
        }
    }

    pub fn receive_active(&mut self, end: usize) {
        let side = end % 2;
        let Some(inbox) = &self.mail.inboxes[side] else { return };
        self.track("Inbox::recv", Due::Waiting(side), inbox.recv(), move |program, result| {
            match result {
                Ok(message) => program.arrived_active(side, message),
                Err(error) => assert!(program.was_cancelled(&error), "{error:?}"),
            }
        });
    }

    fn arrived_active(&mut self, side: usize, message: AmMessage<M>) {
        let id = message.header()[0].into();
        assert_eq!(message.header(), header(id));
        self.arrived(side, id, message.len(), None);
        self.count(side, "am_receives", message.len());
        let way_back = &self.ends[self.mail.messages[id].from ^ 1].endpoint;
        if let Some((sender, way_back)) = message.sender().zip(way_back.clone()) {
            assert_eq!(sender, way_back, "message {id} names the wrong sender");
        }
        self.mail.held.push((id, Held::Active(message)));
    }

    pub fn drop_inbox(&mut self, end: usize) {
        self.trace(format_args!("dropping the inbox of end {end}"));
        let inbox = self.mail.inboxes[end % 2].take();
        let is_forgotten = self.drop_or_forget(inbox);
        // A receive keeps the inbox open, and no one may come to read it.
        if is_forgotten || self.world.may_forget || !self.pending.is_empty() {
            self.ends.iter_mut().skip((end ^ 1) % 2).step_by(2).for_each(|it| it.is_stalled = true);
        }
    }

    /// Receives, drops or forgets a message that waits for a buffer.
    pub fn decide_on_message(&mut self, must_receive: bool) {
        if self.mail.held.is_empty() {
            return;
        }
        let (id, held) = self.mail.held.swap_remove(self.rng.usize(..self.mail.held.len()));
        let Message { from, len, .. } = self.mail.messages[id];
        self.trace(format_args!("deciding on message {id}"));
        if let Held::Active(message) = &held {
            assert!(
                message.data().is_none_or(|data| data == body(id, len)),
                "message {id} changed"
            );
        }
        let room = match self.rng.u8(..8) {
            0 | 1 if !must_receive => {
                return self.ends[from].is_stalled |= self.drop_or_forget(held);
            }
            2 => len / 2,
            _ => len,
        };
        let check = move |program: &mut Self, result: Result<Tracked, BufferError<Tracked>>| {
            let (buffer, error) = split(result);
            match error {
                None => assert!(buffer.bytes == body(id, len), "message {id} has wrong bytes"),
                Some(error) if error.kind() == ErrorKind::Truncated => assert!(room < len),
                Some(error) => assert!(!program.is_sound(from), "message {id}: {error:?}"),
            }
            discard(buffer);
        };
        let (buffer, due) = (self.space(room), Due::Arriving((from ^ 1) % 2));
        match held {
            Held::Active(message) => {
                self.track("AmMessage::recv", due, message.recv(buffer), check)
            }
            Held::Tagged(message) => {
                self.track("TagMessage::recv", due, message.recv(buffer), move |program, result| {
                    check(program, result.map(|received| received.buffer));
                })
            }
        };
    }

    /// Starts to receive every message that has come.
    pub fn take_mail(&mut self) {
        for side in 0..2 {
            let filter = self.filter(None);
            if self.world.sides[side].worker.tag_peek(filter).unwrap().is_some() {
                self.probe(side, filter);
            }
            while let Some(inbox) = &self.mail.inboxes[side]
                && let Some(message) = inbox.try_recv().unwrap()
            {
                self.arrived_active(side, message);
            }
        }
        while !self.mail.held.is_empty() {
            self.decide_on_message(true);
        }
    }

    pub fn missing_mail(&self) -> Option<String> {
        let mut excused = self.mail.excused;
        let missing = self.mail.messages.iter().enumerate().find(|(_, message)| {
            let side = (message.from ^ 1) % 2;
            let is_owed =
                !message.has_arrived && !message.is_refused && self.is_sound(message.from);
            is_owed
                && match message.channel {
                    Some(_) => excused[side].checked_sub(1).map(|n| excused[side] = n).is_none(),
                    None => self.mail.inboxes[side].is_some(),
                }
        });
        let unchecked = self.mail.held.first().map(|(id, _)| format!("message {id} is unread"));
        missing.map(|(id, message)| format!("message {id}, {message:?}, is lost")).or(unchecked)
    }
}
