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

use crate::error::{Error, ErrorKind, Result};

/// Room for a message whose size a peer chose.
fn vec_for(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match bytes.try_reserve_exact(len) {
        Ok(()) => Ok(bytes),
        Err(_) => Err(Error::new(
            ErrorKind::Exhausted,
            format!("there is no memory for a message of {len} bytes"),
        )),
    }
}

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
