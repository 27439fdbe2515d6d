//! What happens to an agent outside any call.

use crate::agent::Agent;
use crate::error::Error;
use crate::inbox::Inbox;

/// What an event counts for in its queue, which thus holds about 32,000.
const EVENT_BYTES: usize = 4096;

/// Something that happened to an agent; see [`Agent::events`].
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

impl Agent {
    /// The agent's events. Nothing depends on their being read.
    pub fn events(&self) -> Inbox<Event> {
        Inbox::new(self, &self.0.events)
    }

    pub(crate) fn announce(&self, event: Event) {
        tracing::debug!(agent = self.name(), ?event);
        if !self.0.events.push(event, EVENT_BYTES) {
            let count_in = |last: &mut Event| match last {
                Event::Missed { count } => {
                    *count += 1;
                    true
                }
                _ => false,
            };
            self.0.events.mark(count_in, Event::Missed { count: 1 });
        }
    }

    pub(crate) fn report(&self, error: Error) {
        tracing::warn!(agent = self.name(), %error);
        self.announce(Event::Error(error));
    }
}
