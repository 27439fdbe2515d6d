//! From descriptor lists to the copies that make a transfer. Nothing here touches UCX.
//!
//! Each step is one pass over its input, and all bounds are checked here, once.

use std::collections::HashMap;
use std::ops::Range;

use crate::descriptor::{DescList, StridedDescriptor};
use crate::error::{Error, ErrorKind, Result};
use crate::ranges::{ByExtent, Extent, locate};

/// A position in one of a list's or a plan's regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub region: usize,
    pub offset: usize,
}

impl Place {
    fn after(self, bytes: usize) -> Place {
        Place { offset: self.offset + bytes, ..self }
    }
}

/// Evenly spaced blocks. Empty blocks are in no region.
struct Run {
    start: Place,
    len: usize,
    stride: usize,
    /// The index of the run's first block in the list.
    first: usize,
}

/// A list whose blocks are known to lie in `regions`.
pub(crate) struct Blocks<R> {
    regions: Vec<R>,
    runs: Vec<Run>,
    /// The number of blocks in each run, if it is the same for all.
    run_blocks: Option<usize>,
    count: usize,
}

impl<R> Blocks<R> {
    /// Finds each descriptor's region. `owner` names the regions' agent in errors.
    pub fn resolve<D: Copy + Into<StridedDescriptor>, T>(
        list: &DescList<D>,
        owner: &str,
        known: &ByExtent<T>,
        hold: impl Fn(&T) -> R,
    ) -> Result<Blocks<R>> {
        let runs = Vec::with_capacity(list.len());
        let mut blocks = Blocks { regions: Vec::new(), runs, run_blocks: None, count: 0 };
        let mut slots = HashMap::new();
        let mut last: Option<(Extent, usize)> = None;
        for (index, &desc) in list.iter().enumerate() {
            let StridedDescriptor { addr, len, dev_id, stride, count } = desc.into();
            if count == 0 {
                continue;
            }
            let span = (count - 1).saturating_mul(stride).saturating_add(len);
            let wanted = Extent { mem_type: list.mem_type(), dev_id, addr, len: span };
            let run = if len == 0 {
                Run { start: Place { region: 0, offset: 0 }, len, stride: 0, first: blocks.count }
            } else {
                let (extent, region) = match last {
                    Some(found) if found.0.covers(&wanted) => found,
                    _ => {
                        let (extent, region) = locate(known, index, &wanted, owner)?;
                        let slot = *slots.entry(extent).or_insert_with(|| {
                            blocks.regions.push(hold(region));
                            blocks.regions.len() - 1
                        });
                        *last.insert((*extent, slot))
                    }
                };
                let start = Place { region, offset: addr - extent.addr };
                Run { start, len, stride, first: blocks.count }
            };
            let is_even = blocks.runs.is_empty() || blocks.run_blocks == Some(count);
            blocks.run_blocks = is_even.then_some(count);
            blocks.runs.push(run);
            blocks.count = blocks.count.checked_add(count).ok_or_else(|| {
                Error::new(ErrorKind::TooLarge, "the list has more blocks than can be indexed")
            })?;
        }
        Ok(blocks)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The start and the size of a block.
    #[inline]
    fn block(&self, side: &str, index: usize) -> Result<(Place, usize)> {
        if index >= self.count {
            let message = format!("{side} index {index} is past a list of {} blocks", self.count);
            return Err(Error::new(ErrorKind::OutOfBounds, message));
        }
        let run = &self.runs[match self.run_blocks {
            Some(1) => index,
            Some(blocks) => index / blocks,
            None => self.runs.partition_point(|run| run.first <= index) - 1,
        }];
        Ok((run.start.after((index - run.first) * run.stride), run.len))
    }
}

/// One contiguous copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub local: Place,
    pub remote: Place,
    pub len: usize,
}

/// The copies of a transfer, with the regions that they touch and no others.
pub(crate) struct Plan<L, R> {
    pub local: Vec<L>,
    pub remote: Vec<R>,
    pub segments: Vec<Segment>,
    pub blocks: usize,
    pub bytes: usize,
}

