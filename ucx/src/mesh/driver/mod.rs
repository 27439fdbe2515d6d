//! The task that runs a node. It feeds each peer's machine, and does what that says.
//!
//! Read `poll` first. `wires` turns UCX's events into the machines' inputs, and `actions` carries out
//! their answers. Messages leave through `sends`, and come in through `arrivals`.

mod actions;
mod arrivals;
mod explain;
mod fetch;
mod sends;
mod timers;
mod wires;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use tracing::Span;

use self::arrivals::{Line, Parcel};
pub use self::explain::lanes_must_match;
use self::explain::{Explain, no_client_id};
use self::sends::Sends;
use self::timers::{Timer, Timers};
use self::wires::{News, Wires};
use super::machine::{Cause, Continuity, Input, Link, Machine, SILENT_TICKS, Ticket};
use super::mailbox::{Command, Mailbox};
use super::message::{Unread, cost};
use super::queue::Reply;
use super::{Event, MeshBuilder};
use crate::{Endpoint, Error, ErrorKind, Listener, Local, Result, Shared, Task, Threading};

pub struct Driver<M: Threading> {
    id: u64,
    incarnation: u64,
    settings: MeshBuilder,
    mailbox: Arc<Mailbox<M>>,
    wires: Wires<M>,
    sends: Sends<M>,
    timers: Timers<M>,
    peers: HashMap<u64, Peer<M>>,
    /// Kept for every peer that ever connected, as it may come back with a gap.
    continuity: HashMap<u64, Continuity>,
    lines: HashMap<Link, Line<M>>,
    /// The peers whose machines have had input since they last acknowledged.
    touched: BTreeSet<u64>,
    /// Held back until acknowledged, in case their reader's next act is to exit.
    arrived: Vec<Unread>,
    last_ticket: Ticket,
    /// Last, so that a close is answered only once the port and the inbox are free.
    ending: Ending<M>,
}

/// Answers all calls when the driver is dropped.
struct Ending<M: Threading> {
    mailbox: Arc<Mailbox<M>>,
    /// While closing, what the close will give.
    close: Option<Result<()>>,
}

struct Peer<M: Threading> {
    machine: Machine<Parcel>,
    addresses: Vec<SocketAddr>,
    last_dial: Option<Link>,
    connection: Option<Link>,
    /// Lasts as long as that connection.
    span: Span,
    endpoint_waiters: BTreeMap<Ticket, Reply<Endpoint<M>>>,
    /// The attempts that have failed since the last connection, and why the latest did.
    failures: u32,
    last_failure: Option<Error>,
}

impl<M: Threading> Driver<M> {
    pub fn new(
        listener: Listener<M>,
        id: u64,
        incarnation: u64,
        settings: &MeshBuilder,
        mailbox: Arc<Mailbox<M>>,
    ) -> Result<Self> {
        Ok(Driver {
            id,
            incarnation,
            settings: settings.clone(),
            timers: Timers::new(listener.worker()),
            wires: Wires::new(listener, settings)?,
            sends: Sends::new(mailbox.clone()),
            ending: Ending { mailbox: mailbox.clone(), close: None },
            mailbox,
            peers: HashMap::new(),
            continuity: HashMap::new(),
            lines: HashMap::new(),
            touched: BTreeSet::new(),
            arrived: Vec::new(),
            last_ticket: 0,
        })
    }

    /// A driver is `Send` just when its worker needs that, but generic code cannot show it. Asking
    /// which kind this is spares every generic user a bound.
    pub fn spawn(self) -> Task<M> {
        const SEALED: &str = "a worker is local or shared";
        let task: Box<dyn Any> = match (Box::new(self) as Box<dyn Any>).downcast::<Driver<Local>>()
        {
            Ok(local) => Box::new(local.wires.worker().clone().spawn(local)),
            Err(other) => {
                let shared = other.downcast::<Driver<Shared>>().expect(SEALED);
                Box::new(shared.wires.worker().clone().spawn(shared))
            }
        };
        *task.downcast().expect(SEALED)
    }

    fn peer(&mut self, peer: u64) -> &mut Peer<M> {
        self.peers.entry(peer).or_insert_with(|| Peer {
            machine: Machine::new(self.id, self.incarnation, peer, self.settings.window),
            addresses: Vec::new(),
            last_dial: None,
            connection: None,
            span: Span::none(),
            endpoint_waiters: BTreeMap::new(),
            failures: 0,
            last_failure: None,
        })
    }

