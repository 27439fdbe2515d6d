//! Memory that peers can write and read.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::{fmt, ptr};

use ucx_sys as sys;

use super::address::{Descriptor, Opaque};
use super::domain::{Domain, MemoryDomain, Registration, setting_up};
use crate::buffer::MemoryType;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::pages::{advise, block_size, reserve};
use crate::memory::shared_bytes::SharedBytes;
use crate::process::{fork, log};

impl MemoryDomain {
    /// Makes `len` bytes of zeroed host memory that peers of this domain's interfaces can reach.
    pub fn expose(&self, len: usize) -> Result<Region> {
        self.expose_as(MemoryType::Host, len)
    }

    /// The same for any memory that the domain can allocate. Device memory is not zeroed.
    pub fn expose_as(&self, memory: MemoryType, len: usize) -> Result<Region> {
        if len == 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "a region needs at least one byte"));
        }
        let size = block_size(len, memory)?;
        let spare = self.0.spare.borrow_mut().entry(memory).or_default().take(size);
        let block = match spare.inspect(|block| block.zero(len)) {
            Some(block) => block,
            None => setting_up(|| Block::new(&self.0, memory, size))?,
        };
        // SAFETY: the block has at least `len` bytes, zeroed if the CPU can read them, and the
        // region keeps it.
        let bytes = unsafe {
            SharedBytes::new(ptr::slice_from_raw_parts_mut(block.bytes.cast(), len), memory)
        };
        Ok(Region { bytes, block: ManuallyDrop::new(block), domain: self.clone() })
    }
}

/// Memory that peers can write and read at any time, so it dereferences to [`SharedBytes`] and
/// not to a slice.
///
/// Dropping it revokes nothing. The memory stays with its domain and serves later regions only,
/// which a peer's late write can reach.
pub struct Region {
    bytes: SharedBytes,
    block: ManuallyDrop<Block>,
    domain: MemoryDomain,
}

impl Region {
    /// What a peer needs to attach it.
    pub fn descriptor(&self) -> Descriptor {
        let start = self.block.bytes.cast::<u8>().expose_provenance() as u64;
        Descriptor { domain: self.domain.0.id, start, len: self.len(), key: self.block.key.clone() }
    }
}

impl Deref for Region {
    type Target = SharedBytes;

    fn deref(&self) -> &SharedBytes {
        &self.bytes
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field afterwards.
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        block.discard_pages();
        let mut spare = self.domain.0.spare.borrow_mut();
        spare.entry(block.memory).or_default().put(block.bytes.len(), block, true);
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Region");
        fields.field("len", &self.len()).field("memory_type", &self.memory_type()).finish()
    }
}

/// A region's memory. It is dropped only by its domain, before that closes.
pub(super) struct Block {
    bytes: *mut [u8],
    memory: MemoryType,
    key: Opaque,
    source: Source,
}

enum Source {
    Domain(sys::uct_allocated_memory_t),
    Mapped(Option<Registration>),
}

impl Block {
    /// Gives the pages back to the system, unless a registration may have pinned them.
    fn discard_pages(&self) {
        if matches!(self.source, Source::Mapped(None)) {
            let start = self.bytes.cast::<u8>().expose_provenance();
            // SAFETY: the range is the block's own private mapping, and no region has it.
            unsafe { advise(start..start + self.bytes.len(), libc::MADV_DONTNEED) };
        }
    }

    fn zero(&self, len: usize) {
        if self.memory == MemoryType::Host {
            // SAFETY: the block is host memory of at least `len` bytes, and no region has it.
            unsafe { self.bytes.cast::<u8>().write_bytes(0, len) };
        }
    }

    fn new(domain: &Domain, memory: MemoryType, len: usize) -> Result<Block> {
        let needs_key = domain.has(sys::UCT_MD_FLAG_NEED_RKEY);
        let (mut block, handle) = if domain.can_allocate(memory) {
            Block::allocate(domain, memory, len)?
        } else if memory == MemoryType::Host && (!needs_key || domain.can_register(memory)) {
            Block::map(domain, len, needs_key)?
        } else {
            let name = domain.component.name();
            let message = format!("the {name} memory domain cannot expose {memory:?} memory");
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        if needs_key {
            block.key = Opaque::fill(domain.attributes.rkey_packed_size, |key| {
                // SAFETY: the handle is this domain's, and `key` has the length that it states.
                log::explained("packing a key", || unsafe {
                    sys::uct_md_mkey_pack(domain.handle, handle, key.cast())
                })
            })?;
        }
        Ok(block)
    }

    fn allocate(
        domain: &Domain,
        memory: MemoryType,
        len: usize,
    ) -> Result<(Block, sys::uct_mem_h)> {
        let mut params = sys::uct_mem_alloc_params_t {
            field_mask: u64::from(
                sys::UCT_MEM_ALLOC_PARAM_FIELD_FLAGS
                    | sys::UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE
                    | sys::UCT_MEM_ALLOC_PARAM_FIELD_MDS,
            ),
            flags: sys::UCT_MD_MEM_ACCESS_RMA,
            mem_type: memory.to_ucx(),
            ..Default::default()
        };
        (params.mds.mds, params.mds.count) = (&raw const domain.handle, 1);
        let mut allocation = sys::uct_allocated_memory_t::default();
        // SAFETY: the domain is open, both lists have one entry, and UCX writes `allocation`.
        log::explained(format_args!("allocating {len} bytes"), || unsafe {
            sys::uct_mem_alloc(len, &sys::UCT_ALLOC_METHOD_MD, 1, &params, &mut allocation)
        })?;
        let bytes = ptr::slice_from_raw_parts_mut(allocation.address.cast(), len);
        let block =
            Block { bytes, memory, key: Opaque::default(), source: Source::Domain(allocation) };
        block.zero(len);
        Ok((block, allocation.memh))
    }

    fn map(domain: &Domain, len: usize, needs_key: bool) -> Result<(Block, sys::uct_mem_h)> {
        let start =
            reserve(None, len).map_err(|error| Error::from_os(error, "mapping a region"))?;
        let bytes = ptr::slice_from_raw_parts_mut(start, len);
        let (memory, key) = (MemoryType::Host, Opaque::default());
        let mut block = Block { bytes, memory, key, source: Source::Mapped(None) };
        if !needs_key {
            return Ok((block, ptr::null_mut()));
        }
        // SAFETY: the block drops the registration before its memory, and before the domain closes.
        let registration = unsafe { domain.register(bytes, sys::UCT_MD_MEM_ACCESS_RMA) }?;
        let handle = registration.handle;
        block.source = Source::Mapped(Some(registration));
        Ok((block, handle))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match &mut self.source {
            _ if fork::inherited() => {}
            // SAFETY: the domain is still open. Peers reach such memory through a mapping or key
            // of their own, or through an interface, and the domain has none left.
            Source::Domain(allocation) => _ = unsafe { sys::uct_mem_free(allocation) },
            Source::Mapped(registration) => {
                *registration = None;
                // A stale put can still land here, so the range is never unmapped.
                self.discard_pages();
            }
        }
    }
}
