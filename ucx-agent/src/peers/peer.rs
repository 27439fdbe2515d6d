//! One loaded peer: its connections, its regions, and how it ended.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ucx::{Address, Endpoint, Mapping, MemoryType, Shared, Task, Transport};

use super::process::Process;
use super::status::PeerStatus;
use super::{Dormant, Peers};
use crate::error::{Error, ErrorKind, Result};
use crate::gpus::Spans;
use crate::ranges::ByExtent;
use crate::regions::LocalRegions;
use crate::sync::{Lock, Watched};

/// How to reach a peer.
pub(crate) struct Contact {
    pub stock: Address,
    pub native: Option<Native<Address>>,
}

/// What a peer has only if it is one of our agents. `W` is an address or an endpoint.
#[derive(Clone)]
pub(crate) struct Native<W> {
    pub incarnation: u64,
    /// The address of its native worker, or the endpoint to that.
    pub worker: W,
}

/// A peer, from its loading until it is lost or invalidated. An agent that restarts gets a new
/// `Peer`. The table and transfers under way hold it; all else holds a [`PeerRef`].
pub(crate) struct Peer {
    pub status: Arc<PeerStatus>,
    pub(super) address: Address,
    pub stock: Endpoint<Shared>,
    pub native: Option<Native<Endpoint<Shared>>>,
    pub lanes: Lanes,
    /// Present if UCX would use CMA with it, and the system lets us watch it.
    pub process: Option<Arc<Process>>,
    /// Its own table of regions, if it is an agent in this process.
    pub in_this_process: Option<Weak<LocalRegions>>,
    /// Whether it answers packed transfers that involve GPU memory.
    pub serves_bulk: AtomicBool,
    /// How many staging buffers the transfers with it have taken.
    pub stages_taken: Watched<usize>,
    pub regions: Lock<RemoteRegions>,
    /// The task that reports the peer as lost when one of its connections ends.
    pub(super) watch: OnceLock<Task<Shared>>,
}

/// What the transports that UCX chose for a peer allow.
pub(crate) struct Lanes {
    /// Whether UCX would emulate a put or get of host memory with messages.
    pub lacks_rma: bool,
    pub has_rdma: bool,
    pub has_cma: bool,
    pub has_cuda_ipc: bool,
}

impl Lanes {
    fn new(lanes: &[Transport]) -> Lanes {
        let has = |name| lanes.iter().any(|lane| lane.name() == name);
        let has_no_host_rma =
            |name: &str| ["tcp", "ud_", "cuda", "rocm"].iter().any(|start| name.starts_with(start));
        Lanes {
            lacks_rma: lanes.iter().all(|lane| has_no_host_rma(lane.name())),
            has_rdma: lanes.iter().any(Transport::is_rdma),
            has_cma: has("cma"),
            has_cuda_ipc: has("cuda_ipc"),
        }
    }
}

#[derive(Default)]
pub(crate) struct RemoteRegions {
    pub by_extent: ByExtent<Arc<RemoteRegion>>,
    /// The highest `AgentExtension::horizon` of any metadata loaded. A region with a lower id is
    /// either in `by_extent` or has been deregistered.
    pub horizon: u64,
}

pub(crate) struct RemoteRegion {
    /// The region's id at its owner. Only our agents give one.
    pub id: Option<u64>,
    pub region: ucx::RemoteRegion<Shared>,
    pub mapping: Option<Mapping<Shared>>,
    pub spans: Spans,
    pub is_read_only: bool,
    pub is_deregistered: AtomicBool,
}

impl RemoteRegion {
    /// Goes by the type that UCX detected, which can differ from the `MemType` it was registered
    /// as.
    pub fn is_on_host(&self) -> bool {
        self.region.descriptor().memory_type() == MemoryType::Host
    }

    /// The first byte's address in the peer's process.
    pub fn address(&self) -> u64 {
        self.region.descriptor().address()
    }
}

