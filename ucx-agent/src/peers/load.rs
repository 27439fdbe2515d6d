//! Loading a peer's metadata. All that can fail comes first, so an error changes nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tracing::field::Empty;
use ucx::{Address, Descriptor};

use super::Peers;
use super::peer::{Contact, Native, Peer, RemoteRegion, unknown_peer};
use crate::descriptor::MemType;
use crate::error::{Error, ErrorKind, Result};
use crate::ranges::{ByExtent, Extent};
use crate::stats::RegionStats;
use crate::wire::{
    self, AgentExtension, EXTENSION_BACKEND, Metadata, RegionExtension, SUMMARY_BACKEND, Summary,
    UCX_BACKEND,
};

/// Metadata that has passed every check that needs no peer.
struct Checked {
    name: String,
    contact: Option<Contact>,
    /// See [`AgentExtension::horizon`].
    horizon: u64,
    summary: Option<Summary>,
    regions: ByExtent<ListedRegion>,
}

/// A region as the metadata lists it, not yet attached.
struct ListedRegion {
    descriptor: Descriptor,
    /// From one of our agents: its incarnation and the region's id.
    identity: Option<(u64, u64)>,
}

impl Peers {
    /// Loads metadata. If it was fetched, `expected` is the agent that was asked for.
    pub fn load(
        self: &Arc<Self>,
        blob: &[u8],
        expected: Option<&str>,
        is_full: bool,
    ) -> Result<Arc<Peer>> {
        let (agent, bytes) = (self.own_name(), blob.len());
        let span = tracing::debug_span!("load_peer", agent, bytes, peer = Empty, regions = Empty);
        let _entered = span.enter();
        let loaded = check(blob).and_then(|metadata| {
            span.record("peer", &metadata.name).record("regions", metadata.regions.len());
            self.check_peer_name(&metadata.name, expected)?;
            self.apply(metadata, is_full, expected.is_some())
        });
        loaded.inspect_err(|error| tracing::debug!(%error, "loading failed"))
    }

