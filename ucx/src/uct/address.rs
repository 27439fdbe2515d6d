//! What travels to a peer: the address of an interface, and the descriptor of a region.

use std::fmt;

use crate::envelope::{Envelope, Reader, serde_as_bytes};
use crate::error::{Error, ErrorKind, Result};
use crate::process::library::Version;

/// The body is the minor UCX version (4 bytes), the domain (8), the transport's name, the device's
/// and the interface's address, and 1 with a pairing's address or else 0. Each name, address and
/// key follows its length (4).
const ADDRESS: Envelope = Envelope { magic: *b"UCTA", name: "UCT address" };
/// The body is the domain, the start and the length (8 bytes each), and the key.
const DESCRIPTOR: Envelope = Envelope { magic: *b"UCTD", name: "UCT region descriptor" };

/// Bytes of a transport's own, such as a device address.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Opaque(pub Vec<u8>);

impl Opaque {
    /// UCX reads and writes these without a length, and some of its formats vary in length. The
    /// slack keeps a misjudgement inside the allocation.
    const SLACK: usize = 256;

    /// Collects the `len` bytes that `write` stores.
    pub(super) fn fill(len: usize, write: impl FnOnce(*mut u8) -> Result<()>) -> Result<Opaque> {
        let mut bytes = vec![0; len + Self::SLACK];
        if len != 0 {
            write(bytes.as_mut_ptr())?;
        }
        bytes.truncate(len);
        Ok(Opaque(bytes))
    }

    /// A copy to give to UCX.
    pub(super) fn padded(&self) -> Vec<u8> {
        [&self.0[..], &[0; Self::SLACK]].concat()
    }

    fn encode(bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Opaque> {
        let len = u32::from_le_bytes(reader.take()?);
        (0..len).map(|_| reader.take().map(|[byte]| byte)).collect::<Result<_>>().map(Opaque)
    }
}

/// The address of an [`Interface`](super::Interface), or of one [`Pairing`](super::Pairing) on it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    /// The minor version of the owner's UCX.
    pub(super) release: u32,
    pub(super) domain: u64,
    pub(super) transport: String,
    pub(super) device: Opaque,
    pub(super) interface: Opaque,
    pub(super) endpoint: Option<Opaque>,
}

impl Address {
    /// The transport's name.
    pub fn transport(&self) -> &str {
        &self.transport
    }

    /// Bytes to send to a peer, with a format version and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        ADDRESS.seal(&[
            &self.release.to_le_bytes(),
            &self.domain.to_le_bytes(),
            &Opaque::encode(self.transport.as_bytes()),
            &Opaque::encode(&self.device.0),
            &Opaque::encode(&self.interface.0),
            &[self.endpoint.is_some().into()],
            &self.endpoint.as_ref().map(|bytes| Opaque::encode(&bytes.0)).unwrap_or_default(),
        ])
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave. Damaged bytes are an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Address> {
        let reader = &mut ADDRESS.open(bytes)?;
        let address = Address {
            release: u32::from_le_bytes(reader.take()?),
            domain: u64::from_le_bytes(reader.take()?),
            transport: String::from_utf8(Opaque::decode(reader)?.0)
                .map_err(|_| ADDRESS.invalid("their transport has no name"))?,
            device: Opaque::decode(reader)?,
            interface: Opaque::decode(reader)?,
            endpoint: match reader.take()? {
                [0] => None,
                [1] => Some(Opaque::decode(reader)?),
                _ => return Err(ADDRESS.invalid("their kind needs a newer ucx crate")),
            },
        };
        reader.end().map(|()| address)
    }

    /// Checks that the transport of `self` can make sense of `peer`.
    pub(super) fn check_peer(&self, peer: &Address) -> Result<()> {
        let (ours, theirs) = (&self.transport, &peer.transport);
        if ours != theirs {
            let message = format!("this is a {ours} interface, but the address is for {theirs}");
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        if self.release != peer.release {
            let (ours, theirs) = (Version::loaded(), peer.release);
            let message =
                format!("this is UCX {ours}, but the peer's is 1.{theirs}: use one release");
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address").field("transport", &self.transport).finish_non_exhaustive()
    }
}

/// What a peer needs to [`attach`](super::Endpoint::attach) a [`Region`](super::Region).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Descriptor {
    pub(super) domain: u64,
    pub(super) start: u64,
    pub(super) len: usize,
    pub(super) key: Opaque,
}

impl Descriptor {
    /// The region's length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the region's length is 0, which it never is.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Bytes to send to a peer, with a format version and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let numbers = [self.domain, self.start, self.len as u64].map(u64::to_le_bytes);
        DESCRIPTOR.seal(&[numbers.as_flattened(), &Opaque::encode(&self.key.0)])
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave. Damaged bytes are an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Descriptor> {
        let reader = &mut DESCRIPTOR.open(bytes)?;
        let mut number = || reader.take().map(u64::from_le_bytes);
        let (domain, start, len) = (number()?, number()?, number()?);
        if len == 0 || start.checked_add(len).is_none() {
            return Err(DESCRIPTOR.invalid("their range is impossible"));
        }
        let key = Opaque::decode(reader)?;
        reader.end().map(|()| Descriptor { domain, start, len: len as usize, key })
    }
}

impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Descriptor").field("len", &self.len).finish_non_exhaustive()
    }
}

serde_as_bytes!(Address);
serde_as_bytes!(Descriptor);
