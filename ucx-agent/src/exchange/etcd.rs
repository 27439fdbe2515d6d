//! Metadata in etcd, under NIXL's keys: `NAMESPACE/NAME/LABEL`, where the empty label is a marker
//! whose deletion tells other agents to forget this one.

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use super::Exchange;
use super::FULL_LABEL;
use super::etcd_text::read_watch;
use super::gateway::Gateway;
use super::nixl_config::etcd_settings;
use super::timed::Timed;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::check_name;
use crate::peers::Peer;
use crate::sync::Deadline;
use crate::sync::Lock;
use crate::wire::{EXTENSION_BACKEND, Metadata};

/// How often a fetch looks for a key that is missing.
const POLL_PAUSE: Duration = Duration::from_millis(25);
/// The pause before a broken watch is begun again.
const WATCH_PAUSE: Duration = Duration::from_millis(500);

/// A watch is silent while all is well, but also if its etcd member has stopped or vanished. So it
/// is restarted each time the agent's timeout passes, kept within these bounds.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const LONGEST_WATCH: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Store {
    etcd: OnceLock<Result<Etcd>>,
    has_published: Lock<bool>,
    /// Each peer that was fetched, by the key whose deletion withdraws it, with the revision at
    /// which that key was created.
    fetched: Lock<HashMap<String, (Weak<Peer>, String)>>,
    watch: Lock<Watch>,
}

