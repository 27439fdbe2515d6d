//! Metadata in etcd, under NIXL's keys: `NAMESPACE/NAME/LABEL`, where the empty label is a marker
//! whose deletion tells other agents to forget this one.

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::Exchange;
use super::FULL_LABEL;
use super::etcd_text::read_watch;
use super::gateway::Gateway;
use super::timed::Timed;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::check_name;
use crate::peers::Peer;
use crate::sync::Deadline;
use crate::sync::Lock;

/// How often a fetch looks for a key that is missing.
const POLL_PAUSE: Duration = Duration::from_millis(25);
/// The rest before a broken watch is begun again.
const WATCH_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Store {
    has_published: Lock<bool>,
    /// By marker key: the peer fetched, and when its marker was created.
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

fn begin(exchange: &Arc<Exchange>) -> Result<(Gateway, Deadline)> {
    let Some(endpoints) = &exchange.config.etcd_endpoints else {
        let message = "no etcd is configured; set NIXL_ETCD_ENDPOINTS or call `AgentConfig::etcd`";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    };
    Ok((Gateway::new(endpoints)?, Deadline::after(exchange.config.timeout)))
}

fn marker(exchange: &Arc<Exchange>, name: &str) -> String {
    format!("{}/{name}/", exchange.config.etcd_namespace)
}

fn key(marker: &str, label: &str) -> Result<String> {
    if label.is_empty() {
        return Err(Error::new(ErrorKind::InvalidInput, "an etcd label may not be empty"));
    }
    Ok(format!("{marker}{label}"))
}

pub(super) fn publish(exchange: &Arc<Exchange>, label: &str, blob: &[u8]) -> Result<()> {
    let (gateway, deadline) = begin(exchange)?;
    let marker = marker(exchange, exchange.own_name());
    let key = key(&marker, label)?;
    let mut has_published = exchange.etcd.has_published.lock();
    if !*has_published {
        // Keys outlive a crash. Deleting them also makes NIXL forget the earlier agent of this
        // name, without which it would refuse this one.
        gateway.delete_under(&marker, deadline)?;
        *has_published = true;
    }
    gateway.put(&marker, &key, blob, deadline)
}

pub(super) fn withdraw(exchange: &Arc<Exchange>) -> Result<()> {
    let (gateway, deadline) = begin(exchange)?;
    gateway.delete_under(&marker(exchange, exchange.own_name()), deadline)
}

pub(super) fn fetch(exchange: &Arc<Exchange>, name: &str, label: &str) -> Result<()> {
    check_name(name)?;
    let (gateway, deadline) = begin(exchange)?;
    let marker = marker(exchange, name);
    let key = key(&marker, label)?;
    let (created, blob) = loop {
        let read = || Ok((gateway.get(&marker, deadline)?, gateway.get(&key, deadline)?));
        match read() {
            // The marker is read first, and once more below, so the blob belongs to it.
            Ok((Some(marker), Some(blob))) => break (marker.created, blob.value),
            Ok(_) => thread::sleep(POLL_PAUSE),
            Err(error) => return Err(Error::within(error, format!("waiting for the key {key:?}"))),
        }
    };
    let peer = exchange.peers.load(&blob, Some(name), label == FULL_LABEL)?;
    let store = &exchange.etcd;
    store.fetched.lock().insert(marker.clone(), (Arc::downgrade(&peer), created));
    let mut watch = store.watch.lock();
    if !watch.has_thread {
        let weak = Arc::downgrade(exchange);
        let thread = thread::Builder::new().name("agent-etcd".into());
        thread.spawn(move || keep_watch(weak)).map_err(Error::io("starting the etcd watch"))?;
        watch.has_thread = true;
    }
    drop(watch);
    // The watch may have passed over a deletion before the peer was in `fetched`.
    reconcile(exchange, Some(marker.as_bytes()))
}

fn keep_watch(weak: Weak<Exchange>) {
    while let Some(exchange) = weak.upgrade() {
        let prefix = format!("{}/", exchange.config.etcd_namespace);
        let connection =
            begin(&exchange).and_then(|(etcd, deadline)| etcd.watch(&prefix, deadline));
        let connection = connection.ok().map(Arc::new);
        exchange.etcd.watch.lock().connection = connection.clone();
        drop(exchange);
        if let Some(connection) = connection {
            let changed =
                |key: Option<&[u8]>| weak.upgrade().map_or(Ok(()), |a| reconcile(&a, key));
            let ended = read_watch(Timed(&connection, Deadline::NEVER), changed);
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
        let (gateway, deadline) = begin(exchange)?;
        if gateway.get(&marker, deadline)?.is_none_or(|now| now.created != created)
            && fetched.lock().get(&marker).is_some_and(|(_, latest)| *latest == created)
            && let Some(peer) = peer.upgrade()
        {
            exchange.peers.invalidate(&peer);
        }
    }
    Ok(())
}
