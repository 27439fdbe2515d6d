//! The task that runs a node. It turns the user's commands, UCX's events and timers into inputs for
//! each peer's machine, and carries out the actions that the machine returns.
//!
//! Read `poll`, at the end of this file, first, and then `actions.rs`. `link_table` owns the listener
//! and the endpoints. Messages leave through `sends`, and come in through `arrivals` and `fetch`.
//! `timers` has the deadlines, and `explain` the texts of errors.

mod actions;
mod arrivals;
mod explain;
mod fetch;
mod link_table;
mod sends;
mod timers;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use tracing::Span;

use self::arrivals::{FetchQueue, WholeMessage};
pub use self::explain::lanes_must_match;
use self::explain::{Explain, no_client_id};
use self::link_table::{LinkEvent, LinkTable};
use self::sends::Sends;
use self::timers::{Timer, Timers};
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
    links: LinkTable<M>,
    sends: Sends<M>,
    timers: Timers<M>,
    peers: HashMap<u64, Peer<M>>,
    /// Kept for every peer that ever connected, as it may come back with a gap.
    continuity: HashMap<u64, Continuity>,
    fetch_queues: HashMap<Link, FetchQueue<M>>,
    /// The peers whose machines have had input since they last acknowledged.
    touched: BTreeSet<u64>,
    /// The messages of this batch of inputs. They are queued together, just before their `Ack`.
    arrived: Vec<Unread>,
    last_ticket: Ticket,
    /// Last, so that a close is answered only once the port and the inbox are free.
    shutdown: Shutdown<M>,
}

/// Ends every pending and later call when the driver is dropped.
struct Shutdown<M: Threading> {
    mailbox: Arc<Mailbox<M>>,
    /// While closing, what the close will give.
    close: Option<Result<()>>,
}

