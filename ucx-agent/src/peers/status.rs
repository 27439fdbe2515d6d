//! What can be said of a peer without touching its connections.

use std::sync::OnceLock;

use ucx::Transport;

use crate::error::Error;
use crate::stats::{PeerStats, PendingStats, RegionStats};
use crate::sync::{Lock, Watched};

/// A peer's name, counts and fate. It can outlive its [`Peer`](super::Peer), to say why that is
/// gone. It holds no handle of UCX's, so neither reading nor dropping it waits for a worker that is
/// busy with a transfer.
pub(crate) struct PeerStatus {
    pub name: String,
    /// Set when the peer is lost, replaced or invalidated.
    pub(super) end: OnceLock<Error>,
    transports: Vec<Transport>,
    /// The totals of the peer's regions, as of the last load.
    pub(super) memory: Lock<RegionStats>,
    /// The bytes of the notifications that wait to be sent, with an overhead for each.
    pub backlog: Watched<usize>,
}

impl PeerStatus {
    pub(super) fn new(name: String, transports: Vec<Transport>) -> PeerStatus {
        let (end, memory, backlog) = Default::default();
        PeerStatus { name, end, transports, memory, backlog }
    }

    /// Its figures, except for its transfers, which the caller adds.
    pub fn stats(&self) -> PeerStats {
        let error = self.end.get().cloned();
        let memory =
            if error.is_some() { RegionStats::default() } else { self.memory.lock().clone() };
        PeerStats {
            name: self.name.clone(),
            error,
            transports: self.transports.clone(),
            memory,
            pending: PendingStats::default(),
            unsettled: PendingStats::default(),
            unsent_notification_bytes: self.backlog.quietly(|bytes| *bytes as u64),
        }
    }
}