    fn check_peer_name(&self, name: &str, expected: Option<&str>) -> Result<()> {
        if let Some(expected) = expected.filter(|&expected| expected != name) {
            let message = format!("the metadata is that of agent {name:?}, not {expected:?}");
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
        if name == self.own_name() {
            let message = format!("the metadata has this agent's own name, {name:?}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    /// The agent as its own peer, with its present regions. Only regions that were registered since
    /// the last call are attached.
    pub(super) fn load_self(self: &Arc<Self>) -> Result<Arc<Peer>> {
        let (identity, known) = (&self.own.identity, self.get(self.own_name()));
        let seen = known.as_ref().map_or(0, |peer| peer.regions.lock().horizon);
        let table = self.own.table.lock();
        if let Some(known) = known.filter(|_| seen == table.changes) {
            return Ok(known);
        }
        let regions = ByExtent::from_iter(table.by_id.range(seen..).map(|(&id, local)| {
            let entry = ListedRegion {
                descriptor: local.region.descriptor(),
                identity: Some((identity.incarnation, id)),
            };
            (local.extent, entry)
        }));
        let (summary, changes) = (Some(self.own.summary(&table, regions.keys())), table.changes);
        drop(table);
        let worker = Address::from_bytes(&identity.native_address)?;
        let native = Some(Native { incarnation: identity.incarnation, worker });
        let contact = Some(Contact { stock: identity.stock_address.clone(), native });
        let peer = self.apply(
            Checked { name: identity.name.clone(), contact, horizon: 0, summary, regions },
            false,
            false,
        )?;
        let mut known = peer.regions.lock();
        // A connection that was made anew just now has missed the older regions.
        if known.horizon >= seen {
            known.horizon = known.horizon.max(changes);
        }
        drop(known);
        Ok(peer)
    }

    fn apply(
        self: &Arc<Self>,
        metadata: Checked,
        is_full: bool,
        is_fetched: bool,
    ) -> Result<Arc<Peer>> {
        let Checked { name, contact, horizon, summary, regions: listed } = metadata;
        let _one_at_a_time = self.loading.lock();
        let (peer, is_new) = match (self.get(&name), contact) {
            (Some(known), Some(contact)) if known.is_at(&contact) => (known, false),
            (known, Some(contact)) => {
                let peer = Peer::connect(self, name, &contact)?;
                // This may be old metadata of a dead agent of the same name. It must not be taken
                // for the live agent's, or replace that.
                if known.is_some() || is_fetched {
                    peer.check_alive(self.timeout)?;
                }
                (peer, true)
            }
            (Some(known), None) => (known, false),
            (None, None) => {
                return Err(unknown_peer(&name).within("this metadata has no connection info"));
            }
        };
        let is_its_own = |summary: &Summary| {
            peer.native.as_ref().is_some_and(|it| it.incarnation == summary.incarnation)
        };
        let summary = summary.filter(is_its_own).unwrap_or_default();
        let added = attach_new(&peer, &listed, &summary)?;
        peer.serves_bulk.fetch_or(summary.serves_bulk, Ordering::Relaxed);

        self.unmap_displaced(&peer, &added);
        let mut known = peer.regions.lock();
        let is_gone = |extent: &Extent, region: &RemoteRegion| match region.id {
            _ if added.contains_key(extent) => true,
            _ if listed.contains_key(extent) => false,
            Some(id) if summary.is_gone(id) => true,
            Some(id) if horizon > 0 => id < horizon,
            _ => is_full,
        };
        let mut removed = Vec::new();
        known.by_extent.retain(|extent, region| {
            let is_gone = is_gone(extent, region);
            if is_gone {
                region.is_deregistered.store(true, Ordering::Release);
                removed.push(region.clone());
            }
            !is_gone
        });
        known.by_extent.extend(added);
        known.horizon = known.horizon.max(horizon);
        let mut memory = RegionStats::default();
        for extent in known.by_extent.keys() {
            memory.add_region(extent.len);
        }
        *peer.status.memory.lock() = memory;
        drop(known);
        if is_new {
            self.admit(&peer);
        }
        Ok(peer)
    }

    /// See [`Gpus::unmap_displaced`](crate::gpus::Gpus::unmap_displaced). An agent in this process
    /// is never mapped.
    fn unmap_displaced(&self, peer: &Peer, added: &ByExtent<Arc<RemoteRegion>>) {
        let on_gpus = added.values().filter(|new| !new.is_on_host());
        let new = Vec::from_iter(on_gpus.map(|new| new.region.descriptor()));
        if !new.is_empty() && peer.in_this_process.is_none() {
            let known = Vec::from_iter(peer.regions.lock().by_extent.values().cloned());
            let known = known.iter().map(|old| (old.region.descriptor(), &old.spans));
            self.own.gpus.unmap_displaced(known, &new);
        }
    }
}

/// Attaches the regions that `peer` does not have yet.
fn attach_new(
    peer: &Peer,
    listed: &ByExtent<ListedRegion>,
    summary: &Summary,
) -> Result<ByExtent<Arc<RemoteRegion>>> {
    let mut added = ByExtent::new();
    for (extent, entry) in listed {
        let id = match (entry.identity, &peer.native) {
            (Some((incarnation, id)), Some(native)) if incarnation == native.incarnation => {
                Some(id)
            }
            (Some(_), Some(_)) => {
                let name = peer.name();
                let message =
                    format!("these regions are another agent {name:?}'s: load its full metadata");
                return Err(Error::new(ErrorKind::StalePeer, message));
            }
            _ => None,
        };
        let is_new = {
            let known = peer.regions.lock();
            match (id, known.by_extent.get(extent)) {
                // Newer metadata has said that this one is gone, or has it already.
                (Some(id), _) if id < known.horizon => false,
                (Some(_), Some(old)) => old.id < id,
                (None, Some(old)) => {
                    // A key from NIXL's section has padding that one from our own record lacks.
                    !entry.descriptor.raw_key().starts_with(old.region.descriptor().raw_key())
                }
                (_, None) => true,
            }
        };
        if is_new {
            let region =
                peer.stock.attach(&entry.descriptor).map_err(|error| peer.unreachable(error))?;
            // Copies through a mapping trust the region's length. So only our agents' regions are
            // mapped, whose descriptors have a checksum.
            let mapping = id.and_then(|_| region.map().ok());
            let is_read_only = id.is_some_and(|id| summary.is_read_only(id));
            let (spans, is_deregistered) = Default::default();
            added.insert(
                *extent,
                Arc::new(RemoteRegion {
                    id,
                    region,
                    mapping,
                    spans,
                    is_read_only,
                    is_deregistered,
                }),
            );
        }
    }
    Ok(added)
}

fn check(blob: &[u8]) -> Result<Checked> {
    let metadata = Metadata::decode(blob)?;
    let checked = || {
        let (contact, horizon) = check_connections(&metadata)?.unzip();
        let (name, regions) = (metadata.agent.clone(), check_regions(&metadata)?);
        let section = metadata.sections.iter().find(|section| section.backend == SUMMARY_BACKEND);
        let record = section.and_then(|section| section.regions.first());
        let summary = record.map(|record| Summary::decode(&record.metadata)).transpose()?.flatten();
        Ok(Checked { name, contact, horizon: horizon.unwrap_or(0), summary, regions })
    };
    checked()
        .map_err(|error: Error| error.within(format_args!("loading agent {:?}", metadata.agent)))
}

fn check_connections(metadata: &Metadata) -> Result<Option<(Contact, u64)>> {
    let Some(raw) = metadata.connection(UCX_BACKEND) else {
        let backends = Vec::from_iter(metadata.connections.iter().map(|entry| &entry.backend));
        if backends.is_empty() {
            return Ok(None);
        }
        let message = format!("it has only the backends {backends:?}: give it NIXL's UCX backend");
        return Err(Error::new(ErrorKind::Unsupported, message));
    };
    let extension = metadata.connection(EXTENSION_BACKEND).map(AgentExtension::decode);
    let Some(extension) = extension.transpose()?.flatten() else {
        wire::check_worker_address(raw)?;
        // SAFETY: the check has walked the address as UCX will, and stayed within it.
        let stock = unsafe { Address::from_raw(raw) };
        return Ok(Some((Contact { stock, native: None }, 0)));
    };
    let address = Address::from_bytes(extension.native_address)?;
    let native = Some(Native { incarnation: extension.incarnation, worker: address });
    Ok(Some((
        Contact { stock: Address::from_bytes(extension.stock_address)?, native },
        extension.horizon,
    )))
}

fn check_regions(metadata: &Metadata) -> Result<ByExtent<ListedRegion>> {
    let mut listed = ByExtent::new();
    // Our own record of a region comes second, and takes the place of NIXL's.
    for backend in [UCX_BACKEND, EXTENSION_BACKEND] {
        for section in metadata.sections.iter().filter(|section| section.backend == backend) {
            let mem_type = wire::list::mem_type(section.mem_type)?;
            for region in section.regions.iter().filter(|region| region.len > 0) {
                let extent = Extent::new(mem_type, region.range());
                let check = if backend == UCX_BACKEND { check_key } else { check_extension };
                let entry = check(&extent, &region.metadata);
                let entry =
                    entry.map_err(|error| error.within(format_args!("region ({extent})")))?;
                listed.extend(entry.map(|entry| (extent, entry)));
            }
        }
    }
    Ok(listed)
}

fn check_key(extent: &Extent, key: &[u8]) -> Result<Option<ListedRegion>> {
    if extent.addr.checked_add(extent.len).is_none() {
        return Err(Error::new(
            ErrorKind::InvalidData,
            "it runs past the end of the address space",
        ));
    }
    // The key has the type that UCX detected, which overrides the one it was registered as.
    let mem_type: MemType = wire::check_key(key)?;
    let key = [key, &wire::KEY_PADDING].concat();
    // SAFETY: the check has walked the key as UCX will, and stayed within it. Peers are trusted
    // with the range, and such a region is never mapped.
    let descriptor =
        unsafe { Descriptor::from_raw(extent.addr as u64, extent.len, mem_type.into(), &key) };
    Ok(Some(ListedRegion { descriptor, identity: None }))
}

fn check_extension(extent: &Extent, record: &[u8]) -> Result<Option<ListedRegion>> {
    let Some(record) = RegionExtension::decode(record)? else { return Ok(None) };
    let descriptor = Descriptor::from_bytes(record.descriptor)?;
    if (descriptor.address(), descriptor.len()) != (extent.addr as u64, extent.len) {
        return Err(Error::new(ErrorKind::InvalidData, "its descriptor names another range"));
    }
    Ok(Some(ListedRegion { descriptor, identity: Some((record.incarnation, record.id)) }))
}
