//! Carrying out what a peer's machine decides.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::Duration;

use tracing::{Span, debug_span};

use super::Driver;
use super::arrivals::WholeMessage;
use super::timers::Timer;
use crate::mesh::Event;
use crate::mesh::frame::Reason;
use crate::mesh::machine::{Action, Cause, Gauges, Input, Link};
use crate::{Error, Threading};

impl<M: Threading> Driver<M> {
    pub(super) fn act(&mut self, peer: u64, action: Action<WholeMessage>, detail: Option<&Error>) {
        match action {
            Action::Accept(link) => self.links.accept(link),
            Action::Reject(link) | Action::Abort(link) => {
                let attempt = self.links.take_attempt(link);
                if !attempt.is_none() {
                    let error = detail.map(tracing::field::display);
                    tracing::debug!(parent: &attempt, error, "the attempt has ended");
                }
                self.links.abort(link);
                self.drop_fetches(link);
            }
            Action::Say(link, frame) => self.links.send_frame(link, frame),
            Action::Leave(link, reason) => {
                self.links.leave(link, reason);
                self.drop_fetches(link);
            }
            Action::Grace(link) => {
                self.timers.set(Timer::Grace(peer, link), self.settings.connect_timeout / 10);
            }
            Action::Rest(cause) => self.rest(peer, cause, detail),
            Action::Post { link, sequence, ticket, is_numbered } => {
                self.timers.set(Timer::Send(peer, ticket), self.settings.send_timeout);
                let post = |message| self.links.post(link, sequence, is_numbered, message);
                if let Some(error) = self.sends.post(ticket, post) {
                    self.links.fail(link, Cause::Transport, error);
                }
            }
            Action::Finish(ticket, result) => {
                self.timers.cancel(Timer::Send(peer, ticket));
                let is_connected = self.peer(peer).connection.is_some();
                let result = result.map_err(|cause| match cause {
                    Cause::Expired if !is_connected => self.never_connected(peer),
                    _ => self.explain(peer, detail).loss(cause),
                });
                if let Some(outcome @ Ok(())) = &mut self.shutdown.close {
                    *outcome = result.clone();
                }
                self.sends.finish(peer, ticket, result);
            }
            Action::Deliver { incarnation, message } => self.deliver(peer, incarnation, message),
            Action::Connected { link, incarnation } => self.connected(peer, link, incarnation),
            Action::Lost { incarnation, cause } => {
                self.lost(peer, incarnation, self.explain(peer, detail).loss(cause));
            }
            Action::TurnedAway(link, reason) => {
                if let Some(address) = self.links.caller(link) {
                    let error = self.explain(peer, detail).turned_away(reason, address);
                    self.mailbox.report(Event::Rejected { address, error });
                }
            }
        }
    }

    fn connected(&mut self, peer: u64, link: Link, incarnation: u64) {
        let state = self.peer(peer);
        (state.connection, state.failures, state.last_failure) = (Some(link), 0, None);
        self.mailbox.count(peer, |counters| counters.is_connected = true);
        // Events are about other nodes.
        if peer == self.id {
            return;
        }
        let span = debug_span!(parent: None, "mesh_connection", node = self.id, peer, incarnation);
        span.follows_from(self.links.take_attempt(link));
        span.in_scope(|| self.mailbox.report(Event::Connected { peer, incarnation }));
        self.peer(peer).span = span;
        if let Some(endpoint) = self.endpoint(peer) {
            self.answer_waiters(peer, Ok(endpoint));
        }
    }

    fn lost(&mut self, peer: u64, incarnation: u64, error: Error) {
        let state = self.peer(peer);
        state.connection = None;
        let span = mem::replace(&mut state.span, Span::none());
        self.continuity.entry(peer).or_default().interrupt();
        self.mailbox.with_ledger(|ledger| {
            let account = ledger.account(peer);
            account.gauges = Gauges::default();
            account.counters.is_connected = false;
            account.counters.losses += 1;
            account.counters.last_error = Some(error.clone());
        });
        if peer != self.id {
            span.in_scope(|| self.mailbox.report(Event::Lost { peer, incarnation, error }));
        }
    }

    /// Reports a failed attempt, and begins the pause before the next.
    fn rest(&mut self, peer: u64, cause: Cause, detail: Option<&Error>) {
        if matches!(cause, Cause::Disconnected | Cause::Bye(Reason::Leaving)) {
            return self.links.push_peer_input(peer, Input::Rested);
        }
        // The end of an open connection is reported as a loss instead.
        if self.peer(peer).connection.is_none() {
            let error =
                self.explain(peer, detail).failed_dial(cause, self.links.worker().context());
            self.mailbox.count(peer, |counters| counters.last_error = Some(error.clone()));
            self.mailbox.report(Event::DialFailed { peer, error: error.clone() });
            if cause.is_final() {
                self.answer_waiters(peer, Err(error.clone()));
            }
            self.peer(peer).last_failure = Some(error);
        }
        let failures = &mut self.peer(peer).failures;
        let earlier = mem::replace(failures, failures.saturating_add(1));
        self.timers.set(Timer::Rest(peer), backoff(self.settings.backoff, earlier));
    }
}

/// The pause after `failures` earlier ones. The random part keeps two nodes from retrying in step.
fn backoff((first, longest): (Duration, Duration), failures: u32) -> Duration {
    let full = first.saturating_mul(2u32.saturating_pow(failures)).min(longest);
    full - full / 2048 * (RandomState::new().hash_one(failures) % 1024) as u32
}
