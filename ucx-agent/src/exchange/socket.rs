//! NIXL's socket protocol. Connections stay open, and either end may send any command, so a
//! dialled and an accepted one are served alike: by a thread that sleeps in `read`.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::Exchange;
use super::timed::{self, Timed};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Deadline;
use crate::sync::Lock;
use crate::wire::Frame;

/// Each link costs a thread, so a flood of them is refused.
const MAX_LINKS: usize = 4096;
/// The pause after a failed `accept`, which would fail again at once while the process is out of
/// fds.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Sockets {
    /// Held as `TcpStream`s, because `shutdown` is what ends a blocked `accept`, and std's
    /// `TcpListener` lacks it.
    listeners: Lock<Vec<TcpStream>>,
    links: Lock<Vec<Arc<Link>>>,
}

impl Drop for Sockets {
    fn drop(&mut self) {
        let (listeners, links) = (self.listeners.lock(), self.links.lock());
        for socket in listeners.iter().chain(links.iter().map(|link| &link.stream)) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// One TCP connection with another agent, dialled or accepted.
struct Link {
    peer: SocketAddr,
    stream: TcpStream,
    /// Keeps frames whole, and `fetches` in the order of their requests.
    sending: Lock<()>,
    /// Those who wait for a reply, oldest first. `None` once the link has ended.
    fetches: Lock<Option<VecDeque<mpsc::Sender<Vec<u8>>>>>,
}

pub(super) fn listen(exchange: &Arc<Exchange>, address: impl ToSocketAddrs) -> Result<SocketAddr> {
    let addresses = address.to_socket_addrs().map_err(Error::io("resolving the address"))?;
    let addresses = Vec::from_iter(addresses);
    let start = || {
        let listener = TcpListener::bind(&*addresses)?;
        let (bound, closer) = (listener.local_addr()?, OwnedFd::from(listener.try_clone()?));
        let weak = Arc::downgrade(exchange);
        thread::Builder::new().name("agent-listen".into()).spawn(move || accept(listener, weak))?;
        exchange.sockets.listeners.lock().push(closer.into());
        Ok(bound)
    };
    start().map_err(Error::io(format!("listening on {addresses:?}")))
}

fn accept(listener: TcpListener, exchange: Weak<Exchange>) {
    loop {
        let accepted = listener.accept();
        let Some(exchange) = exchange.upgrade() else { return };
        let opened = accepted.and_then(|(stream, peer)| {
            stream.set_nodelay(true)?;
            Link::open(&exchange, stream, peer, Deadline::after(exchange.config.timeout))
        });
        if let Err(error) = opened {
            exchange.events.report(Error::io("accepting a metadata connection")(error));
            drop(exchange);
            thread::sleep(ACCEPT_PAUSE);
        }
    }
}

pub(super) fn send(exchange: &Arc<Exchange>, peer: SocketAddr, frame: Frame) -> Result<()> {
    let frame = frame.encode()?;
    with_link(exchange, peer, |link, deadline| link.send(&frame, None, deadline))
        .map_err(Error::io(format!("sending to the metadata listener at {peer}")))
}

pub(super) fn fetch(exchange: &Arc<Exchange>, peer: SocketAddr) -> Result<Vec<u8>> {
    let frame = Frame::Send.encode()?;
    with_link(exchange, peer, |link, deadline| {
        let (reply_to, reply) = mpsc::channel();
        link.send(&frame, Some(reply_to), deadline)?;
        reply.recv_timeout(deadline.left().unwrap_or(Duration::MAX)).map_err(|error| match error {
            RecvTimeoutError::Timeout => io::ErrorKind::TimedOut.into(),
            RecvTimeoutError::Disconnected => {
                io::Error::new(io::ErrorKind::UnexpectedEof, "it closed without a valid reply")
            }
        })
    })
    .map_err(Error::io(format!("fetching from the metadata listener at {peer}")))
}

/// Runs `talk` on the open link to `peer`, or on a new one if that has gone.
fn with_link<T>(
    exchange: &Arc<Exchange>,
    peer: SocketAddr,
    talk: impl Fn(&Link, Deadline) -> io::Result<T>,
) -> io::Result<T> {
    let deadline = Deadline::after(exchange.config.timeout);
    let links = &exchange.sockets.links;
    let open = links.lock().iter().rfind(|link| link.peer == peer).cloned();
    let attempt = |link: Arc<Link>| {
        // A failure may leave half a frame behind, or a reply that nobody waits for.
        talk(&link, deadline).inspect_err(|_| drop(link.stream.shutdown(Shutdown::Both)))
    };
    match open.map(attempt) {
        Some(Ok(value)) => Ok(value),
        _ => attempt(Link::open(exchange, timed::connect(peer, deadline)?, peer, Deadline::NEVER)?),
    }
}

impl Link {
    /// The link ends if no frame has begun by `first_frame`. NIXL connects only to send one, and after
    /// that it keeps the connection, however long it idles.
    fn open(
        exchange: &Arc<Exchange>,
        stream: TcpStream,
        peer: SocketAddr,
        first_frame: Deadline,
    ) -> io::Result<Arc<Link>> {
        timed::keep_alive(&stream)?;
        let mut links = exchange.sockets.links.lock();
        if links.len() >= MAX_LINKS {
            return Err(io::Error::other(format!("{MAX_LINKS} connections are open already")));
        }
        let fetches = Lock::new(Some(VecDeque::new()));
        let link = Arc::new(Link { peer, stream, sending: Lock::default(), fetches });
        let (served, weak, timeout) =
            (link.clone(), Arc::downgrade(exchange), exchange.config.timeout);
        thread::Builder::new().name("agent-link".into()).spawn(move || {
            let ended = served.serve(&weak, first_frame, timeout);
            served.fetches.lock().take();
            if let Some(exchange) = weak.upgrade() {
                exchange.sockets.links.lock().retain(|link| !Arc::ptr_eq(link, &served));
                if let Err(error) = ended {
                    exchange.events.report(error.within(format!("disconnected {peer}")));
                }
            }
        })?;
        links.push(link.clone());
        Ok(link)
    }

    fn send(
        &self,
        frame: &[u8],
        reply_to: Option<mpsc::Sender<Vec<u8>>>,
        deadline: Deadline,
    ) -> io::Result<()> {
        let _sending = self.sending.lock();
        self.fetches.lock().as_mut().ok_or(io::ErrorKind::BrokenPipe)?.extend(reply_to);
        Timed(&self.stream, deadline).write_all(frame)
    }

    fn serve(
        &self,
        exchange: &Weak<Exchange>,
        mut next_frame: Deadline,
        timeout: Duration,
    ) -> Result<()> {
        while let Some(body) = self.receive(next_frame, timeout)? {
            next_frame = Deadline::NEVER;
            let Some(exchange) = exchange.upgrade() else { break };
            match Frame::decode(&body)? {
                Frame::Send => {
                    let reply = Frame::Load(&exchange.regions.full_metadata()).encode()?;
                    drop(exchange);
                    self.send(&reply, None, Deadline::after(timeout))
                        .map_err(Error::io("sending metadata"))?;
                }
                Frame::Load(blob) => {
                    let fetch = self.fetches.lock().as_mut().and_then(VecDeque::pop_front);
                    if let Some(reply_to) = fetch {
                        let _ = reply_to.send(blob.to_vec());
                    } else if let Err(error) = exchange.peers.load(blob, None, false) {
                        exchange
                            .events
                            .report(error.within(format!("metadata from {}", self.peer)));
                    }
                }
                // The only error is that the agent is unknown, and then there is nothing to forget.
                Frame::Invalidate(name) => drop(exchange.peers.invalidate_named(name)),
            }
        }
        Ok(())
    }

    /// Sleeps until a frame begins, and gives the rest of it `timeout`. `None` if none does.
    fn receive(&self, begins_by: Deadline, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let mut prefix = [0; 8];
        if Timed(&self.stream, begins_by).read_exact(&mut prefix[..1]).is_err() {
            return Ok(None);
        }
        let mut stream = Timed(&self.stream, Deadline::after(timeout));
        stream.read_exact(&mut prefix[1..]).map_err(Error::io("reading a socket frame"))?;
        let len = Frame::body_len(prefix)?;
        // The buffer grows with the bytes that come, not with the length that is claimed.
        let mut body = Vec::new();
        let read = stream.take(len as u64).read_to_end(&mut body);
        if read.map_err(Error::io("reading a socket frame"))? < len {
            let message = format!("the socket frame is truncated: {} of {len} bytes", body.len());
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
        Ok(Some(body))
    }
}
