//! The metadata that this agent gives out.

use super::{LocalRegions, Table};
use crate::descriptor::{RegDescList, RegDescriptor};
use crate::error::{Error, ErrorKind, Result};
use crate::ranges::Extent;
use crate::wire::list::mem_type_code;
use crate::wire::{
    AgentExtension, Connection, EXTENSION_BACKEND, Metadata, RegionExtension, Section, UCX_BACKEND,
    without_empty_domains,
};

fn key_for_nixl(key: &[u8]) -> Vec<u8> {
    let mended = (ucx::Version::loaded().minor() < 20).then(|| without_empty_domains(key).ok());
    mended.flatten().unwrap_or_else(|| key.to_vec())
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
                regions.published.entry(*extent).or_insert_with(|| descriptor.raw_key().into());
                keys.push(RegDescriptor::new(extent.desc(), key_for_nixl(descriptor.raw_key())));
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
        Metadata { agent: self.identity.name.clone(), connections, sections }.encode()
    }
}
