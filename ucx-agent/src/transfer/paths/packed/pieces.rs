//! The blocks of one message, in this agent's memory.

use std::sync::Arc;

use ucx::Region;

use crate::descriptor::XferOp;
use crate::error::{Error, ErrorKind, Result};
use crate::ranges::fits;
use crate::regions::{Kind, LocalRegion, LocalRegions};
use crate::transfer::job::Job;
use crate::transfer::plan::Segment;
use crate::wire::packed::Span;

/// Consecutive blocks in one region, each an offset and a length.
pub(super) struct Piece {
    pub local: Arc<LocalRegion>,
    pub blocks: Vec<(usize, usize)>,
}

/// The local ends of `batch`.
pub(super) fn local(job: &Job, batch: &[Segment]) -> Vec<Piece> {
    let blocks =
        batch.iter().map(|segment| (segment.local.region, segment.local.offset, segment.len));
    pieces(blocks, |index| Some(job.local[index].clone())).expect("the plan is in bounds")
}

/// What a peer's request names, if that is registered, may be used for `op`, and is not too much.
pub(super) fn requested(
    regions: &LocalRegions,
    op: XferOp,
    spans: impl Iterator<Item = Span>,
    most_bytes: usize,
) -> Option<Vec<Piece>> {
    let blocks = spans.map(|span| (span.region, span.offset, span.len as usize));
    let find =
        |id| regions.by_id(id).filter(|local| op == XferOp::Read || local.kind != Kind::ReadOnly);
    pieces(blocks, find).filter(|found| total_bytes(found) <= most_bytes)
}

/// Groups blocks by region. `None` if `find` lacks a region, or a block does not fit its own.
fn pieces<K: PartialEq + Copy>(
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

fn blocks(pieces: &[Piece]) -> impl Iterator<Item = (&Region, usize, usize)> {
    pieces.iter().flat_map(|Piece { local, blocks }| {
        blocks.iter().map(|&(offset, len)| (&*local.region, offset, len))
    })
}

pub(super) fn total_bytes(pieces: &[Piece]) -> usize {
    blocks(pieces).map(|(.., len)| len).sum()
}

pub(super) fn wrong_size() -> Error {
    Error::new(ErrorKind::InvalidData, "a packed message has the wrong size")
}

/// Fills `data`, which has just the size, from host memory.
pub(super) fn gather(from: &[Piece], mut data: &mut [u8]) -> ucx::Result<()> {
    for (region, offset, len) in blocks(from) {
        region.read(offset, &mut data[..len])?;
        data = &mut data[len..];
    }
    Ok(())
}

/// Copies `data` into host memory.
pub(super) fn scatter(mut data: &[u8], into: &[Piece]) -> Result<()> {
    if data.len() != total_bytes(into) {
        return Err(wrong_size());
    }
    for (region, offset, len) in blocks(into) {
        region.write(offset, &data[..len])?;
        data = &data[len..];
    }
    Ok(())
}