struct Peer<M: Threading> {
    machine: Machine<WholeMessage>,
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
            links: LinkTable::new(listener, settings)?,
            sends: Sends::new(mailbox.clone()),
            shutdown: Shutdown { mailbox: mailbox.clone(), close: None },
            mailbox,
            peers: HashMap::new(),
            continuity: HashMap::new(),
            fetch_queues: HashMap::new(),
            touched: BTreeSet::new(),
            arrived: Vec::new(),
            last_ticket: 0,
        })
    }

    /// A driver is `Send` just when its worker needs that, but generic code cannot show it. Choosing
    /// the kind at run time keeps a `Send` bound out of the public API.
    pub fn spawn(self) -> Task<M> {
        const SEALED: &str = "a worker is local or shared";
        let task: Box<dyn Any> = match (Box::new(self) as Box<dyn Any>).downcast::<Driver<Local>>()
        {
            Ok(local) => Box::new(local.links.worker().clone().spawn(local)),
            Err(other) => {
                let shared = other.downcast::<Driver<Shared>>().expect(SEALED);
                Box::new(shared.links.worker().clone().spawn(shared))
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

    fn run_command(&mut self, command: Command<M>) {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        match command {
            Command::SetAddresses(peer, addresses) => self.set_addresses(peer, addresses),
            Command::Send(peer, message) => {
                if let Err(error) = self.check_reachable(peer) {
                    self.touched.insert(peer);
                    let completer = message.source.completer;
                    return self.mailbox.finish(peer, message.number, completer, Err(error));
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
            Command::Close => self.shutdown.close = Some(Ok(())),
        }
    }

    /// What was learnt about the old address says nothing about a new one.
    fn set_addresses(&mut self, peer: u64, addresses: Vec<SocketAddr>) {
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
        self.links.endpoint(self.peers.get(&peer)?.connection?).cloned()
    }

    fn answer_waiters(&mut self, peer: u64, answer: Result<Endpoint<M>>) {
        for (ticket, reply) in mem::take(&mut self.peer(peer).endpoint_waiters) {
            self.timers.cancel(Timer::Endpoint(peer, ticket));
            reply.give(answer.clone());
        }
        // This input never causes an action, so it is safe while other actions are being carried out.
        self.peer(peer).machine.step(Input::Wanted(false), &mut Vec::new());
    }

    fn never_connected(&self, peer: u64) -> Error {
        let last_failure = self.peers.get(&peer).and_then(|state| state.last_failure.as_ref());
        self.explain(peer, None).never_connected(last_failure)
    }

    fn handle_timer(&mut self, timer: Timer) {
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
            // This timer only wakes the driver: `advance_fetches` reads the clock.
            Timer::Hold(_) => {}
            Timer::Tick => {
                let peers = Vec::from_iter(self.peers.keys().copied());
                peers.into_iter().for_each(|peer| self.feed(peer, Input::Tick, None));
            }
        }
    }

    fn handle_link_events(&mut self) {
        while let Some(event) = self.links.events.pop_front() {
            match event {
                LinkEvent::Input(peer, input, error) => {
                    if let Input::Request(link) = input {
                        self.timers.set(Timer::Overdue(peer, link), self.settings.connect_timeout);
                    }
                    self.feed(peer, input, error);
                }
                LinkEvent::Announced(peer, link, metadata, origin) => {
                    self.announce(peer, link, metadata, origin)
                }
                LinkEvent::Anonymous(address) => {
                    self.mailbox.report(Event::Rejected { address, error: no_client_id(address) });
                }
            }
        }
    }

    fn feed(&mut self, peer: u64, input: Input<WholeMessage>, detail: Option<Error>) {
        self.touched.insert(peer);
        let mut actions = Vec::new();
        self.peer(peer).machine.step(input, &mut actions);
        actions.into_iter().for_each(|action| self.act(peer, action, detail.as_ref()));

        let Some(state) = self.peers.get_mut(&peer) else { return };
        if state.machine.should_dial() && peer == self.id {
            let link = self.links.loop_back(peer);
            self.feed(peer, Input::Looped(link), None);
        } else if state.machine.should_dial() && !state.addresses.is_empty() {
            let link = self.links.dial(peer, &state.addresses);
            state.last_dial = Some(link);
            self.mailbox.note_dial();
            self.timers.set(Timer::Overdue(peer, link), self.settings.connect_timeout);
            self.feed(peer, Input::Dialling(link), None);
        }
    }

    /// Ends a batch of inputs: acknowledges it, updates the statistics and forgets departed peers.
    fn end_batch(&mut self) {
        // Queue before acknowledging, so that a message can be read once its send has succeeded.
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
        // Commands are taken first but run last, so each sees every link event that preceded it.
        let (commands, read) = this.mailbox.collect(cx.waker());
        this.links.poll_traffic(cx.waker());
        this.handle_link_events();
        read.into_iter().for_each(|(peer, cost)| this.feed(peer, Input::Consumed(cost), None));
        for command in commands {
            this.run_command(command);
            this.handle_link_events();
        }
        this.links.poll_requests(cx.waker());
        this.handle_link_events();
        while let Some(timer) = this.timers.pop() {
            this.handle_timer(timer);
            this.handle_link_events();
        }
        // A frame that the node sends to itself is a link event at once, so repeat until none is left.
        loop {
            this.advance_fetches(cx);
            this.end_batch();
            if this.links.events.is_empty() {
                break;
            }
            this.handle_link_events();
        }

        let is_done = this.sends.poll_ended(cx) && this.shutdown.close.is_some();
        if is_done {
            this.links.stop_listening();
            Vec::from_iter(this.peers.keys().copied()).into_iter().for_each(|p| this.disconnect(p));
            this.handle_link_events();
            this.end_batch();
        }
        this.timers.watch(cx);
        if this.links.poll_closing(cx.waker()) && is_done { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// Nothing points into a driver.
impl<M: Threading> Unpin for Driver<M> {}

impl<M: Threading> Drop for Shutdown<M> {
    fn drop(&mut self) {
        let stopped = || Err(Error::new(ErrorKind::Closed, "this mesh node has stopped"));
        self.mailbox.shut(self.close.take().unwrap_or_else(stopped));
    }
}
