//! What our agents add to metadata, under a backend name that NIXL lacks and therefore skips.
//!
//! Each record begins with a version. One of an unknown version is skipped too, which leaves the
//! peer usable as if it were NIXL.

use super::field::Reader;
use crate::error::Result;

pub const EXTENSION_BACKEND: &str = "UCX_RUST";
const VERSION: u8 = 1;

/// The extension's connection info.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentExtension<'a> {
    /// A random number that tells this agent from earlier ones of the same name.
    pub incarnation: u64,
    /// In full metadata: every live region with a lower id is listed. Otherwise 0.
    pub horizon: u64,
    /// The address of the worker that NIXL also uses, in `ucx`'s checked envelope.
    pub stock_address: &'a [u8],
    /// The address of the worker for messages between our agents, in the same envelope.
    pub native_address: &'a [u8],
}

/// The extension's record of a region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegionExtension<'a> {
    pub incarnation: u64,
    /// Counts up with each registration, so that a range registered again is a new region.
    pub id: u64,
    /// The region's descriptor, in `ucx`'s checked envelope.
    pub descriptor: &'a [u8],
}

impl<'a> AgentExtension<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let numbers = [self.incarnation, self.horizon, self.stock_address.len() as u64];
        let numbers = numbers.map(u64::to_le_bytes);
        [&[VERSION], numbers.as_flattened(), self.stock_address, self.native_address].concat()
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Option<Self>> {
        let mut reader = Reader::new("agent's extension record", bytes);
        if reader.u8()? != VERSION {
            return Ok(None);
        }
        let (incarnation, horizon, len) = (reader.u64()?, reader.u64()?, reader.usize()?);
        let stock_address = reader.take(len)?;
        Ok(Some(Self { incarnation, horizon, stock_address, native_address: reader.rest() }))
    }
}

impl<'a> RegionExtension<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let numbers = [self.incarnation, self.id].map(u64::to_le_bytes);
        [&[VERSION], numbers.as_flattened(), self.descriptor].concat()
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Option<Self>> {
        let mut reader = Reader::new("region's extension record", bytes);
        if reader.u8()? != VERSION {
            return Ok(None);
        }
        Ok(Some(Self { incarnation: reader.u64()?, id: reader.u64()?, descriptor: reader.rest() }))
    }
}
