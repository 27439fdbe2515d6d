//! The frame around addresses and descriptors. UCX unpacks their bytes without a length, so
//! damage must be caught first.
//!
//! | Bytes | Content (little-endian) |
//! |---|---|
//! | 4 | Magic: `UCXA` for an address, `UCXD` for a descriptor; `UCTA` and `UCTD` for UCT's |
//! | 1 | Format version, 1 |
//! | 4 | Length of the body |
//! | … | Body |
//! | 4 | CRC-32 of all that precedes it |

use crate::error::{Error, ErrorKind, Result};

const FORMAT_VERSION: u8 = 1;
/// The magic, the version and the length.
const HEAD_LEN: usize = 9;
const CHECKSUM_LEN: usize = 4;

/// One kind of envelope.
pub(crate) struct Envelope {
    pub(crate) magic: [u8; 4],
    pub(crate) name: &'static str,
}

impl Envelope {
    pub(crate) fn seal(&self, fields: &[&[u8]]) -> Vec<u8> {
        let body = fields.concat();
        let mut bytes =
            [&self.magic[..], &[FORMAT_VERSION], &(body.len() as u32).to_le_bytes(), &body]
                .concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(crate) fn open<'a>(&'a self, bytes: &'a [u8]) -> Result<Reader<'a>> {
        let mut reader = Reader { envelope: self, rest: bytes };
        if reader.take()? != self.magic {
            return Err(self.invalid("they start with something else"));
        }
        let [version] = reader.take()?;
        if version != FORMAT_VERSION {
            return Err(self.invalid(&format!(
                "their format version is {version}, which needs a newer ucx crate"
            )));
        }
        let body_len = u32::from_le_bytes(reader.take()?) as usize;
        let Some((body, checksum)) =
            reader.rest.split_last_chunk().filter(|(body, _)| body.len() == body_len)
        else {
            return Err(self.invalid(&format!(
                "there are {} of them instead of {}",
                bytes.len(),
                HEAD_LEN + body_len + CHECKSUM_LEN
            )));
        };
        if crc32fast::hash(&bytes[..HEAD_LEN + body_len]) != u32::from_le_bytes(*checksum) {
            return Err(self.invalid("their checksum is wrong"));
        }
        reader.rest = body;
        Ok(reader)
    }

    pub(crate) fn invalid(&self, why: &str) -> Error {
        let name = self.name;
        Error::new(
            ErrorKind::InvalidData,
            format!("these bytes are no {name}: {why}; pass exactly what `to_bytes` returned"),
        )
    }
}

/// Reads an envelope's body from the front.
pub(crate) struct Reader<'a> {
    envelope: &'a Envelope,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub(crate) fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (field, rest) = self
            .rest
            .split_first_chunk()
            .ok_or_else(|| self.envelope.invalid("they end too early"))?;
        self.rest = rest;
        Ok(*field)
    }

    /// Checks that the last field has been read.
    pub(crate) fn end(&self) -> Result<()> {
        if self.rest.is_empty() {
            Ok(())
        } else {
            Err(self.envelope.invalid("they go on after their end"))
        }
    }

    /// UCX's own bytes, which come last.
    pub(crate) fn rest(self) -> Result<&'a [u8]> {
        if self.rest.is_empty() {
            Err(self.envelope.invalid("they end too early"))
        } else {
            Ok(self.rest)
        }
    }
}

/// Implements serde's traits through `to_bytes` and `from_bytes`.
macro_rules! serde_as_bytes {
    ($type:ty) => {
        #[cfg(feature = "serde")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_bytes(&self.to_bytes())
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let bytes = deserializer.deserialize_byte_buf($crate::envelope::BytesVisitor)?;
                Self::from_bytes(&bytes).map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_bytes;

/// Takes bytes as a format's byte string, or as the list of numbers that JSON makes of one.
#[cfg(feature = "serde")]
pub(crate) struct BytesVisitor;

#[cfg(feature = "serde")]
impl<'de> serde::de::Visitor<'de> for BytesVisitor {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }

    fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut numbers: A) -> Result<Vec<u8>, A::Error> {
        std::iter::from_fn(|| numbers.next_element().transpose()).collect()
    }
}
