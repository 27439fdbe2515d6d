//! A *node* is all the connections of one interface. Read `Node` here first, with its *upkeep*: the
//! work off the data path, which is reading the doorbell, retrying, and checking that peers live.
//! Its methods for sending are in `outbound.rs`, and those for receiving in `inbound.rs`.
//!
//! Nothing here calls back into UCX's user. Those callbacks may use the interface, so the caller
//! takes one message or step from the node, lets go of the node, and only then makes the call.

mod inbound;
mod outbound;

use std::collections::HashMap;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

use ucx_sys::*;

use crate::alarm::{Alarm, coarse_time};
use crate::guard::{Guarded, attempt, guard};
use crate::note::{Kind, Signal};
use crate::ring::Peer;
use crate::{Address, Fabric, LinkError, private};
use inbound::Inbound;
use outbound::Outbounds;
pub use outbound::Step;

const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(250);
/// Upkeep makes a system call, so a busy loop does it only after this many idle progress calls,
/// or when the coarse clock moves.
const IDLE_CALLS_PER_UPKEEP: u32 = 1024;
/// Bounds the time that one upkeep spends on the doorbell.
const NOTES_PER_UPKEEP: usize = 256;

pub struct Node<F: Fabric> {
    inbound: Vec<Inbound<F>>,
    outbound: Outbounds<F>,
    /// Whether some ring is only waiting to be emptied.
    draining: bool,

    last_upkeep: u64,
    /// Idle progress calls left before the next upkeep.
    idle_calls_left: u32,
    next_liveness: Instant,

    /// Signals that a retriable error has held up, on their way out and in.
    unsent: Vec<Signal>,
    unhandled: Vec<Signal>,
    /// Whether anything waits to be tried again, and how long a sleeper then waits.
    needs_retry: bool,
    retry_delay: Duration,
    /// Set for good when the doorbell fails.
    has_doorbell_failed: bool,

    address: Address,
    alarm: Alarm,
    /// Last, so that it outlives its segments and windows.
    fabric: Guarded<F>,
}

