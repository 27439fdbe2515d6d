//! The messages of packed transfers that involve a GPU, for agents whose summary offers them.
//!
//! They are large, so that one launch of the kernel serves many blocks. The heads below are the
//! active messages' headers, so the data can go by rendezvous straight into pinned memory, aligned.
//! A request's data is a write's bytes and then the spans; a reply's is a read's bytes.

use super::field::Reader;
use super::packed::SPAN_BYTES;
use crate::descriptor::XferOp;
use crate::error::Result;

/// The most bytes of blocks in one message.
pub const MAX_DATA_BYTES: usize = 8 << 20;
pub const MAX_SPANS: usize = 8192;
pub const MAX_MESSAGE_BYTES: usize = MAX_DATA_BYTES + MAX_SPANS * SPAN_BYTES;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHead<'a> {
    pub call: u64,
    pub op: XferOp,
    pub spans: u32,
    pub reply_to: &'a [u8],
}

impl<'a> RequestHead<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let numbers = [u32::from(self.op == XferOp::Write), self.spans].map(u32::to_le_bytes);
        [&self.call.to_le_bytes(), numbers.as_flattened(), self.reply_to].concat()
    }

    pub fn decode(bytes: &'a [u8]) -> Result<RequestHead<'a>> {
        let mut reader = Reader::new("bulk request", bytes);
        let (call, op) = (reader.u64()?, super::packed::read_op(&mut reader)?);
        Ok(RequestHead { call, op, spans: reader.u32()?, reply_to: reader.rest() })
    }
}

/// What a target made of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A span is in none of its regions, or may not be written.
    Refused = 0,
    Done = 1,
    /// Its GPU cannot gather or scatter, so the transfer needs another path.
    Unable = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplyHead {
    pub call: u64,
    pub verdict: Verdict,
}

impl ReplyHead {
    pub fn encode(&self) -> Vec<u8> {
        [self.call, self.verdict as u64].map(u64::to_le_bytes).concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<ReplyHead> {
        let mut reader = Reader::new("bulk reply", bytes);
        let call = reader.u64()?;
        let verdict = match reader.u64()? {
            0 => Verdict::Refused,
            1 => Verdict::Done,
            _ => Verdict::Unable,
        };
        Ok(ReplyHead { call, verdict })
    }
}