#[derive(Default)]
struct Watch {
    has_thread: bool,
    connection: Option<Arc<TcpStream>>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(connection) = &self.connection {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

struct Etcd {
    gateway: Gateway,
    namespace: String,
}

impl Etcd {
    fn marker(&self, name: &str) -> String {
        format!("{}/{name}/", self.namespace)
    }
}

fn begin(exchange: &Exchange) -> Result<(&Etcd, Deadline)> {
    let etcd = exchange.etcd.etcd.get_or_init(|| {
        let (endpoints, namespace) = etcd_settings(&exchange.config)?;
        Ok(Etcd { gateway: Gateway::new(&endpoints)?, namespace })
    });
    Ok((etcd.as_ref().map_err(Error::clone)?, Deadline::after(exchange.config.timeout)))
}

fn key(marker: &str, label: &str) -> Result<String> {
    if label.is_empty() {
        return Err(Error::new(ErrorKind::InvalidInput, "an etcd label may not be empty"));
    }
    Ok(format!("{marker}{label}"))
}

pub(super) fn publish(exchange: &Arc<Exchange>, label: &str, blob: &[u8]) -> Result<()> {
    let (etcd, deadline) = begin(exchange)?;
    let marker = etcd.marker(exchange.own_name());
    let key = key(&marker, label)?;
    let mut has_published = exchange.etcd.has_published.lock();
    if !*has_published {
        // Keys outlive a crash. Deleting them also makes NIXL forget the earlier agent of this
        // name, without which it would refuse this one.
        etcd.gateway.delete_under(&marker, deadline)?;
        *has_published = true;
    }
    match etcd.gateway.put(&marker, &key, blob, deadline) {
        // Our own record of each region more than triples the size, and only speed depends on it.
        Err(error) if error.kind() == ErrorKind::TooLarge => {
            tracing::warn!(%error, "publishing the regions as NIXL would, which rules out the Direct and Packed paths");
            let mut metadata = Metadata::decode(blob)?;
            metadata.sections.retain(|section| section.backend != EXTENSION_BACKEND);
            etcd.gateway.put(&marker, &key, &metadata.encode(), deadline)
        }
        put => put,
    }
}

pub(super) fn withdraw(exchange: &Arc<Exchange>) -> Result<()> {
    let (etcd, deadline) = begin(exchange)?;
    etcd.gateway.delete_under(&etcd.marker(exchange.own_name()), deadline)
}

pub(super) fn fetch(exchange: &Arc<Exchange>, name: &str, label: &str) -> Result<()> {
    check_name(name)?;
    let (etcd, deadline) = begin(exchange)?;
    let marker = etcd.marker(name);
    let key = key(&marker, label)?;
    // What a killed agent left there, and the error of loading it.
    let mut stale: Option<(Vec<u8>, Error)> = None;
    let (peer, watched, created) = loop {
        // The marker is read first, and once more by `reconcile` below, so the blob belongs to it.
        let read = || Ok((etcd.gateway.get(&marker, deadline)?, etcd.gateway.get(&key, deadline)?));
        match read() {
            Ok((found, Some(blob))) if stale.as_ref().is_none_or(|(old, _)| *old != blob.value) => {
                // NIXL up to 1.4 publishes without a marker once it has withdrawn.
                let (watched, created) =
                    found.map_or((&key, blob.created), |found| (&marker, found.created));
                match exchange.peers.load(&blob.value, Some(name), label == FULL_LABEL) {
                    Err(error) if error.kind() == ErrorKind::Unreachable => {
                        stale = Some((blob.value, error))
                    }
                    loaded => break (loaded?, watched, created),
                }
            }
            Ok(_) => thread::sleep(POLL_PAUSE),
            Err(error) => {
                let error = stale.map_or(error, |(_, unreachable)| unreachable);
                return Err(error.within(format!("waiting for the key {key:?}")));
            }
        }
    };
    let store = &exchange.etcd;
    store.fetched.lock().insert(watched.clone(), (Arc::downgrade(&peer), created));
    let mut watch = store.watch.lock();
    if !watch.has_thread {
        let weak = Arc::downgrade(exchange);
        let thread = thread::Builder::new().name("agent-etcd".into());
        thread.spawn(move || keep_watch(weak)).map_err(Error::io("starting the etcd watch"))?;
        watch.has_thread = true;
    }
    drop(watch);
    // The watch may have passed over a deletion before the peer was in `fetched`.
    reconcile(exchange, Some(watched.as_bytes()))
}

fn keep_watch(weak: Weak<Exchange>) {
    while let Some(exchange) = weak.upgrade() {
        let connection = begin(&exchange).and_then(|(etcd, deadline)| {
            etcd.gateway.watch(&format!("{}/", etcd.namespace), deadline)
        });
        let until = Deadline::after(exchange.config.timeout.clamp(SHORTEST_WATCH, LONGEST_WATCH));
        let connection = connection.ok().map(Arc::new);
        exchange.etcd.watch.lock().connection = connection.clone();
        drop(exchange);
        if let Some(connection) = connection {
            let changed =
                |key: Option<&[u8]>| weak.upgrade().map_or(Ok(()), |a| reconcile(&a, key));
            let ended = read_watch(Timed(&connection, until), changed);
            tracing::debug!(?ended, "the etcd watch ended");
        }
        if weak.upgrade().is_some() {
            thread::sleep(WATCH_PAUSE);
        }
    }
}

/// Invalidates the fetched peers whose marker is no longer the one they were fetched under.
/// Looks at the marker `only`, or at all.
fn reconcile(exchange: &Arc<Exchange>, only: Option<&[u8]>) -> Result<()> {
    let fetched = &exchange.etcd.fetched;
    let suspects = {
        let mut fetched = fetched.lock();
        fetched.retain(|_, (peer, _)| peer.strong_count() > 0);
        let wanted = fetched.iter().filter(|(key, _)| only.is_none_or(|k| k == key.as_bytes()));
        Vec::from_iter(wanted.map(|(marker, entry)| (marker.clone(), entry.clone())))
    };
    for (marker, (peer, created)) in suspects {
        let (etcd, deadline) = begin(exchange)?;
        if etcd.gateway.get(&marker, deadline)?.is_none_or(|now| now.created != created)
            && fetched.lock().get(&marker).is_some_and(|(_, latest)| *latest == created)
            && let Some(peer) = peer.upgrade()
        {
            exchange.peers.invalidate(&peer);
        }
    }
    Ok(())
}
