//! The operations, a file for each family.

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
