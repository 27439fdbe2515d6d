//! NIXL's framing: a magic string, then fields of tag, length, value and `|`.

use crate::error::{Error, ErrorKind, Result};
use crate::limits::{MAX_BLOB_BYTES, check_size};

pub(super) const MAGIC: &[u8] = b"nixlSerDes|";
const END: u8 = b'|';
/// The size of a field beside its tag and value.
pub(super) const OVERHEAD: usize = size_of::<u64>() + 1;

pub(super) struct Writer(Vec<u8>);

impl Writer {
    /// Starts a message, with room for `capacity` bytes of fields.
    pub fn new(capacity: usize) -> Writer {
        let mut bytes = Vec::with_capacity(MAGIC.len() + capacity);
        bytes.extend_from_slice(MAGIC);
        Writer(bytes)
    }

    pub fn field(&mut self, tag: &str, value: &[u8]) {
        self.field_with(tag, |bytes| bytes.extend_from_slice(value));
    }

    pub fn count(&mut self, tag: &str, count: usize) {
        self.field(tag, &(count as u64).to_le_bytes());
    }

    /// Writes a field whose value is what `append` adds.
    pub fn field_with(&mut self, tag: &str, append: impl FnOnce(&mut Vec<u8>)) {
        self.0.extend_from_slice(tag.as_bytes());
        self.0.extend_from_slice(&[0; 8]);
        let start = self.0.len();
        append(&mut self.0);
        let len = (self.0.len() - start) as u64;
        self.0[start - 8..start].copy_from_slice(&len.to_le_bytes());
        self.0.push(END);
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}

/// A cursor over bytes, whose errors name what is being read.
pub(super) struct Reader<'a> {
    what: &'static str,
    rest: &'a [u8],
    len: usize,
}

impl<'a> Reader<'a> {
    pub fn new(what: &'static str, bytes: &'a [u8]) -> Reader<'a> {
        Reader { what, rest: bytes, len: bytes.len() }
    }

    /// Starts on a NIXL message, after its magic.
    pub fn message(what: &'static str, bytes: &'a [u8]) -> Result<Reader<'a>> {
        check_size(what, bytes.len() as u64, MAX_BLOB_BYTES)?;
        let mut reader = Reader::new(what, bytes);
        if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
            return Err(reader.malformed("is not in NIXL's format, which begins `nixlSerDes|`"));
        }
        reader.take(MAGIC.len())?;
        Ok(reader)
    }

    pub fn malformed(&self, problem: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::InvalidData, format!("the {} {problem}", self.what))
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    fn position(&self) -> usize {
        self.len - self.rest.len()
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let Some((taken, rest)) = self.rest.split_at_checked(len) else {
            let (position, left) = (self.position(), self.rest.len());
            return Err(self.malformed(format_args!(
                "is truncated: {len} bytes are needed at offset {position}, and {left} remain"
            )));
        };
        self.rest = rest;
        Ok(taken)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("`take` gives N bytes"))
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn usize(&mut self) -> Result<usize> {
        // NIXL and UCX run on 64-bit platforms alone.
        self.u64().map(|number| number as usize)
    }

    pub fn field(&mut self, tag: &str) -> Result<&'a [u8]> {
        let position = self.position();
        if self.take(tag.len())? != tag.as_bytes() {
            return Err(
                self.malformed(format_args!("lacks the field `{tag}` at offset {position}"))
            );
        }
        let len = self.usize()?;
        let value = self.take(len)?;
        if self.u8()? != END {
            return Err(self.malformed(format_args!("has an unended field at offset {position}")));
        }
        Ok(value)
    }

    pub fn text(&mut self, tag: &str) -> Result<&'a str> {
        str::from_utf8(self.field(tag)?)
            .map_err(|_| self.malformed(format_args!("has a field `{tag}` that is not UTF-8")))
    }

    /// Reads a field whose value is exactly `N` bytes.
    pub fn fixed<const N: usize>(&mut self, tag: &str) -> Result<[u8; N]> {
        let value = self.field(tag)?;
        value.try_into().map_err(|_| {
            self.malformed(format_args!("has {} bytes in `{tag}` instead of {N}", value.len()))
        })
    }

    /// Reads a field that counts the `items` which follow, each of at least `item_bytes`.
    pub fn count(&mut self, tag: &str, items: &str, item_bytes: usize) -> Result<usize> {
        let count = u64::from_le_bytes(self.fixed(tag)?);
        self.check_count(count, items, item_bytes)
    }

    pub fn check_count(&self, count: u64, items: &str, item_bytes: usize) -> Result<usize> {
        let left = self.rest.len();
        if count > (left / item_bytes) as u64 {
            return Err(self.malformed(format_args!(
                "counts {count} {items}, which its remaining {left} bytes cannot hold: \
                 it is truncated or corrupt"
            )));
        }
        Ok(count as usize)
    }

    pub fn finish(self) -> Result<()> {
        match self.rest.len() {
            0 => Ok(()),
            extra => Err(self.malformed(format_args!("has {extra} bytes after its end"))),
        }
    }
}
