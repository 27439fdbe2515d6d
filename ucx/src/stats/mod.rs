//! Snapshots that say what a worker has done, and what it waits for.
//!
//! ```
//! # let worker = ucx::Context::builder().net_devices("lo").build()?.worker()?;
//! # let peer = worker.connect_worker(&worker.address()?)?;
//! let _stuck = peer.tag_send(7, vec![0; 1 << 20]);
//! worker.sleep(std::time::Duration::from_millis(50)).wait();
//!
//! let stats = worker.stats();
//! assert_eq!(stats.pending.sends.bytes, 1 << 20);
//! assert_eq!(stats.unreceived_tag.map(|message| message.tag), Some(7)); // That is why.
//! println!("{stats}");
//! # Ok::<(), ucx::Error>(())
//! ```
//!
//! [`Worker::stats`](crate::Worker::stats) includes those of its endpoints and inboxes, and
//! [`Endpoint::route`](crate::Endpoint::route) says how UCX would carry an operation.

// This file has the types. `take` fills them in from what the lower layers have counted, `text`
// and `report` present them, and `route` reads UCX's tables of protocols.

#[cfg(feature = "metrics")]
mod report;
mod route;
mod take;
mod text;

use std::time::Duration;

pub use self::route::{OperationKind, Route};
use crate::endpoint::EndpointId;
use crate::error::Error;
use crate::ops::tag::TagInfo;

/// A number of operations, and their bytes of data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// How many. A batch of puts or gets is one.
    pub operations: u64,
    /// Their bytes, without headers.
    pub bytes: u64,
}

/// All operations so far. One that this side starts counts once it is posted, whatever its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Tagged messages sent.
    pub tag_sends: Count,
    /// Tagged messages that a receive has taken whole. Only a worker counts them.
    pub tag_receives: Count,
    /// Active messages sent.
    pub am_sends: Count,
    /// Active messages that an inbox has taken in. Only a worker counts them.
    pub am_receives: Count,
    /// Writes to streams, other than empty ones.
    pub stream_sends: Count,
    /// Reads from streams into host memory that gave data.
    pub stream_receives: Count,
    /// Puts.
    pub puts: Count,
    /// Gets.
    pub gets: Count,
    /// Atomics.
    pub atomics: Count,
}

/// Operations or messages that wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiting {
    /// How many.
    pub count: u64,
    /// Their bytes, as far as those are known.
    pub bytes: u64,
    /// How long the oldest has waited, to within 10 ms or 3%. It counts from the first time after
    /// that one began that the worker had to wait, or a snapshot was taken.
    pub oldest: Duration,
}

/// The operations that have not ended, also those whose requests were dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// Sends of tagged messages, active messages and stream data.
    pub sends: Waiting,
    /// Tag receives and probes, and receives of an active message's data. Only a worker has them.
    pub receives: Waiting,
    /// Puts, gets, atomics and flushes.
    pub rma: Waiting,
    /// [Pings](crate::Endpoint::ping) that the peer has not answered.
    pub pings: Waiting,
}

/// See [`Worker::stats`](crate::Worker::stats). `Display` gives a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerStats {
    /// Its traffic, that of past endpoints and inboxes included.
    pub traffic: Traffic,
    /// What has not ended.
    pub pending: Pending,
    /// The oldest tagged message that has arrived and that no receive has taken.
    pub unreceived_tag: Option<TagInfo>,
    /// Whether it takes nothing in just now, because an inbox is over half full.
    pub is_held_back: bool,
    /// Operations that were pending and then failed, other than by being cancelled.
    pub failed_operations: u64,
    /// Why the last of those failed.
    pub last_error: Option<Error>,
    /// Endpoints that ended other than by a close or an abort, failed attempts to connect included.
    pub lost_endpoints: u64,
    /// Why the last of those ended.
    pub last_loss: Option<Error>,
    /// Its endpoints that have not ended, oldest first.
    pub endpoints: Vec<EndpointStats>,
    /// Its inboxes, by ascending id.
    pub inboxes: Vec<InboxStats>,
}

/// See [`Endpoint::stats`](crate::Endpoint::stats). `Display` gives a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EndpointStats {
    /// The endpoint.
    pub id: EndpointId,
    /// Its peer, as errors name it.
    pub peer: String,
    /// Why it takes no more operations.
    pub error: Option<Error>,
    /// Its traffic.
    pub traffic: Traffic,
    /// What has not ended.
    pub pending: Pending,
    /// Puts and atomics that no flush has confirmed.
    pub unflushed_writes: u64,
    /// The bytes that have arrived for its [`Stream`](crate::Stream) and were not read.
    pub stream_unread: u64,
    /// How much more that stream may write before it waits for the peer to read, rounded up to a
    /// whole MiB. `None` without a stream, or if the peer is on plain UCX.
    pub stream_credit: Option<u64>,
    /// Operations that were pending and then failed, other than by being cancelled.
    pub failed_operations: u64,
    /// Why the last of those failed.
    pub last_error: Option<Error>,
}

/// See [`Inbox::stats`](crate::Inbox::stats). `Display` gives a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InboxStats {
    /// The id of its messages.
    pub id: u16,
    /// The messages that it has taken in, read or not.
    pub received: Count,
    /// Those that were not read.
    pub unread: Waiting,
    /// What they count for against the limit; see [`Inbox`](crate::Inbox).
    pub fill: u64,
    /// Its [limit](crate::Inbox::set_limit).
    pub limit: u64,
    /// The messages that it had no room for.
    pub discarded: u64,
}
