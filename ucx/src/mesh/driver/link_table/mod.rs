//! The listener, and the UCX object behind each of the machines' links.
//!
//! Read this file first: it has the table, and the calls that carry out a machine's actions. `events`
//! goes the other way, and turns what UCX reports into inputs for the machines.

mod events;

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tracing::{Span, debug_span};

use super::arrivals::{Metadata, WholeMessage};
use super::fetch::Origin;
use super::sends::InFlight;
use crate::mesh::MeshBuilder;
use crate::mesh::copy::gather;
use crate::mesh::frame::{Frame, Malformed, Reason};
use crate::mesh::loan::Source;
use crate::mesh::machine::{Cause, Input, Link};
use crate::mesh::queue::lock;
use crate::mesh::send::Outgoing;
use crate::op::{Close, Closed, Connect, NextRequest};
use crate::{
    AmEnvelope, ConnectionRequest, Endpoint, EndpointId, Error, ErrorKind, Inbox, Listener,
    Protocol, Request, Result, Threading, Worker,
};

/// How long a link that has said `Bye` waits for the peer to have read it.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// Below this size, a message to the node itself is copied at once: waiting for its reader's buffers
/// would cost more than a second copy.
const LARGE_OWN_MESSAGE: usize = 32 << 10;

pub enum LinkEvent<M: Threading> {
    /// An input for a peer's machine, and the error behind it.
    Input(u64, Input<WholeMessage>, Option<Error>),
    /// A large message from a peer, whose data is yet to be fetched.
    Announced(u64, Link, Metadata, Origin<M>),
    /// A caller with no client id was rejected.
    Anonymous(SocketAddr),
}

pub struct LinkTable<M: Threading> {
    pub events: VecDeque<LinkEvent<M>>,
    worker: Worker<M>,
    listener: Option<(Listener<M>, Request<NextRequest, M>)>,
    inbox: Inbox<M>,
    links: HashMap<Link, LinkState<M>>,
    by_endpoint: HashMap<EndpointId, Link>,
    /// A caller's `Hello` can arrive before its accept has ended and given us its endpoint.
    unclaimed: HashMap<EndpointId, (Instant, Result<Frame, Malformed>)>,
    closing: Vec<Request<Close, M>>,
    woken: Arc<Mutex<Woken>>,
    last_link: Link,
    am_id: u16,
    connect_timeout: Duration,
}

struct LinkState<M: Threading> {
    peer: u64,
    /// Where the peer called from, unless we dialled.
    caller: Option<SocketAddr>,
    waker: Waker,
    stage: Stage<M>,
    /// Lasts from a dial or a request until the link is chosen or has ended.
    attempt: Span,
}

enum Stage<M: Threading> {
    Held(ConnectionRequest<M>),
    Connecting(Request<Connect, M>),
    Open(Open<M>),
    /// The node's link to itself, which does not involve UCX.
    Looped,
    Failed,
}

struct Open<M: Threading> {
    endpoint: Endpoint<M>,
    closed: Option<Request<Closed, M>>,
}

/// The links whose wakers have fired. Only these are polled, so idle links cost nothing.
#[derive(Default)]
struct Woken {
    links: Vec<Link>,
    driver: Option<Waker>,
}

struct LinkWaker(Link, Arc<Mutex<Woken>>);

impl Wake for LinkWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = lock(&self.1);
        woken.links.push(self.0);
        let driver = woken.driver.take();
        drop(woken);
        driver.into_iter().for_each(Waker::wake);
    }
}

