//! The copies that a node makes itself: of a message that it sends to itself, and of one that
//! arrived before its reader had named a buffer.
//!
//! A user's buffer is never turned into a slice here. It may be a [`Region`](crate::Region), which
//! peers and other threads can write at any time, and which can be both source and target.

use std::ffi::c_void;
use std::slice;

use crate::{Buffer, BufferMut, Error, ErrorKind, MemoryType, Result};

pub fn total_len(buffers: &[impl Buffer]) -> usize {
    buffers.iter().fold(0, |len, buffer| len.saturating_add(buffer.contents().len()))
}

/// Joins the contents of `sources`, which must be host memory, in a new `Vec`.
pub fn gather(sources: &[impl Buffer]) -> Result<Vec<u8>> {
    let (mut joined, len) = (Vec::new(), total_len(sources));
    joined.try_reserve_exact(len).map_err(|_| {
        Error::new(ErrorKind::Exhausted, format!("there is no memory for {len} bytes"))
    })?;
    copy_on_host(sources, slice::from_mut(&mut joined));
    Ok(joined)
}

/// Copies `data` to `targets`, filling each space before the next. The caller has checked that it
/// fits.
pub fn scatter(mut data: &[u8], targets: &mut [impl BufferMut]) -> Result<()> {
    for target in targets {
        let space = target.space();
        let piece;
        (piece, data) = data.split_at(data.len().min(space.len()));
        if is_on_host(target) {
            // SAFETY: the piece fits this host space.
            unsafe { copy_racy(piece.as_ptr(), space.cast(), piece.len()) };
        } else if !piece.is_empty() {
            target.write_from_host(0, piece)?;
        }
        // SAFETY: that many bytes were just written to the start of the space.
        unsafe { target.set_filled(piece.len()) };
    }
    Ok(())
}

/// As [`scatter`], from the contents of `sources`, which must be host memory.
pub fn copy_between(sources: &[impl Buffer], targets: &mut [impl BufferMut]) -> Result<()> {
    if !targets.iter().all(is_on_host) {
        // Only a slice can be written to a device.
        return scatter(&gather(sources)?, targets);
    }
    copy_on_host(sources, targets);
    Ok(())
}

fn is_on_host(buffer: &impl Buffer) -> bool {
    buffer.memory_type() == MemoryType::Host
}

fn copy_on_host(sources: &[impl Buffer], targets: &mut [impl BufferMut]) {
    assert!(sources.iter().all(is_on_host) && targets.iter().all(is_on_host));
    let mut sources = sources.iter().map(Buffer::contents);
    let (mut source, mut read) = (sources.next(), 0);
    for target in targets {
        let (space, mut filled) = (target.space(), 0);
        while let Some(contents) = source.filter(|_| filled < space.len()) {
            let len = (contents.len() - read).min(space.len() - filled);
            // SAFETY: both are host memory that stays in place, with `len` bytes left.
            unsafe {
                copy_racy(contents.cast::<u8>().add(read), space.cast::<u8>().add(filled), len);
            }
            (read, filled) = (read + len, filled + len);
            if read == contents.len() {
                (source, read) = (sources.next(), 0);
            }
        }
        // SAFETY: the loop has written the first `filled` bytes of the space.
        unsafe { target.set_filled(filled) };
    }
}

/// `memmove`, called so that the compiler cannot see which function it is, and so assumes nothing
/// from a race on the bytes. [`SharedBytes`](crate::SharedBytes) copies in the same way.
///
/// # Safety
///
/// Both ranges must be valid for `len` bytes.
unsafe fn copy_racy(from: *const u8, to: *mut u8, len: usize) {
    static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memmove;
    // SAFETY: the static is initialised, and the ranges are the caller's promise.
    unsafe { (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), len) };
}
