//! What happens to an agent outside any call.

use std::sync::Arc;

use ucx::{Shared, Worker};

use crate::error::Error;
use crate::identity::KeepAlive;
use crate::inbox::{Inbox, Queue};
use crate::sync::Lock;

/// The size that each event is charged against its queue's limit, so that about 32,000 fit.
const EVENT_BYTES: usize = 4096;

/// Something that happened to an agent; see [`Agent::events`](crate::Agent::events).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A peer became known, by a call here or because it sent its metadata.
    #[non_exhaustive]
    PeerLoaded {
        /// The peer's name.
        peer: String,
    },
    /// A loaded peer died, left, became unreachable or was replaced by a new one of its name. Its
    /// metadata is forgotten.
    #[non_exhaustive]
    PeerLost {
        /// The peer's name.
        peer: String,
        /// How the loss showed.
        error: Error,
    },
    /// A peer's metadata was invalidated, by a call here or at the peer's request.
    #[non_exhaustive]
    PeerInvalidated {
        /// The peer's name.
        peer: String,
    },
    /// An error that had no caller to go to, such as bad bytes from a peer.
    Error(Error),
    /// Events were discarded here, because the earlier ones went unread.
    #[non_exhaustive]
    Missed {
        /// How many.
        count: u64,
    },
}

/// How many errors an agent has had outside any call, and the last one.
#[derive(Default)]
pub(crate) struct ErrorCount(Lock<(u64, Option<Error>)>);

impl ErrorCount {
    pub fn add(&self, error: &Error) {
        let (count, last) = &mut *self.0.lock();
        *count += 1;
        *last = Some(error.clone());
    }

    pub fn get(&self) -> (u64, Option<Error>) {
        self.0.lock().clone()
    }
}

/// Where an agent's parts put its events. Clones share the queue.
#[derive(Clone)]
pub(crate) struct Events {
    agent: Arc<str>,
    queue: Arc<Queue<Event>>,
    pub errors: Arc<ErrorCount>,
}

impl Events {
    pub fn new(agent: &str, stock: &Worker<Shared>, native: &Worker<Shared>) -> Events {
        let queue = Arc::new(Queue::new("event", stock, native));
        Events { agent: agent.into(), queue, errors: Arc::default() }
    }

    pub fn inbox(&self, agent: KeepAlive) -> Inbox<Event> {
        Inbox::new(agent, &self.queue)
    }

    pub fn announce(&self, event: Event) {
        tracing::debug!(agent = &*self.agent, ?event);
        if let Event::Error(error) | Event::PeerLost { error, .. } = &event {
            self.errors.add(error);
        }
        if !self.queue.push(event, EVENT_BYTES) {
            let add_to_missed = |last: &mut Event| match last {
                Event::Missed { count } => {
                    *count += 1;
                    true
                }
                _ => false,
            };
            self.queue.mark(add_to_missed, Event::Missed { count: 1 });
        }
    }

    /// Logs and announces an error that has no caller to go to.
    pub fn report(&self, error: Error) {
        tracing::warn!(agent = &*self.agent, %error);
        self.announce(Event::Error(error));
    }
}
