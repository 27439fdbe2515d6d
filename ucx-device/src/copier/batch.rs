//! Lists of blocks to copy, each checked against its spans.

use std::fmt;

use ucx::Result;

use super::engine::Piece;
use super::span::Span;

/// The blocks for one [`Copier::copy`](crate::Copier::copy). It keeps their memory alive.
///
/// Blocks may have any length and alignment. Where one that is written overlaps any other, the
/// bytes that end up there are unspecified.
#[derive(Default)]
pub struct Batch {
    pub(super) blocks: Vec<Piece>,
    pub(super) spans: Vec<Span>,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Batch {
        Batch::default()
    }

    /// Adds a copy of the `len` bytes at `from_offset` in `from`, to `to_offset` in `to`.
    #[inline]
    pub fn push(
        &mut self,
        to: &Span,
        to_offset: usize,
        from: &Span,
        from_offset: usize,
        len: usize,
    ) -> Result<()> {
        let block = Piece {
            to: to.address_of(to_offset, len, "a block's destination")?,
            from: from.address_of(from_offset, len, "a block's source")?,
            len: len as u64,
        };
        if len > 0 {
            self.blocks.push(block);
            self.hold(to);
            self.hold(from);
        }
        Ok(())
    }

    /// Keeps `span` alive. Only the latest few spans are searched for it: neighbouring blocks
    /// mostly share theirs, and holding one twice does no harm.
    fn hold(&mut self, span: &Span) {
        const RECENT_SPANS: usize = 4;
        if !self.spans.iter().rev().take(RECENT_SPANS).any(|held| held.is_same_as(span)) {
            self.spans.push(span.clone());
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("blocks", &self.blocks.len()).finish_non_exhaustive()
    }
}
