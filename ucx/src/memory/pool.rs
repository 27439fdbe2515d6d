//! The memory behind exposed regions.
//!
//! A peer's write can land after a region is dropped, since deregistering revokes nothing over TCP
//! or shared memory. So this memory never returns to the allocator: it serves later regions only,
//! and when the context ends its addresses stay reserved.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, ptr};

use super::handle::MemoryHandle;
use crate::buffer::MemoryType;
use crate::context::RawContext;
use crate::error::{Error, ErrorKind, Result};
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

/// Each shared block keeps one of the host's 4,096 System V segments, or a descriptor, until the
/// context ends. Freeing it sooner would unmap its addresses for a moment, under a peer's late write.
const MOST_SHARED_OF_A_SIZE: usize = 512;
/// Regions leave this many of the host's segments to workers, which cannot do without.
const SEGMENTS_FOR_WORKERS: usize = 256;

pub(super) struct Pool {
    context: Arc<RawContext>,
    by_size: Mutex<BTreeMap<usize, SizeClass>>,
}

#[derive(Default)]
struct SizeClass {
    /// The shared ones, which peers reach faster, come first.
    unused: VecDeque<Block>,
    /// Used or not.
    shared_count: usize,
}

/// Rounds up by at most an eighth, so that regions of ever new sizes can share a few blocks.
fn block_size(len: usize) -> Option<usize> {
    let step = (len.checked_next_power_of_two()? / 16).max(page_size());
    len.max(1).checked_next_multiple_of(step)
}

impl Pool {
    pub(super) fn new(context: &Arc<RawContext>) -> Pool {
        Pool { context: context.clone(), by_size: Mutex::default() }
    }

    fn by_size(&self) -> MutexGuard<'_, BTreeMap<usize, SizeClass>> {
        self.by_size.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take(&self, len: usize) -> Result<Block> {
        let size = block_size(len).filter(|_| len <= installed_memory());
        let size = size.ok_or_else(|| {
            Error::new(
                ErrorKind::Exhausted,
                format!("a region of {len} bytes is larger than this host's memory"),
            )
        })?;
        let mut by_size = self.by_size();
        let mut fitting = by_size.range_mut(size..=size.saturating_mul(2));
        if let Some(block) = fitting.find_map(|(_, class)| class.unused.pop_front()) {
            return Ok(block);
        }
        let may_share = by_size.entry(size).or_default().shared_count < MOST_SHARED_OF_A_SIZE;
        drop(by_size);
        if may_share && let Some(block) = self.allocate_shared(size)? {
            self.by_size().entry(size).or_default().shared_count += 1;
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
        // UCX falls back on the heap. Only a shared mapping takes `MADV_REMOVE`, which tells them
        // apart; its last page is spare, so that the test unpins none of the block's.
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
        let mut by_size = self.by_size();
        let unused = &mut by_size.entry(block.addresses().len()).or_default().unused;
        if block.is_shared { unused.push_front(block) } else { unused.push_back(block) }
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
    // These are `SHM_INFO` and `IPC_INFO`, whose structs start with the segments in use, and have
    // their limit as the third word.
    let [usage, limits] = [14, libc::IPC_INFO].map(|command| {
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

/// Every worker that could serve a late write, and every region, is gone.
impl Drop for Pool {
    fn drop(&mut self) {
        let classes = std::mem::take(&mut *self.by_size()).into_values();
        for block in classes.flat_map(|class| class.unused).filter(|_| !fork::inherited()) {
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

pub(crate) fn installed_memory() -> usize {
    // SAFETY: no memory is involved.
    (unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize).saturating_mul(page_size())
}

/// Maps private zero pages, at `address` if that is given and free. This and [`advise`] go through
/// libc, whose calls UCX watches to keep its registrations current.
fn reserve(address: Option<usize>, len: usize) -> io::Result<*mut u8> {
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
unsafe fn advise(addresses: Range<usize>, advice: i32) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        libc::madvise(ptr::with_exposed_provenance_mut(addresses.start), addresses.len(), advice)
            == 0
    }
}
