//! [`Agent`] and its public methods. Read this file first: it builds the agent from its parts. Each
//! method hands its work to one part, and no part refers back to the agent.
//!
//! The methods are spread over a file for each topic:
//!
//! - `memory`: allocating and registering memory.
//! - `peers`: giving out metadata; loading, querying and forgetting peers.
//! - `exchange`: sending and fetching metadata over sockets or through etcd.
//! - `transfers`: preparing and posting transfers.
//! - `notifications`: notifications and events.
//! - `gpu`: GPU pools, and memory views for kernels.
//! - `stats`: the snapshot of counts.
//! - `asynchronous`: async forms of the methods that block.

mod asynchronous;
mod exchange;
#[cfg(feature = "cuda")]
pub(crate) mod gpu;
mod memory;
mod notifications;
mod peers;
mod stats;
mod transfers;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::config::AgentConfig;
use crate::copiers::{Copiers, StopCopiers};
use crate::error::Result;
use crate::exchange::Exchange;
use crate::gpus::Gpus;
use crate::identity::{HasIdentity, Identity, KeepAlive};
use crate::limits::check_name;
use crate::notifications::Notifications;
use crate::peers::Peers;
use crate::regions::LocalRegions;
use crate::tasks::Tasks;
use crate::transfer::Transfers;
use crate::workers::Workers;

/// A named set of memory regions, which peers read and write, and which reads and writes theirs.
///
/// An agent is `Send + Sync`, progresses by itself and sleeps when idle. Clones share it, and what
/// it makes keeps it alive. Dropping the last handle waits for no peer: it ends all connections and
/// any transfer still under way. See [`flush_notifications`](Self::flush_notifications).
#[derive(Clone)]
pub struct Agent(Arc<Parts>);

struct Parts {
    /// Fields drop in order. Tasks and queued copies hold the other parts, so these two come first.
    _tasks: Tasks,
    _copiers: StopCopiers,
    exchange: Arc<Exchange>,
    transfers: Arc<Transfers>,
    notifications: Arc<Notifications>,
    peers: Arc<Peers>,
    regions: Arc<LocalRegions>,
    workers: Workers,
    config: AgentConfig,
}

impl HasIdentity for Parts {
    fn identity(&self) -> &Identity {
        &self.regions.identity
    }
}

impl Agent {
    /// An agent with the default settings. `name` must be unique among its peers.
    pub fn new(name: &str) -> Result<Agent> {
        Agent::new_configured(name, &AgentConfig::default())
    }

    /// An agent with settings of your own.
    pub fn new_configured(name: &str, config: &AgentConfig) -> Result<Agent> {
        check_name(name)?;
        let (tasks, config) = (Tasks::default(), config.clone());
        let workers = Workers::new(name, &config, tasks.spawner())?;
        let identity = Identity {
            name: name.to_owned(),
            incarnation: RandomState::new().hash_one(std::process::id()),
            stock_address: workers.stock.address()?,
            native_address: workers.native.address()?.to_bytes(),
        };
        let regions = LocalRegions::new(identity, Gpus::new(&config, workers.events.clone()));
        let (copiers, stop_copiers) = Copiers::new(config.copy_thread_count());
        let peers = Arc::new(Peers::new(workers.clone(), regions.clone(), config.timeout));
        let notifications = Notifications::start(name, &workers)?;
        let transfers =
            Transfers::start(&workers, &regions, &peers, &notifications, copiers, &config)?;
        let events = workers.events.clone();
        let exchange =
            Arc::new(Exchange::new(config.clone(), regions.clone(), peers.clone(), events));
        Ok(Agent(Arc::new(Parts {
            _tasks: tasks,
            _copiers: stop_copiers,
            exchange,
            transfers,
            notifications,
            peers,
            regions,
            workers,
            config,
        })))
    }

    /// The agent's name.
    pub fn name(&self) -> &str {
        &self.0.identity().name
    }

    fn keep_alive(&self) -> KeepAlive {
        self.0.clone()
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let stats = self.stats();
        let alive = stats.peers.iter().filter(|peer| peer.error.is_none());
        f.debug_struct("Agent")
            .field("name", &stats.name)
            .field("peers", &Vec::from_iter(alive.map(|peer| &peer.name)))
            .field("registered_bytes", &(stats.host_memory.bytes + stats.gpu_memory.bytes))
            .field("pending_transfers", &stats.pending.transfers)
            .field("unread_notifications", &stats.notifications.unread)
            .field("errors", &stats.errors)
            .finish_non_exhaustive()
    }
}
