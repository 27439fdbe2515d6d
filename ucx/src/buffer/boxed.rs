//! Boxed buffers, so that one vectored operation can take buffers of different types.

use std::any::TypeId;
use std::fmt;

use super::{Buffer, BufferMut, MemoryType, Registration};
use crate::error::Result;

/// Cannot be named outside this crate, so no buffer can lie about its type.
#[allow(missing_debug_implementations, reason = "public only in a hidden trait method")]
pub struct Sealed;

macro_rules! boxed_buffers {
    ($($object:ty),*) => {$(
        // SAFETY: every call is passed on to the inner buffer, which makes the same promise.
        unsafe impl Buffer for Box<$object> {
            fn contents(&self) -> *const [u8] {
                (**self).contents()
            }

            fn memory_type(&self) -> MemoryType {
                (**self).memory_type()
            }

            fn prepare(&self) -> Result<()> {
                (**self).prepare()
            }

            fn registration(&self) -> Option<&Registration> {
                (**self).registration()
            }
        }

        impl $object {
            /// The buffer that was boxed, or the box again if that is not a `B`.
            pub fn downcast<B: Buffer>(self: Box<Self>) -> Result<B, Box<Self>> {
                if (*self).concrete_type(Sealed) != TypeId::of::<B>() {
                    return Err(self);
                }
                // SAFETY: the box holds a `B`.
                Ok(*unsafe { Box::from_raw(Box::into_raw(self).cast::<B>()) })
            }
        }

        impl fmt::Debug for $object {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "Buffer({} bytes)", self.contents().len())
            }
        }
    )*};
}

boxed_buffers!(dyn Buffer, dyn BufferMut);

// SAFETY: every call is passed on to the inner buffer, which makes the same promise.
unsafe impl BufferMut for Box<dyn BufferMut> {
    fn space(&mut self) -> *mut [u8] {
        (**self).space()
    }

    unsafe fn set_filled(&mut self, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { (**self).set_filled(len) }
    }

    fn write_from_host(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        (**self).write_from_host(offset, bytes)
    }
}
