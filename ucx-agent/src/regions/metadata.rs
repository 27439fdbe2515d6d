//! The metadata that this agent gives out.

use ucx::{ErrorMode, Region};

use super::{Kind, LocalRegions, Table};
use crate::descriptor::{RegDescList, RegDescriptor};
use crate::error::{Error, ErrorKind, Result};
use crate::ranges::Extent;
use crate::wire::list::mem_type_code;
use crate::wire::{
    AgentExtension, Connection, EXTENSION_BACKEND, Metadata, RegionExtension, SUMMARY_BACKEND,
    Section, Summary, UCX_BACKEND, key_for_nixl, runs,
};

/// A summary stays small by leaving out the oldest regions, which are the least likely to have gone.
const MAX_LIVE_RUNS: usize = 1024;

fn nixls_key(region: &Region) -> Vec<u8> {
    let (descriptor, context) = (region.descriptor(), region.context());
    // Only without failure detection does NIXL move anything through shared memory.
    let unshared = (context.error_mode() == ErrorMode::Peer).then_some(descriptor.address());
    key_for_nixl(descriptor.raw_key(), unshared).unwrap_or_else(|_| descriptor.raw_key().to_vec())
}

impl LocalRegions {
    pub fn full_metadata(&self) -> Vec<u8> {
        let mut regions = self.table.lock();
        let extents = Vec::from_iter(regions.by_extent.keys().copied());
        let connections = self.connections(regions.changes);
        self.describe(connections, &mut regions, &extents)
    }

    pub fn partial_metadata(&self, list: &RegDescList, with_connection: bool) -> Result<Vec<u8>> {
        let mut extents =
            Vec::from_iter(list.iter().map(|desc| Extent::new(list.mem_type(), desc.range())));
        extents.retain(|extent| extent.len > 0);
        extents.sort();
        extents.dedup();
        let mut regions = self.table.lock();
        if let Some(unknown) = extents.iter().find(|extent| !regions.by_extent.contains_key(extent))
        {
            let message = format!("no region is registered exactly as ({unknown})");
            return Err(Error::new(ErrorKind::OutOfBounds, message));
        }
        let connections = (with_connection || list.is_empty()).then(|| self.connections(0));
        Ok(self.describe(connections.unwrap_or_default(), &mut regions, &extents))
    }

    fn connections(&self, horizon: u64) -> Vec<Connection> {
        let extension = AgentExtension {
            incarnation: self.identity.incarnation,
            horizon,
            stock_address: &self.identity.stock_address.to_bytes(),
            native_address: &self.identity.native_address,
        };
        vec![
            Connection {
                backend: UCX_BACKEND.into(),
                info: self.identity.stock_address.as_raw().into(),
            },
            Connection { backend: EXTENSION_BACKEND.into(), info: extension.encode() },
        ]
    }

    /// `listed` are the registered regions that the summary goes with.
    pub fn summary<'a>(&self, table: &Table, listed: impl Iterator<Item = &'a Extent>) -> Summary {
        let listed = listed.map(|extent| &table.by_extent[extent]);
        let mut read_only = Vec::from_iter(
            listed.filter(|local| local.kind == Kind::ReadOnly).map(|local| local.id),
        );
        read_only.sort_unstable();
        Summary {
            incarnation: self.identity.incarnation,
            serves_bulk: true,
            covered: 0..table.changes,
            live: runs(table.by_id.keys().copied()),
            read_only: runs(read_only),
        }
    }

    /// `extents` must be registered and sorted.
    fn describe(
        &self,
        connections: Vec<Connection>,
        regions: &mut Table,
        extents: &[Extent],
    ) -> Vec<u8> {
        let mut sections = Vec::new();
        for extents in extents.chunk_by(|one, next| one.mem_type == next.mem_type) {
            let (mut keys, mut extensions) = (Vec::new(), Vec::new());
            for extent in extents {
                let local = &regions.by_extent[extent];
                let descriptor = local.region.descriptor();
                if local.kind == Kind::Pool {
                    regions.published.entry(*extent).or_insert_with(|| descriptor.raw_key().into());
                }
                keys.push(RegDescriptor::new(extent.desc(), nixls_key(&local.region)));
                let (incarnation, descriptor) = (self.identity.incarnation, &descriptor.to_bytes());
                let extension = RegionExtension { incarnation, id: local.id, descriptor };
                extensions.push(RegDescriptor::new(extent.desc(), extension.encode()));
            }
            let mem_type = mem_type_code(extents[0].mem_type);
            sections.push(Section { backend: UCX_BACKEND.into(), mem_type, regions: keys });
            sections.push(Section {
                backend: EXTENSION_BACKEND.into(),
                mem_type,
                regions: extensions,
            });
        }
        let mut summary = self.summary(regions, extents.iter());
        let too_many = summary.live.len().saturating_sub(MAX_LIVE_RUNS);
        if let Some(last_left_out) = summary.live.drain(..too_many).next_back() {
            summary.covered.start = last_left_out.end;
        }
        let record = RegDescriptor { addr: 0, len: 0, dev_id: 0, metadata: summary.encode() };
        sections.push(Section {
            backend: SUMMARY_BACKEND.into(),
            mem_type: 0,
            regions: vec![record],
        });
        Metadata { agent: self.identity.name.clone(), connections, sections }.encode()
    }
}
