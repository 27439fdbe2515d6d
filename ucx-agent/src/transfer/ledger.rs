//! The counts of an agent's transfers: totals for each path, and a record of each that is not over.
//!
//! A transfer takes the lock once when it is posted and once when it ends, and allocates nothing in
//! steady state. Sums for each peer are made only for a snapshot, so nothing is kept for past peers.

use std::sync::Arc;
use std::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::events::ErrorCount;
use crate::fallback::Fallback;
use crate::peers::PeerStatus;
use crate::stats::PathStats;
use crate::sync::Lock;
use crate::xfer_path::XferPath;

/// The most slots that stay allocated once a burst of transfers is over.
const SPARE_SLOTS: usize = 1024;

pub(super) struct Ledger {
    state: Lock<State>,
    errors: Arc<ErrorCount>,
}

struct State {
    /// In the order of [`XferPath::ALL`].
    paths: [PathStats; XferPath::ALL.len()],
    slots: Vec<Option<OpenTransfer>>,
    free_slots: Vec<usize>,
}

/// A transfer that has not settled.
#[derive(Clone)]
pub(crate) struct OpenTransfer {
    pub peer: Arc<PeerStatus>,
    pub bytes: u64,
    pub posted: Instant,
    pub has_failed: bool,
}

/// One transfer's place in the ledger. It must be [closed](Self::close).
pub(super) struct Entry {
    ledger: Arc<Ledger>,
    slot: usize,
    /// The path that the transfer is on now, and why not on a faster one.
    pub choice: (XferPath, Option<Fallback>),
}

impl Ledger {
    pub fn new(errors: Arc<ErrorCount>) -> Arc<Ledger> {
        let paths = XferPath::ALL.map(PathStats::unused);
        let state = Lock::new(State { paths, slots: Vec::new(), free_slots: Vec::new() });
        Arc::new(Ledger { state, errors })
    }

    pub fn open(
        self: &Arc<Self>,
        transfer: OpenTransfer,
        choice: (XferPath, Option<Fallback>),
    ) -> Entry {
        let mut state = self.state.lock();
        let slot = state.free_slots.pop().unwrap_or_else(|| {
            state.slots.push(None);
            state.slots.len() - 1
        });
        state.slots[slot] = Some(transfer);
        Entry { ledger: self.clone(), slot, choice }
    }

    /// Both are of one moment, so a transfer is either pending or counted for its path, never both.
    pub fn snapshot(&self) -> (Vec<PathStats>, Vec<OpenTransfer>) {
        let state = self.state.lock();
        (state.paths.to_vec(), state.slots.iter().flatten().cloned().collect())
    }
}

impl Entry {
    /// Counts the failure at once, since a stopped peer can keep the transfer from settling for ever.
    pub fn fail(&self, error: &Error) {
        if error.kind() != ErrorKind::Cancelled {
            self.ledger.errors.add(error);
        }
        let mut state = self.ledger.state.lock();
        self.totals(&mut state).failed += 1;
        if let Some(transfer) = &mut state.slots[self.slot] {
            transfer.has_failed = true;
        }
    }

    /// Ends the record of a transfer that has settled. Unless it has failed, it has succeeded.
    pub fn close(self) {
        let mut state = self.ledger.state.lock();
        if let Some(transfer) = state.slots[self.slot].take().filter(|it| !it.has_failed) {
            let totals = self.totals(&mut state);
            totals.finished += 1;
            totals.bytes = totals.bytes.saturating_add(transfer.bytes);
        }
        state.free_slots.push(self.slot);
        if state.slots.len() > SPARE_SLOTS && state.free_slots.len() == state.slots.len() {
            (state.slots, state.free_slots) = Default::default();
        }
    }

    /// The totals to count this transfer in, with its fallback noted.
    fn totals<'a>(&self, state: &'a mut State) -> &'a mut PathStats {
        let (path, fallback) = self.choice;
        let totals = &mut state.paths[path as usize];
        totals.last_fallback = fallback.or(totals.last_fallback);
        totals
    }
}
