//! The memory behind exposed regions.
//!
//! A peer's write can land after a region is dropped, since deregistering revokes nothing over TCP
//! or shared memory. So this memory never returns to the allocator: it serves later regions only,
//! and when the context ends its addresses stay reserved.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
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

pub(super) struct Pool {
    context: Arc<RawContext>,
    /// Unused blocks by size.
    free: Mutex<BTreeMap<usize, Vec<Block>>>,
}

impl Pool {
    pub(super) fn new(context: &Arc<RawContext>) -> Pool {
        Pool { context: context.clone(), free: Mutex::default() }
    }

    pub(super) fn take(&self, len: usize) -> Result<Block> {
        let size = len
            .max(1)
            .checked_next_multiple_of(page_size())
            .filter(|&size| size <= installed_memory());
        let size = size.ok_or_else(|| {
            Error::new(
                ErrorKind::Exhausted,
                format!("a region of {len} bytes is larger than this host's memory"),
            )
        })?;
        let mut free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        let reused =
            free.range_mut(size..=size.saturating_mul(2)).find_map(|(_, blocks)| blocks.pop());
        drop(free);
        reused.map_or_else(|| self.allocate(size), Ok)
    }

    fn allocate(&self, size: usize) -> Result<Block> {
        let has_shared_memory = self
            .context
            .transports
            .iter()
            .any(|transport| ["posix", "sysv"].contains(&transport.name()));
        // UCX falls back on the heap. Only a shared mapping takes `MADV_REMOVE`, which tells them
        // apart; its last page is spare, so that the test unpins none of the block's.
        let spare = page_size();
        if has_shared_memory
            && let Ok(mut handle) = MemoryHandle::allocate(&self.context, size + spare)
        {
            let addresses = &mut handle.registration.addresses;
            addresses.end -= spare;
            // SAFETY: the page is newly allocated, and nothing else knows it.
            if unsafe { advise(addresses.end..addresses.end + spare, libc::MADV_REMOVE) } {
                return Ok(Block { key: handle.pack_key()?, handle, is_shared: true });
            }
        }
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
        // A device that has pinned the pages would go on using the old ones after they are dropped.
        let is_unpinned = self
            .context
            .transports
            .iter()
            .all(|t| t.is_shared_memory() || ["self", "tcp"].contains(&t.name()));
        let advice = if block.is_shared { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        // SAFETY: the block's region is gone, so nothing in this process uses its pages.
        unsafe {
            if !(is_unpinned && advise(block.addresses(), advice)) {
                block.start().write_bytes(0, block.addresses().len());
            }
        }
        self.free
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(block.addresses().len())
            .or_default()
            .push(block);
    }
}

/// Every worker that could serve a late write, and every region, is gone.
impl Drop for Pool {
    fn drop(&mut self) {
        let free = std::mem::take(self.free.get_mut().unwrap_or_else(PoisonError::into_inner));
        for block in free.into_values().flatten().filter(|_| !fork::inherited()) {
            let (addresses, is_shared) = (block.addresses(), block.is_shared);
            drop(block);
            // CMA can still write here, and a restarted context could be sent a stale put.
            if is_shared {
                _ = reserve(Some(addresses.start), addresses.len());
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

/// Maps private zero pages, at `address` if that is given and free.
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