impl<F: Fabric> Node<F> {
    pub fn open(device: &str) -> io::Result<Self> {
        guard(|| {
            let mut fabric = Guarded::new(F::open(device)?);
            Ok(Node {
                inbound: Vec::new(),
                outbound: Outbounds::new(),
                draining: false,
                last_upkeep: 0,
                idle_calls_left: 0,
                next_liveness: Instant::now(),
                unsent: Vec::new(),
                unhandled: Vec::new(),
                needs_retry: false,
                retry_delay: SHORTEST_RETRY,
                has_doorbell_failed: false,
                address: fabric.get().address(),
                alarm: Alarm::new(fabric.get().doorbell())?,
                fabric,
            })
        })
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn event_fd(&self) -> RawFd {
        self.alarm.fd()
    }

    pub fn can_reach(&mut self, peer: &Address) -> bool {
        guard(|| io::Result::Ok(self.fabric.get().can_reach(peer))).unwrap_or(false)
    }

    fn is_alive(&mut self, peer: &Address) -> bool {
        guard(|| io::Result::Ok(self.fabric.get().is_alive(peer))).unwrap_or(false)
    }

    /// Starts a progress call. Returns the number of events.
    #[inline(always)]
    pub fn begin_progress(&mut self) -> u32 {
        let now = coarse_time();
        if self.idle_calls_left != 0 && now == self.last_upkeep {
            return 0;
        }
        self.last_upkeep = now;
        self.upkeep()
    }

    /// Ends a progress call, which has emptied the rings.
    #[inline(always)]
    pub fn end_progress(&mut self, events: u32) {
        if self.draining {
            self.free_drained_rings();
        }
        if events == 0 {
            self.idle_calls_left = self.idle_calls_left.saturating_sub(1);
        } else if self.idle_calls_left != 0 {
            self.idle_calls_left = IDLE_CALLS_PER_UPKEEP;
        }
    }

    /// Prepares to sleep on the event fd. Returns false if there is work to do first.
    pub fn arm(&mut self) -> bool {
        let events = self.upkeep();
        // Whatever ends the sleep, the next progress call must find it.
        self.idle_calls_left = 0;
        if events != 0 || !self.arm_inbound() || !self.arm_outbound() {
            return false;
        }
        let retry = self.needs_retry.then(|| Instant::now() + self.retry_delay);
        self.retry_delay = match self.needs_retry {
            true => LONGEST_RETRY.min(2 * self.retry_delay),
            false => SHORTEST_RETRY,
        };
        let connected = !self.inbound.is_empty() || self.outbound.peers().next().is_some();
        self.alarm.set(retry.into_iter().chain(connected.then_some(self.next_liveness)).min());
        true
    }

    /// Does all that is off the data path. Returns the number of events.
    #[inline(never)]
    fn upkeep(&mut self) -> u32 {
        self.idle_calls_left = IDLE_CALLS_PER_UPKEEP;
        let mut events = self.answer_doorbell();
        if mem::take(&mut self.needs_retry) {
            let recovered = self.retry();
            if recovered != 0 {
                self.retry_delay = SHORTEST_RETRY;
            }
            events += recovered;
        }
        let now = Instant::now();
        if now >= self.next_liveness {
            self.next_liveness = now + LIVENESS_INTERVAL;
            self.check_peers();
        }
        events
    }

    fn answer_doorbell(&mut self) -> u32 {
        let mut events = 0;
        for _ in 0..NOTES_PER_UPKEEP {
            if self.has_doorbell_failed {
                return events;
            }
            match guard(|| self.fabric.get().next_note()) {
                Ok(Some(note)) => match Signal::decode(&note) {
                    Some(Signal { kind: Kind::Wake, .. }) | None => {}
                    Some(signal) => events += self.handle(signal),
                },
                Ok(None) => return events,
                Err(cause) => {
                    Self::log(UCS_LOG_LEVEL_ERROR, format_args!("the doorbell failed: {cause}"));
                    self.has_doorbell_failed = true;
                    self.alarm.ignore_doorbell();
                    self.lose_peers(|_| true, UCS_ERR_ENDPOINT_TIMEOUT);
                }
            }
        }
        self.idle_calls_left = 0;
        events + 1
    }

    /// Acts on a signal. Returns 1, or 0 if it has to be tried again.
    fn handle(&mut self, signal: Signal) -> u32 {
        let mut outcome = Ok(());
        match signal.kind {
            Kind::Wake => {}
            Kind::Open => outcome = self.on_open(signal),
            Kind::Accept => outcome = self.on_accept(signal),
            Kind::Close => self.on_close(signal),
            Kind::Reset => self.on_reset(signal),
        }
        if outcome.is_err() {
            self.unhandled.push(signal);
            self.retry_later();
        }
        outcome.is_ok().into()
    }

    /// Tries again what retriable errors have held up. Returns how much of it has now worked.
    fn retry(&mut self) -> u32 {
        let mut recovered = 0;
        for signal in mem::take(&mut self.unhandled) {
            recovered += self.handle(signal);
        }
        // One refusal is enough to know that a peer's doorbell is full.
        let mut full = Vec::new();
        for signal in mem::take(&mut self.unsent) {
            if full.contains(&signal.peer) {
                self.unsent.push(signal);
            } else if self.signal(signal) {
                recovered += 1;
            } else {
                full.push(signal.peer);
            }
        }
        recovered + self.retry_inbound() + self.retry_outbound()
    }

    fn retry_later(&mut self) {
        self.needs_retry = true;
    }

    /// Rings a peer's doorbell. Returns false if the signal has to wait.
    #[inline(never)]
    fn signal(&mut self, signal: Signal) -> bool {
        let note = signal.encode(&self.address);
        match attempt(|| self.fabric.get().ring(&signal.peer, &note)) {
            Ok(()) => {}
            Err(LinkError::Retry) => {
                self.signal_later(signal);
                return false;
            }
            // The connection has ended on our side, and the peer's own checks must do the rest.
            Err(_) if matches!(signal.kind, Kind::Close | Kind::Reset) => {}
            Err(LinkError::Fatal(cause)) => {
                let status = self.diagnose(&signal.peer, &cause);
                self.lose_peers(|peer| *peer == signal.peer, status);
            }
        }
        true
    }

    fn signal_later(&mut self, signal: Signal) {
        if signal.kind != Kind::Wake || !self.unsent.contains(&signal) {
            self.unsent.push(signal);
        }
        self.retry_later();
    }

    /// Follows up a write to `peer`. Returns the status with which a fatal error ends the
    /// connection.
    #[inline(always)]
    fn settle(
        &mut self,
        peer: Address,
        outcome: Result<Peer, LinkError>,
    ) -> Result<(), ucs_status_t> {
        match outcome {
            Ok(Peer::Awake) => {}
            Ok(Peer::Asleep) => _ = self.signal(Signal::new(Kind::Wake, peer, 0)),
            Err(LinkError::Retry) => self.retry_later(),
            Err(LinkError::Fatal(cause)) => return Err(self.diagnose(&peer, &cause)),
        }
        Ok(())
    }

    /// Logs a fatal error, and chooses its status. A peer's exit is ordinary, and causes errors too.
    #[cold]
    fn diagnose(&mut self, peer: &Address, cause: &io::Error) -> ucs_status_t {
        let (level, status) = match self.is_alive(peer) {
            true => (UCS_LOG_LEVEL_WARN, UCS_ERR_ENDPOINT_TIMEOUT),
            false => (UCS_LOG_LEVEL_DEBUG, UCS_ERR_CONNECTION_RESET),
        };
        let peer = u128::from_be_bytes(*peer);
        Self::log(level, format_args!("a connection with {peer:032x} failed: {cause}"));
        status
    }

    fn check_peers(&mut self) {
        let mut alive: HashMap<Address, bool> = (self.inbound.iter().map(|inbound| inbound.peer))
            .chain(self.outbound.peers())
            .chain(self.unsent.iter().chain(&self.unhandled).map(|signal| signal.peer))
            .map(|peer| (peer, true))
            .collect();
        for (peer, alive) in &mut alive {
            *alive = self.is_alive(peer);
        }
        let is_dead = |peer: &Address| alive.get(peer) == Some(&false);
        self.lose_peers(is_dead, UCS_ERR_CONNECTION_RESET);
        self.unsent.retain(|signal| !is_dead(&signal.peer));
        self.unhandled.retain(|signal| !is_dead(&signal.peer));
    }

    fn lose_peers(&mut self, is_lost: impl Fn(&Address) -> bool, status: ucs_status_t) {
        for index in 0..self.inbound.len() {
            if is_lost(&self.inbound[index].peer) {
                self.reset(index);
            }
        }
        for connection in self.outbound.connections_with(is_lost) {
            self.fail(connection, status);
        }
    }

    fn log(level: ucs_log_level_t, text: fmt::Arguments<'_>) {
        private::log(level, F::NAME, text);
    }
}

impl<F: Fabric> Drop for Node<F> {
    /// Tells peers at once, where it can. The rest learn from their liveness checks.
    fn drop(&mut self) {
        self.lose_peers(|_| true, UCS_ERR_CANCELED);
        for signal in mem::take(&mut self.unsent) {
            self.signal(signal);
        }
    }
}

/// A signal cannot be acted on yet.
struct TryLater;
