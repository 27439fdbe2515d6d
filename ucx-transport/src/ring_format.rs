//! Where each word and payload lies in a ring's two segments.
//!
//! A message takes one slot: a header word, then the payload if it fits. A longer payload goes to
//! the bulk area, at a position that both sides work out alike. The payload is flushed before the
//! header is written. No payload ever lies where a header does, so the receiver clears nothing,
//! and a small message moves one cache line.

use std::io;

/// The longest payload: 16 KiB, and room for UCP's headers.
pub const MAX_PAYLOAD: usize = (16 << 10) + 64;
/// UCT's active-message ids are below this.
pub const ID_COUNT: usize = 1 << ucx_sys::UCT_AM_ID_BITS;
/// The most messages that a ring holds.
pub const SLOTS: u64 = 256;

pub const LINE: usize = 64;
const PAGE: usize = 4096;
pub const WORD: usize = 8;
const SLOT_LEN: usize = 2 * LINE;
pub const BULK_LEN: u64 = 128 << 10;

/// In both segments: the peer sleeps, and wants its doorbell rung when our count reaches this.
pub const WAKE_AT: usize = 0;
/// In the sender's segment: how many messages the receiver has finished with.
pub const CREDITS: usize = SLOT_LEN;
const SLOT_AREA: usize = SLOT_LEN;
const BULK_AREA: usize = SLOT_AREA + SLOTS as usize * SLOT_LEN;

/// The length of the sender's segment.
pub const CREDIT_SEGMENT_LEN: usize = PAGE;
/// The length of the receiver's. A payload runs past the end of the bulk area instead of wrapping.
pub const RING_SEGMENT_LEN: usize =
    (BULK_AREA + BULK_LEN as usize + MAX_PAYLOAD).next_multiple_of(PAGE);

/// How far one side has come.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub messages: u64,
    pub bulk: u64,
}

impl Position {
    #[inline(always)]
    pub fn slot_index(self) -> usize {
        (self.messages % SLOTS) as usize
    }

    #[inline(always)]
    pub fn header_offset(self) -> usize {
        SLOT_AREA + self.slot_index() * SLOT_LEN
    }

    /// Where the next payload lies, and the position after it.
    #[inline(always)]
    pub fn place(self, len: usize) -> (usize, Position) {
        let (offset, bulk) = if len <= SLOT_LEN - WORD {
            (self.header_offset() + WORD, 0)
        } else {
            (BULK_AREA + (self.bulk % BULK_LEN) as usize, len.next_multiple_of(LINE) as u64)
        };
        (offset, Position { messages: self.messages + 1, bulk: self.bulk + bulk })
    }

    /// The header of the next message: its number from 1 (32 bits), its length (24) and its id (8).
    #[inline(always)]
    pub fn header(self, id: u8, len: usize) -> u64 {
        (self.messages + 1) << 32 | (len as u64) << 8 | u64::from(id)
    }

    /// The id and the length of the next message, if `header` is already that message's.
    #[inline(always)]
    pub fn read(self, header: u64) -> io::Result<Option<(u8, usize)>> {
        if (header >> 32) as u32 != (self.messages + 1) as u32 {
            return Ok(None);
        }
        let (id, len) = (header as u8, (header as u32 >> 8) as usize);
        if usize::from(id) >= ID_COUNT || len > MAX_PAYLOAD {
            return Err(damaged(header));
        }
        Ok(Some((id, len)))
    }
}

#[cold]
fn damaged(header: u64) -> io::Error {
    io::Error::other(format!("a message header is damaged: {header:#018x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_keeps_its_layout() {
        assert_eq!((WAKE_AT, CREDITS), (0, 128));
        assert_eq!((CREDIT_SEGMENT_LEN, RING_SEGMENT_LEN), (4096, 180 << 10));
        let here = Position { messages: 258, bulk: (128 << 10) + 64 };
        assert_eq!((here.header_offset(), here.header(31, 120)), (384, 0x0000_0103_0000_781f));
        assert_eq!(here.read(0x0000_0103_0000_781f).unwrap(), Some((31, 120)));
        let ((in_slot, _), (in_bulk, next)) = (here.place(120), here.place(121));
        assert_eq!((in_slot, in_bulk, next.bulk - here.bulk), (392, 32_960, 128));
    }
}
