//! What the pools of UCP's and UCT's regions share: their sizes, their spare blocks, and their pages.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::{io, ptr};

use crate::buffer::MemoryType;
use crate::error::{Error, ErrorKind, Result};
use crate::process::page_size;

/// The size of the block for a region of `len` bytes. It rounds up by at most an eighth, so that
/// regions of ever new sizes can share a few blocks.
pub(crate) fn block_size(len: usize, memory: MemoryType) -> Result<usize> {
    let step = len.checked_next_power_of_two().map(|power| (power / 16).max(page_size()));
    let size = step.and_then(|step| len.max(1).checked_next_multiple_of(step));
    // Shared memory would fill its file system before it failed.
    size.filter(|_| memory != MemoryType::Host || len <= installed_memory()).ok_or_else(|| {
        let message = format!("a region of {len} bytes is larger than this host's memory");
        Error::new(ErrorKind::Exhausted, message)
    })
}

fn installed_memory() -> usize {
    // SAFETY: no memory is involved.
    (unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize).saturating_mul(page_size())
}

/// The blocks that no region has now, by their size.
pub(crate) struct Spare<Block>(BTreeMap<usize, VecDeque<Block>>);

impl<Block> Default for Spare<Block> {
    fn default() -> Self {
        Spare(BTreeMap::new())
    }
}

impl<Block> Spare<Block> {
    /// The smallest block that has `size` bytes, unless it would waste more than that.
    pub(crate) fn take(&mut self, size: usize) -> Option<Block> {
        self.0.range_mut(size..=size.saturating_mul(2)).find_map(|(_, blocks)| blocks.pop_front())
    }

    /// A preferred block is taken before the others of its size.
    pub(crate) fn put(&mut self, size: usize, block: Block, is_preferred: bool) {
        let blocks = self.0.entry(size).or_default();
        if is_preferred { blocks.push_front(block) } else { blocks.push_back(block) }
    }

    pub(crate) fn into_blocks(self) -> impl Iterator<Item = Block> {
        self.0.into_values().flatten()
    }
}

/// Maps private zero pages, at `address` if that is given and free. This and [`advise`] go through
/// libc, whose calls UCX watches to keep its registrations current.
pub(crate) fn reserve(address: Option<usize>, len: usize) -> io::Result<*mut u8> {
    let placement = address.map_or(0, |_| libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE);
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | placement);
    // SAFETY: these flags never replace an existing mapping.
    let start = unsafe {
        libc::mmap(ptr::without_provenance_mut(address.unwrap_or(0)), len, protection, flags, -1, 0)
    };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start.cast()) }
}

/// # Safety
///
/// Nothing may rely on the pages' contents.
pub(crate) unsafe fn advise(addresses: Range<usize>, advice: i32) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        libc::madvise(ptr::with_exposed_provenance_mut(addresses.start), addresses.len(), advice)
            == 0
    }
}
