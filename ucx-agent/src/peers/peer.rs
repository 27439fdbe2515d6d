//! One loaded peer: its connections, its regions, and how it ended.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use ucx::{Address, Endpoint, Mapping, Shared, Task};

use super::{Dormant, Peers};
use crate::error::{Error, ErrorKind, Result};
use crate::ranges::ByExtent;
use crate::sync::{Lock, Watched};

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
    pub(super) address: Address,
    pub stock: Endpoint<Shared>,
    pub native: Option<Native<Endpoint<Shared>>>,
    /// Whether UCX would emulate a put or get of host memory with messages.
    pub lacks_rma: bool,
    pub regions: Lock<RemoteRegions>,
    /// What the notifications that wait to be sent count for.
    pub backlog: Watched<usize>,
    pub(super) watch: OnceLock<Task<Shared>>,
}

struct Fate {
    name: String,
    end: OnceLock<Error>,
}

#[derive(Default)]
pub(crate) struct RemoteRegions {
    pub by_extent: ByExtent<Arc<RemoteRegion>>,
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
    pub fn get(&self, peers: &Peers) -> Result<Arc<Peer>> {
        match (self.peer.upgrade(), self.fate.end.get()) {
            (Some(peer), None) => Ok(peer),
            (_, Some(end)) if peers.get(self.name()).is_none() => Err(end.clone()),
            _ => Err(stale(self.name(), "has been loaded anew")),
        }
    }
}

pub(super) fn stale(name: &str, what: &str) -> Error {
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
    pub(super) fn connect(peers: &Peers, name: String, contact: &Contact) -> Result<Arc<Peer>> {
        let connect = || {
            if let Some(Dormant { stock, native, .. }) = peers.take_dormant(contact) {
                return Ok((stock.transports()?, stock, native));
            }
            let stock = peers.workers.stock.connect_worker(&contact.stock)?;
            let native = contact.native.as_ref().map(|Native { incarnation, way }| {
                peers
                    .workers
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

    /// Records why the peer is gone. Returns whether this is the first word of it.
    pub(super) fn end(&self, cause: Error) -> bool {
        self.fate.end.set(cause).is_ok()
    }

    /// Ends every operation under way.
    pub(super) fn abort(&self) {
        self.stock.abort();
        self.for_messages().abort();
    }
}
