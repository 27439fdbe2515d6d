//! Memory that an operation can own while UCX uses it.
//!
//! This file has the two traits, [`Buffer`] and [`BufferMut`]; read their safety rules first. The
//! others implement them: `standard` for the types of `std` and `bytes`, `typed` for vectors of
//! plain values, `owned` for any other owner of bytes, and `boxed` for trait objects.

mod boxed;
pub(crate) mod owned;
mod standard;
pub(crate) mod typed;

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use ucx_sys as sys;

use crate::error::{BufferError, Error, ErrorKind, Result, check_range};

/// Where a buffer's bytes live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryType {
    /// Ordinary memory.
    Host,
    /// CUDA device memory, which the CPU cannot touch.
    Cuda,
    /// CUDA managed memory.
    CudaManaged,
    /// ROCm device memory, which the CPU cannot touch.
    Rocm,
    /// ROCm managed memory.
    RocmManaged,
    /// Level Zero device memory, which the CPU cannot touch.
    LevelZero,
    /// Level Zero shared memory.
    LevelZeroManaged,
}

impl MemoryType {
    #[inline]
    pub(crate) fn to_ucx(self) -> sys::ucs_memory_type_t {
        match self {
            MemoryType::Host => sys::UCS_MEMORY_TYPE_HOST,
            MemoryType::Cuda => sys::UCS_MEMORY_TYPE_CUDA,
            MemoryType::CudaManaged => sys::UCS_MEMORY_TYPE_CUDA_MANAGED,
            MemoryType::Rocm => sys::UCS_MEMORY_TYPE_ROCM,
            MemoryType::RocmManaged => sys::UCS_MEMORY_TYPE_ROCM_MANAGED,
            // `UCS_MEMORY_TYPE_ZE_DEVICE` and `_ZE_MANAGED`, which older headers lack.
            MemoryType::LevelZero => 7,
            MemoryType::LevelZeroManaged => 8,
        }
    }

    pub(crate) fn from_ucx(code: sys::ucs_memory_type_t) -> Option<MemoryType> {
        use MemoryType::*;
        [Host, Cuda, CudaManaged, Rocm, RocmManaged, LevelZero, LevelZeroManaged]
            .into_iter()
            .find(|known| known.to_ucx() == code)
    }
}

/// Bytes that an operation can own and send.
///
/// To send an array or a borrowed slice, copy it with `to_vec`, or use a call that ends in
/// `_blocking`. [`Typed`](crate::Typed) wraps a vector of numbers, and [`Owned`](crate::Owned) any
/// other owner of bytes. As `Box<dyn Buffer>`, buffers of different types fit one vectored call.
///
/// # Safety
///
/// [`contents`](Self::contents) must be initialised memory of the stated
/// [`memory_type`](Self::memory_type). It must stay allocated, at the same address and with the
/// same length, for as long as the value is only moved, leaked or used through shared references.
/// So an inline array does not qualify.
#[diagnostic::on_unimplemented(
    message = "an operation cannot own a `{Self}` as its buffer",
    note = "its bytes must stay in place when it moves: pass `bytes.to_vec()` or `Box::new(array)`, or borrow them with a `_blocking` call",
    note = "wrap a vector of numbers in `Typed::new`, and any other owner of bytes in `Owned::new`"
)]
pub unsafe trait Buffer: Send + 'static {
    /// The bytes to send. For device memory this is a device address.
    fn contents(&self) -> *const [u8];

    /// Where the bytes live.
    fn memory_type(&self) -> MemoryType {
        MemoryType::Host
    }

    /// Runs before each operation on the buffer, for example to wait for a GPU stream. An error
    /// fails the operation.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// The memory's registration with UCX, if it has one. A wrapper forwards its inner buffer's.
    fn registration(&self) -> Option<&Registration> {
        None
    }

    /// What a boxed buffer's `downcast` compares.
    #[doc(hidden)]
    fn concrete_type(&self, _: boxed::Sealed) -> std::any::TypeId {
        std::any::TypeId::of::<Self>()
    }
}

/// Space that an operation can own and fill.
///
/// A `Vec<u8>` offers its whole capacity, and comes back with the received bytes as its contents.
///
/// # Safety
///
/// [`space`](Self::space) must be writable, stay in place as the contents do, and begin with them.
/// No Rust reference to it may exist while an operation owns the value. If
/// [`write_from_host`](Self::write_from_host) succeeds, it must have written the bytes.
#[diagnostic::on_unimplemented(
    message = "an operation cannot receive into a `{Self}`",
    note = "pass `Vec::with_capacity(len)` or `Box::new(array)`, or borrow the space with a `_blocking` call",
    note = "for numbers use `Typed::with_capacity`, and for any other owner of bytes `OwnedMut::new`"
)]
pub unsafe trait BufferMut: Buffer {
    /// The space to fill, which need not be initialised.
    fn space(&mut self) -> *mut [u8];

    /// Learns that the space now starts with `len` received bytes.
    ///
    /// # Safety
    ///
    /// The first `len` bytes of the space must be initialised.
    unsafe fn set_filled(&mut self, len: usize) {
        let _ = len;
    }

