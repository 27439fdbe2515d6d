//! Safe, fast messaging and remote memory access over [UCX](https://openucx.org).
//!
//! ```
//! # fn main() -> ucx::Result<()> {
//! let context = ucx::Context::builder().net_devices("lo").build()?;
//! let server = context.shared_worker()?;
//! let listener = server.listen("127.0.0.1:0")?;
//! let address = listener.local_addr();
//!
//! let client = std::thread::spawn(move || {
//!     let peer = context.worker()?.connect(address).wait()?;
//!     peer.tag_send(7, "hello").wait()?;
//!     peer.close().wait()
//! });
//!
//! let peer = listener.accept().wait()?;
//! let message = peer.tag_recv(7, Vec::with_capacity(64)).wait()?;
//! assert_eq!(message.buffer, b"hello");
//! client.join().unwrap()
//! # }
//! ```
//!
//! A [`Context`] makes [`Worker`]s, which make [`Endpoint`]s. Each operation takes its
//! [`Buffer`], starts at once and returns a [`Request`], to await or to wait for. The buffer comes
//! back with the result, also inside an error.
//!
//! | To | Use |
//! |---|---|
//! | Send messages that receives match by tag | [`Endpoint::tag_send`], [`Worker::tag_recv`] |
//! | Send messages to a queue, with a header and a way to answer | [`Endpoint::am_send`], [`Worker::am_inbox`] |
//! | Read and write a byte stream | [`Endpoint::stream`] |
//! | Read and write a peer's memory | [`Context::expose`], [`Endpoint::attach`], [`Endpoint::flush`] |
//! | Send numbers, or a mapped file, with no copy | [`Typed`], [`Owned`] |
//! | Do all that from any thread | [`Context::shared_worker`] |
//! | Keep one connection to each of many peers | [`mesh`] |
//! | See what is slow, stuck or growing | [`stats`] |
//! | Use one transport directly | [`uct`] |
//! | See which faults of UCX are being repaired | [`workarounds`] |
//!
//! **Peers and the network are trusted.** UCX lets a connected peer read and write anywhere in this
//! process. The checks here catch accidents, not attacks.
//!
//! # Cargo features
//!
//! | Feature | Effect |
//! |---|---|
//! | `vendored`, `vendored-rdma` | Builds UCX 1.22.0 from source, without or with InfiniBand and RoCE |
//! | `tokio` | A driver for local workers, a runtime that drives busy shared workers, tokio's I/O traits on [`Stream`], and cooperative scheduling |
//! | `bytes` | `Bytes` and `BytesMut` as buffers |
//! | `metrics` | Reports [snapshots](stats) through the `metrics` crate |
//! | `serde` | `Serialize` and `Deserialize` for [`Address`] and [`Descriptor`], and those of [`uct`] |

// To read the source, start with `request/mod.rs` and `worker/core.rs`, and then follow one
// operation from `ops/tag.rs`. `docs/internals/` has the layers and a glossary.
//
// `Worker` and `Endpoint` are defined in `worker/mod.rs` and `endpoint/mod.rs`, but most of their
// methods are with the feature that they belong to. Those two files list the places.

mod buffer;
mod context;
mod endpoint;
mod envelope;
mod error;
mod listener;
mod locked_memory;
mod memory;
pub mod mesh;
mod ops;
mod packed_key;
mod process;
pub mod raw;
mod request;
mod runtime;
pub mod stats;
pub mod uct;
pub mod workarounds;
mod worker;

pub use buffer::owned::{Owned, OwnedMut};
pub use buffer::typed::Typed;
pub use buffer::{Buffer, BufferMut, MemoryType, Registration, Slice};
pub use context::{Context, ContextBuilder, ErrorMode, Features, IpVersion, Transport};
pub use endpoint::{Endpoint, EndpointId};
pub use error::{BufferError, Error, ErrorKind, Result};
pub use listener::{ConnectionRequest, Listener};
pub use memory::descriptor::Descriptor;
pub use memory::region::Region;
pub use memory::registered::Registered;
pub use memory::remote::{Mapping, RemoteRegion};
pub use memory::shared_bytes::SharedBytes;
pub use ops::Block;
pub use ops::am::{AmEnvelope, Protocol};
pub use ops::am_message::AmMessage;
pub use ops::atomic::{Atomic, Word};
pub use ops::inbox::Inbox;
pub use ops::probe::TagMessage;
pub use ops::stream_io::Stream;
pub use ops::tag::{Received, TagFilter, TagInfo};
pub use process::library::{Version, library_path};
pub use request::timeout::{TimedOut, Timeout};
pub use request::{Cancellation, Operation, Request};
pub use runtime::builder::WorkerBuilder;
#[cfg(feature = "tokio")]
pub use runtime::tokio::Driver;
pub use worker::Worker;
pub use worker::address::Address;
pub use worker::tasks::{CanSpawn, Task};
pub use worker::threading::{Local, Shared, Threading};

/// The kinds of [`Request`], for naming one in a struct or a signature.
///
/// | Kind | Result |
/// |---|---|
/// | [`Transfer<B>`](op::Transfer), [`Fill<B>`](op::Fill) | `Result<B, BufferError<B>>` |
/// | [`FillVectored<B>`](op::FillVectored) | The same, with `Vec<B>` |
/// | [`TagRecv<B>`](op::TagRecv) | `Result<Received<B>, BufferError<B>>` |
/// | [`TagRecvVectored<B>`](op::TagRecvVectored) | The same, with `Vec<B>` |
/// | [`TagRecvVec`](op::TagRecvVec) | `Result<Received<Vec<u8>>>` |
/// | [`TagProbe`](op::TagProbe) | `Result<TagMessage>` |
/// | [`AmRecv`](op::AmRecv) | `Result<AmMessage>` |
/// | [`StreamRecv<B>`](op::StreamRecv) | `Result<(usize, B), BufferError<B>>` |
/// | [`Fetch<W>`](op::Fetch) | `Result<W>` |
/// | [`Completion`](op::Completion), [`Close`](op::Close) | `Result<()>` |
/// | [`Connect`](op::Connect), [`Accept`](op::Accept) | `Result<Endpoint>` |
/// | [`NextRequest`](op::NextRequest) | `Result<ConnectionRequest>` |
/// | [`Closed`](op::Closed) | `Error` |
/// | [`Sleep`](op::Sleep), [`NextEvent`](op::NextEvent) | `()` |
pub mod op {
    pub use crate::endpoint::close::{Close, Closed};
    pub use crate::endpoint::connect::Connect;
    pub use crate::listener::{Accept, NextRequest};
    pub use crate::ops::am_message::FillVectored;
    pub use crate::ops::atomic::Fetch;
    pub use crate::ops::inbox::AmRecv;
    pub use crate::ops::probe::{TagProbe, TagRecvVec};
    pub use crate::ops::rma::Fill;
    pub use crate::ops::stream::StreamRecv;
    pub use crate::ops::tag::{TagRecv, TagRecvVectored};
    pub use crate::request::posted::{Completion, Transfer};
    pub use crate::request::waiting::{NextEvent, Sleep};
}
