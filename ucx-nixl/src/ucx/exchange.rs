//! Metadata over sockets and through etcd. NIXL's calls return at once and only log what goes wrong
//! later, whereas the agent's calls block. So background threads make them.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::net::ToSocketAddrs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ucx_agent::{Agent, RegDescList, Via};

use super::Ucx;
use crate::error::{Result, Status};
use crate::sync::{Background, lock};

/// Where metadata goes, or comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    /// The host of a peer's listener. Empty means etcd.
    pub host: String,
    /// The listener's port.
    pub port: u16,
    /// In etcd, the label of partial metadata.
    pub label: String,
}

impl Route {
    fn take(
        &self,
        call: impl FnOnce(Via) -> ucx_agent::Result<()>,
    ) -> std::result::Result<(), Box<dyn Error>> {
        let via = match (self.host.as_str(), self.label.as_str()) {
            ("", "") => Via::Etcd,
            ("", label) => Via::EtcdLabel(label),
            (host, _) => {
                // The listeners are on IPv4, which a name such as localhost may list second.
                let addresses = (host, self.port).to_socket_addrs()?;
                Via::Socket(addresses.min_by_key(|it| it.is_ipv6()).ok_or("it has no address")?)
            }
        };
        Ok(call(via)?)
    }
}

/// Whose metadata a call is about, and the host and port that it goes to. `None` is this agent's.
type Subject = (Option<String>, String, u16);

#[derive(Default)]
pub(super) struct Exchanges {
    /// Each subject has one thread. So its calls keep their order, and a silent peer delays no other.
    queues: Mutex<BTreeMap<Subject, Arc<Background>>>,
    /// The fetches that have not started. Callers repeat one in a loop until the metadata is there.
    waiting_fetches: Arc<Mutex<BTreeSet<(String, Route)>>>,
}

/// A fetch's entry in that set, which goes when the fetch starts or cannot be made.
struct Waiting(Arc<Mutex<BTreeSet<(String, Route)>>>, (String, Route));

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&self.0).remove(&self.1);
    }
}

impl Exchanges {
    fn run(&self, subject: Subject, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut queues = lock(&self.queues);
        queues.retain(|other, queue| *other == subject || !queue.is_idle());
        queues.entry(subject).or_insert_with(|| Background::new("nixl-metadata", 1).into()).run(job)
    }

    /// Waits until no call is left, for at most `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let (start, queues) =
            (Instant::now(), Vec::from_iter(lock(&self.queues).values().cloned()));
        for queue in &queues {
            queue.wait(timeout.saturating_sub(start.elapsed()));
        }
    }
}

impl Ucx {
    pub fn send_metadata(&self, route: Route) -> Result<()> {
        self.run_in_background(
            "send metadata",
            None,
            Route { label: String::new(), ..route },
            Agent::send_local_md,
        )
    }

    pub fn send_partial_metadata(
        &self,
        list: RegDescList,
        with_connection: bool,
        route: Route,
    ) -> Result<()> {
        self.agent.get_local_partial_md(&list, with_connection)?;
        if route.host.is_empty() && route.label.is_empty() && self.agent.has_etcd() {
            return Err(Status::InvalidParam.because("partial metadata in etcd needs a label"));
        }
        self.run_in_background("send metadata", None, route, move |agent, via| {
            agent.send_local_partial_md(&list, with_connection, via)
        })
    }

    pub fn fetch_metadata(&self, name: &str, route: Route) -> Result<()> {
        let (waiting, fetch) = (&self.exchanges.waiting_fetches, (name.to_owned(), route.clone()));
        if !lock(waiting).insert(fetch.clone()) {
            return Ok(());
        }
        let (waiting, name) = (Waiting(waiting.clone(), fetch), name.to_owned());
        self.run_in_background("fetch metadata", Some(name.clone()), route, move |agent, via| {
            drop(waiting);
            agent.fetch_remote_md(&name, via)
        })
    }

    pub fn withdraw_metadata(&self, route: Route) -> Result<()> {
        self.run_in_background("invalidate metadata", None, route, Agent::invalidate_local_md)
    }

    fn run_in_background(
        &self,
        action: &'static str,
        about: Option<String>,
        route: Route,
        call: impl FnOnce(&Agent, Via) -> ucx_agent::Result<()> + Send + 'static,
    ) -> Result<()> {
        if route.host.is_empty() && !self.agent.has_etcd() {
            let message = format!("to {action}, give a peer's address or set NIXL_ETCD_ENDPOINTS");
            return Err(Status::NotSupported.because(message));
        }
        let agent = self.agent.clone();
        self.exchanges.run((about, route.host.clone(), route.port), move || {
            if let Err(error) = route.take(|via| call(&agent, via)) {
                tracing::error!(agent = agent.name(), ?route, "could not {action}: {error}");
            }
        })
    }
}
