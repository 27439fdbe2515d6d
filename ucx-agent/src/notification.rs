//! Notifications: eager active messages with id 0, as NIXL sends them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ucx::{AmEnvelope, Protocol, Transport};

use crate::agent::Agent;
use crate::error::{Error, ErrorKind, Result};
use crate::inbox::{Inbox, QUEUE_BYTES};
use crate::limits::{MAX_NOTIFICATION_BYTES, check_size};
use crate::peer::Peer;
use crate::sync::Deadline;
use crate::wire::{decode_notification, encode_notification};

const MESSAGE_ID: u16 = 0;
/// What may wait to be sent to one peer.
const BACKLOG_BYTES: usize = 64 << 20;
/// What a waiting send counts for beside its own bytes.
const SEND_BYTES: usize = 1024;

/// A message from another agent, sent by itself or after a transfer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    sender: String,
    message: Vec<u8>,
}

impl Notification {
    /// The name that the sender gave. Its metadata need not be loaded here.
    pub fn sender(&self) -> &str {
        &self.sender
    }

    /// The message, which is any bytes.
    pub fn message(&self) -> &[u8] {
        &self.message
    }

    /// The message, without a copy.
    pub fn into_message(self) -> Vec<u8> {
        self.message
    }
}

impl Agent {
    /// Sends `message` to a loaded peer. It does not wait, and messages keep their order.
    ///
    /// While 64 MiB wait for a peer that takes nothing in, more is [`Exhausted`](ErrorKind::Exhausted).
    pub fn send_notification(&self, peer: &str, message: &[u8]) -> Result<()> {
        self.notify(&self.peer(peer)?, message)
    }

    pub(crate) fn notify(&self, peer: &Arc<Peer>, message: &[u8]) -> Result<()> {
        check_message(message)?;
        if peer.backlog.quietly(|bytes| *bytes) >= BACKLOG_BYTES {
            let name = peer.name();
            let message = format!("agent {name:?} is not taking in its notifications: try later");
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let (endpoint, payload) = (peer.for_messages(), encode_notification(self.name(), message));
        let weight = SEND_BYTES + payload.len();
        // NIXL loses a rendezvous message.
        let mut send =
            endpoint.am_send(AmEnvelope::new(MESSAGE_ID).protocol(Protocol::Eager), payload);
        if send.is_finished() {
            return send.wait().map(drop).map_err(|error| peer.explain(error.into()));
        }
        peer.backlog.quietly(|bytes| *bytes += weight);
        let waiting = peer.clone();
        self.0.tasks.spawn(endpoint.worker(), async move {
            // A failure here is the peer's loss, which has an event of its own.
            let _ = send.await;
            waiting.backlog.update(|bytes| *bytes -= weight);
        });
        Ok(())
    }

    /// Blocks until every notification sent so far to a loaded peer is there, for at most `timeout`.
    /// Call it before the agent is dropped, the process exits or a peer is invalidated.
    ///
    /// A transfer's notification is sent when the transfer ends, so wait for that first.
    pub fn flush_notifications(&self, timeout: Duration) -> Result<()> {
        let deadline = Deadline::after(timeout);
        let flush = |peer: Arc<Peer>| {
            let left = || deadline.left().unwrap_or(Duration::MAX);
            let endpoint = peer.for_messages();
            let sent = peer.backlog.until(|bytes| (*bytes == 0).then_some(()));
            let flushed = endpoint.worker().block_on_timeout(sent, left());
            let flushed = flushed.and_then(|()| endpoint.flush().wait_timeout(left())?);
            flushed.map_err(|error| peer.explain(error))
        };
        // One peer's failure must not keep the others from their notifications.
        let outcomes = Vec::from_iter(self.0.peers.all().into_iter().map(flush));
        outcomes.into_iter().collect()
    }

    /// The notifications that arrive.
    ///
    /// Unread ones may take up 128 MiB, each counting for its size and 128 bytes. Beyond that they
    /// are discarded, and each is reported as an [`Event::Error`](crate::Event::Error).
    pub fn notifications(&self) -> Inbox<Notification> {
        Inbox::new(self, &self.0.notifications)
    }

    /// Takes all notifications that have arrived. It does not wait.
    pub fn get_notifications(&self) -> Vec<Notification> {
        self.0.notifications.drain()
    }

    /// The transports of the connection that carries notifications to `peer`, the main one first.
    pub fn notification_transports(&self, peer: &str) -> Result<Vec<Transport>> {
        let peer = self.peer(peer)?;
        peer.for_messages().transports().map_err(|error| peer.explain(error))
    }

    fn take_in(&self, payload: &[u8]) -> Result<()> {
        let (sender, message) = decode_notification(payload)?;
        let notification = Notification { sender: sender.to_owned(), message: message.to_vec() };
        if !self.0.notifications.push(notification, sender.len() + message.len()) {
            return Err(Error::new(
                ErrorKind::Overflow,
                format!("discarded a notification from {sender:?}: {QUEUE_BYTES} bytes are unread"),
            ));
        }
        Ok(())
    }
}

pub(crate) fn check_message(message: &[u8]) -> Result<()> {
    check_size("notification", message.len() as u64, MAX_NOTIFICATION_BYTES)
}

/// Starts to move notifications out of UCX's buffers, which are far larger than most of them.
pub(crate) fn receive(agent: &Agent) -> Result<()> {
    for (worker, is_stock) in [(&agent.0.stock, true), (&agent.0.native, false)] {
        agent.on_messages(worker, MESSAGE_ID, move |agent, payload| {
            agent.0.notifications.came_by_stock.store(is_stock, Ordering::Relaxed);
            agent.take_in(payload)
        })?;
    }
    Ok(())
}
