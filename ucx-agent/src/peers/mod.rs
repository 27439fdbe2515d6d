//! Loaded peers: their connections and regions, and how they end.
//!
//! Read `peer.rs` first, for what is kept of one peer. This file has the table of peers, and what
//! happens when one is lost or invalidated. `load.rs` has the methods of `Peers` that load
//! metadata, `status.rs` the part of a peer that outlives it, and `process.rs` the copying to and
//! from a peer's process.

mod load;
mod peer;
mod process;
mod status;

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ucx::{Address, Endpoint, Shared};

use self::peer::{Contact, Native, stale, unknown_peer};
pub(crate) use self::peer::{Peer, PeerRef, RemoteRegion};
pub(crate) use self::process::{CmaCopy, Process};
pub(crate) use self::status::PeerStatus;
use crate::error::{Error, ErrorKind, Result};
use crate::events::Event;
use crate::regions::LocalRegions;
use crate::sync::{Lock, race};
use crate::workers::Workers;

/// How many lost peers a snapshot still names. It is bounded, since peers can come and go for ever.
const LOST_PEERS_KEPT: usize = 16;

/// The peers that an agent has loaded. It can be among them itself.
pub(crate) struct Peers {
    workers: Workers,
    own: Arc<LocalRegions>,
    /// How long the transfers of an invalidated peer may go on.
    timeout: Duration,
    by_name: Lock<HashMap<String, Arc<Peer>>>,
    /// The oldest loss comes first.
    lost: Lock<VecDeque<Arc<PeerStatus>>>,
    dormant: Lock<Vec<Dormant>>,
    loading: Lock<()>,
}

/// The connections to an invalidated peer, for when it is loaded again. UCX would keep their sockets
/// for as long as the peer lives even if they were closed, and open more each time.
struct Dormant {
    /// The invalidated peer. While it lives, its transfers are under way and the connections may
    /// yet be aborted, so they are not reused.
    last_use: Weak<Peer>,
    address: Address,
    stock: Endpoint<Shared>,
    native: Option<Native<Endpoint<Shared>>>,
    process: Option<Arc<Process>>,
}

impl Dormant {
    fn has_failed(&self) -> bool {
        self.stock.error().is_some()
            || self.native.as_ref().is_some_and(|it| it.worker.error().is_some())
    }
}

impl Peers {
    pub fn new(workers: Workers, own: Arc<LocalRegions>, timeout: Duration) -> Peers {
        let (by_name, lost, dormant, loading) = Default::default();
        Peers { workers, own, timeout, by_name, lost, dormant, loading }
    }

    fn own_name(&self) -> &str {
        &self.own.identity.name
    }

    pub fn get(&self, name: &str) -> Option<Arc<Peer>> {
        self.by_name.lock().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.by_name.lock().values().cloned().collect()
    }

    /// The other agents that are loaded, and those that were lost last.
    pub fn loaded_and_lost(&self) -> Vec<Arc<PeerStatus>> {
        let mut all = Vec::from_iter(self.by_name.lock().values().map(|peer| peer.status.clone()));
        all.extend(self.lost.lock().iter().cloned());
        all.retain(|peer| peer.name != self.own_name());
        all
    }

    fn remember_loss(&self, peer: &Peer) {
        let mut lost = self.lost.lock();
        if lost.len() == LOST_PEERS_KEPT {
            lost.pop_front();
        }
        lost.push_back(peer.status.clone());
    }

    fn keep_dormant(&self, peer: &Arc<Peer>) {
        let (address, stock, native) =
            (peer.address.clone(), peer.stock.clone(), peer.native.clone());
        // Endpoints are used and dropped without the lock, since that can run the workers' tasks.
        let mut all = mem::take(&mut *self.dormant.lock());
        all.retain(|dormant| !dormant.has_failed());
        all.push(Dormant {
            last_use: Arc::downgrade(peer),
            address,
            stock,
            native,
            process: peer.process.clone(),
        });
        self.dormant.lock().append(&mut all);
    }

    fn take_dormant(&self, contact: &Contact) -> Option<Dormant> {
        let mut all = self.dormant.lock();
        let index = all.iter().position(|dormant| {
            dormant.address.as_raw() == contact.stock.as_raw()
                && dormant.native.is_some() == contact.native.is_some()
                && dormant.last_use.strong_count() == 0
        })?;
        let dormant = all.swap_remove(index);
        drop(all);
        Some(dormant).filter(|dormant| !dormant.has_failed())
    }

    /// The loaded peer of that name, which may be the agent's own.
    pub fn find(self: &Arc<Self>, name: &str) -> Result<Arc<Peer>> {
        if name == self.own_name() {
            return self.load_self();
        }
        self.get(name).ok_or_else(|| unknown_peer(name))
    }

    /// As [`find`](Self::find), for a caller that needs none of the peer's regions.
    pub fn find_for_messages(self: &Arc<Self>, name: &str) -> Result<Arc<Peer>> {
        self.get(name).map_or_else(|| self.find(name), Ok)
    }

    /// Puts a connected peer in the table, in the place of any other of its name.
    fn admit(self: &Arc<Self>, peer: &Arc<Peer>) {
        let name = peer.name().to_owned();
        let replaced = self.by_name.lock().insert(name.clone(), peer.clone());
        if let Some(replaced) = replaced {
            self.lose(&replaced, stale(&name, "has restarted"));
        }
        self.lost.lock().retain(|lost| lost.name != name);
        if name != self.own_name() {
            self.workers.events.announce(Event::PeerLoaded { peer: name });
        }
        let closed = race(peer.stock.closed(), peer.for_messages().closed());
        let (peers, watched) = (Arc::downgrade(self), Arc::downgrade(peer));
        let _ = peer.watch.set(self.workers.stock.spawn(async move {
            let cause = closed.await;
            if let (Some(peers), Some(peer)) = (peers.upgrade(), watched.upgrade()) {
                let message = format!("agent {:?} is lost: {cause}", peer.name());
                peers.lose(&peer, Error::new(ErrorKind::PeerLost, message));
            }
        }));
    }

    /// Takes a peer out of the table. Returns false if it had ended already.
    fn retire(&self, peer: &Arc<Peer>, end: Error) -> bool {
        let mut peers = self.by_name.lock();
        if peers.get(peer.name()).is_some_and(|listed| Arc::ptr_eq(listed, peer)) {
            peers.remove(peer.name());
        }
        peer.end(end)
    }

    fn lose(&self, peer: &Arc<Peer>, error: Error) {
        if self.retire(peer, error.clone()) {
            self.remember_loss(peer);
            self.workers.events.announce(Event::PeerLost { peer: peer.name().to_owned(), error });
        }
        peer.abort();
    }

    pub fn invalidate(&self, peer: &Arc<Peer>) {
        if !self.retire(peer, stale(peer.name(), "has been invalidated")) {
            return;
        }
        self.workers.events.announce(Event::PeerInvalidated { peer: peer.name().to_owned() });
        self.keep_dormant(peer);
        // A stopped peer must not hold the last transfers for ever.
        let (grace_period, peer) = (self.workers.stock.sleep(self.timeout), Arc::downgrade(peer));
        self.workers.tasks.spawn(&self.workers.stock, async move {
            grace_period.await;
            peer.upgrade().inspect(|peer| peer.abort());
        });
    }

    pub fn invalidate_named(&self, name: &str) -> Result<()> {
        self.invalidate(&self.get(name).ok_or_else(|| unknown_peer(name))?);
        Ok(())
    }
}
