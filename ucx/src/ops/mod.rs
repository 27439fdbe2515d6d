//! The operations, a file for each family. Each adds methods to `Worker`, `Endpoint` or `RemoteRegion`.
//!
//! Read `tag.rs` first, as the others follow its pattern: describe the buffer, check the endpoint,
//! make one call of UCX, and let `Worker::post` in `request/posted.rs` turn that into a request.
//!
//! | Family | Files |
//! |---|---|
//! | Tagged messages | `tag.rs`; `probe.rs` for messages of unknown size |
//! | Active messages | `am.rs` sends, `inbox.rs` queues, and `am_message.rs` receives |
//! | Streams | `stream.rs` with owned buffers; `stream_io.rs` and `stream_write.rs` for the I/O traits |
//! | Remote memory | `rma.rs`, `batch.rs`, `atomic.rs`, `flush.rs` |

pub(crate) mod am;
pub(crate) mod am_message;
pub(crate) mod atomic;
mod batch;
mod flush;
pub(crate) mod inbox;
mod ping;
pub(crate) mod probe;
pub(crate) mod rma;
pub(crate) mod stream;
pub(crate) mod stream_io;
mod stream_write;
pub(crate) mod tag;

pub use batch::Block;

use crate::buffer::vec_for;