    fn explain<'a>(&'a self, peer: u64, detail: Option<&'a Error>) -> Explain<'a> {
        Explain { id: self.id, peer, settings: &self.settings, detail }
    }

    fn obey(&mut self, command: Command<M>) {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        match command {
            Command::Locate(peer, addresses) => self.locate(peer, addresses),
            Command::Send(peer, message) => {
                if let Err(error) = self.check_reachable(peer) {
                    self.touched.insert(peer);
                    let receipt = message.source.receipt;
                    return self.mailbox.finish(peer, message.number, receipt, Err(error));
                }
                let (cost, has_header) = (cost(message.bytes), !message.header.is_empty());
                self.sends.hold(ticket, message);
                self.timers.set(Timer::Send(peer, ticket), self.settings.send_timeout);
                self.feed(peer, Input::Send { ticket, cost, has_header }, None);
            }
            Command::Endpoint(peer, reply) => {
                if let Err(error) = self.check_reachable(peer) {
                    return reply.give(Err(error));
                }
                if let Some(endpoint) = self.endpoint(peer) {
                    return reply.give(Ok(endpoint));
                }
                self.peer(peer).endpoint_waiters.insert(ticket, reply);
                self.timers.set(Timer::Endpoint(peer, ticket), self.settings.send_timeout);
                self.feed(peer, Input::Wanted(true), None);
            }
            Command::Disconnect(peer) => self.disconnect(peer),
            Command::Close => self.ending.close = Some(Ok(())),
        }
    }

    /// What was learnt about the old address says nothing about a new one.
    fn locate(&mut self, peer: u64, addresses: Vec<SocketAddr>) {
        self.touched.insert(peer);
        let state = self.peer(peer);
        if mem::replace(&mut state.addresses, addresses) != state.addresses {
            (state.failures, state.last_failure) = (0, None);
            if let Some(link) = state.last_dial.take() {
                self.feed(peer, Input::Abandon(link), None);
            }
            self.timers.cancel(Timer::Rest(peer));
            self.feed(peer, Input::Rested, None);
        }
    }

    fn disconnect(&mut self, peer: u64) {
        self.answer_waiters(peer, Err(self.explain(peer, None).loss(Cause::Disconnected)));
        self.feed(peer, Input::Disconnect, None);
    }

    fn check_reachable(&self, peer: u64) -> Result<()> {
        match self.peers.get(&peer) {
            _ if peer == self.id => Ok(()),
            Some(state) if state.connection.is_some() || !state.addresses.is_empty() => Ok(()),
            _ => Err(self.explain(peer, None).no_address()),
        }
    }

    fn endpoint(&self, peer: u64) -> Option<Endpoint<M>> {
        self.wires.endpoint(self.peers.get(&peer)?.connection?).cloned()
    }

    fn answer_waiters(&mut self, peer: u64, answer: Result<Endpoint<M>>) {
        for (ticket, reply) in mem::take(&mut self.peer(peer).endpoint_waiters) {
            self.timers.cancel(Timer::Endpoint(peer, ticket));
            reply.give(answer.clone());
        }
        // This input alone leads to no action, so it may come in the middle of carrying some out.
        self.peer(peer).machine.step(Input::Wanted(false), &mut Vec::new());
    }

    fn never_connected(&self, peer: u64) -> Error {
        let last_failure = self.peers.get(&peer).and_then(|state| state.last_failure.as_ref());
        self.explain(peer, None).never_connected(last_failure)
    }

    fn ring(&mut self, timer: Timer) {
        match timer {
            Timer::Overdue(peer, link) => self.feed(peer, Input::Overdue(link), None),
            Timer::Grace(peer, link) => self.feed(peer, Input::GraceOver(link), None),
            Timer::Rest(peer) => self.feed(peer, Input::Rested, None),
            Timer::Send(peer, ticket) => self.feed(peer, Input::Expired(ticket), None),
            Timer::Endpoint(peer, ticket) => {
                let error = self.never_connected(peer);
                let waiters = &mut self.peer(peer).endpoint_waiters;
                waiters
                    .remove(&ticket)
                    .into_iter()
                    .for_each(|reply| reply.give(Err(error.clone())));
                let is_wanted = !waiters.is_empty();
                self.feed(peer, Input::Wanted(is_wanted), None);
            }
            // `advance_lines` looks at the time itself.
            Timer::Hold(_) => {}
            Timer::Tick => {
                let peers = Vec::from_iter(self.peers.keys().copied());
                peers.into_iter().for_each(|peer| self.feed(peer, Input::Tick, None));
            }
        }
    }

