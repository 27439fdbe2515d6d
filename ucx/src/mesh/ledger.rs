//! The accounting for each peer: its unfinished sends, the send limit, and the counters.
//!
//! It lives in the mailbox, so that a call can check the limit without waiting for the driver.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Instant;

use super::machine::Gauges;
use super::message::cost;
use super::queue::Reply;
use super::{PeerStats, WaitingFor};
use crate::{Error, ErrorKind, Result};

/// How many peers with no address and no connection keep their counters.
const MOST_DEPARTED: usize = 1024;

#[derive(Default)]
pub struct Ledger {
    accounts: BTreeMap<u64, Account>,
    departed: VecDeque<u64>,
    /// How many sends to each peer were made. It is never forgotten: a number that was used twice
    /// could hide a gap.
    sends_made: HashMap<u64, u64>,
}

#[derive(Default)]
pub struct Account {
    /// The figures that are counted as things happen. `stats` works out the others.
    pub counters: PeerStats,
    /// The state of the peer's link, as of the driver's last batch of inputs.
    pub gauges: Gauges,
    /// The size and the start of each unfinished send, by number.
    unfinished: BTreeMap<u64, (usize, Instant)>,
    unfinished_cost: u64,
    /// The newest unfinished sends, which are beyond the send limit, with the `send_when_room`
    /// calls that wait for them to be within it.
    beyond_limit: BTreeMap<u64, Reply<()>>,
    cost_beyond_limit: u64,
}

impl Ledger {
    pub fn account(&mut self, peer: u64) -> &mut Account {
        self.accounts.entry(peer).or_default()
    }

    pub fn accounts(&mut self) -> impl Iterator<Item = (u64, &mut Account)> {
        self.accounts.iter_mut().map(|(&peer, account)| (peer, account))
    }

    pub fn next_number(&mut self, peer: u64) -> u64 {
        let made = self.sends_made.entry(peer).or_default();
        *made += 1;
        *made - 1
    }

    /// Notes that `peer` has no address and no connection, and drops the counters of the one that
    /// has been so for longest, unless `is_known` says that it is back.
    pub fn note_departure(&mut self, peer: u64, is_known: impl Fn(u64) -> bool) {
        if self.accounts.contains_key(&peer) && !self.departed.contains(&peer) {
            self.departed.push_back(peer);
        }
        if self.departed.len() > MOST_DEPARTED
            && let Some(oldest) = self.departed.pop_front()
            && !is_known(oldest)
            && self.account(oldest).unfinished.is_empty()
        {
            self.accounts.remove(&oldest);
        }
    }
}

impl Account {
    /// Fails if a send of `bytes` would pass `limit`.
    pub fn check_room(&self, peer: u64, bytes: usize, limit: u64) -> Result<()> {
        let unfinished = self.unfinished_cost;
        if fits(unfinished, bytes, limit) {
            return Ok(());
        }
        let why = format!(
            "unfinished sends to node {peer} count for {unfinished} bytes, and the limit is {limit}: \
             wait for one of them, use Mesh::send_when_room, or raise MeshBuilder::send_limit"
        );
        Err(Error::new(ErrorKind::Exhausted, why))
    }

    pub fn begin_send(&mut self, number: u64, bytes: usize, room: Option<Reply<()>>) {
        self.unfinished.insert(number, (bytes, Instant::now()));
        self.unfinished_cost += cost(bytes);
        if let Some(room) = room {
            self.beyond_limit.insert(number, room);
            self.cost_beyond_limit += cost(bytes);
        }
    }

    /// Returns the call that still waited for room for this send, if there is one.
    pub fn end_send(&mut self, number: u64, result: &Result<()>) -> Option<Reply<()>> {
        let (bytes, _) = self.unfinished.remove(&number)?;
        self.unfinished_cost -= cost(bytes);
        match result {
            Ok(()) => {
                self.counters.messages_sent += 1;
                self.counters.bytes_sent += bytes as u64;
            }
            Err(error) => self.note_failed_send(error),
        }
        self.beyond_limit.remove(&number).inspect(|_| self.cost_beyond_limit -= cost(bytes))
    }

    pub fn note_failed_send(&mut self, error: &Error) {
        self.counters.failed_sends += 1;
        self.counters.last_error = Some(error.clone());
    }

    /// Takes the calls whose sends are now within `limit`, first come first served.
    pub fn admit(&mut self, limit: u64) -> Vec<Reply<()>> {
        let mut admitted = Vec::new();
        while let Some(first) = self.beyond_limit.first_entry()
            && let (bytes, _) = self.unfinished[first.key()]
            && fits(self.unfinished_cost - self.cost_beyond_limit, bytes, limit)
        {
            self.cost_beyond_limit -= cost(bytes);
            admitted.push(first.remove());
        }
        admitted
    }

    /// Fails all sends, because the driver has ended. Returns the calls that waited for room.
    pub fn shut(&mut self, error: &Error) -> Vec<Reply<()>> {
        (self.counters.is_connected, self.gauges) = (false, Gauges::default());
        let numbers = Vec::from_iter(self.unfinished.keys().copied());
        numbers.into_iter().filter_map(|n| self.end_send(n, &Err(error.clone()))).collect()
    }

    /// All but the figures of unread messages, which the queue has.
    pub fn stats(&self, peer: u64) -> PeerStats {
        let oldest = self.unfinished.values().next();
        let waiting_for = oldest.map(|_| match self.gauges {
            Gauges { is_open: false, .. } => WaitingFor::Connection,
            Gauges { unacknowledged: 0, credit: 0, .. } => WaitingFor::Credit,
            _ => WaitingFor::Acknowledgement,
        });
        PeerStats {
            id: peer,
            unfinished_sends: self.unfinished.len() as u64,
            unfinished_bytes: self.unfinished.values().map(|&(bytes, _)| bytes as u64).sum(),
            oldest_unfinished: oldest.map(|(_, since)| since.elapsed()),
            waiting_for,
            credit: self.gauges.credit,
            unanswered_heartbeats: self.gauges.unanswered_pings.into(),
            ..self.counters.clone()
        }
    }
}

/// A send that is alone fits, whatever its size.
fn fits(unfinished_cost: u64, bytes: usize, limit: u64) -> bool {
    unfinished_cost == 0 || unfinished_cost.saturating_add(cost(bytes)) <= limit
}
