//! Loaded peers: their connections and regions, and how they end.

use std::collections::HashMap;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use ucx::{Address, Endpoint, Mapping, Shared, Task};

use crate::agent::Agent;
use crate::descriptor::{MemType, RegDescList, XferDescList};
use crate::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::ranges::{Extent, Regions, covering};
use crate::sync::{Lock, Watched, race};

#[derive(Default)]
pub(crate) struct Peers {
    by_name: Lock<HashMap<String, Arc<Peer>>>,
    dormant: Lock<Vec<Dormant>>,
    pub loading: Lock<()>,
}

/// The connections to an invalidated peer, for when it is loaded again. UCX would keep their sockets
/// for as long as the peer lives even if they were closed, and open more each time.
struct Dormant {
    /// Its transfers may still be under way, and get the connections aborted.
    last_use: Weak<Peer>,
    address: Address,
    stock: Endpoint<Shared>,
    native: Option<Native<Endpoint<Shared>>>,
}

impl Dormant {
    fn has_failed(&self) -> bool {
        self.stock.error().is_some()
            || self.native.as_ref().is_some_and(|it| it.way.error().is_some())
    }
}

impl Peers {
    pub fn get(&self, name: &str) -> Option<Arc<Peer>> {
        self.by_name.lock().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.by_name.lock().values().cloned().collect()
    }

    fn keep_dormant(&self, peer: &Arc<Peer>) {
        let (address, stock, native) =
            (peer.address.clone(), peer.stock.clone(), peer.native.clone());
        // Endpoints are used and dropped without the lock, since that can run the workers' tasks.
        let mut all = mem::take(&mut *self.dormant.lock());
        all.retain(|dormant| !dormant.has_failed());
        all.push(Dormant { last_use: Arc::downgrade(peer), address, stock, native });
        self.dormant.lock().append(&mut all);
    }

    fn take_dormant(&self, contact: &Contact) -> Option<Dormant> {
        let mut all = self.dormant.lock();
        let index = all.iter().position(|dormant| {
            dormant.address.as_raw() == contact.stock.as_raw()
                && dormant.native.is_some() == contact.native.is_some()
                && dormant.last_use.strong_count() == 0
        })?;
        let dormant = all.swap_remove(index);
        drop(all);
        Some(dormant).filter(|dormant| !dormant.has_failed())
    }
}

/// How to reach a peer.
pub(crate) struct Contact {
    pub stock: Address,
    pub native: Option<Native<Address>>,
}

/// What only one of our own agents has.
#[derive(Clone)]
pub(crate) struct Native<Way> {
    pub incarnation: u64,
    /// To its native worker.
    pub way: Way,
}

/// One life of a peer. The table and transfers under way hold it; all else holds a [`PeerRef`].
pub(crate) struct Peer {
    fate: Arc<Fate>,
    address: Address,
    pub stock: Endpoint<Shared>,
    pub native: Option<Native<Endpoint<Shared>>>,
    /// Whether UCX would emulate a put or get of host memory with messages.
    pub lacks_rma: bool,
    pub regions: Lock<RemoteRegions>,
    /// What the notifications that wait to be sent count for.
    pub backlog: Watched<usize>,
    watch: OnceLock<Task<Shared>>,
}

struct Fate {
    name: String,
    end: OnceLock<Error>,
}

#[derive(Default)]
pub(crate) struct RemoteRegions {
    pub by_extent: Regions<Arc<RemoteRegion>>,
    /// The highest horizon of any metadata loaded.
    pub horizon: u64,
}

pub(crate) struct RemoteRegion {
    /// Given by our own agents.
    pub id: Option<u64>,
    pub region: ucx::RemoteRegion<Shared>,
    pub mapping: Option<Mapping<Shared>>,
    pub is_deregistered: AtomicBool,
}

/// Refers to a peer without keeping its connections and mappings.
#[derive(Clone)]
pub(crate) struct PeerRef {
    peer: Weak<Peer>,
    fate: Arc<Fate>,
}

impl PeerRef {
    pub fn name(&self) -> &str {
        &self.fate.name
    }

