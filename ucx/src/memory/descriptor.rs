//! Descriptors: how a region is made known to peers.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, fs, io};

use super::shared_bytes::SharedBytes;
use crate::buffer::MemoryType;
use crate::envelope::{Envelope, serde_as_bytes};
use crate::error::Result;
use crate::packed_key::PackedKey;
use crate::process::library::older_than;
use crate::process::neighbour::{Neighbour, posix_segment_link};
use crate::process::origin::Origin;

/// The body is a flags byte, UCX's memory type (1 byte), the address (8), the length (8), the
/// origin (20), and UCX's packed key.
const ENVELOPE: Envelope = Envelope { magic: *b"UCXD", name: "region descriptor" };

/// The descriptor came from this crate, so the origin means something.
const DESCRIBED: u8 = 1;
const IN_SHARED_MEMORY: u8 = 1 << 1;

/// A [`Region`](crate::Region)'s place, size and key. Send it to a peer by any means, for
/// [`Endpoint::attach`](crate::Endpoint::attach).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Descriptor {
    flags: u8,
    memory_type: MemoryType,
    address: u64,
    len: usize,
    origin: Origin,
    key: Arc<[u8]>,
}

impl Descriptor {
    pub(super) fn new(
        bytes: &SharedBytes,
        origin: Origin,
        is_shared: bool,
        key: Arc<[u8]>,
    ) -> Descriptor {
        let flags = DESCRIBED | if is_shared { IN_SHARED_MEMORY } else { 0 };
        Descriptor {
            flags,
            memory_type: bytes.memory_type(),
            address: bytes.as_ptr().addr() as u64,
            len: bytes.len(),
            origin,
            key,
        }
    }

    /// Describes a region of a peer on plain UCX.
    ///
    /// # Safety
    ///
    /// `key` must be the whole output of `ucp_rkey_pack`, which UCX reads without a length, for
    /// memory of `memory_type` that includes the `len` bytes at `address`.
    pub unsafe fn from_raw(
        address: u64,
        len: usize,
        memory_type: MemoryType,
        key: &[u8],
    ) -> Descriptor {
        Descriptor {
            flags: 0,
            memory_type,
            address,
            len,
            origin: Origin::decode(Default::default()),
            key: key.into(),
        }
    }

    /// The descriptor with a version, a length and a checksum, for [`from_bytes`](Self::from_bytes).
    pub fn to_bytes(&self) -> Vec<u8> {
        let head = [self.flags, self.memory_type.to_ucx() as u8];
        ENVELOPE.seal(&[
            &head,
            &self.address.to_le_bytes(),
            &(self.len as u64).to_le_bytes(),
            &self.origin.encode(),
            &self.key,
        ])
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Damaged bytes are an error; forged ones are
    /// not detected, as peers are trusted.
    pub fn from_bytes(bytes: &[u8]) -> Result<Descriptor> {
        let mut body = ENVELOPE.open(bytes)?;
        let [flags, memory_type] = body.take()?;
        let memory_type = MemoryType::from_ucx(memory_type.into())
            .ok_or_else(|| ENVELOPE.invalid("their memory type needs a newer ucx crate"))?;
        let (address, len) = (u64::from_le_bytes(body.take()?), u64::from_le_bytes(body.take()?));
        let len = address
            .checked_add(len)
            .and(usize::try_from(len).ok())
            .ok_or_else(|| ENVELOPE.invalid("their range is impossible"))?;
        Ok(Descriptor {
            flags,
            memory_type,
            address,
            len,
            origin: Origin::decode(body.take()?),
            key: body.rest()?.into(),
        })
    }

    /// The region's size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the region's size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the region's bytes live.
    pub fn memory_type(&self) -> MemoryType {
        self.memory_type
    }

    /// The region's address in its own process.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// UCX's packed key, for a peer on plain UCX.
    pub fn raw_key(&self) -> &[u8] {
        &self.key
    }

    pub(super) fn origin(&self) -> Option<Origin> {
        (self.flags & DESCRIBED != 0).then_some(self.origin)
    }

    /// Whether this names shared memory on the host of `here` that is known to be gone.
    pub(super) fn is_stale(&self, here: &Origin) -> bool {
        if self.flags & IN_SHARED_MEMORY == 0 || !here.same_pid_namespace(&self.origin) {
            return false;
        }
        let posix = self.posix_segment();
        // System V does not reuse an id soon, and UCX from 1.18 on reports one that is gone.
        let Some(owner) =
            Neighbour::new(self.origin.pid()).filter(|_| posix.is_some() || older_than(18))
        else {
            return false;
        };
        let is_there = || {
            let Some(mapped) = owner.shared_mapping_at(self.address)? else { return Ok(false) };
            let Some(link) = &posix else { return Ok(true) };
            let file = fs::metadata(link)?;
            io::Result::Ok(file.ino() == mapped && file.len() >= self.len as u64)
        };
        is_there()
            .map_or_else(|error| error.kind() == io::ErrorKind::NotFound, |is_there| !is_there)
    }

    /// The link that UCX would open, if the key is that of a `posix` segment. That domain's key
    /// starts with the segment's id, its address and its length.
    fn posix_segment(&self) -> Option<PathBuf> {
        PackedKey::decode(&self.key)?.domains.into_iter().find_map(|(_, key)| {
            let &[id, address, _, ..] = key.as_chunks().0 else { return None };
            let found = (u64::from_ne_bytes(address) == self.address).then_some(id)?;
            Some(posix_segment_link(u64::from_ne_bytes(found))?.1)
        })
    }
}

serde_as_bytes!(Descriptor);

impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Descriptor")
            .field("address", &format_args!("{:#x}", self.address))
            .field("len", &self.len)
            .field("memory_type", &self.memory_type)
            .finish_non_exhaustive()
    }
}
