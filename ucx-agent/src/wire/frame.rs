//! The frames of NIXL's socket protocol: a length, `NIXLCOMM:`, a command and its argument.

use super::field::Reader;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::{COMMAND_PREFIX, MAX_BLOB_BYTES, check_size};

const HEAD_BYTES: usize = COMMAND_PREFIX.len() + "LOAD".len();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// Asks for the receiver's full metadata.
    Send,
    /// Metadata for the receiver to load.
    Load(&'a [u8]),
    /// The name of an agent for the receiver to forget.
    Invalidate(&'a str),
}

impl<'a> Frame<'a> {
    /// The frame with its length prefix.
    pub fn encode(self) -> Result<Vec<u8>> {
        let (command, argument): (&[u8], &[u8]) = match self {
            Frame::Send => (b"SEND", &[]),
            Frame::Load(metadata) => (b"LOAD", metadata),
            Frame::Invalidate(name) => (b"INVL", name.as_bytes()),
        };
        let prefix = COMMAND_PREFIX.as_bytes();
        if argument.windows(prefix.len()).any(|window| window == prefix) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "NIXL would cut this frame at the text `NIXLCOMM:`; exchange it another way",
            ));
        }
        let len = ((HEAD_BYTES + argument.len()) as u64).to_le_bytes();
        Frame::body_len(len)?;
        Ok([&len, prefix, command, argument].concat())
    }

    /// The size of the body that follows a length prefix.
    pub fn body_len(prefix: [u8; 8]) -> Result<usize> {
        let len = u64::from_le_bytes(prefix);
        check_size("socket frame", len, HEAD_BYTES + MAX_BLOB_BYTES)?;
        Ok(len as usize)
    }

    pub fn decode(body: &'a [u8]) -> Result<Frame<'a>> {
        let mut reader = Reader::new("socket frame", body);
        if reader.take(COMMAND_PREFIX.len())? != COMMAND_PREFIX.as_bytes() {
            return Err(reader.malformed("is not in NIXL's format, which begins `NIXLCOMM:`"));
        }
        match &reader.array()? {
            b"SEND" => reader.finish().map(|()| Frame::Send),
            b"LOAD" => Ok(Frame::Load(reader.rest())),
            b"INVL" => str::from_utf8(reader.rest())
                .map(Frame::Invalidate)
                .map_err(|_| reader.malformed("has an agent name that is not UTF-8")),
            other => Err(reader
                .malformed(format_args!("has the unknown command `{}`", other.escape_ascii()))),
        }
    }
}
