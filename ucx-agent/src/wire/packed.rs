//! The messages by which our agents move many blocks at once where UCX would emulate each put
//! and get with a message of its own. The extension's version covers this format.
//!
//! A request is a call number, an operation, the address to answer to, and spans; a write's bytes
//! follow.
//! A reply is the call number and an outcome; a read's bytes follow.

use super::field::Reader;
use crate::descriptor::XferOp;
use crate::error::Result;

pub const SPAN_BYTES: usize = 20;
/// The most data in one request or reply: enough to make a system call cheap, and little enough to
/// stay in the cache.
pub(crate) const MAX_DATA_BYTES: usize = 256 << 10;
pub(crate) const MAX_SPANS: usize = 1024;
/// A TCP segment that holds a whole request, which then needs no reassembly.
pub(crate) const SEGMENT_BYTES: usize = MAX_DATA_BYTES + MAX_SPANS * SPAN_BYTES + (4 << 10);

/// A range in one of the target's regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub region: u64,
    pub offset: usize,
    pub len: u32,
}

impl Span {
    pub fn encode(&self) -> [u8; SPAN_BYTES] {
        let mut bytes = [0; SPAN_BYTES];
        bytes[..8].copy_from_slice(&self.region.to_le_bytes());
        bytes[8..16].copy_from_slice(&(self.offset as u64).to_le_bytes());
        bytes[16..].copy_from_slice(&self.len.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; SPAN_BYTES]) -> Span {
        let words = bytes.as_chunks().0;
        Span {
            region: u64::from_le_bytes(words[0]),
            offset: u64::from_le_bytes(words[1]) as usize,
            len: u32::from_le_bytes(bytes.as_chunks().0[4]),
        }
    }
}

pub(super) fn read_op(reader: &mut Reader) -> Result<XferOp> {
    match reader.u32()? {
        0 => Ok(XferOp::Read),
        1 => Ok(XferOp::Write),
        other => Err(reader.malformed(format_args!("has the unknown operation {other}"))),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    pub call: u64,
    pub op: XferOp,
    pub reply_to: &'a [u8],
    spans: &'a [[u8; SPAN_BYTES]],
    /// For a write, the bytes of all spans in order.
    pub data: &'a [u8],
}

impl<'a> Request<'a> {
    /// Writes all of a request but its data.
    pub fn encode_head(
        out: &mut Vec<u8>,
        call: u64,
        op: XferOp,
        reply_to: &[u8],
        spans: impl ExactSizeIterator<Item = Span>,
    ) {
        out.extend_from_slice(&call.to_le_bytes());
        out.extend_from_slice(&u32::from(op == XferOp::Write).to_le_bytes());
        out.extend_from_slice(&(reply_to.len() as u32).to_le_bytes());
        out.extend_from_slice(reply_to);
        out.extend_from_slice(&(spans.len() as u32).to_le_bytes());
        spans.for_each(|span| out.extend_from_slice(&span.encode()));
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Request<'a>> {
        let mut reader = Reader::new("packed request", bytes);
        let call = reader.u64()?;
        let op = read_op(&mut reader)?;
        let len = reader.u32()?;
        let reply_to = reader.take(len as usize)?;
        let count = reader.u32()?;
        let count = reader.check_count(count.into(), "spans", SPAN_BYTES)?;
        let spans = reader.take(count * SPAN_BYTES)?.as_chunks().0;
        let request = Request { call, op, reply_to, spans, data: reader.rest() };
        let expected = if op == XferOp::Write { request.total_bytes() } else { 0 };
        if request.data.len() != expected {
            let len = request.data.len();
            return Err(reader.malformed(format_args!("has {len} bytes instead of {expected}")));
        }
        Ok(request)
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> + use<'a> {
        self.spans.iter().map(Span::decode)
    }

    fn total_bytes(&self) -> usize {
        self.spans().map(|span| span.len as usize).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply<'a> {
    pub call: u64,
    /// The bytes read, or `None` if the target refused: a span is in none of its regions.
    pub data: Option<&'a [u8]>,
}

impl<'a> Reply<'a> {
    /// Writes all of a reply but its data.
    pub fn encode_head(out: &mut Vec<u8>, call: u64, accepted: bool) {
        out.extend_from_slice(&call.to_le_bytes());
        out.extend_from_slice(&u64::from(accepted).to_le_bytes());
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Reply<'a>> {
        let mut reader = Reader::new("packed reply", bytes);
        let (call, accepted) = (reader.u64()?, reader.u64()? == 1);
        Ok(Reply { call, data: accepted.then_some(reader.rest()) })
    }
}
