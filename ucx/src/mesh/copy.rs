//! The copies that a node makes itself: of a message that it sends to itself, and of one that
//! arrived before its reader had named a buffer.

use crate::{Buffer, BufferMut, Error, ErrorKind, MemoryType, Result};

pub fn total_len(buffers: &[impl Buffer]) -> usize {
    buffers.iter().fold(0, |len, buffer| len.saturating_add(buffer.contents().len()))
}

/// Joins the contents of `sources` in a new `Vec`.
pub fn gather(sources: &[impl Buffer]) -> Result<Vec<u8>> {
    let (mut joined, len) = ([Vec::new()], total_len(sources));
    joined[0].try_reserve_exact(len).map_err(|_| {
        Error::new(ErrorKind::Exhausted, format!("there is no memory for {len} bytes"))
    })?;
    scatter(sources, &mut joined)?;
    let [joined] = joined;
    Ok(joined)
}

/// Copies the contents of `sources` to `targets`, filling each space before the next. The caller
/// has checked that they fit.
pub fn scatter(sources: &[impl Buffer], targets: &mut [impl BufferMut]) -> Result<()> {
    assert!(sources.iter().all(|source| source.memory_type() == MemoryType::Host));
    let mut sources = sources.iter().map(Buffer::contents).filter(|bytes| !bytes.is_empty());
    let mut rest: &[u8] = &[];
    for target in targets {
        let (capacity, mut filled) = (target.space().len(), 0);
        while filled < capacity {
            if rest.is_empty() {
                let Some(next) = sources.next() else { break };
                // SAFETY: a `Buffer`'s contents are initialised and stay in place while it is
                // borrowed, and these are in host memory.
                rest = unsafe { &*next };
            }
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(capacity - filled));
            if target.memory_type() == MemoryType::Host {
                let space = target.space().cast::<u8>();
                // SAFETY: the piece fits the rest of this host space, to which no reference exists.
                unsafe { space.add(filled).copy_from(piece.as_ptr(), piece.len()) };
            } else {
                target.write_from_host(filled, piece)?;
            }
            filled += piece.len();
        }
        // SAFETY: the loop has written the first `filled` bytes of the space.
        unsafe { target.set_filled(filled) };
    }
    Ok(())
}
