//! NIXL's byte formats and our additions to them, as pure functions. They are no part of the API:
//! the `unstable-wire` feature opens them to tests and fuzzing.
//!
//! Decoders check every count against the bytes that remain before they allocate.

// Read `field.rs` first: it is the framing under NIXL's `metadata`, `list` and `notification`.
// `pickle` is Python's wrapper around a list, `frame` the socket protocol, and `shape` checks UCX's
// own addresses and keys. `extension`, `summary`, `packed` and `bulk` are ours alone.

pub mod bulk;
mod extension;
mod field;
mod frame;
pub(crate) mod list;
mod metadata;
mod notification;
pub mod packed;
mod pickle;
mod shape;
mod summary;

pub use extension::{AgentExtension, EXTENSION_BACKEND, RegionExtension};
pub use frame::Frame;
pub use metadata::{Connection, Metadata, Section, UCX_BACKEND};
pub use notification::{decode_notification, encode_notification};
pub use shape::{KEY_PADDING, check_key, check_worker_address, cma_pid, key_for_nixl};
pub use summary::{SUMMARY_BACKEND, Summary, runs};
