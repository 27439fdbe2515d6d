//! The operations, a file for each family.

pub(crate) mod am;
pub(crate) mod atomic;
mod batch;
mod flush;
pub(crate) mod inbox;
pub(crate) mod probe;
pub(crate) mod rma;
pub(crate) mod stream;
pub(crate) mod stream_io;
pub(crate) mod tag;

pub use batch::Block;

use crate::buffer::vec_for;
use crate::error::{Error, ErrorKind};

#[cold]
fn too_long(message_len: Option<usize>, space: usize) -> Error {
    let message = message_len
        .map_or_else(|| "the message".to_owned(), |len| format!("a message of {len} bytes"));
    Error::new(
        ErrorKind::Truncated,
        format!(
            "{message} does not fit a buffer of {space} bytes, and was discarded: give a larger one (a `Vec` offers its capacity), or use a `recv_vec` call"
        ),
    )
}
