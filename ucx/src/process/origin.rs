//! Names a context across processes, to catch an address or descriptor that is used with the
//! wrong peer.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::{fs, process};

/// Where a context lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    /// The running kernel.
    host: u32,
    pid_namespace: u32,
    pid: u32,
    /// Random, so that a restarted process is a new origin.
    context: u64,
}

impl Origin {
    pub(crate) const ENCODED_LEN: usize = 20;

    pub(crate) fn new() -> Origin {
        Origin {
            host: crc32fast::hash(&fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()),
            pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino() as u32),
            pid: process::id(),
            context: RandomState::new().hash_one(process::id()),
        }
    }

    pub(crate) fn encode(&self) -> [u8; Self::ENCODED_LEN] {
        let mut bytes = [0; Self::ENCODED_LEN];
        bytes[..4].copy_from_slice(&self.host.to_le_bytes());
        bytes[4..8].copy_from_slice(&self.pid_namespace.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.pid.to_le_bytes());
        bytes[12..].copy_from_slice(&self.context.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: [u8; Self::ENCODED_LEN]) -> Origin {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let context = u64::from_le_bytes(std::array::from_fn(|i| bytes[12 + i]));
        Origin { host: word(0), pid_namespace: word(4), pid: word(8), context }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid
    }

    pub(crate) fn same_host(&self, other: &Origin) -> bool {
        self.host == other.host
    }

    /// Whether `other`'s pid means the same process here as there.
    pub(crate) fn same_pid_namespace(&self, other: &Origin) -> bool {
        self.same_host(other) && self.pid_namespace == other.pid_namespace
    }

    pub(crate) fn same_process(&self, other: &Origin) -> bool {
        self.same_pid_namespace(other) && self.pid == other.pid
    }
}
