//! A vector of plain values as a buffer.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use bytemuck::Pod;

use super::{Buffer, BufferMut};
use crate::error::{BufferError, Error, ErrorKind};

/// A `Vec` of numbers or other [plain values](Pod), sent and received as its bytes with no copy.
///
/// As a `Vec<u8>` does, it offers a receive its whole capacity, and comes back with what was
/// received as its contents. The bytes are in this host's order.
///
/// ```
/// # use ucx::Typed;
/// # let worker = ucx::Context::builder().net_devices("lo").build()?.worker()?;
/// # let peer = worker.connect_worker(&worker.address()?)?;
/// peer.tag_send(1, Typed::new(vec![0.5f32, 1.5])).wait()?;
/// let received = worker.tag_recv(1, Typed::<f32>::with_capacity(16)).wait()?;
/// assert_eq!(received.buffer.into_vec()?, [0.5, 1.5]);
/// # Ok::<(), ucx::Error>(())
/// ```
///
/// It is a wrapper because, if every `Vec<T>` were a buffer, `vec![0; 4]` would mean four `i32`s.
#[derive(Clone)]
pub struct Typed<T> {
    values: Vec<T>,
    /// How many bytes of the last value a receive did not reach. They are zero.
    missing: usize,
}

impl<T: Pod> Typed<T> {
    /// Wraps `values`.
    pub fn new(values: Vec<T>) -> Self {
        const { assert!(size_of::<T>() > 0, "values of no size cannot be counted from bytes") };
        Typed { values, missing: 0 }
    }

    /// Room to receive at least `count` values.
    pub fn with_capacity(count: usize) -> Self {
        Typed::new(Vec::with_capacity(count))
    }

    /// The values. It fails as [`InvalidData`](ErrorKind::InvalidData) if a receive ended within one.
    pub fn into_vec(self) -> Result<Vec<T>, BufferError<Self>> {
        if self.missing == 0 {
            return Ok(self.values);
        }
        let message = format!(
            "{} bytes were received, which is no whole number of `{}`: both sides must use one type",
            self.as_ref().len(),
            std::any::type_name::<T>()
        );
        Err(BufferError::new(Error::new(ErrorKind::InvalidData, message), self))
    }

    fn whole_values(&self) -> usize {
        self.values.len() - usize::from(self.missing > 0)
    }
}

impl<T: Pod> From<Vec<T>> for Typed<T> {
    fn from(values: Vec<T>) -> Self {
        Typed::new(values)
    }
}

/// The whole values.
impl<T: Pod> Deref for Typed<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values[..self.whole_values()]
    }
}

impl<T: Pod> DerefMut for Typed<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let count = self.whole_values();
        &mut self.values[..count]
    }
}

/// The contents as bytes. If a receive ended within a value, only these show that value's part.
impl<T: Pod> AsRef<[u8]> for Typed<T> {
    fn as_ref(&self) -> &[u8] {
        let bytes = bytemuck::cast_slice::<T, u8>(&self.values);
        &bytes[..bytes.len() - self.missing]
    }
}

impl<T: Pod> AsMut<[u8]> for Typed<T> {
    fn as_mut(&mut self) -> &mut [u8] {
        let len = self.as_ref().len();
        &mut bytemuck::cast_slice_mut(&mut self.values)[..len]
    }
}

impl<T: Pod> fmt::Debug for Typed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Typed([{}; {}])", std::any::type_name::<T>(), self.len())
    }
}

// SAFETY: the values are on the heap, where a move leaves them, and a `Pod` has no padding.
unsafe impl<T: Pod + Send> Buffer for Typed<T> {
    #[inline]
    fn contents(&self) -> *const [u8] {
        let len = self.values.len() * size_of::<T>() - self.missing;
        slice_from_raw_parts(self.values.as_ptr().cast(), len)
    }
}

// SAFETY: the vector owns its capacity, which begins with its contents, and any bytes make a `Pod`.
unsafe impl<T: Pod + Send> BufferMut for Typed<T> {
    #[inline]
    fn space(&mut self) -> *mut [u8] {
        let len = self.values.capacity() * size_of::<T>();
        slice_from_raw_parts_mut(self.values.as_mut_ptr().cast(), len)
    }

    #[inline]
    unsafe fn set_filled(&mut self, len: usize) {
        let count = len.div_ceil(size_of::<T>());
        self.missing = count * size_of::<T>() - len;
        // SAFETY: `len` is within the capacity, which is whole values, so `count` is too. The caller
        // has initialised `len` bytes, and the zeros complete the last value.
        unsafe {
            self.values.as_mut_ptr().cast::<u8>().add(len).write_bytes(0, self.missing);
            self.values.set_len(count);
        }
    }
}
