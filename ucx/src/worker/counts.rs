//! What a worker counts as it goes. The snapshots in `stats/` are made from this.

use std::cell::{Cell, RefCell};

use crate::error::Error;

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    TagSend,
    TagReceive,
    AmSend,
    AmReceive,
    StreamSend,
    StreamReceive,
    Put,
    Get,
    Atomic,
    // These carry no data, so they show only while they are pending.
    Flush,
    Ping,
    Checkpoint,
}

/// Operations and their bytes, for each kind that carries data.
#[derive(Default)]
pub(crate) struct Counts([(Cell<u64>, Cell<u64>); Kind::Atomic as usize + 1]);

impl Counts {
    #[inline(always)]
    pub(crate) fn add(&self, kind: Kind, operations: u64, bytes: u64) {
        if let Some((all_operations, all_bytes)) = self.0.get(kind as usize) {
            all_operations.set(all_operations.get() + operations);
            all_bytes.set(all_bytes.get() + bytes);
        }
    }

    pub(crate) fn add_all(&self, other: &Counts) {
        for ((operations, bytes), (more_operations, more_bytes)) in self.0.iter().zip(&other.0) {
            operations.set(operations.get() + more_operations.get());
            bytes.set(bytes.get() + more_bytes.get());
        }
    }

    /// The operations and the bytes.
    pub(crate) fn get(&self, kind: Kind) -> (u64, u64) {
        let (operations, bytes) = &self.0[kind as usize];
        (operations.get(), bytes.get())
    }
}

/// How often something has failed, and why it last did.
#[derive(Default)]
pub(crate) struct Failures {
    pub(crate) count: Cell<u64>,
    pub(crate) last: RefCell<Option<Error>>,
}

impl Failures {
    #[cold]
    pub(crate) fn add(&self, error: &Error) {
        self.count.set(self.count.get() + 1);
        self.last.replace(Some(error.clone()));
    }
}
