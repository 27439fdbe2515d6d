//! Bytes that others may change at any time.

use std::ffi::c_void;
use std::fmt;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::buffer::{MemoryType, vec_for};
use crate::error::{Error, ErrorKind, Result, check_range};

/// Memory that peers, devices and other threads may write while you look at it, so it is copied
/// in and out and never lent as a slice. A [`Region`](crate::Region) and a
/// [`Mapping`](crate::Mapping) both dereference to this.
///
/// A copy that overlaps someone's write may see any mix of old and new bytes. Order such accesses
/// with a message that follows a flush, or with an atomic word.
pub struct SharedBytes {
    bytes: *mut [u8],
    memory_type: MemoryType,
}

// SAFETY: all access is by raw copy or atomic, and is specified to race.
unsafe impl Send for SharedBytes {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedBytes {}

impl SharedBytes {
    /// # Safety
    ///
    /// `bytes` must be writable, initialised memory of `memory_type` for as long as the value lives.
    pub(crate) unsafe fn new(bytes: *mut [u8], memory_type: MemoryType) -> SharedBytes {
        SharedBytes { bytes, memory_type }
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Where the bytes live. Only host memory can be read and written from here.
    pub fn memory_type(&self) -> MemoryType {
        self.memory_type
    }

    /// The first byte, valid for as long as this is borrowed.
    pub fn as_ptr(&self) -> *mut u8 {
        self.bytes.cast()
    }

    /// Copies the bytes at `offset` into `into`.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let from = self.host_pointer(offset, into.len())?;
        // SAFETY: both ranges are valid for `into.len()` bytes.
        unsafe { copy(from, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Copies `bytes` to `offset`.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.host_pointer(offset, bytes.len())?;
        // SAFETY: both ranges are valid for `bytes.len()` bytes.
        unsafe { copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    /// Copies the `len` bytes at `from_offset` in `from` to `offset`. The two may overlap.
    #[inline]
    pub fn copy_from(
        &self,
        offset: usize,
        from: &SharedBytes,
        from_offset: usize,
        len: usize,
    ) -> Result<()> {
        let (from, to) = (from.host_pointer(from_offset, len)?, self.host_pointer(offset, len)?);
        // SAFETY: both ranges are valid for `len` bytes.
        unsafe { copy(from, to, len) };
        Ok(())
    }

    /// A copy of the `len` bytes at `offset`.
    pub fn read_vec(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        let (from, mut bytes) = (self.host_pointer(offset, len)?, vec_for(len)?);
        // SAFETY: both ranges are valid for `len` bytes, which the copy initialises.
        unsafe {
            copy(from, bytes.as_mut_ptr(), len);
            bytes.set_len(len);
        }
        Ok(bytes)
    }

    /// The aligned 32-bit word at `offset`. Its atomic operations also hold against peers' over
    /// shared memory and TCP; an RDMA card's need not.
    pub fn atomic_u32(&self, offset: usize) -> Result<&AtomicU32> {
        // SAFETY: the word is aligned, and valid for as long as `self`.
        self.word(offset).map(|word| unsafe { AtomicU32::from_ptr(word) })
    }

    /// As [`atomic_u32`](Self::atomic_u32), for 64 bits.
    pub fn atomic_u64(&self, offset: usize) -> Result<&AtomicU64> {
        // SAFETY: the word is aligned, and valid for as long as `self`.
        self.word(offset).map(|word| unsafe { AtomicU64::from_ptr(word) })
    }

    /// The bytes as a slice, without a copy.
    ///
    /// # Safety
    ///
    /// They must be host memory, and nobody may write them while the slice lives.
    pub unsafe fn as_slice(&self) -> &[u8] {
        // SAFETY: the caller's promise.
        unsafe { &*self.bytes }
    }

    /// The bytes as a mutable slice, without a copy.
    ///
    /// # Safety
    ///
    /// They must be host memory, and nobody else may read or write them while the slice lives.
    #[allow(clippy::mut_from_ref, reason = "exclusive access is the caller's promise")]
    pub unsafe fn as_mut_slice(&self) -> &mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.bytes }
    }

    pub(super) fn raw(&self) -> *mut [u8] {
        self.bytes
    }

    fn word<T>(&self, offset: usize) -> Result<*mut T> {
        let word = self.host_pointer(offset, size_of::<T>())?;
        check_aligned(word.addr() as u64, offset, size_of::<T>()).map(|()| word.cast())
    }

    #[inline]
    fn host_pointer(&self, offset: usize, len: usize) -> Result<*mut u8> {
        check_range(offset, len, self.len(), "region")?;
        if self.memory_type != MemoryType::Host {
            let message = format!(
                "the CPU cannot copy {:?} memory: use the GPU's own copy",
                self.memory_type
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(self.as_ptr().wrapping_add(offset))
    }
}

pub(crate) fn check_aligned(address: u64, offset: usize, size: usize) -> Result<()> {
    if address.is_multiple_of(size as u64) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::InvalidInput,
        format!(
            "an atomic word of {size} bytes must be aligned to {size}, which offset {offset} is not"
        ),
    ))
}

/// Copies as another process would. The compiler cannot see which function this calls, so it can
/// assume nothing from a race on the bytes.
///
/// # Safety
///
/// Both ranges must be valid for `len` bytes.
#[inline]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memmove;
    // SAFETY: the static is initialised, and the ranges are the caller's promise.
    unsafe { (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), len) };
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {:?} memory at {:p}", self.len(), self.memory_type, self.as_ptr())
    }
}
