//! The agent's own memory. Read `LocalRegions`, the table in this file, first. Its other methods
//! are in `register.rs` (how memory gets into the table) and `metadata.rs` (what peers are told of
//! it). `handle.rs` is what the user holds.
//!
//! A *pool* is a region that the agent allocated itself, as opposed to one that the user
//! registered.

mod handle;
mod metadata;
mod register;

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use ucx::{MemoryType, Region};

pub use self::handle::RegistrationHandle;
use crate::descriptor::MemType;
use crate::error::{Error, ErrorKind, Result};
use crate::gpus::{Gpus, QueuedWork, Spans};
use crate::identity::Identity;
use crate::ranges::{ByExtent, Extent};
use crate::stats::RegionStats;
use crate::sync::Lock;

#[derive(Clone)]
pub(crate) enum Exposed {
    /// Host memory, or GPU memory that something else owns.
    Plain(Region),
    #[cfg(feature = "cuda")]
    Gpu(ucx_device::GpuRegion),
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

/// Whose memory a region is, and what may be done to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Pool,
    Writable,
    ReadOnly,
}

/// What keeps registered memory alive.
type Owner = Box<dyn Send + Sync>;

pub(crate) struct LocalRegion {
    pub id: u64,
    pub extent: Extent,
    pub kind: Kind,
    /// The number of the GPU that it is on, if the copy kernel may be able to use it.
    pub gpu: Option<usize>,
    pub spans: Spans,
    pub region: Exposed,
    pub is_deregistered: AtomicBool,
    /// The owners of further registrations of the range, which were dropped during a transfer.
    late_owners: Lock<Vec<Owner>>,
}

impl LocalRegion {
    pub fn is_on_host(&self) -> bool {
        self.region.memory_type() == MemoryType::Host
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.kind == Kind::ReadOnly { Err(read_only(self.extent)) } else { Ok(()) }
    }
}

pub(crate) fn read_only(region: impl std::fmt::Display) -> Error {
    let message =
        format!("the region ({region}) is read-only: register it with register_memory to write it");
    Error::new(ErrorKind::InvalidInput, message)
}

/// Marks the work that is now on the CUDA streams of the GPU pools among `regions`. No path is
/// ordered with those streams, so a transfer must wait for that work first.
#[cfg(feature = "cuda")]
pub(crate) fn queued_work<'a>(
    regions: impl Iterator<Item = &'a Arc<LocalRegion>>,
) -> Result<Vec<QueuedWork>> {
    Ok(QueuedWork::of(regions.filter_map(|local| match &local.region {
        Exposed::Gpu(pool) => Some(pool),
        Exposed::Plain(_) => None,
    }))?)
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn queued_work<'a>(
    _: impl Iterator<Item = &'a Arc<LocalRegion>>,
) -> Result<Vec<QueuedWork>> {
    Ok(Vec::new())
}

/// The regions that an agent has registered.
pub(crate) struct LocalRegions {
    pub identity: Identity,
    pub gpus: Gpus,
    pub table: Lock<Table>,
}

#[derive(Default)]
pub(crate) struct Table {
    /// Empty regions are left out: they hold no block.
    pub by_extent: ByExtent<Arc<LocalRegion>>,
    pub by_id: BTreeMap<u64, Arc<LocalRegion>>,
    /// How many handles a region has beyond its first, by its id.
    repeats: HashMap<u64, usize>,
    /// Counts registrations and deregistrations. A region's id is the count before its own.
    pub changes: u64,
    /// The key of every pool that has ever been in metadata. A NIXL agent that meets a second key
    /// for a range refuses this agent until it has removed it, and users do not choose a pool's range.
    published: HashMap<Extent, Box<[u8]>>,
}

/// An agent's regions, with the pid of the process that made it: a forked child inherits the list.
type Listed = (u32, Weak<LocalRegions>);

static IN_THIS_PROCESS: LazyLock<Lock<Vec<Listed>>> = LazyLock::new(Lock::default);

impl LocalRegions {
    pub fn new(identity: Identity, gpus: Gpus) -> Arc<LocalRegions> {
        let regions = Arc::new(LocalRegions { identity, gpus, table: Lock::default() });
        let mut all = IN_THIS_PROCESS.lock();
        all.retain(|(_, other)| other.strong_count() > 0);
        all.push((std::process::id(), Arc::downgrade(&regions)));
        regions
    }

    /// The regions of the agent at that worker address, if it lives in this process.
    pub fn in_this_process(address: &[u8]) -> Option<Weak<LocalRegions>> {
        let all = IN_THIS_PROCESS.lock().clone();
        let is_at = |regions: Arc<LocalRegions>| regions.identity.stock_address.as_raw() == address;
        let mut ours = all.into_iter().filter(|(pid, _)| *pid == std::process::id());
        ours.find(|(_, regions)| regions.upgrade().is_some_and(is_at)).map(|(_, regions)| regions)
    }

    pub fn by_id(&self, id: u64) -> Option<Arc<LocalRegion>> {
        self.table.lock().by_id.get(&id).cloned()
    }

    pub fn stats(&self, mem_type: MemType) -> RegionStats {
        let mut stats = RegionStats::default();
        for local in self.table.lock().by_id.values().filter(|it| it.extent.mem_type == mem_type) {
            stats.add_region(local.extent.len);
        }
        stats
    }

    /// Ends one registration of `local`. `owner` is given if that was not the range's first.
    fn remove(&self, local: &Arc<LocalRegion>, owner: Option<Owner>) {
        let mut table = self.table.lock();
        let repeats = table.repeats.remove(&local.id).unwrap_or(0);
        // The table has two references and each handle has one. Any other is a transfer's.
        const TABLE_AND_FIRST_HANDLE: usize = 3;
        let is_in_use = Arc::strong_count(local) > TABLE_AND_FIRST_HANDLE + repeats;
        match repeats {
            0 => {
                local.is_deregistered.store(true, Ordering::Release);
                table.by_extent.remove(&local.extent);
                table.by_id.remove(&local.id);
                table.changes += 1;
            }
            1 => {}
            _ => _ = table.repeats.insert(local.id, repeats - 1),
        }
        drop(table);
        if is_in_use || repeats == 0 {
            local.late_owners.lock().extend(owner);
        } else {
            let _unused = std::mem::take(&mut *local.late_owners.lock());
        }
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
