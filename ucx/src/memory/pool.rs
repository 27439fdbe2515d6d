//! The memory behind exposed regions.
//!
//! A peer's write can land after a region is dropped, since deregistering revokes nothing over TCP
//! or shared memory. So this memory never returns to the allocator: it serves later regions only,
//! and when the context ends its addresses stay reserved.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::handle::MemoryHandle;
use super::pages::{Spare, advise, block_size, reserve};
use crate::buffer::MemoryType;
use crate::context::RawContext;
use crate::error::{Error, Result};
use crate::process::{fork, page_size};

/// Zeroed, registered pages.
pub(super) struct Block {
    pub(super) handle: MemoryHandle,
    pub(super) key: Arc<[u8]>,
    /// Whether UCX allocated it in shared memory, where a same-host peer can map it.
    pub(super) is_shared: bool,
}

impl Block {
    fn addresses(&self) -> Range<usize> {
        self.handle.registration.addresses.clone()
    }

    pub(super) fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.addresses().start)
    }
}

/// Each shared block keeps one of the host's 4,096 System V segments, or an fd, until the context
/// ends. Freeing it sooner would unmap its addresses for a moment, under a peer's late write.
const MAX_SHARED_BLOCKS_PER_SIZE: usize = 512;
/// Regions leave this many of the host's segments to workers, which cannot do without.
const SEGMENTS_FOR_WORKERS: usize = 256;

pub(super) struct Pool {
    context: Arc<RawContext>,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    spare: Spare<Block>,
    /// How many shared blocks there are of each size, spare or not.
    shared_counts: BTreeMap<usize, usize>,
}

impl Pool {
    pub(super) fn new(context: &Arc<RawContext>) -> Pool {
        Pool { context: context.clone(), blocks: Mutex::default() }
    }

    fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take(&self, len: usize) -> Result<Block> {
        let size = block_size(len, MemoryType::Host)?;
        let mut blocks = self.blocks();
        if let Some(block) = blocks.spare.take(size) {
            return Ok(block);
        }
        let may_share = *blocks.shared_counts.entry(size).or_default() < MAX_SHARED_BLOCKS_PER_SIZE;
        drop(blocks);
        if may_share && let Some(block) = self.allocate_shared(size)? {
            *self.blocks().shared_counts.entry(size).or_default() += 1;
            return Ok(block);
        }
        self.allocate_private(size)
    }

    fn allocate_shared(&self, size: usize) -> Result<Option<Block>> {
        let has = |name| self.context.transports.iter().any(|transport| transport.name() == name);
        let is_possible = if has("sysv") { has_spare_segments() } else { has("posix") };
        if !is_possible {
            return Ok(None);
        }
        // UCX falls back on the heap. Only a shared mapping takes `MADV_REMOVE`, which tells the
        // two apart. That test discards a page, so it is made on one extra page at the end, and
        // unpins none of the block's own.
        let spare = page_size();
        if let Ok(mut handle) = MemoryHandle::allocate(&self.context, size + spare) {
            let addresses = &mut handle.registration.addresses;
            addresses.end -= spare;
            // SAFETY: the page is newly allocated, and nothing else knows it.
            if unsafe { advise(addresses.end..addresses.end + spare, libc::MADV_REMOVE) } {
                return Ok(Some(Block { key: handle.pack_key()?, handle, is_shared: true }));
            }
        }
        Ok(None)
    }

    fn allocate_private(&self, size: usize) -> Result<Block> {
        let start = reserve(None, size).map_err(|error| {
            Error::from_os(error, &format!("allocating a region of {size} bytes"))
        })?;
        // SAFETY: the pages are never unmapped.
        let handle = unsafe {
            MemoryHandle::register(
                &self.context,
                ptr::slice_from_raw_parts_mut(start, size),
                MemoryType::Host,
            )
        }?;
        Ok(Block { key: handle.pack_key()?, handle, is_shared: false })
    }

    /// Empties a block, and keeps it for the next region.
    pub(super) fn give_back(&self, block: Block) {
        if fork::inherited() {
            return std::mem::forget(block);
        }
        self.empty(&block);
        // Peers reach a shared block faster.
        let (size, is_preferred) = (block.addresses().len(), block.is_shared);
        self.blocks().spare.put(size, block, is_preferred);
    }

    fn empty(&self, block: &Block) {
        // A card, or the driver of knem or XPMEM, would go on using the old pages after they are dropped.
        const PINNING_NOTHING: [&str; 5] = ["self", "tcp", "posix", "sysv", "cma"];
        let is_unpinned =
            self.context.transports.iter().all(|it| PINNING_NOTHING.contains(&it.name()));
        let advice = if block.is_shared { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        let (addresses, len) = (block.addresses(), block.addresses().len());
        // SAFETY: the block's region is gone, so nothing in this process uses its pages.
        unsafe {
            // Before Linux 5.19 the advice leaves a huge page as it is, unless it covers all of it.
            let is_dropped = is_unpinned
                && advise(addresses.clone(), advice)
                && !is_resident(addresses.end - page_size());
            if !is_dropped {
                block.start().write_bytes(0, len);
            }
        }
    }
}

fn has_spare_segments() -> bool {
    // The struct of `SHM_INFO` starts with the number of segments in use, and that of `IPC_INFO`
    // has their limit as its third word.
    const SHM_INFO: libc::c_int = 14;
    let [usage, limits] = [SHM_INFO, libc::IPC_INFO].map(|command| {
        let mut words = [0usize; 16];
        // SAFETY: either struct is smaller than the array.
        unsafe { libc::shmctl(0, command, words.as_mut_ptr().cast()) };
        words
    });
    let (used, most) = (usage[0] as u32 as usize, limits[2]);
    // A host that allows none has `posix` instead.
    most == 0 || used + SEGMENTS_FOR_WORKERS.min(most / 2) < most
}

fn is_resident(page: usize) -> bool {
    let mut state = 0;
    // SAFETY: the call writes one byte for the one page.
    unsafe { libc::mincore(ptr::without_provenance_mut(page), 1, &mut state) };
    state & 1 != 0
}

/// By now every worker that could serve a late write, and every region, is gone.
impl Drop for Pool {
    fn drop(&mut self) {
        let spare = std::mem::take(&mut self.blocks().spare);
        for block in spare.into_blocks().filter(|_| !fork::inherited()) {
            let (addresses, is_shared) = (block.addresses(), block.is_shared);
            drop(block);
            if is_shared {
                // CMA can still write there, and a restarted context could be sent a stale put.
                _ = reserve(Some(addresses.start), addresses.len() + page_size());
            } else {
                // SAFETY: nothing uses the pages.
                unsafe { advise(addresses, libc::MADV_DONTNEED) };
            }
        }
    }
}
