//! Adding pools and other owners' memory to the table.

use std::ptr;
use std::sync::Arc;

use ucx::raw::Exposure;
use ucx::{Context, MemoryType};

use super::{Exposed, Kind, LocalRegion, LocalRegions, Owner, RegistrationHandle, Table};
use crate::descriptor::{MemType, XferDescriptor};
use crate::error::{Error, ErrorKind, Result};
use crate::identity::KeepAlive;
use crate::ranges::Extent;

impl LocalRegions {
    /// Registers what `allocate` gives, allocating again if its range is registered already, or was
    /// once published under another key: see `Table::published`.
    pub fn add_pool(
        self: &Arc<Self>,
        agent: KeepAlive,
        mem_type: MemType,
        dev_id: u64,
        mut allocate: impl FnMut() -> Result<Exposed>,
    ) -> Result<RegistrationHandle> {
        let mut passed_over = Vec::new();
        loop {
            let region = allocate()?;
            let extent =
                Extent { mem_type, dev_id, addr: region.as_ptr().addr(), len: region.len() };
            let (descriptor, gpu) = (region.descriptor(), self.gpus.prepare_for(&region));
            let mut table = self.table.lock();
            let has_other_key =
                table.published.get(&extent).is_some_and(|key| **key != *descriptor.raw_key());
            if !has_other_key && !table.by_extent.contains_key(&extent) {
                let local = table.insert(extent, Kind::Pool, gpu, region);
                return Ok(RegistrationHandle::new(local, None, self.clone(), agent));
            }
            // While it is held, the allocator cannot offer it again.
            passed_over.push(region);
        }
    }

    /// Registers memory that `owner` keeps, or shares the region that the same range has already.
    ///
    /// # Safety
    ///
    /// As for [`Agent::register_memory`](crate::Agent::register_memory), or for
    /// [`register_read_only`](crate::Agent::register_read_only) if that is the `kind`.
    pub unsafe fn add_foreign(
        self: &Arc<Self>,
        agent: KeepAlive,
        context: &Context,
        extent: Extent,
        kind: Kind,
        owner: Owner,
    ) -> Result<RegistrationHandle> {
        let handle =
            |local, owner| RegistrationHandle::new(local, owner, self.clone(), agent.clone());
        let repeated = self.table.lock().repeat(&extent, kind)?;
        if let Some(local) = repeated {
            return Ok(handle(local, Some(owner)));
        }
        let XferDescriptor { addr, len, .. } = extent.desc();
        let bytes = ptr::slice_from_raw_parts_mut(ptr::with_exposed_provenance_mut(addr), len);
        let exposure = match extent.mem_type {
            MemType::Dram => MemoryType::Host.into(),
            MemType::Vram => Exposure::default(),
        };
        let exposure = if kind == Kind::ReadOnly { exposure.read_only() } else { exposure };
        // SAFETY: the caller's promise. Handles, requests and the packed path's target each refuse
        // to write a region that is read-only.
        let region = unsafe { ucx::raw::expose(context, bytes, exposure, owner) }?;
        if extent.mem_type == MemType::Vram && len > 0 && region.memory_type() == MemoryType::Host {
            return Err(not_on_a_gpu(context, &extent));
        }
        let gpu = self.gpus.prepare_for(&region);
        let mut table = self.table.lock();
        // Another thread may have registered the range meanwhile.
        Ok(match table.repeat(&extent, kind)? {
            Some(local) => handle(local, Some(Box::new(region))),
            None => handle(table.insert(extent, kind, gpu, Exposed::Plain(region)), None),
        })
    }
}

fn not_on_a_gpu(context: &Context, extent: &Extent) -> Error {
    let usable = [MemoryType::Cuda, MemoryType::Rocm, MemoryType::LevelZero]
        .map(|kind| context.require_memory_type(kind));
    match usable {
        [Err(no_cuda), Err(_), Err(_)] => no_cuda.into(),
        _ => Error::new(
            ErrorKind::InvalidInput,
            format!("UCX finds the range ({extent}) to be host memory: register it as Dram"),
        ),
    }
}

impl Table {
    fn insert(
        &mut self,
        extent: Extent,
        kind: Kind,
        gpu: Option<usize>,
        region: Exposed,
    ) -> Arc<LocalRegion> {
        let (id, (spans, is_deregistered, late_owners)) = (self.changes, Default::default());
        let local = Arc::new(LocalRegion {
            id,
            extent,
            kind,
            gpu,
            spans,
            region,
            is_deregistered,
            late_owners,
        });
        self.changes += 1;
        if extent.len > 0 {
            self.by_extent.insert(extent, local.clone());
            self.by_id.insert(id, local.clone());
        }
        local
    }

    /// Counts a further handle for the region of exactly this range, if there is one.
    fn repeat(&mut self, extent: &Extent, kind: Kind) -> Result<Option<Arc<LocalRegion>>> {
        let Some(local) = self.by_extent.get(extent) else { return Ok(None) };
        if (local.kind == Kind::ReadOnly) != (kind == Kind::ReadOnly) {
            let message = format!(
                "the range ({extent}) cannot be both read-only and writable: drop its other handle first"
            );
            return Err(Error::new(ErrorKind::InUse, message));
        }
        *self.repeats.entry(local.id).or_default() += 1;
        Ok(Some(local.clone()))
    }
}
