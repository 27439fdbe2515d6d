//! Notifications: eager active messages with id 0, as NIXL sends them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ucx::{AmEnvelope, Protocol};

use crate::error::{Error, ErrorKind, Result};
use crate::inbox::{QUEUE_BYTES, Queue};
use crate::limits::{MAX_NOTIFICATION_BYTES, check_size};
use crate::peers::Peer;
use crate::stats::NotificationStats;
use crate::sync::Deadline;
use crate::tasks::Spawner;
use crate::wire::{decode_notification, encode_notification};
use crate::workers::Workers;

const MESSAGE_ID: u16 = 0;
/// The most bytes of notifications that may wait to be sent to one peer.
const BACKLOG_BYTES: usize = 64 << 20;
/// The overhead that each waiting send is charged against [`BACKLOG_BYTES`].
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

/// Sends an agent's notifications, and queues those that arrive.
pub(crate) struct Notifications {
    sender: String,
    tasks: Spawner,
    pub queue: Arc<Queue<Notification>>,
    sent: AtomicU64,
    received: AtomicU64,
    discarded: AtomicU64,
}

impl Notifications {
    /// Starts to move notifications out of UCX's buffers, which are far larger than most of them.
    pub fn start(name: &str, workers: &Workers) -> Result<Arc<Notifications>> {
        let queue = Arc::new(Queue::new("notification", &workers.stock, &workers.native));
        let (sender, tasks) = (name.into(), workers.tasks.clone());
        let (sent, received, discarded) = Default::default();
        let this = Arc::new(Notifications { sender, tasks, queue, sent, received, discarded });
        for (worker, is_stock) in [(&workers.stock, true), (&workers.native, false)] {
            let this = this.clone();
            workers.on_messages(worker, MESSAGE_ID, move |payload| {
                this.queue.came_by_stock.store(is_stock, Ordering::Relaxed);
                this.enqueue(payload)
            })?;
        }
        Ok(this)
    }

    pub fn send(&self, peer: &Arc<Peer>, message: &[u8]) -> Result<()> {
        check_message(message)?;
        if peer.status.backlog.quietly(|bytes| *bytes) >= BACKLOG_BYTES {
            let name = peer.name();
            let message = format!("agent {name:?} is not taking in its notifications: try later");
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let (endpoint, payload) = (peer.for_messages(), encode_notification(&self.sender, message));
        let weight = SEND_BYTES + payload.len();
        // Always eager, since NIXL loses a message that is sent by rendezvous.
        let mut send =
            endpoint.am_send(AmEnvelope::new(MESSAGE_ID).protocol(Protocol::Eager), payload);
        if send.is_finished() {
            send.wait().map_err(|error| peer.explain(error.into()))?;
            self.sent.fetch_add(1, Ordering::Relaxed);
            return Ok(());
        }
        self.sent.fetch_add(1, Ordering::Relaxed);
        peer.status.backlog.quietly(|bytes| *bytes += weight);
        let waiting = peer.clone();
        self.tasks.spawn(endpoint.worker(), async move {
            // A failure here is the peer's loss, which has an event of its own.
            let _ = send.await;
            waiting.status.backlog.update(|bytes| *bytes -= weight);
        });
        Ok(())
    }

    pub fn stats(&self) -> NotificationStats {
        let (unread, unread_bytes) = self.queue.fill();
        NotificationStats {
            sent: self.sent.load(Ordering::Relaxed),
            received: self.received.load(Ordering::Relaxed),
            discarded: self.discarded.load(Ordering::Relaxed),
            unread: unread as u64,
            unread_bytes: unread_bytes as u64,
            unread_limit: QUEUE_BYTES as u64,
        }
    }

    fn enqueue(&self, payload: &[u8]) -> Result<()> {
        let (sender, message) = decode_notification(payload)?;
        let notification = Notification { sender: sender.to_owned(), message: message.to_vec() };
        // Counted first, so that whoever reads the notification finds it counted.
        self.received.fetch_add(1, Ordering::Relaxed);
        if !self.queue.push(notification, sender.len() + message.len()) {
            self.discarded.fetch_add(1, Ordering::Relaxed);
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

/// Blocks until all that has been sent to `peers` is there.
pub(crate) fn flush(peers: Vec<Arc<Peer>>, timeout: Duration) -> Result<()> {
    let deadline = Deadline::after(timeout);
    let flush = |peer: Arc<Peer>| {
        let left = || deadline.left().unwrap_or(Duration::MAX);
        let endpoint = peer.for_messages();
        let sent = peer.status.backlog.until(|bytes| (*bytes == 0).then_some(()));
        let flushed = endpoint.worker().block_on_timeout(sent, left());
        let flushed = flushed.and_then(|()| endpoint.flush().wait_timeout(left())?);
        flushed.map_err(|error| peer.explain(error))
    };
    // One peer's failure must not keep the others from their notifications.
    let outcomes = Vec::from_iter(peers.into_iter().map(flush));
    outcomes.into_iter().collect()
}