/// Refers to a peer without keeping its connections and mappings.
#[derive(Clone)]
pub(crate) struct PeerRef {
    peer: Weak<Peer>,
    status: Arc<PeerStatus>,
}

impl PeerRef {
    pub fn name(&self) -> &str {
        &self.status.name
    }

    /// Whether it has been lost, replaced or invalidated.
    pub fn is_gone(&self) -> bool {
        self.status.end.get().is_some()
    }

    /// The peer, or why it is gone.
    pub fn get(&self, peers: &Peers) -> Result<Arc<Peer>> {
        match (self.peer.upgrade(), self.status.end.get()) {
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
        let _span =
            tracing::debug_span!("connect_peer", agent = peers.own_name(), peer = name).entered();
        let connect = || {
            if let Some(Dormant { stock, native, process, .. }) = peers.take_dormant(contact) {
                return Ok((stock.transports()?, stock, native, process));
            }
            // This comes before connecting: see `Process`.
            let process = Process::open(contact.stock.as_raw()).map(Arc::new);
            let stock = peers.workers.stock.connect_worker(&contact.stock)?;
            let native = contact.native.as_ref().map(|Native { incarnation, worker }| {
                peers
                    .workers
                    .native
                    .connect_worker(worker)
                    .map(|worker| Native { incarnation: *incarnation, worker })
            });
            Ok((stock.transports()?, stock, native.transpose()?, process))
        };
        let (transports, stock, native, process) =
            connect().map_err(|error| unreachable(&name, error))?;
        tracing::debug!(?transports, "transports chosen");
        let lanes = Lanes::new(&transports);
        Ok(Arc::new(Peer {
            status: Arc::new(PeerStatus::new(name, transports)),
            address: contact.stock.clone(),
            stock,
            native,
            process: process.filter(|_| lanes.has_cma),
            lanes,
            in_this_process: LocalRegions::in_this_process(contact.stock.as_raw()),
            serves_bulk: AtomicBool::new(false),
            stages_taken: Watched::default(),
            regions: Lock::default(),
            watch: OnceLock::new(),
        }))
    }

    /// Fails unless the peer is there. Over TCP and shared memory, connecting has shown that already.
    /// Over RDMA only the handshake does, which UCX's own thread answers.
    pub(super) fn check_alive(&self, timeout: Duration) -> Result<()> {
        if !self.lanes.has_rdma {
            return Ok(());
        }
        let answer =
            self.stock.flush().wait_timeout(timeout).unwrap_or_else(|late| Err(late.into()));
        answer.inspect_err(|_| self.abort()).map_err(|error| self.unreachable(error))
    }

    pub fn name(&self) -> &str {
        &self.status.name
    }

    /// A worker address holds a random id, so it tells a restarted peer from its predecessor.
    pub fn is_at(&self, contact: &Contact) -> bool {
        self.address.as_raw() == contact.stock.as_raw()
    }

    pub fn downgrade(self: &Arc<Self>) -> PeerRef {
        PeerRef { peer: Arc::downgrade(self), status: self.status.clone() }
    }

    /// The native endpoint if the peer is one of our agents, and otherwise the stock one.
    pub fn for_messages(&self) -> &Endpoint<Shared> {
        self.native.as_ref().map_or(&self.stock, |native| &native.worker)
    }

    /// The error for an operation that failed on one of the peer's endpoints.
    pub fn explain(&self, error: ucx::Error) -> Error {
        let error = Error::from(error);
        let end = self.status.end.get().filter(|_| error.kind() == ErrorKind::PeerLost);
        end.cloned().unwrap_or_else(|| error.within(format_args!("agent {:?}", self.name())))
    }

    pub fn unreachable(&self, error: ucx::Error) -> Error {
        unreachable(self.name(), error)
    }

    /// Records why the peer is gone. Returns false if that was known already.
    pub(super) fn end(&self, cause: Error) -> bool {
        self.status.end.set(cause).is_ok()
    }

    /// Ends every operation under way.
    pub(super) fn abort(&self) {
        self.stock.abort();
        self.for_messages().abort();
    }
}