    /// The peer, or why it is gone.
    pub fn get(&self, agent: &Agent) -> Result<Arc<Peer>> {
        match (self.peer.upgrade(), self.fate.end.get()) {
            (Some(peer), None) => Ok(peer),
            (_, Some(end)) if agent.0.peers.get(self.name()).is_none() => Err(end.clone()),
            _ => Err(stale(self.name(), "has been loaded anew")),
        }
    }
}

fn stale(name: &str, what: &str) -> Error {
    Error::new(
        ErrorKind::StalePeer,
        format!("agent {name:?} {what} since this was prepared: prepare it again"),
    )
}

pub(crate) fn unknown_peer(name: &str) -> Error {
    let message = format!("agent {name:?} is unknown, or has been lost: load its metadata first");
    Error::new(ErrorKind::UnknownPeer, message)
}

/// Stale addresses and keys fail with many statuses, which all mean the same to a caller.
fn unreachable(name: &str, error: ucx::Error) -> Error {
    let error = Error::from(error).within(format_args!("connecting to agent {name:?}"));
    match error.kind() {
        ErrorKind::Config | ErrorKind::Exhausted | ErrorKind::Unsupported => error,
        _ => Error::new(ErrorKind::Unreachable, format!("{error}; it may have exited")),
    }
}

impl Peer {
    pub fn connect(agent: &Agent, name: String, contact: &Contact) -> Result<Arc<Peer>> {
        let connect = || {
            if let Some(Dormant { stock, native, .. }) = agent.0.peers.take_dormant(contact) {
                return Ok((stock.transports()?, stock, native));
            }
            let stock = agent.0.stock.connect_worker(&contact.stock)?;
            let native = contact.native.as_ref().map(|Native { incarnation, way }| {
                agent
                    .0
                    .native
                    .connect_worker(way)
                    .map(|way| Native { incarnation: *incarnation, way })
            });
            Ok((stock.transports()?, stock, native.transpose()?))
        };
        let (lanes, stock, native) = connect().map_err(|error| unreachable(&name, error))?;
        let has_no_host_rma =
            |name: &str| ["tcp", "cuda", "rocm"].iter().any(|start| name.starts_with(start));
        Ok(Arc::new(Peer {
            fate: Arc::new(Fate { name, end: OnceLock::new() }),
            address: contact.stock.clone(),
            stock,
            native,
            lacks_rma: lanes.iter().all(|lane| has_no_host_rma(lane.name())),
            regions: Lock::default(),
            backlog: Watched::default(),
            watch: OnceLock::new(),
        }))
    }

    pub fn name(&self) -> &str {
        &self.fate.name
    }

    /// A worker address holds a random id, so it tells one life of a peer from the next.
    pub fn is_at(&self, contact: &Contact) -> bool {
        self.address.as_raw() == contact.stock.as_raw()
    }

    pub fn downgrade(self: &Arc<Self>) -> PeerRef {
        PeerRef { peer: Arc::downgrade(self), fate: self.fate.clone() }
    }

    pub fn for_messages(&self) -> &Endpoint<Shared> {
        self.native.as_ref().map_or(&self.stock, |native| &native.way)
    }

    /// The error for an operation that failed on one of the peer's endpoints.
    pub fn explain(&self, error: ucx::Error) -> Error {
        let error = Error::from(error);
        let end = self.fate.end.get().filter(|_| error.kind() == ErrorKind::PeerLost);
        end.cloned().unwrap_or_else(|| error.within(format_args!("agent {:?}", self.name())))
    }

    pub fn unreachable(&self, error: ucx::Error) -> Error {
        unreachable(self.name(), error)
    }

    /// Ends every operation under way.
    fn abort(&self) {
        self.stock.abort();
        self.for_messages().abort();
    }
}

impl Agent {
    pub(crate) fn peer(&self, name: &str) -> Result<Arc<Peer>> {
        if name == self.name() {
            return self.load_self();
        }
        self.0.peers.get(name).ok_or_else(|| unknown_peer(name))
    }

