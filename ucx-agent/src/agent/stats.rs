//! Puts a snapshot together from the counts of the agent's parts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::Agent;
use crate::descriptor::MemType;
use crate::stats::{AgentStats, PendingStats};

impl Agent {
    /// A snapshot of the agent's peers, memory, transfers, notifications and errors.
    ///
    /// It makes no call of UCX and waits for no transfer, so any thread can take one while the agent is
    /// stuck. A transfer is counted by the time that its result can be seen.
    pub fn stats(&self) -> AgentStats {
        let (paths, open_transfers) = self.0.transfers.stats();
        let now = Instant::now();
        // A restarted peer has its predecessor's name, so peers are told apart by their status's address.
        let statuses = self.0.peers.loaded_and_lost();
        let mut peers: HashMap<_, _> =
            statuses.iter().map(|peer| (Arc::as_ptr(peer), peer.stats())).collect();
        let (mut pending, mut unsettled) = <(PendingStats, PendingStats)>::default();
        for transfer in &open_transfers {
            let peer =
                peers.entry(Arc::as_ptr(&transfer.peer)).or_insert_with(|| transfer.peer.stats());
            let sums = if transfer.has_failed {
                [&mut unsettled, &mut peer.unsettled]
            } else {
                [&mut pending, &mut peer.pending]
            };
            for sum in sums {
                sum.add_transfer(transfer.bytes, now - transfer.posted);
            }
        }
        let mut peers = Vec::from_iter(peers.into_values());
        peers.sort_by(|a, b| (&a.name, a.error.is_some()).cmp(&(&b.name, b.error.is_some())));
        let (errors, last_error) = self.0.workers.events.errors.get();
        AgentStats {
            name: self.name().to_owned(),
            peers,
            host_memory: self.0.regions.stats(MemType::Dram),
            gpu_memory: self.0.regions.stats(MemType::Vram),
            paths,
            pending,
            unsettled,
            notifications: self.0.notifications.stats(),
            errors,
            last_error,
        }
    }
}
