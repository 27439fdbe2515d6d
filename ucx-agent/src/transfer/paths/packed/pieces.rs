//! The blocks of one message, in this agent's memory.

use std::sync::Arc;

use ucx::Region;

use crate::error::{Error, ErrorKind, Result};
use crate::ranges::fits;
use crate::regions::LocalRegion;

/// Consecutive blocks in one region, each an offset and a length.
pub(super) struct Piece {
    local: Arc<LocalRegion>,
    blocks: Vec<(usize, usize)>,
}

/// Groups blocks by region. `None` if `find` lacks a region, or a block does not fit its own.
pub(super) fn pieces<K: PartialEq + Copy>(
    blocks: impl Iterator<Item = (K, usize, usize)>,
    find: impl Fn(K) -> Option<Arc<LocalRegion>>,
) -> Option<Vec<Piece>> {
    let (mut pieces, mut last) = (Vec::<Piece>::new(), None);
    for (key, offset, len) in blocks {
        if last.replace(key) != Some(key) {
            pieces.push(Piece { local: find(key)?, blocks: Vec::new() });
        }
        let piece = pieces.last_mut().filter(|piece| fits(offset, len, piece.local.extent.len))?;
        piece.blocks.push((offset, len));
    }
    Some(pieces)
}

pub(super) fn blocks(pieces: &[Piece]) -> impl Iterator<Item = (&Region, usize, usize)> {
    pieces.iter().flat_map(|Piece { local, blocks }| {
        blocks.iter().map(|&(offset, len)| (&*local.region, offset, len))
    })
}

pub(super) fn total_bytes(pieces: &[Piece]) -> usize {
    blocks(pieces).map(|(.., len)| len).sum()
}

pub(super) fn scatter(mut data: &[u8], into: &[Piece]) -> Result<()> {
    if data.len() != total_bytes(into) {
        return Err(Error::new(ErrorKind::InvalidData, "a packed message has the wrong size"));
    }
    for (region, offset, len) in blocks(into) {
        region.write(offset, &data[..len])?;
        data = &data[len..];
    }
    Ok(())
}
