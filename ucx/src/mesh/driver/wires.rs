//! The listener and the endpoints: turns the machines' links into UCX calls, and back into inputs.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_core::Stream;

use crate::mesh::MeshBuilder;
use crate::mesh::event::cost;
use crate::mesh::frame::{Frame, Malformed, Reason};
use crate::mesh::machine::{Cause, Input, Link};
use crate::mesh::outgoing::Outgoing;
use crate::mesh::queue::lock;
use crate::op::{Close, Closed, Connect, Fill, NextRequest, Transfer};
use crate::{
    AmEnvelope, AmMessage, ConnectionRequest, Endpoint, EndpointId, Error, ErrorKind, Inbox,
    Listener, Protocol, Request, Result, Threading, Worker,
};

/// How long a link that has said `Bye` waits for the peer to have read it.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

pub enum News {
    /// An input for a peer's machine, and the error behind it.
    Input(u64, Input<Vec<u8>>, Option<Error>),
    /// A caller with no client id was rejected.
    Anonymous(SocketAddr),
}

pub struct Wires<M: Threading> {
    pub news: VecDeque<News>,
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
}

enum Stage<M: Threading> {
    Held(ConnectionRequest<M>),
    Connecting(Request<Connect, M>),
    Open(Open<M>),
    Failed,
}

type Fetch<M> = Request<Fill<Vec<u8>>, M>;

struct Open<M: Threading> {
    endpoint: Endpoint<M>,
    closed: Option<Request<Closed, M>>,
    /// Messages whose data is on its way, by sequence number.
    arriving: VecDeque<(u64, Fetch<M>)>,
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
        self.add(peer, None, Stage::Connecting(connect))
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
    pub fn say(&self, link: Link, frame: Frame) {
        if let Some(endpoint) = self.endpoint(link) {
            let header = frame.encode();
            drop(endpoint.am_send(self.envelope(&header).protocol(Protocol::Eager), ""));
        }
    }

    /// `link` must be one that its machine has chosen.
    pub fn post(
        &self,
        link: Link,
        sequence: u64,
        message: Outgoing,
    ) -> Request<Transfer<Outgoing>, M> {
        let endpoint = self.endpoint(link).expect("a chosen link has an endpoint");
        endpoint.am_send(self.envelope(&Frame::Data { sequence }.encode()), message)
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

    fn add(&mut self, peer: u64, caller: Option<SocketAddr>, stage: Stage<M>) -> Link {
        self.last_link += 1;
        let waker = Waker::from(Arc::new(LinkWaker(self.last_link, self.stirred.clone())));
        waker.wake_by_ref();
        self.wires.insert(self.last_link, Wire { peer, caller, waker, stage });
        self.last_link
    }

    fn remove(&mut self, link: Link) -> Option<Endpoint<M>> {
        let Stage::Open(open) = self.wires.remove(&link)?.stage else { return None };
        self.by_endpoint.remove(&open.endpoint.id());
        Some(open.endpoint)
    }

    fn tell(&mut self, link: Link, input: Input<Vec<u8>>, error: Option<Error>) {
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
                    let link = self.add(peer, Some(caller), Stage::Held(request));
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
                wire.stage = Stage::Open(Open { endpoint, closed, arriving: VecDeque::new() });
                self.by_endpoint.insert(id, link);
                self.tell(link, Input::Answered(link), None);
                if let Some((_, frame)) = self.unclaimed.remove(&id) {
                    self.hear(link, frame);
                }
                self.poll_link(link)
            }
            Stage::Open(open) => {
                while let Some((sequence, receive)) = open.arriving.front_mut()
                    && let Some(result) = poll(receive, &wire.waker)
                {
                    let sequence = *sequence;
                    open.arriving.pop_front();
                    self.news.push_back(News::Input(
                        wire.peer,
                        data(link, sequence, result?),
                        None,
                    ));
                }
                let error = open.closed.as_mut().and_then(|closed| poll(closed, &wire.waker));
                error.inspect(|_| open.closed = None).map_or(Ok(()), Err)
            }
            Stage::Held(_) | Stage::Failed => Ok(()),
        }
    }

    fn take_in(&mut self, message: AmMessage<M>) {
        let frame = Frame::decode(message.header());
        let Some(sender) = message.sender_id() else { return };
        let Some(&link) = self.by_endpoint.get(&sender) else {
            if matches!(frame, Ok(Frame::Hello { .. }) | Err(_)) {
                self.unclaimed.retain(|_, (since, _)| since.elapsed() < self.connect_timeout);
                self.unclaimed.insert(sender, (Instant::now(), frame));
            }
            return;
        };
        let Ok(Frame::Data { sequence }) = frame else { return self.hear(link, frame) };
        if let Some(bytes) = message.data() {
            self.tell(link, data(link, sequence, bytes.to_vec()), None);
        } else if let Some(Wire { stage: Stage::Open(open), waker, .. }) = self.wires.get_mut(&link)
        {
            open.arriving.push_back((sequence, message.recv_vec()));
            waker.wake_by_ref();
        }
    }

    fn hear(&mut self, link: Link, frame: Result<Frame, Malformed>) {
        match frame {
            Ok(frame) => self.tell(link, Input::Frame(link, frame), None),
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

fn data(link: Link, sequence: u64, message: Vec<u8>) -> Input<Vec<u8>> {
    Input::Data { link, sequence, cost: cost(message.len()), message }
}

impl<M: Threading> Drop for Wires<M> {
    fn drop(&mut self) {
        Vec::from_iter(self.wires.keys().copied()).into_iter().for_each(|link| self.cut(link));
    }
}
