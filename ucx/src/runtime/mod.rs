//! Making workers, and two of the things that drive them.
//!
//! Read `builder.rs` first. `thread.rs` is the progress thread of a shared worker, and `tokio.rs` the
//! task that a user can spawn for a local one. `worker/sleep.rs` says how they take turns with callers.

pub(crate) mod builder;
mod thread;
#[cfg(feature = "tokio")]
pub(crate) mod tokio;
