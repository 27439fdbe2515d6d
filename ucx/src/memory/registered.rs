//! Buffers that are registered once, for many operations.

use std::fmt;
use std::ops::Deref;

use super::handle::MemoryHandle;
use crate::buffer::{Buffer, BufferMut, MemoryType, Registration};
use crate::context::Context;
use crate::error::{BufferError, Result};

impl Context {
    /// Registers a buffer's whole space, so that RDMA cards need not pin it for each operation.
    /// Peers get no access to it.
    pub fn register<B: BufferMut>(&self, mut buffer: B) -> Result<Registered<B>, BufferError<B>> {
        // SAFETY: the space stays in place, and `Registered` drops the handle before the buffer.
        match buffer.prepare().and_then(|()| unsafe {
            MemoryHandle::register(self.raw(), buffer.space(), buffer.memory_type())
        }) {
            Ok(handle) => Ok(Registered { handle, buffer }),
            Err(error) => Err(BufferError::new(error, buffer)),
        }
    }
}

/// A buffer from [`Context::register`]. It works wherever the inner buffer does, and dereferences
/// to it.
pub struct Registered<B> {
    handle: MemoryHandle,
    buffer: B,
}

impl<B> Registered<B> {
    /// Deregisters the buffer, and gives it back.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B> Deref for Registered<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.buffer
    }
}

/// Lends the contents, but not the buffer, which could be made to move them.
impl<B: BufferMut + AsMut<[u8]>> AsMut<[u8]> for Registered<B> {
    fn as_mut(&mut self) -> &mut [u8] {
        self.buffer.as_mut()
    }
}

// SAFETY: every call goes to the inner buffer.
unsafe impl<B: Buffer> Buffer for Registered<B> {
    #[inline]
    fn contents(&self) -> *const [u8] {
        self.buffer.contents()
    }

    #[inline]
    fn memory_type(&self) -> MemoryType {
        self.buffer.memory_type()
    }

    #[inline]
    fn prepare(&self) -> Result<()> {
        self.buffer.prepare()
    }

    #[inline]
    fn registration(&self) -> Option<&Registration> {
        Some(&self.handle.registration)
    }
}

// SAFETY: every call goes to the inner buffer.
unsafe impl<B: BufferMut> BufferMut for Registered<B> {
    #[inline]
    fn space(&mut self) -> *mut [u8] {
        self.buffer.space()
    }

    #[inline]
    unsafe fn set_filled(&mut self, len: usize) {
        // SAFETY: the caller's promise, about the same space.
        unsafe { self.buffer.set_filled(len) }
    }

    fn write_from_host(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.buffer.write_from_host(offset, bytes)
    }
}

impl<B: fmt::Debug> fmt::Debug for Registered<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registered").field(&self.buffer).finish()
    }
}
