//! The agent's own memory.

mod handle;
mod metadata;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ucx::{Buffer, MemoryType, Region};

pub use self::handle::RegistrationHandle;
use crate::descriptor::MemType;
use crate::error::{Error, ErrorKind, Result};
use crate::identity::Identity;
use crate::ranges::{ByExtent, Extent};
use crate::sync::Lock;

#[derive(Clone)]
pub(crate) enum Exposed {
    /// Host memory, or GPU memory that something else owns.
    Plain(Region),
    #[cfg(feature = "cuda")]
    Gpu(ucx_device::GpuRegion),
}

impl Exposed {
    /// Waits for the work that is queued on a GPU pool, which UCX knows nothing of.
    pub fn prepare(&self) -> Result<()> {
        Ok(match self {
            Exposed::Plain(region) => region.prepare(),
            #[cfg(feature = "cuda")]
            Exposed::Gpu(region) => region.prepare(),
        }?)
    }
}

impl Deref for Exposed {
    type Target = Region;

    fn deref(&self) -> &Region {
        match self {
            Exposed::Plain(region) => region,
            #[cfg(feature = "cuda")]
            Exposed::Gpu(region) => region,
        }
    }
}

pub(crate) struct LocalRegion {
    pub id: u64,
    pub extent: Extent,
    pub region: Exposed,
    pub is_deregistered: AtomicBool,
}

/// The regions that an agent has registered.
pub(crate) struct LocalRegions {
    pub identity: Arc<Identity>,
    pub table: Lock<Table>,
}

#[derive(Default)]
pub(crate) struct Table {
    /// Empty regions are left out: they hold no block.
    pub by_extent: ByExtent<Arc<LocalRegion>>,
    pub by_id: HashMap<u64, Arc<LocalRegion>>,
    /// Counts registrations and deregistrations. A region's id is the count before its own.
    pub changes: u64,
    /// The key of every range that has ever been in metadata. A NIXL agent that meets a second key
    /// for a range refuses this agent's name for good.
    pub published: HashMap<Extent, Box<[u8]>>,
}

impl LocalRegions {
    pub fn new(identity: Arc<Identity>) -> LocalRegions {
        LocalRegions { identity, table: Lock::default() }
    }

    /// Registers what `allocate` gives, passing over ranges that were published under another key.
    pub fn add_pool(
        &self,
        mem_type: MemType,
        dev_id: u64,
        mut allocate: impl FnMut() -> Result<Exposed>,
    ) -> Result<Arc<LocalRegion>> {
        let mut passed_over = Vec::new();
        loop {
            let region = allocate()?;
            match self.add(mem_type, dev_id, &region) {
                // While it is held, the allocator cannot offer it again.
                Err(error) if error.kind() == ErrorKind::InUse => passed_over.push(region),
                added => return added,
            }
        }
    }

    pub fn add(
        &self,
        mem_type: MemType,
        dev_id: u64,
        region: &Exposed,
    ) -> Result<Arc<LocalRegion>> {
        let extent = Extent { mem_type, dev_id, addr: region.as_ptr().addr(), len: region.len() };
        let descriptor = region.descriptor();
        let mut regions = self.table.lock();
        if regions.by_extent.contains_key(&extent) {
            let message = format!("the range ({extent}) is already registered");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        if regions.published.get(&extent).is_some_and(|key| **key != *descriptor.raw_key()) {
            return Err(Error::new(
                ErrorKind::InUse,
                format!(
                    "the range ({extent}) was published under another key, and NIXL refuses a \
                     second one: keep its first registration, or use other memory"
                ),
            ));
        }
        let (id, is_deregistered) = (regions.changes, AtomicBool::new(false));
        let local = Arc::new(LocalRegion { id, extent, region: region.clone(), is_deregistered });
        regions.changes += 1;
        if extent.len > 0 {
            regions.by_extent.insert(extent, local.clone());
            regions.by_id.insert(id, local.clone());
        }
        Ok(local)
    }

    fn remove(&self, local: &LocalRegion) {
        local.is_deregistered.store(true, Ordering::Release);
        let mut regions = self.table.lock();
        regions.by_extent.remove(&local.extent);
        regions.by_id.remove(&local.id);
        regions.changes += 1;
    }
}

impl From<MemType> for MemoryType {
    fn from(mem_type: MemType) -> MemoryType {
        match mem_type {
            MemType::Dram => MemoryType::Host,
            MemType::Vram => MemoryType::Cuda,
        }
    }
}