    /// Copies `bytes` to `offset` of a space that is not host memory. A stream receive needs this
    /// for bytes that were saved from a peer's close, and a mesh's
    /// [`Incoming`](crate::mesh::Incoming) for data that arrives before its buffer is named. Both
    /// first call it with no bytes, to learn whether it is implemented.
    fn write_from_host(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let _ = (offset, bytes);
        let message = "this device buffer cannot take bytes that wait in host memory: receive them \
                       into a host buffer, or one that implements BufferMut::write_from_host, as \
                       those of ucx-device do";
        Err(crate::Error::new(crate::ErrorKind::Unsupported, message))
    }
}

/// Proof that a range of memory is registered with a context. See [`Buffer::registration`].
pub struct Registration {
    pub(crate) context: sys::ucp_context_h,
    pub(crate) handle: sys::ucp_mem_h,
    pub(crate) addresses: Range<usize>,
}

// SAFETY: the handles never change, and the context locks itself (`mt_workers_shared`).
unsafe impl Send for Registration {}
// SAFETY: as for `Send`.
unsafe impl Sync for Registration {}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Registration({:#x?})", self.addresses)
    }
}

/// A sub-range of a buffer, which owns the whole buffer.
///
/// ```
/// # use ucx::Slice;
/// let middle = Slice::new(vec![1, 2, 3, 4], 1..3)?;
/// assert_eq!(middle.as_ref(), [2, 3]);
/// assert_eq!(middle.range(), 1..3);
/// assert_eq!(middle.into_inner(), [1, 2, 3, 4]);
/// # Ok::<(), ucx::Error>(())
/// ```
#[derive(Debug)]
pub struct Slice<B> {
    buffer: B,
    range: Range<usize>,
}

impl<B: Buffer> Slice<B> {
    /// The bytes of `buffer` in `range`, which must lie within its contents.
    pub fn new(buffer: B, range: impl RangeBounds<usize>) -> Result<Self, BufferError<B>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let size = buffer.contents().len();
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => size,
        };
        // A reversed range wraps to a length that fits nowhere.
        match check_range(start, end.wrapping_sub(start), size, "buffer") {
            Ok(()) => Ok(Slice { buffer, range: start..end }),
            Err(error) => Err(BufferError::new(error, buffer)),
        }
    }

    /// The range within the whole buffer.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// The whole buffer.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B: Buffer + AsRef<[u8]>> AsRef<[u8]> for Slice<B> {
    fn as_ref(&self) -> &[u8] {
        &self.buffer.as_ref()[self.range()]
    }
}

// SAFETY: `new` checked the range against contents that stay in place, since the inner buffer is
// changed only through `BufferMut`, and never told a new length.
unsafe impl<B: Buffer> Buffer for Slice<B> {
    #[inline]
    fn contents(&self) -> *const [u8] {
        let start = self.buffer.contents().cast::<u8>().wrapping_add(self.range.start);
        std::ptr::slice_from_raw_parts(start, self.range.len())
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
        self.buffer.registration()
    }
}

// SAFETY: the inner space begins with the contents, so the range lies within it too.
unsafe impl<B: BufferMut> BufferMut for Slice<B> {
    #[inline]
    fn space(&mut self) -> *mut [u8] {
        let start = self.buffer.space().cast::<u8>().wrapping_add(self.range.start);
        std::ptr::slice_from_raw_parts_mut(start, self.range.len())
    }

    fn write_from_host(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        check_range(offset, bytes.len(), self.range.len(), "buffer")?;
        self.buffer.write_from_host(self.range.start + offset, bytes)
    }
}

/// A caller's slice, posted by a call that does not return before UCX is done with it.
pub(crate) struct Borrowed(*mut [u8]);

impl Borrowed {
    /// # Safety
    ///
    /// The operation must end before the borrow does, and only a `&mut` borrow may be filled.
    pub(crate) unsafe fn new(bytes: *const [u8]) -> Borrowed {
        Borrowed(bytes.cast_mut())
    }
}

// SAFETY: it stands for a borrowed byte slice, which is `Send`.
unsafe impl Send for Borrowed {}

// SAFETY: the caller of `new` keeps the slice borrowed for the whole operation.
unsafe impl Buffer for Borrowed {
    #[inline]
    fn contents(&self) -> *const [u8] {
        self.0
    }
}

// SAFETY: the caller of `new` fills only an exclusive borrow.
unsafe impl BufferMut for Borrowed {
    #[inline]
    fn space(&mut self) -> *mut [u8] {
        self.0
    }
}

/// Tells each of `buffers` its share of a message of `len` bytes.
///
/// # Safety
///
/// That many bytes must have been written, filling each space whole before the next.
pub(crate) unsafe fn set_each_filled(buffers: &mut [impl BufferMut], len: usize) {
    let mut left = len;
    for buffer in buffers {
        let filled = left.min(buffer.space().len());
        // SAFETY: the caller's promise.
        unsafe { buffer.set_filled(filled) };
        left -= filled;
    }
}

/// Room for `len` bytes, where a peer or the caller chose that number. `vec!` would abort.
pub(crate) fn vec_for(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match bytes.try_reserve_exact(len) {
        Ok(()) => Ok(bytes),
        Err(_) => {
            Err(Error::new(ErrorKind::Exhausted, format!("there is no memory for {len} bytes")))
        }
    }
}
