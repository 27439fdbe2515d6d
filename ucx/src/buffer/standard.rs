//! The buffer traits for the types of `std` and `bytes`.

use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};
use std::sync::Arc;

use super::{Buffer, BufferMut, MemoryType, Registration};
use crate::error::Result;

macro_rules! buffers {
    ($($(#[$attribute:meta])* [$($generics:tt)*] $type:ty;)*) => {$(
        $(#[$attribute])*
        // SAFETY: the type points to heap or static bytes, which a move leaves in place.
        unsafe impl<$($generics)*> Buffer for $type {
            #[inline]
            fn contents(&self) -> *const [u8] {
                slice_from_raw_parts(self.as_ptr(), self.len())
            }
        }
    )*};
}

buffers! {
    [] Vec<u8>;
    [] String;
    [] Box<[u8]>;
    [const N: usize] Box<[u8; N]>;
    [] Arc<[u8]>;
    [] &'static [u8];
    [const N: usize] &'static [u8; N];
    [] &'static mut [u8];
    [] &'static str;
    #[cfg(feature = "bytes")] [] bytes::Bytes;
    #[cfg(feature = "bytes")] [] bytes::BytesMut;
}

macro_rules! fixed_spaces {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        // SAFETY: the type has exclusive access to its bytes, which are also its contents.
        unsafe impl<$($generics)*> BufferMut for $type {
            #[inline]
            fn space(&mut self) -> *mut [u8] {
                slice_from_raw_parts_mut(self.as_mut_ptr(), self.len())
            }
        }
    )*};
}

fixed_spaces! {
    [] Box<[u8]>;
    [const N: usize] Box<[u8; N]>;
    [] &'static mut [u8];
}

macro_rules! growing_spaces {
    ($($(#[$attribute:meta])* $type:ty;)*) => {$(
        $(#[$attribute])*
        // SAFETY: the type has exclusive access to its capacity, which begins with its contents.
        unsafe impl BufferMut for $type {
            #[inline]
            fn space(&mut self) -> *mut [u8] {
                slice_from_raw_parts_mut(self.as_mut_ptr(), self.capacity())
            }

            #[inline]
            unsafe fn set_filled(&mut self, len: usize) {
                // SAFETY: the caller has initialised `len` bytes of the capacity.
                unsafe { self.set_len(len) }
            }
        }
    )*};
}

growing_spaces! {
    Vec<u8>;
    #[cfg(feature = "bytes")] bytes::BytesMut;
}

// SAFETY: the `Arc` keeps the inner buffer alive, and no holder can move its bytes through `&`.
unsafe impl<B: Buffer + Sync> Buffer for Arc<B> {
    #[inline]
    fn contents(&self) -> *const [u8] {
        B::contents(self)
    }

    #[inline]
    fn memory_type(&self) -> MemoryType {
        B::memory_type(self)
    }

    #[inline]
    fn prepare(&self) -> Result<()> {
        B::prepare(self)
    }

    #[inline]
    fn registration(&self) -> Option<&Registration> {
        B::registration(self)
    }
}
