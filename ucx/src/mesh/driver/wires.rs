//! The listener and the endpoints: turns the machines' links into UCX calls, and back into inputs.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_core::Stream;
use tracing::{Span, debug_span};

use super::arrivals::{Label, Parcel};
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
    AmEnvelope, AmMessage, ConnectionRequest, Endpoint, EndpointId, Error, ErrorKind, Inbox,
    Listener, Protocol, Request, Result, Threading, Worker,
};

/// How long a link that has said `Bye` waits for the peer to have read it.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// Below this size, a message to the node itself is copied at once: waiting for its reader's buffers
/// would cost more than a second copy.
const LARGE_OWN_MESSAGE: usize = 32 << 10;

pub enum News<M: Threading> {
    /// An input for a peer's machine, and the error behind it.
    Input(u64, Input<Parcel>, Option<Error>),
    /// A large message from a peer, whose data is yet to be fetched.
    Announced(u64, Link, Label, Origin<M>),
    /// A caller with no client id was rejected.
    Anonymous(SocketAddr),
}

pub struct Wires<M: Threading> {
    pub news: VecDeque<News<M>>,
    worker: Worker<M>,
    listener: Option<(Listener<M>, Request<NextRequest, M>)>,
    inbox: Inbox<M>,
    wires: HashMap<Link, Wire<M>>,
    by_endpoint: HashMap<EndpointId, Link>,
    /// A caller's first word can arrive before its accept has ended and given us its endpoint.
    unclaimed: HashMap<EndpointId, (Instant, Result<Frame, Malformed>)>,
    leaving: Vec<Request<Close, M>>,
    stirred: Arc<Mutex<Stirred>>,
    last_link: Link,
    am_id: u16,
    connect_timeout: Duration,
}

