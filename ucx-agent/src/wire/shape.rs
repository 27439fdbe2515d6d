//! Checks on UCX's own bytes inside NIXL metadata.
//!
//! UCX reads a worker address or a key without knowing its length, and NIXL adds no checksum.
//! Walking the structure first shows that UCX will stay inside the bytes.

use ucx::raw::PackedKey;

use super::field::Reader;
use crate::descriptor::MemType;
use crate::error::Result;

/// The flag on an address's last device, and on a device's last interface.
const LAST_ENTRY: u8 = 0x80;

/// Walks a worker address of version 1 or 2, packed without `UCX_UNIFIED_MODE`.
pub fn check_worker_address(bytes: &[u8]) -> Result<()> {
    let hint = "its address is damaged, or it runs with UCX_UNIFIED_MODE, which must be off";
    walk_interfaces(bytes, |_, _| {}).map_err(|error| error.within(hint))
}

/// The pid that UCX would use for CMA with the worker at this address.
pub fn cma_pid(worker_address: &[u8]) -> Option<i32> {
    /// UCX names a transport by the CRC-16 of its name.
    const CMA: [u8; 2] = 0x8b47u16.to_le_bytes();
    let mut pid = None;
    let visit = |transport, address: &[u8]| {
        if transport == CMA {
            // The top bit says that a pid namespace follows, which UCX has compared with its own.
            pid = address.first_chunk().map(|&word| i32::from_le_bytes(word) & i32::MAX);
        }
    };
    walk_interfaces(worker_address, visit).ok().and(pid)
}

/// Calls `visit` with each interface's transport and its address.
fn walk_interfaces(bytes: &[u8], mut visit: impl FnMut([u8; 2], &[u8])) -> Result<()> {
    const HAS_NAME: u8 = 1;
    const HAS_UUID: u8 = 2;
    const HAS_CLIENT_ID: u8 = 4;
    const HAS_PATH_COUNT: u8 = 0x40;
    const HAS_SYSTEM_DEVICE: u8 = 0x20;
    const HAS_ENDPOINTS: u8 = 0x40;
    const NO_INTERFACES: u8 = 0x80;

    let mut reader = Reader::new("UCX worker address", bytes);
    let header = reader.u8()?;
    let (v2, flags) = match header & 0x0f {
        0 => (false, header >> 4 | HAS_UUID),
        1 => (true, reader.u8()?),
        other => return Err(reader.malformed(format_args!("has the unknown version {other}"))),
    };
    // A byte of flags and a value. In version 2, the largest value says that a full byte follows.
    let flagged = |reader: &mut Reader, mask: u8| -> Result<(u8, usize)> {
        let byte = reader.u8()?;
        let value = if v2 && byte & mask == mask { reader.u8()? } else { byte & mask };
        Ok((byte & !mask, value.into()))
    };
    reader.take(8 * (flags & (HAS_UUID | HAS_CLIENT_ID)).count_ones() as usize)?;
    if flags & HAS_NAME != 0 {
        let len = reader.u8()?;
        reader.take(len.into())?;
    }
    loop {
        let (domain_flags, _) = flagged(&mut reader, 0x7f)?;
        let (device_flags, len) = flagged(&mut reader, 0x1f)?;
        let options = (device_flags & (HAS_PATH_COUNT | HAS_SYSTEM_DEVICE)).count_ones();
        reader.take(options as usize + len)?;
        let mut more = domain_flags & NO_INTERFACES == 0;
        while more {
            let transport = reader.array()?;
            let attributes = reader.take(if v2 { 8 } else { 16 })?;
            // A walk of a unified address meets random bytes, and may well end without an error. But
            // its first interface, `self`, has an index and zeros where an overhead in seconds belongs.
            let overhead = attributes.first_chunk().copied().map(f32::from_le_bytes);
            if !v2 && overhead.is_some_and(f32::is_subnormal) {
                return Err(reader.malformed("lacks an interface's attributes"));
            }
            let (interface_flags, len) = flagged(&mut reader, 0x3f)?;
            if interface_flags & HAS_ENDPOINTS != 0 {
                return Err(reader.malformed("is an endpoint's address"));
            }
            visit(transport, reader.take(len)?);
            more = interface_flags & LAST_ENTRY == 0;
        }
        if device_flags & LAST_ENTRY != 0 {
            return Ok(());
        }
    }
}

fn decode_key(bytes: &[u8]) -> Result<PackedKey<'_>> {
    /// One more than the last memory type of UCX 1.22.
    const MEMORY_TYPES: u8 = 10;

    let reader = Reader::new("UCX memory key", bytes);
    match PackedKey::decode(bytes) {
        None => Err(reader.malformed("is truncated")),
        Some(PackedKey { memory_type: unknown @ MEMORY_TYPES.., .. }) => {
            Err(reader.malformed(format_args!("has the unknown memory type {unknown}")))
        }
        Some(key) => Ok(key),
    }
}

/// Ends a key's trailer, wherever in its three-byte entries that stops. UCX before 1.20 may pack
/// no trailer, though later ones read one.
pub const KEY_PADDING: [u8; 4] = [0xff; 4];

/// Walks a packed key, and gives the type of its memory.
pub fn check_key(bytes: &[u8]) -> Result<MemType> {
    Ok(if decode_key(bytes)?.memory_type == 0 { MemType::Dram } else { MemType::Vram })
}

/// A key as NIXL can unpack it. These memory domains are left out:
///
/// - The domains that have nothing in it. UCX before 1.20 lists TCP's, which later ones refuse.
/// - If `address` is given, those of shared memory, recognised by that address after a 4-byte or
///   8-byte id. NIXL refuses the whole agent if it runs as a user that may not attach one.
pub fn key_for_nixl(bytes: &[u8], address: Option<u64>) -> Result<Vec<u8>> {
    let PackedKey { memory_type, mut domains, trailer } = decode_key(bytes)?;
    let is_shared_memory = |key: &[u8]| {
        let at =
            |start: usize| address.is_some_and(|it| key[start..].starts_with(&it.to_ne_bytes()));
        memory_type == 0 && (key.len() == 12 && at(4) || key.len() >= 24 && at(8))
    };
    let count = domains.len();
    domains.retain(|(_, key)| !key.is_empty() && !is_shared_memory(key));
    if domains.len() == count && !trailer.is_empty() {
        return Ok(bytes.to_vec());
    }
    Ok([&PackedKey { memory_type, domains, trailer }.encode()[..], &KEY_PADDING].concat())
}
