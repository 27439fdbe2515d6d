//! The agent's methods for notifications and events.

use std::time::Duration;

use ucx::Transport;

use super::Agent;
use crate::error::Result;
use crate::events::Event;
use crate::inbox::Inbox;
use crate::notifications::{Notification, flush};

impl Agent {
    /// Sends `message` to a loaded peer. It does not wait, and messages keep their order.
    ///
    /// While 64 MiB wait for a peer that takes nothing in, more is [`Exhausted`](crate::ErrorKind::Exhausted).
    pub fn send_notification(&self, peer: &str, message: &[u8]) -> Result<()> {
        self.0.notifications.send(&self.0.peers.find_for_messages(peer)?, message)
    }

    /// Blocks until every notification sent so far to a loaded peer is there, for at most `timeout`.
    /// Call it before the agent is dropped, the process exits or a peer is invalidated.
    ///
    /// A transfer's notification is sent when the transfer ends, so wait for that first.
    pub fn flush_notifications(&self, timeout: Duration) -> Result<()> {
        flush(self.0.peers.all(), timeout)
    }

    /// The notifications that arrive.
    ///
    /// Unread ones may take up 128 MiB, each counting for its size and 128 bytes. Beyond that they
    /// are discarded, and each is reported as an [`Event::Error`].
    pub fn notifications(&self) -> Inbox<Notification> {
        Inbox::new(self.keep_alive(), &self.0.notifications.queue)
    }

    /// Takes all notifications that have arrived. It does not wait.
    pub fn get_notifications(&self) -> Vec<Notification> {
        self.0.notifications.queue.drain()
    }

    /// The transports of the connection that carries notifications to `peer`, the main one first.
    pub fn notification_transports(&self, peer: &str) -> Result<Vec<Transport>> {
        let peer = self.0.peers.find(peer)?;
        peer.for_messages().transports().map_err(|error| peer.explain(error))
    }

    /// The agent's events. Nothing depends on their being read.
    pub fn events(&self) -> Inbox<Event> {
        self.0.workers.events.inbox(self.keep_alive())
    }
}
