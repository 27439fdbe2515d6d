//! A user's buffers, lent to the node, and their way back.
//!
//! The driver handles buffers of any type as boxed trait objects. Dropping such a box does not free
//! the buffer but returns it. Once every box and the [`Completer`] are dropped, the owner gets all the
//! buffers with the result. So they come back however an operation ends, and never while UCX holds
//! one.

use std::mem;
use std::sync::{Arc, Mutex};

use super::queue::{Queue, catch_panic, lock};
use crate::{
    Buffer, BufferError, BufferMut, Context, Error, ErrorKind, MemoryType, Registration, Result,
};

/// Where a call's buffers come back. `T` is a buffer or a `Vec` of them.
pub type Returned<T> = Arc<Queue<Result<T, BufferError<T>>>>;

/// Buffers that make one message.
pub struct Loan<Part> {
    pub parts: Vec<Part>,
    pub completer: Completer,
}

/// The bytes of a message to send.
pub type Source = Loan<Box<dyn Buffer>>;
/// The space for a message to receive.
pub type Sink = Loan<Box<dyn BufferMut>>;

/// Records how a loan's operation ended. Dropping it unused records the `abandoned` error.
pub struct Completer(Arc<dyn Complete>);

trait Complete: Send + Sync {
    fn complete(&self, result: Result<()>);
}

struct Owner<B, T> {
    state: Mutex<Collected<B>>,
    pack: fn(Vec<B>) -> T,
    returned: Returned<T>,
    /// The error if no result was recorded.
    abandoned: fn() -> Error,
}

struct Collected<B> {
    buffers: Vec<Option<B>>,
    result: Option<Result<()>>,
}

/// One lent buffer.
pub struct Lent<B, T> {
    /// Empty only while this is dropped.
    buffer: Option<B>,
    index: usize,
    owner: Arc<Owner<B, T>>,
}

/// Lends `buffers`, which come back as `pack` makes them. [`only`] is the `pack` for one buffer.
pub fn lend<B: Buffer, T: Send + 'static, Part>(
    buffers: Vec<B>,
    pack: fn(Vec<B>) -> T,
    erase: fn(Lent<B, T>) -> Part,
    abandoned: fn() -> Error,
) -> (Loan<Part>, Returned<T>) {
    let returned = Returned::default();
    let places = buffers.iter().map(|_| None).collect();
    let state = Mutex::new(Collected { buffers: places, result: None });
    let owner = Arc::new(Owner { state, pack, returned: returned.clone(), abandoned });
    let lent = |(index, buffer)| erase(Lent { buffer: Some(buffer), index, owner: owner.clone() });
    let parts = buffers.into_iter().enumerate().map(lent).collect();
    (Loan { parts, completer: Completer(owner) }, returned)
}

pub fn only<B>(mut buffers: Vec<B>) -> B {
    buffers.pop().expect("one buffer was lent")
}

/// Checks `buffers` on the caller's thread, and gives their memory type. A failure in the driver
/// would end the whole connection. It also runs each `prepare`, which may block, so [`Lent`] does
/// not forward that.
pub fn prepare(buffers: &[impl Buffer], context: &Context) -> Result<MemoryType> {
    let memory_type = buffers.first().map_or(MemoryType::Host, Buffer::memory_type);
    if buffers.iter().any(|buffer| buffer.memory_type() != memory_type) {
        let message = "the buffers of one message must all have one memory type";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    context.require_memory_type(memory_type)?;
    buffers.iter().try_for_each(Buffer::prepare)?;
    Ok(memory_type)
}

impl Completer {
    pub fn complete(self, result: Result<()>) {
        self.0.complete(result);
    }
}

impl<B: Send, T: Send> Complete for Owner<B, T> {
    fn complete(&self, result: Result<()>) {
        lock(&self.state).result = Some(result);
    }
}

impl<B, T> Drop for Owner<B, T> {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        let buffers = (self.pack)(mem::take(&mut state.buffers).into_iter().flatten().collect());
        let result = match state.result.take().unwrap_or_else(|| Err((self.abandoned)())) {
            Ok(()) => Ok(buffers),
            Err(error) => Err(BufferError::new(error, buffers)),
        };
        let returned = mem::take(&mut self.returned);
        // If nobody waits for the buffers, this drops them.
        catch_panic(move || returned.push(result));
    }
}

impl<B, T> Lent<B, T> {
    fn buffer(&self) -> &B {
        self.buffer.as_ref().expect("only dropping takes it")
    }

    fn buffer_mut(&mut self) -> &mut B {
        self.buffer.as_mut().expect("only dropping takes it")
    }
}

impl<B, T> Drop for Lent<B, T> {
    fn drop(&mut self) {
        lock(&self.owner.state).buffers[self.index] = self.buffer.take();
    }
}

// SAFETY: this owns a `Buffer` and forwards to it, and gives it up only when dropped.
unsafe impl<B: Buffer, T: Send + 'static> Buffer for Lent<B, T> {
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

// SAFETY: this owns a `BufferMut` and forwards to it, and gives it up only when dropped.
unsafe impl<B: BufferMut, T: Send + 'static> BufferMut for Lent<B, T> {
    fn space(&mut self) -> *mut [u8] {
        self.buffer_mut().space()
    }

    unsafe fn set_filled(&mut self, len: usize) {
        // SAFETY: the caller has initialised `len` bytes of this very space.
        unsafe { self.buffer_mut().set_filled(len) }
    }

    fn write_from_host(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.buffer_mut().write_from_host(offset, bytes)
    }
}