struct Wire<M: Threading> {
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

/// The links that need a poll, so that the idle ones cost nothing.
#[derive(Default)]
struct Stirred {
    links: Vec<Link>,
    driver: Option<Waker>,
}

struct LinkWaker(Link, Arc<Mutex<Stirred>>);

impl Wake for LinkWaker {
    fn wake(self: Arc<Self>) {
        let mut stirred = lock(&self.1);
        stirred.links.push(self.0);
        let driver = stirred.driver.take();
        drop(stirred);
        driver.into_iter().for_each(Waker::wake);
    }
}

fn poll<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Option<F::Output> {
    match Pin::new(future).poll(&mut task::Context::from_waker(waker)) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Carrying out actions.
impl<M: Threading> Wires<M> {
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
        Ok(Wires {
            news: VecDeque::new(),
            worker,
            listener: Some((listener, next_request)),
            inbox,
            wires: HashMap::new(),
            by_endpoint: HashMap::new(),
            unclaimed: HashMap::new(),
            leaving: Vec::new(),
            stirred: Arc::default(),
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
        let attempt = self.wires.get_mut(&link).map(|wire| &mut wire.attempt);
        attempt.map_or(Span::none(), |attempt| mem::replace(attempt, Span::none()))
    }

    pub fn accept(&mut self, link: Link) {
        if let Some(wire) = self.wires.get_mut(&link)
            && let Stage::Held(request) = mem::replace(&mut wire.stage, Stage::Failed)
        {
            wire.stage = Stage::Connecting(request.accept());
            wire.waker.wake_by_ref();
        }
    }

    /// Rejects a request, gives up a dial, or aborts a connection.
    pub fn cut(&mut self, link: Link) {
        self.remove(link).inspect(Endpoint::abort);
    }

    pub fn leave(&mut self, link: Link, reason: Reason) {
        self.say(link, Frame::Bye(reason));
        let endpoint = self.remove(link);
        self.leaving.extend(endpoint.map(|endpoint| endpoint.close_timeout(LEAVE_TIMEOUT)));
    }

    /// If this fails, so does the endpoint.
    pub fn say(&mut self, link: Link, frame: Frame) {
        if let Some(endpoint) = self.endpoint(link) {
            let header = frame.encode();
            drop(endpoint.am_send(self.envelope(&header).protocol(Protocol::Eager), frame.body()));
        } else if matches!(self.wires.get(&link), Some(Wire { stage: Stage::Looped, .. })) {
            self.hear(link, Ok(frame), frame.body());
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
        let Outgoing { number, header, bytes, source: Source { parts, receipt } } = message;
        // The only chosen link with no endpoint is the one to this node itself.
        let Some(endpoint) = self.endpoint(link) else {
            let label = Label { sequence, number: Some(number), len: bytes - header.len(), header };
            match (label.len < LARGE_OWN_MESSAGE).then(|| gather(&parts)) {
                Some(Ok(data)) => self.tell(link, label.with_data(link, data), None),
                _ => self.announce(link, label, Origin::Own(parts)),
            }
            return InFlight { number, receipt, request: None };
        };
        let frame = match is_numbered {
            true => Frame::Numbered { sequence, number },
            false => Frame::Data { sequence },
        };
        let header = [&frame.encode()[..], &header].concat();
        let request = Some(endpoint.am_send_vectored(self.envelope(&header), parts));
        InFlight { number, receipt, request }
    }

    /// Queues an input for a peer's machine, for when it has no actions left to carry out.
    pub fn tell_peer(&mut self, peer: u64, input: Input<Parcel>) {
        self.news.push_back(News::Input(peer, input, None));
    }

    /// Tells a link's machine that it has failed.
    pub fn fail(&mut self, link: Link, cause: Cause, error: Error) {
        self.tell(link, Input::Failed(link, cause), Some(error));
    }

    pub fn endpoint(&self, link: Link) -> Option<&Endpoint<M>> {
        match &self.wires.get(&link)?.stage {
            Stage::Open(open) => Some(&open.endpoint),
            _ => None,
        }
    }

    pub fn caller(&self, link: Link) -> Option<SocketAddr> {
        self.wires.get(&link)?.caller
    }

    pub fn stop_listening(&mut self) {
        self.listener = None;
    }

    /// Whether every link that was left has closed. If not, `driver` is woken when that may change.
    pub fn have_left(&mut self, driver: &Waker) -> bool {
        self.leaving.retain_mut(|close| poll(close, driver).is_none());
        self.leaving.is_empty()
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
        let waker = Waker::from(Arc::new(LinkWaker(self.last_link, self.stirred.clone())));
        waker.wake_by_ref();
        self.wires.insert(self.last_link, Wire { peer, caller, waker, stage, attempt });
        self.last_link
    }

    fn remove(&mut self, link: Link) -> Option<Endpoint<M>> {
        let Stage::Open(open) = self.wires.remove(&link)?.stage else { return None };
        self.by_endpoint.remove(&open.endpoint.id());
        Some(open.endpoint)
    }

    fn announce(&mut self, link: Link, label: Label, origin: Origin<M>) {
        let peer = self.wires.get(&link).map(|wire| wire.peer);
        self.news.extend(peer.map(|peer| News::Announced(peer, link, label, origin)));
    }

    fn tell(&mut self, link: Link, input: Input<Parcel>, error: Option<Error>) {
        let peer = self.wires.get(&link).map(|wire| wire.peer);
        self.news.extend(peer.map(|peer| News::Input(peer, input, error)));
    }
}

/// Gathering news. Each call has `driver` woken when there is more of its kind.
impl<M: Threading> Wires<M> {
    pub fn gather_requests(&mut self, driver: &Waker) {
        while let Some((listener, next)) = &mut self.listener
            && let Some(request) = poll(next, driver)
        {
            *next = listener.next_request();
            // It can fail only by being cancelled.
            let Ok(request) = request else { continue };
            let caller = request.peer_addr();
            match request.client_id() {
                Some(peer) => {
                    let node = self.worker.client_id();
                    let span = debug_span!(parent: None, "mesh_accept", node, peer, %caller);
                    let link = self.add(peer, Some(caller), Stage::Held(request), span);
                    self.tell(link, Input::Request(link), None);
                }
                None => self.news.push_back(News::Anonymous(caller)),
            }
        }
    }

    pub fn gather_traffic(&mut self, driver: &Waker) {
        let mut stirred = lock(&self.stirred);
        stirred.driver.get_or_insert_with(|| driver.clone());
        let links = mem::take(&mut stirred.links);
        drop(stirred);

        let mut failed = Vec::new();
        for link in links {
            failed.extend(self.poll_link(link).err().map(|error| (link, error)));
        }
        let cx = &mut task::Context::from_waker(driver);
        while let Poll::Ready(Some(message)) = Pin::new(&mut self.inbox).poll_next(cx) {
            match message {
                Ok(message) => self.take_in(message),
                // UCX had no memory for a message, and it is unknown whose.
                Err(error) => failed.extend(self.by_endpoint.values().map(|&l| (l, error.clone()))),
            }
        }
        // A link's last words come before its failure.
        for (link, error) in failed {
            let is_unusable = matches!(error.kind(), ErrorKind::Config | ErrorKind::InvalidInput)
                && self.endpoint(link).is_none();
            self.fail(link, if is_unusable { Cause::Unusable } else { Cause::Transport }, error);
        }
    }

    fn poll_link(&mut self, link: Link) -> Result<()> {
        let Some(wire) = self.wires.get_mut(&link) else { return Ok(()) };
        match &mut wire.stage {
            Stage::Connecting(connect) => {
                let Some(endpoint) = poll(connect, &wire.waker) else { return Ok(()) };
                wire.stage = Stage::Failed;
                let endpoint = endpoint?;
                let (id, closed) = (endpoint.id(), Some(endpoint.closed()));
                wire.stage = Stage::Open(Open { endpoint, closed });
                self.by_endpoint.insert(id, link);
                self.tell(link, Input::Answered(link), None);
                if let Some((_, frame)) = self.unclaimed.remove(&id) {
                    self.hear(link, frame, &[]);
                }
                self.poll_link(link)
            }
            Stage::Open(open) => {
                let error = open.closed.as_mut().and_then(|closed| poll(closed, &wire.waker));
                error.inspect(|_| open.closed = None).map_or(Ok(()), Err)
            }
            Stage::Held(_) | Stage::Looped | Stage::Failed => Ok(()),
        }
    }

    fn take_in(&mut self, message: AmMessage<M>) {
        let decoded = Frame::decode_with_header(message.header());
        let (frame, header) = (decoded.map(|both| both.0), decoded.map_or(&[][..], |both| both.1));
        let Some(sender) = message.sender_id() else { return };
        let Some(&link) = self.by_endpoint.get(&sender) else {
            if matches!(frame, Ok(Frame::Hello { .. }) | Err(_)) {
                self.unclaimed.retain(|_, (since, _)| since.elapsed() < self.connect_timeout);
                self.unclaimed.insert(sender, (Instant::now(), frame));
            }
            return;
        };
        let (sequence, number) = match frame {
            Ok(Frame::Data { sequence }) => (sequence, None),
            Ok(Frame::Numbered { sequence, number }) => (sequence, Some(number)),
            _ => return self.hear(link, frame, message.data().unwrap_or_default()),
        };
        let label = Label { sequence, number, header: header.to_vec(), len: message.len() };
        match message.data() {
            Some(data) => self.tell(link, label.with_data(link, data.to_vec()), None),
            None => self.announce(link, label, Origin::Peer(message)),
        }
    }

    fn hear(&mut self, link: Link, frame: Result<Frame, Malformed>, body: &[u8]) {
        match frame {
            Ok(frame) => {
                if frame.offers_numbered(body) {
                    self.tell(link, Input::TakesNumbered(link), None);
                }
                self.tell(link, Input::Frame(link, frame), None);
            }
            Err(what) => {
                self.fail(
                    link,
                    Cause::Garbled,
                    Error::new(ErrorKind::InvalidData, what.to_string()),
                );
            }
        }
    }
}

impl<M: Threading> Drop for Wires<M> {
    fn drop(&mut self) {
        Vec::from_iter(self.wires.keys().copied()).into_iter().for_each(|link| self.cut(link));
    }
}
