//! The bounded queues of notifications and events, and how users read them.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use ucx::{Shared, Worker};

use crate::error::{Error, ErrorKind, Result};
use crate::identity::KeepAlive;
use crate::sync::{Ticket, Watched};

/// What the unread items of a queue may take up.
pub(crate) const QUEUE_BYTES: usize = 128 << 20;
/// The overhead that each item is charged against [`QUEUE_BYTES`], on top of its own bytes.
const ITEM_BYTES: usize = 128;

pub(crate) struct Queue<T> {
    item_name: &'static str,
    items: Watched<Items<T>>,
    /// Whether the latest item came through the stock worker. The next one probably will too.
    pub came_by_stock: AtomicBool,
    stock: Worker<Shared>,
    native: Worker<Shared>,
}

struct Items<T> {
    with_bytes: VecDeque<(T, usize)>,
    bytes: usize,
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Items { with_bytes: VecDeque::new(), bytes: 0 }
    }
}

impl<T> Items<T> {
    fn pop(&mut self) -> Option<T> {
        let (item, bytes) = self.with_bytes.pop_front()?;
        self.bytes -= bytes;
        Some(item)
    }
}

impl<T> Queue<T> {
    pub fn new(item_name: &'static str, stock: &Worker<Shared>, native: &Worker<Shared>) -> Self {
        let (items, came_by_stock) = Default::default();
        Queue { item_name, items, came_by_stock, stock: stock.clone(), native: native.clone() }
    }

    /// Appends an item that holds `bytes`, unless the queue is full.
    pub fn push(&self, item: T, bytes: usize) -> bool {
        self.items.update(|items| {
            let has_room = items.bytes < QUEUE_BYTES;
            if has_room {
                items.bytes += ITEM_BYTES + bytes;
                items.with_bytes.push_back((item, ITEM_BYTES + bytes));
            }
            has_room
        })
    }

    /// Appends a marker for discarded items, or changes the marker that is last already.
    pub fn mark(&self, merge: impl FnOnce(&mut T) -> bool, marker: T) {
        self.items.update(|items| {
            if !items.with_bytes.back_mut().is_some_and(|(last, _)| merge(last)) {
                items.with_bytes.push_back((marker, 0));
            }
        });
    }

    /// How many items wait, and the bytes that they are charged against [`QUEUE_BYTES`].
    pub fn fill(&self) -> (usize, usize) {
        self.items.quietly(|items| (items.with_bytes.len(), items.bytes))
    }

    pub fn drain(&self) -> Vec<T> {
        self.items.quietly(std::mem::take).with_bytes.into_iter().map(|(item, _)| item).collect()
    }
}

/// An agent's [notifications](crate::Agent::notifications) or [events](crate::Agent::events), in
/// order of arrival.
///
/// It is a `futures::Stream`, which never ends and is cancel-safe. Several inboxes share one
/// queue, so each item goes to one of them.
pub struct Inbox<T> {
    queue: Arc<Queue<T>>,
    ticket: Ticket,
    agent: KeepAlive,
}

impl<T> Inbox<T> {
    pub(crate) fn new(agent: KeepAlive, queue: &Arc<Queue<T>>) -> Inbox<T> {
        Inbox { queue: queue.clone(), ticket: Ticket::new(), agent }
    }

    /// Gives the next item if one is waiting.
    pub fn try_recv(&self) -> Option<T> {
        self.queue.items.quietly(Items::pop)
    }

    /// Gives the next item, to await or to wait for. Cancel-safe.
    pub fn recv(&self) -> Recv<T> {
        Recv(self.clone())
    }

    fn poll_item(&self, cx: &Context) -> Poll<T> {
        self.queue.items.poll(self.ticket, cx.waker(), Items::pop)
    }

    /// The worker for a waiting thread to drive. The other one has its progress thread.
    fn likely_source(&self) -> &Worker<Shared> {
        let queue = &self.queue;
        if queue.came_by_stock.load(Ordering::Relaxed) { &queue.stock } else { &queue.native }
    }
}

impl<T> Clone for Inbox<T> {
    fn clone(&self) -> Self {
        Inbox::new(self.agent.clone(), &self.queue)
    }
}

impl<T> futures_core::Stream for Inbox<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<T>> {
        self.poll_item(cx).map(Some)
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        self.queue.items.withdraw(self.ticket);
    }
}

impl<T> fmt::Debug for Inbox<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (waiting, bytes) = self.queue.fill();
        f.debug_struct("Inbox")
            .field("agent", &self.agent.identity().name)
            .field("of", &self.queue.item_name)
            .field("waiting", &waiting)
            .field("bytes", &bytes)
            .finish_non_exhaustive()
    }
}

/// The future of [`Inbox::recv`]. Cancel-safe: an item stays in the queue until this gives it.
#[must_use = "await it or wait for it"]
pub struct Recv<T>(Inbox<T>);

impl<T> Recv<T> {
    /// Blocks for the item. It spins briefly, then sleeps.
    pub fn wait(self) -> T {
        self.0.likely_source().block_on(poll_fn(|cx| self.0.poll_item(cx)))
    }

    /// As [`wait`](Self::wait), but gives [`TimedOut`](ErrorKind::TimedOut) after `timeout`.
    pub fn wait_timeout(self, timeout: Duration) -> Result<T> {
        let item = poll_fn(|cx| self.0.poll_item(cx));
        self.0.likely_source().block_on_timeout(item, timeout).map_err(|_| {
            let message = format!("no {} came within {timeout:?}", self.0.queue.item_name);
            Error::new(ErrorKind::TimedOut, message)
        })
    }
}

impl<T> Future for Recv<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<T> {
        self.0.poll_item(cx)
    }
}

impl<T> fmt::Debug for Recv<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Recv").field(&self.0).finish()
    }
}
