//! What an endpoint records for observers: its counts, and its `tracing` spans.

use tracing::Level;

use super::state::EndpointState;
use crate::error::{ErrorKind, Result};
use crate::request::posted::Started;
use crate::worker::counts::Kind;
use crate::worker::slots::{Label, SlotRef};
use crate::worker::span::DeferredSpan;

impl EndpointState {
    /// Counts an operation on `bytes`, if it has `started`, and passes that on.
    #[inline(always)]
    pub(crate) fn count(
        &self,
        kind: Kind,
        bytes: usize,
        started: Result<Started>,
    ) -> Result<Started> {
        if let Ok(started) = &started {
            self.counts.add(kind, 1, bytes as u64);
            if let Started::Pending(slot) = started {
                self.label(*slot, kind, bytes);
            }
        }
        started
    }

    /// Says what the pending operation in `slot` is, for snapshots and spans.
    #[inline(never)]
    pub(crate) fn label(&self, slot: SlotRef, kind: Kind, bytes: usize) {
        slot.set_label(Label { kind, bytes, endpoint: Some(self.id.0) });
        if DeferredSpan::is_wanted(Level::TRACE) {
            let parent = self.span.borrow().clone();
            slot.set_span(DeferredSpan::open(self.core(), move || {
                let parent = parent.and_then(|span| span.get().id());
                tracing::trace_span!(parent: parent, "operation", ?kind, bytes)
            }));
        }
    }

    pub(super) fn open_span(&self) {
        if DeferredSpan::is_wanted(Level::DEBUG) {
            let (id, peer) = (self.id.0, self.peer_name());
            let make = move || tracing::debug_span!("connection", id, peer);
            self.span.replace(Some(DeferredSpan::open(self.core(), make)));
        }
    }

    pub(super) fn record_connected(&self) {
        if let Some(span) = &*self.span.borrow() {
            let transports = if self.handle().is_null() { Vec::new() } else { self.lanes() };
            span.record(self.core(), move |span| {
                tracing::debug!(parent: span, ?transports, "connected");
            });
        }
    }

    /// Call it once, as the endpoint leaves its worker's table.
    pub(super) fn record_end(&self) {
        let core = self.core();
        core.counts.add_all(&self.counts);
        let is_loss = |kind| !matches!(kind, ErrorKind::Closed | ErrorKind::Cancelled);
        let loss = self.failure.get().filter(|error| is_loss(error.kind())).cloned();
        if let Some(error) = &loss {
            core.lost_endpoints.add(error);
        }
        if let Some(span) = self.span.take() {
            span.close(core, move |span| match loss {
                Some(error) => tracing::debug!(parent: span, %error, "failed"),
                None => tracing::debug!(parent: span, "closed"),
            });
        }
    }
}