fn poll<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Option<F::Output> {
    match Pin::new(future).poll(&mut task::Context::from_waker(waker)) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

impl<M: Threading> LinkTable<M> {
    pub fn new(listener: Listener<M>, settings: &MeshBuilder) -> Result<Self> {
        let (worker, am_id) = (listener.worker().clone(), settings.am_id);
        let inbox = worker.am_inbox(am_id).map_err(|error| match error.kind() {
            ErrorKind::InUse => Error::new(
                ErrorKind::InUse,
                format!(
                    "this worker already has a mesh node or an inbox with the active-message id \
                     {am_id}: use another worker, or another MeshBuilder::am_id"
                ),
            ),
            _ => error,
        })?;
        // Credit bounds what peers send, and nothing that they send may be discarded.
        inbox.set_limit(usize::MAX);
        let next_request = listener.next_request();
        Ok(LinkTable {
            events: VecDeque::new(),
            worker,
            listener: Some((listener, next_request)),
            inbox,
            links: HashMap::new(),
            by_endpoint: HashMap::new(),
            unclaimed: HashMap::new(),
            closing: Vec::new(),
            woken: Arc::default(),
            last_link: 0,
            am_id,
            connect_timeout: settings.connect_timeout,
        })
    }

    pub fn worker(&self) -> &Worker<M> {
        &self.worker
    }

    pub fn dial(&mut self, peer: u64, addresses: &[SocketAddr]) -> Link {
        let connect = self.worker.connect_timeout(addresses, self.connect_timeout);
        let span = debug_span!(parent: None, "mesh_dial", node = self.worker.client_id(), peer, ?addresses);
        self.add(peer, None, Stage::Connecting(connect), span)
    }

    pub fn loop_back(&mut self, own_id: u64) -> Link {
        self.add(own_id, None, Stage::Looped, Span::none())
    }

    /// Takes the span of the attempt that made `link`, which ends when it is dropped.
    pub fn take_attempt(&mut self, link: Link) -> Span {
        let attempt = self.links.get_mut(&link).map(|state| &mut state.attempt);
        attempt.map_or(Span::none(), |attempt| mem::replace(attempt, Span::none()))
    }

    pub fn accept(&mut self, link: Link) {
        if let Some(state) = self.links.get_mut(&link)
            && let Stage::Held(request) = mem::replace(&mut state.stage, Stage::Failed)
        {
            state.stage = Stage::Connecting(request.accept());
            state.waker.wake_by_ref();
        }
    }

    /// Rejects a request, gives up a dial, or aborts a connection.
    pub fn abort(&mut self, link: Link) {
        self.remove(link).inspect(Endpoint::abort);
    }

    pub fn leave(&mut self, link: Link, reason: Reason) {
        self.send_frame(link, Frame::Bye(reason));
        let endpoint = self.remove(link);
        self.closing.extend(endpoint.map(|endpoint| endpoint.close_timeout(LEAVE_TIMEOUT)));
    }

    /// The result is not needed: if the send fails, so does the endpoint, which is reported.
    pub fn send_frame(&mut self, link: Link, frame: Frame) {
        if let Some(endpoint) = self.endpoint(link) {
            let header = frame.encode();
            drop(endpoint.am_send(self.envelope(&header).protocol(Protocol::Eager), frame.body()));
        } else if matches!(self.links.get(&link), Some(LinkState { stage: Stage::Looped, .. })) {
            self.handle_frame(link, Ok(frame), frame.body());
        }
    }

    /// `link` must be one that its machine has chosen.
    pub fn post(
        &mut self,
        link: Link,
        sequence: u64,
        is_numbered: bool,
        message: Outgoing,
    ) -> InFlight<M> {
        let Outgoing { number, header, bytes, source: Source { parts, completer } } = message;
        // The only chosen link with no endpoint is the one to this node itself.
        let Some(endpoint) = self.endpoint(link) else {
            let metadata =
                Metadata { sequence, number: Some(number), len: bytes - header.len(), header };
            match (metadata.len < LARGE_OWN_MESSAGE).then(|| gather(&parts)) {
                Some(Ok(data)) => self.push_input(link, metadata.with_data(link, data), None),
                _ => self.announce(link, metadata, Origin::Own(parts)),
            }
            return InFlight { number, completer, request: None };
        };
        let frame = match is_numbered {
            true => Frame::Numbered { sequence, number },
            false => Frame::Data { sequence },
        };
        let header = [&frame.encode()[..], &header].concat();
        let request = Some(endpoint.am_send_vectored(self.envelope(&header), parts));
        InFlight { number, completer, request }
    }

    /// Queues an input for a peer's machine, for when it has no actions left to carry out.
    pub fn push_peer_input(&mut self, peer: u64, input: Input<WholeMessage>) {
        self.events.push_back(LinkEvent::Input(peer, input, None));
    }

    /// Tells a link's machine that it has failed.
    pub fn fail(&mut self, link: Link, cause: Cause, error: Error) {
        self.push_input(link, Input::Failed(link, cause), Some(error));
    }

    pub fn endpoint(&self, link: Link) -> Option<&Endpoint<M>> {
        match &self.links.get(&link)?.stage {
            Stage::Open(open) => Some(&open.endpoint),
            _ => None,
        }
    }

    pub fn caller(&self, link: Link) -> Option<SocketAddr> {
        self.links.get(&link)?.caller
    }

    pub fn stop_listening(&mut self) {
        self.listener = None;
    }

    /// Whether every link that was left has closed. If not, `driver` is woken when that may change.
    pub fn poll_closing(&mut self, driver: &Waker) -> bool {
        self.closing.retain_mut(|close| poll(close, driver).is_none());
        self.closing.is_empty()
    }

    fn envelope<'a>(&self, header: &'a [u8]) -> AmEnvelope<'a> {
        AmEnvelope::new(self.am_id).header(header).reply(true)
    }

    fn add(
        &mut self,
        peer: u64,
        caller: Option<SocketAddr>,
        stage: Stage<M>,
        attempt: Span,
    ) -> Link {
        self.last_link += 1;
        let waker = Waker::from(Arc::new(LinkWaker(self.last_link, self.woken.clone())));
        waker.wake_by_ref();
        self.links.insert(self.last_link, LinkState { peer, caller, waker, stage, attempt });
        self.last_link
    }

    fn remove(&mut self, link: Link) -> Option<Endpoint<M>> {
        let Stage::Open(open) = self.links.remove(&link)?.stage else { return None };
        self.by_endpoint.remove(&open.endpoint.id());
        Some(open.endpoint)
    }

    fn announce(&mut self, link: Link, metadata: Metadata, origin: Origin<M>) {
        let peer = self.links.get(&link).map(|state| state.peer);
        self.events.extend(peer.map(|peer| LinkEvent::Announced(peer, link, metadata, origin)));
    }

    fn push_input(&mut self, link: Link, input: Input<WholeMessage>, error: Option<Error>) {
        let peer = self.links.get(&link).map(|state| state.peer);
        self.events.extend(peer.map(|peer| LinkEvent::Input(peer, input, error)));
    }
}

impl<M: Threading> Drop for LinkTable<M> {
    fn drop(&mut self) {
        Vec::from_iter(self.links.keys().copied()).into_iter().for_each(|link| self.abort(link));
    }
}
