//! Descriptor lists, free-standing and inside metadata.

use super::field::{OVERHEAD, Reader, Writer};
use super::pickle;
use crate::descriptor::{MemType, RegDescList, RegDescriptor, XferDescList, XferDescriptor};
use crate::error::{Error, ErrorKind, Result};

const DESCRIPTOR_BYTES: usize = 24;
const TRANSFER_LIST: &str = "nixlBDList";
const REGISTRATION_LIST: &str = "nixlSDList";

impl XferDescList {
    /// The list in the form of NIXL's C++ API.
    pub fn serialize(&self) -> Vec<u8> {
        encode_xfer(self)
    }

    /// The list as a pickle for `deserialize_descs` in NIXL's Python API.
    ///
    /// `package` is the one installed at the receiver, such as `"nixl_cu12"`.
    pub fn serialize_for_python(&self, package: &str) -> Result<Vec<u8>> {
        pickle::wrap(package, pickle::XFER_CLASS, &self.serialize())
    }

    /// Reads the C++ form or the Python form. A pickle is matched, never evaluated.
    pub fn deserialize(bytes: &[u8]) -> Result<Self> {
        decode_xfer(pickle::unwrap(pickle::XFER_CLASS, bytes)?)
    }
}

impl RegDescList {
    /// The list in the form of NIXL's C++ API.
    pub fn serialize(&self) -> Vec<u8> {
        encode_reg(self)
    }

    /// The list as a pickle: see [`XferDescList::serialize_for_python`].
    pub fn serialize_for_python(&self, package: &str) -> Result<Vec<u8>> {
        pickle::wrap(package, pickle::REG_CLASS, &self.serialize())
    }

    /// Reads the C++ form or the Python form. A pickle is matched, never evaluated.
    pub fn deserialize(bytes: &[u8]) -> Result<Self> {
        decode_reg(pickle::unwrap(pickle::REG_CLASS, bytes)?)
    }
}

fn encode_xfer(list: &XferDescList) -> Vec<u8> {
    let mut writer = Writer::new(80 + list.len() * DESCRIPTOR_BYTES);
    write_head(&mut writer, TRANSFER_LIST, mem_type_code(list.mem_type()), list.len());
    if !list.is_empty() {
        writer.field_with("", |bytes| list.iter().for_each(|desc| write_descriptor(bytes, desc)));
    }
    writer.finish()
}

fn decode_xfer(bytes: &[u8]) -> Result<XferDescList> {
    let mut reader = Reader::message("transfer list", bytes)?;
    let (code, count) = read_head(&mut reader, TRANSFER_LIST, DESCRIPTOR_BYTES)?;
    let packed = if count == 0 { &[] } else { reader.field("")? };
    if packed.len() != count * DESCRIPTOR_BYTES {
        let len = packed.len();
        return Err(reader.malformed(format_args!("counts {count} descriptors in {len} bytes")));
    }
    reader.finish()?;
    let descs = packed.as_chunks().0.iter().map(read_descriptor);
    Ok(XferDescList::from_descs(mem_type(code)?, descs))
}

fn encode_reg(list: &RegDescList) -> Vec<u8> {
    let mut writer = Writer::new(0);
    write_regions(&mut writer, mem_type_code(list.mem_type()), list);
    writer.finish()
}

fn decode_reg(bytes: &[u8]) -> Result<RegDescList> {
    let mut reader = Reader::message("registration list", bytes)?;
    let (code, regions) = read_regions(&mut reader)?;
    reader.finish()?;
    Ok(RegDescList::from_descs(mem_type(code)?, regions))
}

pub(super) fn write_regions(writer: &mut Writer, mem_type: u32, regions: &[RegDescriptor]) {
    write_head(writer, REGISTRATION_LIST, mem_type, regions.len());
    for region in regions {
        writer.field_with("", |bytes| {
            write_descriptor(bytes, &region.range());
            bytes.extend_from_slice(&region.metadata);
        });
    }
}

pub(super) fn read_regions(reader: &mut Reader) -> Result<(u32, Vec<RegDescriptor>)> {
    let (code, count) = read_head(reader, REGISTRATION_LIST, OVERHEAD + DESCRIPTOR_BYTES)?;
    let mut regions = Vec::with_capacity(count);
    for index in 0..count {
        let Some((desc, trailer)) = reader.field("")?.split_first_chunk() else {
            return Err(reader.malformed(format_args!("has a truncated descriptor {index}")));
        };
        regions.push(RegDescriptor::new(read_descriptor(desc), trailer.to_vec()));
    }
    Ok((code, regions))
}

pub fn mem_type_code(mem_type: MemType) -> u32 {
    match mem_type {
        MemType::Dram => 0,
        MemType::Vram => 1,
    }
}

pub fn mem_type(code: u32) -> Result<MemType> {
    match code {
        0 => Ok(MemType::Dram),
        1 => Ok(MemType::Vram),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            format!("memory type {code} is not DRAM (0) or VRAM (1); storage needs NIXL itself"),
        )),
    }
}

fn write_head(writer: &mut Writer, kind: &str, mem_type: u32, count: usize) {
    writer.field("nixlDList", kind.as_bytes());
    writer.field("t", &mem_type.to_le_bytes());
    writer.count("n", count);
}

fn read_head(reader: &mut Reader, kind: &str, item_bytes: usize) -> Result<(u32, usize)> {
    if reader.field("nixlDList")? != kind.as_bytes() {
        return Err(reader.malformed(format_args!("holds another kind of list than `{kind}`")));
    }
    let mem_type = u32::from_le_bytes(reader.fixed("t")?);
    Ok((mem_type, reader.count("n", "descriptors", item_bytes)?))
}

fn write_descriptor(bytes: &mut Vec<u8>, desc: &XferDescriptor) {
    for word in [desc.addr as u64, desc.len as u64, desc.dev_id] {
        bytes.extend_from_slice(&word.to_le_bytes());
    }
}

fn read_descriptor(bytes: &[u8; DESCRIPTOR_BYTES]) -> XferDescriptor {
    let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
    XferDescriptor { addr: word(0) as usize, len: word(1) as usize, dev_id: word(2) }
}
