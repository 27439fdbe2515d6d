//! Making workers, and the two drivers: a progress thread, and a tokio task.

pub(crate) mod builder;
mod thread;
#[cfg(feature = "tokio")]
pub(crate) mod tokio;
