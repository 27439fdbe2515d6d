//! The agent, and all that it owns.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use ucx::{Address, Shared, Worker};

use crate::config::AgentConfig;
use crate::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::exchange::Exchange;
use crate::inbox::Queue;
use crate::limits::check_name;
use crate::memory::LocalRegions;
use crate::notification::{self, Notification};
use crate::peer::Peers;
use crate::sync::Lock;
use crate::tasks::Tasks;
use crate::transfer::packed::{self, Packing};

/// What the messages that wait in UCX may count for. They are taken out after each progress, but one
/// progress can read 100,000 small ones from its sockets, which count for 8 KiB each.
const BURST_BYTES: usize = 2 << 30;

/// A named set of memory regions, which peers read and write, and which reads and writes theirs.
///
/// An agent is `Send + Sync`, progresses by itself and sleeps when idle. Clones share it, and what
/// it makes keeps it alive. Dropping the last handle waits for no peer: it ends all connections and
/// any transfer still under way. See [`flush_notifications`](Self::flush_notifications).
#[derive(Clone)]
pub struct Agent(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub tasks: Tasks,
    pub exchange: Exchange,
    pub peers: Peers,
    pub regions: Lock<LocalRegions>,
    pub notifications: Arc<Queue<Notification>>,
    pub events: Arc<Queue<Event>>,
    pub packing: Arc<Packing>,
    /// For NIXL, and for every put and get.
    pub stock: Worker<Shared>,
    /// For messages between our own agents.
    pub native: Worker<Shared>,
    pub stock_address: Address,
    pub name: String,
    pub incarnation: u64,
    pub config: AgentConfig,
}

/// How threads and tasks hold their agent, so that they end with it.
#[derive(Clone)]
pub(crate) struct WeakAgent(Weak<Inner>);

impl WeakAgent {
    pub fn upgrade(&self) -> Option<Agent> {
        self.0.upgrade().map(Agent)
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
        let stock = config.stock_context()?.shared_worker()?;
        let native = config.native_context()?.shared_worker()?;
        let agent = Agent(Arc::new(Inner {
            tasks: Tasks::default(),
            exchange: Exchange::default(),
            peers: Peers::default(),
            regions: Lock::default(),
            notifications: Arc::new(Queue::new("notification")),
            events: Arc::new(Queue::new("event")),
            packing: Arc::new(Packing::new(native.address()?.to_bytes())),
            stock_address: stock.address()?,
            stock,
            native,
            name: name.to_owned(),
            incarnation: RandomState::new().hash_one(std::process::id()),
            config: config.clone(),
        }));
        notification::receive(&agent)?;
        packed::serve(&agent)?;
        Ok(agent)
    }

    /// The agent's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn downgrade(&self) -> WeakAgent {
        WeakAgent(Arc::downgrade(&self.0))
    }

    /// Has `handle` called with the data of each active message of `id`, and reports its errors.
    pub(crate) fn on_messages(
        &self,
        worker: &Worker<Shared>,
        id: u16,
        handle: impl Fn(&Agent, &[u8]) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (inbox, weak) = (worker.am_inbox(id)?, self.downgrade());
        inbox.set_limit(BURST_BYTES);
        self.0.tasks.spawn(worker, async move {
            loop {
                let arrived = inbox.recv().await;
                let Some(agent) = weak.upgrade() else { return };
                let handled = arrived.map_err(Error::from).and_then(|message| {
                    let problem = "a peer sent a message by rendezvous, which agents never do";
                    let data =
                        message.data().ok_or_else(|| Error::new(ErrorKind::InvalidData, problem));
                    handle(&agent, data?)
                });
                handled.unwrap_or_else(|error| agent.report(error));
            }
        });
        Ok(())
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name()).finish_non_exhaustive()
    }
}