    /// Puts a connected peer in the table, in the place of any other of its name.
    pub(crate) fn admit(&self, peer: &Arc<Peer>) {
        let name = peer.name().to_owned();
        let replaced = self.0.peers.by_name.lock().insert(name.clone(), peer.clone());
        if let Some(replaced) = replaced {
            self.lose(&replaced, stale(&name, "has restarted"));
        }
        if name != self.name() {
            self.announce(Event::PeerLoaded { peer: name });
        }
        let closed = race(peer.stock.closed(), peer.for_messages().closed());
        let (agent, watched) = (self.downgrade(), Arc::downgrade(peer));
        let _ = peer.watch.set(self.0.stock.spawn(async move {
            let cause = closed.await;
            if let (Some(agent), Some(peer)) = (agent.upgrade(), watched.upgrade()) {
                let message = format!("agent {:?} is lost: {cause}", peer.name());
                agent.lose(&peer, Error::new(ErrorKind::PeerLost, message));
            }
        }));
    }

    /// Takes a peer out of the table. Returns whether this is the first word of its end.
    fn retire(&self, peer: &Arc<Peer>, end: Error) -> bool {
        let mut peers = self.0.peers.by_name.lock();
        if peers.get(peer.name()).is_some_and(|listed| Arc::ptr_eq(listed, peer)) {
            peers.remove(peer.name());
        }
        peer.fate.end.set(end).is_ok()
    }

    fn lose(&self, peer: &Arc<Peer>, error: Error) {
        if self.retire(peer, error.clone()) {
            self.announce(Event::PeerLost { peer: peer.name().to_owned(), error });
        }
        peer.abort();
    }

    pub(crate) fn invalidate(&self, peer: &Arc<Peer>) {
        if !self.retire(peer, stale(peer.name(), "has been invalidated")) {
            return;
        }
        self.announce(Event::PeerInvalidated { peer: peer.name().to_owned() });
        self.0.peers.keep_dormant(peer);
        // A stopped peer must not hold the last transfers for ever.
        let (patience, peer) = (self.0.stock.sleep(self.0.config.timeout), Arc::downgrade(peer));
        self.0.tasks.spawn(&self.0.stock, async move {
            patience.await;
            peer.upgrade().inspect(|peer| peer.abort());
        });
    }

    /// Forgets a peer. Its requests become [`StalePeer`](ErrorKind::StalePeer), and transfers under
    /// way have [`AgentConfig::timeout`](crate::AgentConfig::timeout) to end. The connections stay
    /// open while the peer lives, and serve again if it is loaded again.
    pub fn invalidate_remote_md(&self, name: &str) -> Result<()> {
        self.invalidate(&self.0.peers.get(name).ok_or_else(|| unknown_peer(name))?);
        Ok(())
    }

    /// Forgets every peer.
    pub fn invalidate_all_remotes(&self) {
        let others = self.0.peers.all().into_iter().filter(|peer| peer.name() != self.name());
        others.for_each(|peer| self.invalidate(&peer));
    }

    /// Whether the peer is loaded, and each of `blocks` lies in one of its regions.
    pub fn check_remote_metadata(&self, name: &str, blocks: Option<&XferDescList>) -> bool {
        let Ok(peer) = self.peer(name) else { return false };
        let regions = peer.regions.lock();
        blocks.is_none_or(|blocks| {
            let mut extents = blocks.iter().map(|&desc| Extent::new(blocks.mem_type(), desc));
            extents.all(|block| block.len == 0 || covering(&regions.by_extent, &block).is_some())
        })
    }

    /// A loaded peer's regions of one memory type, by device id and address.
    pub fn remote_regions(&self, name: &str, mem_type: MemType) -> Result<RegDescList> {
        let peer = self.peer(name)?;
        let regions = peer.regions.lock();
        let extents = regions.by_extent.keys().filter(|extent| extent.mem_type == mem_type);
        Ok(RegDescList::from_descs(mem_type, extents.map(|extent| extent.desc().into())))
    }

    /// Blocks until the connections to a loaded peer are up, for at most
    /// [`AgentConfig::timeout`](crate::AgentConfig::timeout). It is optional: without it, the first
    /// transfer waits for them.
    pub fn make_connection(&self, name: &str) -> Result<()> {
        let peer = self.peer(name)?;
        let (stock, messages) = (peer.stock.flush(), peer.for_messages().flush());
        let both = async { stock.await.and(messages.await) };
        let connected = self.0.stock.block_on_timeout(both, self.0.config.timeout);
        connected.and_then(|flushed| flushed).map_err(|error| peer.explain(error))
    }
}