impl<L: Clone, R: Clone> Plan<L, R> {
    /// Pairs blocks by index, and merges each pair that continues the last one on both sides.
    pub fn new(
        local: &Blocks<L>,
        local_indices: impl ExactSizeIterator<Item = usize>,
        remote: &Blocks<R>,
        remote_indices: impl ExactSizeIterator<Item = usize>,
    ) -> Result<Plan<L, R>> {
        let (blocks, remote_blocks) = (local_indices.len(), remote_indices.len());
        if blocks != remote_blocks {
            return Err(Error::new(
                ErrorKind::Mismatch,
                format!("{blocks} local blocks cannot be paired with {remote_blocks} remote ones"),
            ));
        }
        let (mut local_used, mut remote_used) = (Used::new(local), Used::new(remote));
        let mut segments = Vec::<Segment>::with_capacity(blocks);
        let mut bytes = 0;
        for (pair, (here, there)) in local_indices.zip(remote_indices).enumerate() {
            let (here, len) = local.block("local", here)?;
            let (there, remote_len) = remote.block("remote", there)?;
            if len != remote_len {
                return Err(Error::new(
                    ErrorKind::Mismatch,
                    format!("block {pair} has {len} local bytes but {remote_len} remote ones"),
                ));
            }
            if len == 0 {
                continue;
            }
            bytes = len.saturating_add(bytes);
            let (local, remote) = (local_used.renumber(here), remote_used.renumber(there));
            match segments.last_mut() {
                Some(last)
                    if last.local.after(last.len) == local
                        && last.remote.after(last.len) == remote =>
                {
                    last.len += len;
                }
                _ => segments.push(Segment { local, remote, len }),
            }
        }
        Ok(Plan { local: local_used.used, remote: remote_used.used, segments, blocks, bytes })
    }
}

/// The regions of a list that a plan has touched so far.
struct Used<'a, R> {
    all: &'a [R],
    slots: Vec<Option<usize>>,
    used: Vec<R>,
}

impl<'a, R: Clone> Used<'a, R> {
    fn new(blocks: &'a Blocks<R>) -> Self {
        Used { all: &blocks.regions, slots: vec![None; blocks.regions.len()], used: Vec::new() }
    }

    fn renumber(&mut self, place: Place) -> Place {
        let region = *self.slots[place.region].get_or_insert_with(|| {
            self.used.push(self.all[place.region].clone());
            self.used.len() - 1
        });
        Place { region, ..place }
    }
}

/// Cuts segments into batches of bounded size, in order.
#[derive(Default)]
pub(crate) struct Batches {
    /// The first segment that earlier batches have not taken all of, and the bytes that they have.
    index: usize,
    taken: usize,
}

impl Batches {
    /// The next batch of `segments`, unless all are taken.
    pub fn next(
        &mut self,
        segments: &[Segment],
        max_segments: usize,
        max_bytes: usize,
    ) -> Option<Vec<Segment>> {
        let mut batch = Vec::new();
        let mut room = max_bytes;
        while let Some(first) = segments.get(self.index)
            && room > 0
            && batch.len() < max_segments
        {
            let (local, remote) = (first.local.after(self.taken), first.remote.after(self.taken));
            let len = room.min(first.len - self.taken);
            batch.push(Segment { local, remote, len });
            room -= len;
            self.taken += len;
            if self.taken == first.len {
                *self = Batches { index: self.index + 1, taken: 0 };
            }
        }
        (!batch.is_empty()).then_some(batch)
    }
}

/// An address that lies both in one of the `local` ranges and in one of the `remote` ones.
pub(crate) fn first_overlap(
    mut local: Vec<Range<usize>>,
    mut remote: Vec<Range<usize>>,
) -> Option<usize> {
    local.sort_unstable_by_key(|range| range.start);
    remote.sort_unstable_by_key(|range| range.start);
    let (mut local, mut remote) = (local.iter().peekable(), remote.iter().peekable());
    loop {
        let (one, other) = (local.peek()?, remote.peek()?);
        if one.end <= other.start {
            local.next();
        } else if other.end <= one.start {
            remote.next();
        } else {
            return Some(one.start.max(other.start));
        }
    }
}
