//! Takes snapshots.

use std::collections::HashMap;
use std::fmt;

use super::{Count, EndpointStats, InboxStats, Pending, Traffic, Waiting, WorkerStats};
use crate::endpoint::Endpoint;
use crate::endpoint::state::EndpointState;
use crate::endpoint::table::Table;
use crate::ops::inbox::{Inbox, InboxState, Inboxes};
use crate::ops::probe::{self, Probes};
use crate::ops::stream_io::{CHECKPOINT_INTERVAL, PENDING_CHECKPOINTS};
use crate::worker::Worker;
use crate::worker::core::Core;
use crate::worker::counts::{Counts, Kind};
use crate::worker::threading::Threading;
use crate::worker::timeline::Began;

impl<M: Threading> Worker<M> {
    /// A snapshot of this worker, its endpoints and its inboxes. It does not drive the worker.
    ///
    /// It takes time for each endpoint, and for the most operations that were ever pending at once.
    pub fn stats(&self) -> WorkerStats {
        let core = self.lock();
        let (mut all, by_endpoint) = pending_operations(&core);
        for &began in core.extension::<Probes>().waiting.borrow().iter() {
            all.pending.receives.add(&core, began, 0);
        }
        let mut endpoints = core.extension::<Table>().filter(|_| true);
        endpoints.sort_by_key(|state| state.id);
        let counts = Counts::default();
        counts.add_all(&core.counts);
        endpoints.iter().for_each(|state| counts.add_all(&state.counts));
        WorkerStats {
            traffic: Traffic::of(&counts),
            pending: all.pending,
            unreceived_tag: probe::oldest_unreceived(&core),
            is_held_back: core.is_paused(),
            failed_operations: core.failed_operations.count.get(),
            last_error: core.failed_operations.last.borrow().clone(),
            lost_endpoints: core.lost_endpoints.count.get(),
            last_loss: core.lost_endpoints.last.borrow().clone(),
            endpoints: endpoints.iter().map(|state| endpoint_stats(state, &by_endpoint)).collect(),
            inboxes: core.extension::<Inboxes>().all().iter().map(|it| inbox_stats(it)).collect(),
        }
    }
}

impl<M: Threading> Endpoint<M> {
    /// A snapshot of this endpoint. For many endpoints, [`Worker::stats`] is quicker.
    pub fn stats(&self) -> EndpointStats {
        self.inner.with(|state, core| endpoint_stats(state, &pending_operations(core).1))
    }
}

impl<M: Threading> Inbox<M> {
    /// A snapshot of this inbox.
    pub fn stats(&self) -> InboxStats {
        self.with_state(inbox_stats)
    }
}

/// A sum over pending slots.
#[derive(Clone, Copy, Default)]
struct Sum {
    pending: Pending,
    checkpoints: usize,
}

/// The sum over the worker, and for each endpoint's number.
fn pending_operations(core: &Core) -> (Sum, HashMap<u64, Sum>) {
    let (mut all, mut by_endpoint) = (Sum::default(), HashMap::<u64, Sum>::new());
    core.slots.for_each_pending(|label, began| {
        let own = label.endpoint.map(|id| by_endpoint.entry(id).or_default());
        for sum in own.into_iter().chain([&mut all]) {
            let waiting = match label.kind {
                Kind::TagSend | Kind::AmSend | Kind::StreamSend => &mut sum.pending.sends,
                Kind::TagReceive | Kind::AmReceive | Kind::StreamReceive => {
                    &mut sum.pending.receives
                }
                Kind::Put | Kind::Get | Kind::Atomic | Kind::Flush => &mut sum.pending.rma,
                Kind::Ping => &mut sum.pending.pings,
                Kind::Checkpoint => {
                    sum.checkpoints += 1;
                    continue;
                }
            };
            waiting.add(core, began, label.bytes);
        }
    });
    (all, by_endpoint)
}

fn endpoint_stats(state: &EndpointState, by_endpoint: &HashMap<u64, Sum>) -> EndpointStats {
    let sum = by_endpoint.get(&state.id.0).copied().unwrap_or_default();
    let stream = state.stream.borrow();
    let credit = PENDING_CHECKPOINTS.saturating_sub(sum.checkpoints) * CHECKPOINT_INTERVAL;
    EndpointStats {
        id: state.id,
        peer: state.peer_name(),
        error: state.error(),
        traffic: Traffic::of(&state.counts),
        pending: sum.pending,
        unflushed_writes: state.ledger.unconfirmed_writes(),
        stream_unread: stream.len() as u64,
        stream_credit: (stream.is_open && state.peer_is_ours()).then_some(credit as u64),
        failed_operations: state.failed_operations.count.get(),
        last_error: state.failed_operations.last.borrow().clone(),
    }
}

fn inbox_stats(state: &InboxState) -> InboxStats {
    let mut unread = Waiting::default();
    state.for_each_unread(|began, len| unread.add(state.core(), began, len));
    let (operations, bytes) = state.received.get();
    InboxStats {
        id: state.id,
        received: Count { operations, bytes },
        unread,
        fill: state.weight.get() as u64,
        limit: state.limit.get() as u64,
        discarded: state.discarded.get(),
    }
}

impl Waiting {
    fn add(&mut self, core: &Core, began: Began, bytes: usize) {
        self.count += 1;
        self.bytes += bytes as u64;
        self.oldest = self.oldest.max(core.timeline.age(began));
    }
}

impl Traffic {
    fn of(counts: &Counts) -> Traffic {
        let count = |kind| {
            let (operations, bytes) = counts.get(kind);
            Count { operations, bytes }
        };
        Traffic {
            tag_sends: count(Kind::TagSend),
            tag_receives: count(Kind::TagReceive),
            am_sends: count(Kind::AmSend),
            am_receives: count(Kind::AmReceive),
            stream_sends: count(Kind::StreamSend),
            stream_receives: count(Kind::StreamReceive),
            puts: count(Kind::Put),
            gets: count(Kind::Get),
            atomics: count(Kind::Atomic),
        }
    }
}

impl<M: Threading> fmt::Debug for Worker<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = self.stats();
        f.debug_struct("Worker")
            .field("shared", &M::SHARED)
            .field("client_id", &self.client_id())
            .field("endpoints", &stats.endpoints.len())
            .field("pending", &format_args!("{}", stats.pending))
            .field("last_error", &stats.last_error)
            .finish()
    }
}

impl<M: Threading> fmt::Debug for Endpoint<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = self.stats();
        f.debug_struct("Endpoint")
            .field("peer", &stats.peer)
            .field("error", &stats.error)
            .field("pending", &format_args!("{}", stats.pending))
            .finish()
    }
}

impl<M: Threading> fmt::Debug for Inbox<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = self.stats();
        f.debug_struct("Inbox")
            .field("id", &stats.id)
            .field("waiting", &stats.unread.count)
            .field("fill", &stats.fill)
            .field("limit", &stats.limit)
            .field("discarded", &stats.discarded)
            .finish()
    }
}
