//! A user's buffer of any type, and the way back to its owner.

use std::sync::Arc;

use super::event::cost;
use super::queue::{Queue, closed, shielded};
use crate::{Buffer, BufferError, MemoryType, Registration, Result};

/// A message to send. However it ends, even by being dropped, its buffer goes back.
pub struct Outgoing {
    /// Empty only once finished.
    parcel: Option<Box<dyn Returnable>>,
    cost: u64,
}

trait Returnable: Send {
    fn buffer(&self) -> &dyn Buffer;
    fn give_back(self: Box<Self>, result: Result<()>);
}

struct Parcel<B> {
    buffer: B,
    reply: Arc<Queue<Result<B, BufferError<B>>>>,
}

impl<B: Buffer> Returnable for Parcel<B> {
    fn buffer(&self) -> &dyn Buffer {
        &self.buffer
    }

    fn give_back(self: Box<Self>, result: Result<()>) {
        self.reply.push(match result {
            Ok(()) => Ok(self.buffer),
            Err(error) => Err(BufferError::new(error, self.buffer)),
        });
    }
}

impl Outgoing {
    /// The caller has run the buffer's `prepare`, which may block and so is not for the driver.
    pub fn new<B: Buffer>(buffer: B, reply: Arc<Queue<Result<B, BufferError<B>>>>) -> Outgoing {
        let cost = cost(buffer.contents().len());
        Outgoing { parcel: Some(Box::new(Parcel { buffer, reply })), cost }
    }

    pub fn cost(&self) -> u64 {
        self.cost
    }

    pub fn finish(mut self, result: Result<()>) {
        self.give_back(|| result);
    }

    fn give_back(&mut self, result: impl FnOnce() -> Result<()>) {
        if let Some(parcel) = self.parcel.take() {
            // If nobody waits for the buffer, this drops it.
            shielded(|| parcel.give_back(result()));
        }
    }

    fn buffer(&self) -> &dyn Buffer {
        self.parcel.as_ref().expect("finishing consumes the message").buffer()
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.give_back(|| Err(closed()));
    }
}

// SAFETY: this owns a `Buffer` and forwards to it, and gives it up only when consumed or dropped.
unsafe impl Buffer for Outgoing {
    fn contents(&self) -> *const [u8] {
        self.buffer().contents()
    }

    fn memory_type(&self) -> MemoryType {
        self.buffer().memory_type()
    }

    fn registration(&self) -> Option<&Registration> {
        self.buffer().registration()
    }
}
