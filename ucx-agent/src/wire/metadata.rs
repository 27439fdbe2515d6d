//! Agent metadata: a name, connection info per backend, and regions per backend and memory type.

use super::field::{OVERHEAD, Reader, Writer};
use super::list::{read_regions, write_regions};
use crate::descriptor::RegDescriptor;
use crate::error::Result;
use crate::limits::check_name;

/// The name of NIXL's UCX backend.
pub const UCX_BACKEND: &str = "UCX";
const SECTIONS_MARK: &[u8] = b"MemSection";

/// An agent's full or partial metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub agent: String,
    pub connections: Vec<Connection>,
    pub sections: Vec<Section>,
}

/// How to reach an agent through one backend. For UCX, `info` is a worker address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub backend: String,
    pub info: Vec<u8>,
}

/// The regions of one memory type. For UCX, each one's `metadata` is its packed key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    pub backend: String,
    pub mem_type: u32,
    pub regions: Vec<RegDescriptor>,
}

impl Metadata {
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new(0);
        writer.field("Agent", self.agent.as_bytes());
        writer.count("Conns", self.connections.len());
        for connection in &self.connections {
            writer.field("t", connection.backend.as_bytes());
            writer.field("c", &connection.info);
        }
        writer.field("", SECTIONS_MARK);
        writer.count("nixlSecElms", self.sections.len());
        for section in &self.sections {
            writer.field("bknd", section.backend.as_bytes());
            write_regions(&mut writer, section.mem_type, &section.regions);
        }
        writer.finish()
    }

    /// Like NIXL, this ignores bytes after the last field.
    pub fn decode(bytes: &[u8]) -> Result<Metadata> {
        let mut reader = Reader::message("agent metadata", bytes)?;
        let agent = reader.text("Agent")?;
        check_name(agent)
            .map_err(|error| reader.malformed(format_args!("is unusable: {error}")))?;
        let connections = (0..reader.count("Conns", "connections", 2 * OVERHEAD)?)
            .map(|_| {
                let backend = reader.text("t")?.to_owned();
                Ok(Connection { backend, info: reader.field("c")?.to_vec() })
            })
            .collect::<Result<_>>()?;
        if reader.field("")? != SECTIONS_MARK {
            return Err(reader.malformed("lacks `MemSection` after its connections"));
        }
        let sections = (0..reader.count("nixlSecElms", "sections", 4 * OVERHEAD)?)
            .map(|_| {
                let backend = reader.text("bknd")?.to_owned();
                let (mem_type, regions) = read_regions(&mut reader)?;
                Ok(Section { backend, mem_type, regions })
            })
            .collect::<Result<_>>()?;
        Ok(Metadata { agent: agent.to_owned(), connections, sections })
    }

    pub fn connection(&self, backend: &str) -> Option<&[u8]> {
        let connection = self.connections.iter().find(|entry| entry.backend == backend)?;
        Some(&connection.info)
    }
}
