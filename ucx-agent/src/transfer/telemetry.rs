//! What a finished transfer tells about itself.

use std::time::{Duration, SystemTime};

use crate::fallback::Fallback;

/// How a transfer's bytes travelled. The agent picks the fastest that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum XferPath {
    /// Copied by the CPU, between host memory and a pool that one of our agents on the same host
    /// allocated, or within one agent's host memory.
    Direct,
    /// Gathered into large messages, between two of our agents where UCX would send one for each block.
    Packed,
    /// One UCX put or get for each block, as NIXL does it.
    Rma,
    /// Many blocks to each system call, between the host memory of two processes on one host.
    Cma,
    /// Copied by the GPU on one host, between GPU memory and GPU memory or a host pool.
    Kernel,
    /// Copied by the GPU and the CPU through pinned buffers, between GPU memory and any other host
    /// memory on one host.
    Staged,
}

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
