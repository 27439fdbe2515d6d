//! The snapshot that [`Agent::stats`](crate::Agent::stats) gives. It is plain data: each part of the
//! agent keeps its own counts and fills in its share. `display` prints it, and `metrics` reports it.

mod display;
#[cfg(feature = "metrics")]
mod metrics;

use std::time::Duration;

use ucx::Transport;

use crate::error::Error;
use crate::fallback::Fallback;
use crate::xfer_path::XferPath;

/// What an agent holds and has done; see [`Agent::stats`](crate::Agent::stats).
///
/// It displays as a few lines for a log. Counts run from the agent's start, and cover the transfers
/// that it posted, not those that peers make with its memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentStats {
    /// The agent's name.
    pub name: String,
    /// By name: the loaded peers, the last 16 that were lost and have not come back, and any other
    /// with a transfer that is pending or unsettled, such as an invalidated peer or this agent itself.
    pub peers: Vec<PeerStats>,
    /// The host memory that is allocated or registered.
    pub host_memory: RegionStats,
    /// The GPU memory that is allocated or registered.
    pub gpu_memory: RegionStats,
    /// The transfers that have ended, with an entry for every path.
    pub paths: Vec<PathStats>,
    /// The transfers that have no result yet.
    pub pending: PendingStats,
    /// The transfers that have failed but not [settled](crate::Transfer::settled), and so still hold
    /// their memory. One that times out on a stopped peer stays here until the peer resumes or is lost.
    pub unsettled: PendingStats,
    /// The notifications in both directions.
    pub notifications: NotificationStats,
    /// How many transfers failed other than by a cancel, peers were lost, and
    /// [`Event::Error`](crate::Event::Error)s occurred. An error that a call returns at once is not counted.
    pub errors: u64,
    /// The latest of those errors.
    pub last_error: Option<Error>,
}

impl AgentStats {
    /// The entry of [`paths`](Self::paths) for one path.
    pub fn path(&self, path: XferPath) -> PathStats {
        let listed = self.paths.iter().find(|stats| stats.path == path);
        listed.cloned().unwrap_or(PathStats::unused(path))
    }
}

/// One peer of an agent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerStats {
    /// The peer's name.
    pub name: String,
    /// Why it is no longer loaded, or `None` while its connection is alive. A stopped peer is alive.
    pub error: Option<Error>,
    /// The transports that UCX chose for puts and gets when it connected.
    pub transports: Vec<Transport>,
    /// The regions that are known from its metadata. None are once it has an error.
    pub memory: RegionStats,
    /// Its share of [`AgentStats::pending`].
    pub pending: PendingStats,
    /// Its share of [`AgentStats::unsettled`].
    pub unsettled: PendingStats,
    /// What the notifications that wait to be sent to it count for: each its size and 1 KiB. From
    /// 64 MiB on, more are refused.
    pub unsent_notification_bytes: u64,
}

/// Some regions of memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RegionStats {
    /// How many. A range that is registered twice is one region.
    pub regions: u64,
    /// The sum of their sizes.
    pub bytes: u64,
}

impl RegionStats {
    pub(crate) fn add_region(&mut self, len: usize) {
        self.regions += 1;
        // A peer's metadata can claim any size.
        self.bytes = self.bytes.saturating_add(len as u64);
    }
}

/// The transfers that ended on one path. One that fell back counts only for the last path that it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathStats {
    /// The path.
    pub path: XferPath,
    /// How many succeeded.
    pub finished: u64,
    /// How many failed, timed out or were cancelled.
    pub failed: u64,
    /// The bytes of those that succeeded.
    pub bytes: u64,
    /// Why the latest of those that fell back to this path did not take a faster one.
    pub last_fallback: Option<Fallback>,
}

impl PathStats {
    pub(crate) fn unused(path: XferPath) -> PathStats {
        PathStats { path, finished: 0, failed: 0, bytes: 0, last_fallback: None }
    }
}

/// Some transfers that are not over.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PendingStats {
    /// How many.
    pub transfers: u64,
    /// The sum of their sizes, including what they have moved already.
    pub bytes: u64,
    /// How long ago the oldest was posted.
    pub oldest: Option<Duration>,
}

impl PendingStats {
    pub(crate) fn add_transfer(&mut self, bytes: u64, age: Duration) {
        self.transfers += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        self.oldest = self.oldest.max(Some(age));
    }
}

/// An agent's notifications, whether they came with a transfer or by themselves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NotificationStats {
    /// How many were handed to UCX. [`PeerStats::unsent_notification_bytes`] tells of those that it
    /// has yet to send.
    pub sent: u64,
    /// How many arrived, including those that were discarded.
    pub received: u64,
    /// How many were discarded, because the unread ones had reached their limit.
    pub discarded: u64,
    /// How many wait to be read.
    pub unread: u64,
    /// What those count for: each its message, its sender's name and 128 bytes.
    pub unread_bytes: u64,
    /// The `unread_bytes` from which on notifications are discarded.
    pub unread_limit: u64,
}
