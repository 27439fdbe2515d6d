//! An agent's two UCX workers, with the means to run tasks on them and to report from those.
//!
//! The *stock* worker has NIXL's settings and sends nothing that plain UCX would not understand, so
//! that NIXL can connect to it. The *native* worker has our own settings, and talks only to our
//! agents. Elsewhere in this crate, `stock` and `native` name these workers, their addresses and
//! the endpoints on them.

use ucx::{AmMessage, Shared, Worker};

use crate::config::AgentConfig;
use crate::error::{Error, ErrorKind, Result};
use crate::events::Events;
use crate::tasks::Spawner;

/// The limit of each active message inbox. Messages are taken out after each progress, but one
/// progress can read 100,000 small ones from its sockets, and each is charged 8 KiB.
const BURST_BYTES: usize = 2 << 30;

/// Each part of an agent has a clone.
#[derive(Clone)]
pub(crate) struct Workers {
    /// For NIXL, and for every put and get.
    pub stock: Worker<Shared>,
    /// For messages between our own agents.
    pub native: Worker<Shared>,
    pub tasks: Spawner,
    pub events: Events,
}

impl Workers {
    pub fn new(name: &str, config: &AgentConfig, tasks: Spawner) -> Result<Workers> {
        let stock = config.stock_context()?.shared_worker()?;
        let native = config.native_context()?.shared_worker()?;
        Ok(Workers { events: Events::new(name, &stock, &native), stock, native, tasks })
    }

    /// Has `handle` called with each active message of `id`, and reports its errors.
    pub fn on_arrivals(
        &self,
        worker: &Worker<Shared>,
        id: u16,
        handle: impl Fn(AmMessage<Shared>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (inbox, events) = (worker.am_inbox(id)?, self.events.clone());
        inbox.set_limit(BURST_BYTES);
        self.tasks.spawn(worker, async move {
            loop {
                let handled = inbox.recv().await.map_err(Error::from).and_then(&handle);
                handled.unwrap_or_else(|error| events.report(error));
            }
        });
        Ok(())
    }

    /// As [`on_arrivals`](Self::on_arrivals), for messages that bring their data with them.
    pub fn on_messages(
        &self,
        worker: &Worker<Shared>,
        id: u16,
        handle: impl Fn(&[u8]) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.on_arrivals(worker, id, move |message| {
            let problem = "a peer sent a message by rendezvous, which agents never do";
            handle(message.data().ok_or_else(|| Error::new(ErrorKind::InvalidData, problem))?)
        })
    }
}