    fn read_news(&mut self) {
        while let Some(news) = self.wires.news.pop_front() {
            match news {
                News::Input(peer, input, error) => {
                    if let Input::Request(link) = input {
                        self.timers.set(Timer::Overdue(peer, link), self.settings.connect_timeout);
                    }
                    self.feed(peer, input, error);
                }
                News::Announced(peer, link, label, origin) => {
                    self.announce(peer, link, label, origin)
                }
                News::Anonymous(address) => {
                    self.mailbox.report(Event::Rejected { address, error: no_client_id(address) });
                }
            }
        }
    }

    fn feed(&mut self, peer: u64, input: Input<Parcel>, detail: Option<Error>) {
        self.touched.insert(peer);
        let mut actions = Vec::new();
        self.peer(peer).machine.step(input, &mut actions);
        actions.into_iter().for_each(|action| self.act(peer, action, detail.as_ref()));

        let Some(state) = self.peers.get_mut(&peer) else { return };
        if state.machine.should_dial() && peer == self.id {
            let link = self.wires.loop_back(peer);
            self.feed(peer, Input::Looped(link), None);
        } else if state.machine.should_dial() && !state.addresses.is_empty() {
            let link = self.wires.dial(peer, &state.addresses);
            state.last_dial = Some(link);
            self.mailbox.note_dial();
            self.timers.set(Timer::Overdue(peer, link), self.settings.connect_timeout);
            self.feed(peer, Input::Dialling(link), None);
        }
    }

    /// Ends a batch of inputs.
    fn acknowledge(&mut self) {
        // A message can be read here by the time that its send ends there.
        self.queue_arrived();
        for peer in mem::take(&mut self.touched) {
            let mut actions = Vec::new();
            let state = self.peer(peer);
            state.machine.acknowledge(&mut actions);
            let (gauges, has_address) = (state.machine.gauges(), !state.addresses.is_empty());
            let has_departed = !has_address && state.machine.is_blank();
            // A caller that is turned away gets no row in the statistics.
            let is_listed = has_address || state.machine.has_chosen();
            if has_departed {
                self.peers.remove(&peer);
            } else if state.machine.has_chosen() && !self.timers.is_set(Timer::Tick) {
                self.timers.set(Timer::Tick, self.settings.silence_timeout / (SILENT_TICKS + 1));
            }
            self.mailbox.with_ledger(|ledger| {
                if is_listed {
                    ledger.account(peer).gauges = gauges;
                } else if has_departed {
                    ledger.note_departure(peer, |other| self.peers.contains_key(&other));
                }
            });
            actions.into_iter().for_each(|action| self.act(peer, action, None));
        }
    }
}

impl<M: Threading> Future for Driver<M> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        // A call is judged by all that had happened to the connections before it was made.
        let (commands, read) = this.mailbox.collect(cx.waker());
        this.wires.gather_traffic(cx.waker());
        this.read_news();
        read.into_iter().for_each(|(peer, cost)| this.feed(peer, Input::Consumed(cost), None));
        for command in commands {
            this.obey(command);
            this.read_news();
        }
        this.wires.gather_requests(cx.waker());
        this.read_news();
        while let Some(timer) = this.timers.pop() {
            this.ring(timer);
            this.read_news();
        }
        // What the node says to itself is news at once.
        loop {
            this.advance_lines(cx);
            this.acknowledge();
            if this.wires.news.is_empty() {
                break;
            }
            this.read_news();
        }

        let is_done = this.sends.have_ended(cx) && this.ending.close.is_some();
        if is_done {
            this.wires.stop_listening();
            Vec::from_iter(this.peers.keys().copied()).into_iter().for_each(|p| this.disconnect(p));
            this.read_news();
            this.acknowledge();
        }
        this.timers.watch(cx);
        if this.wires.have_left(cx.waker()) && is_done { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// Nothing points into a driver.
impl<M: Threading> Unpin for Driver<M> {}

impl<M: Threading> Drop for Ending<M> {
    fn drop(&mut self) {
        let stopped = || Err(Error::new(ErrorKind::Closed, "this mesh node has stopped"));
        self.mailbox.shut(self.close.take().unwrap_or_else(stopped));
    }
}
