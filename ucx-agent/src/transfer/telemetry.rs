//! What a finished transfer tells about itself.

use std::time::{Duration, SystemTime};

use crate::fallback::Fallback;
use crate::xfer_path::XferPath;

/// The figures of one successful transfer.
#[derive(Clone, Copy, Debug)]
pub struct XferTelemetry {
    pub(super) start_time: SystemTime,
    pub(super) post_duration: Duration,
    pub(super) total_duration: Duration,
    pub(super) total_bytes: usize,
    pub(super) desc_count: usize,
    pub(super) merged_count: usize,
    pub(super) path: XferPath,
    pub(super) fallback: Option<Fallback>,
}

impl XferTelemetry {
    /// When it was posted.
    pub fn start_time(&self) -> SystemTime {
        self.start_time
    }

    /// How long the posting call took.
    pub fn post_duration(&self) -> Duration {
        self.post_duration
    }

    /// The time from the start of the post to the end of the transfer.
    pub fn total_duration(&self) -> Duration {
        self.total_duration
    }

    /// The bytes moved.
    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// The number of block pairs in the request.
    pub fn desc_count(&self) -> usize {
        self.desc_count
    }

    /// The number of copies that merging left of them.
    pub fn merged_count(&self) -> usize {
        self.merged_count
    }

    /// Bytes per second, over the total duration.
    pub fn transfer_rate_bps(&self) -> f64 {
        self.total_bytes as f64 / self.total_duration.max(Duration::from_nanos(1)).as_secs_f64()
    }

    /// How the bytes travelled.
    pub fn path(&self) -> XferPath {
        self.path
    }

    /// Why they did not take a faster path, if there is one for such memory.
    pub fn fallback(&self) -> Option<Fallback> {
        self.fallback
    }
}
