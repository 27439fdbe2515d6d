//! What two nodes say to each other, and its bytes.
//!
//! A frame is the header of an active message: the format version, a kind, and two little-endian
//! 64-bit words. The body of [`Frame::Data`] and [`Frame::Numbered`] is a user's message.
//!
//! The first release ends a connection over an unknown kind, or an unused word that is not zero. It
//! never looks at the body of an `Ack`, so that is where a node says what more it understands.

use std::fmt;

const VERSION: u8 = 1;

/// The size of every frame.
pub const FRAME_LEN: usize = 18;

/// The body of an `Ack` of no messages, as every connection's first is. It is a little-endian set of
/// bits, of which unknown ones are ignored. Bit 0 offers to take [`Frame::Numbered`].
const ABILITIES: [u8; 8] = 1u64.to_le_bytes();

/// One unit of the protocol on a connection.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Frame {
    /// The dialler's first frame. Its own id came as the client id.
    Hello { to: u64, incarnation: u64 },
    /// The listener has chosen this connection for the pair.
    Welcome { incarnation: u64 },
    /// Asks for a `Pong` with the same nonce.
    Ping { nonce: u64 },
    /// Proves that its sender was alive after the `Ping` was sent.
    Pong { nonce: u64 },
    /// A user's message, numbered from 0 on each connection.
    Data { sequence: u64 },
    /// As `Data`, and it is the sender's send with this `number` to the receiver's id, over all
    /// connections. The user's header follows the frame.
    Numbered { sequence: u64, number: u64 },
    /// `received` messages have arrived. More may be sent while their total cost is below `credit`.
    Ack { received: u64, credit: u64 },
    /// The last frame of a connection.
    Bye(Reason),
}

/// Why a node ends a connection.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Reason {
    /// Its user asked it to.
    Leaving,
    /// It has a working connection to this very incarnation.
    AlreadyConnected,
    /// Another node with the same id holds the pair's connection.
    DuplicateId,
    /// It is not the node that was dialled.
    WrongNode { id: u64 },
    /// It could not make sense of a frame.
    Garbled,
}

/// Why some bytes are not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// They begin with this other format version.
    Version(u8),
    /// They have the wrong length or content.
    Bytes,
}

impl Frame {
    /// The frame's bytes.
    pub fn encode(self) -> [u8; FRAME_LEN] {
        let (kind, first, second) = match self {
            Frame::Hello { to, incarnation } => (1, to, incarnation),
            Frame::Welcome { incarnation } => (2, incarnation, 0),
            Frame::Ping { nonce } => (3, nonce, 0),
            Frame::Pong { nonce } => (4, nonce, 0),
            Frame::Data { sequence } => (5, sequence, 0),
            Frame::Ack { received, credit } => (6, received, credit),
            Frame::Bye(Reason::Leaving) => (7, 0, 0),
            Frame::Bye(Reason::AlreadyConnected) => (7, 1, 0),
            Frame::Bye(Reason::DuplicateId) => (7, 2, 0),
            Frame::Bye(Reason::WrongNode { id }) => (7, 3, id),
            Frame::Bye(Reason::Garbled) => (7, 4, 0),
            Frame::Numbered { sequence, number } => (8, sequence, number),
        };
        let mut bytes = [0; FRAME_LEN];
        bytes[..2].copy_from_slice(&[VERSION, kind]);
        bytes[2..10].copy_from_slice(&u64::to_le_bytes(first));
        bytes[10..].copy_from_slice(&u64::to_le_bytes(second));
        bytes
    }

    /// Accepts exactly the bytes that [`encode`](Self::encode) makes.
    pub fn decode(bytes: &[u8]) -> Result<Frame, Malformed> {
        let (kind, words) = match *bytes {
            [VERSION, kind, ref words @ ..] => (kind, words),
            [version, _, ..] => return Err(Malformed::Version(version)),
            _ => return Err(Malformed::Bytes),
        };
        let (&[first, second], []) = words.as_chunks() else { return Err(Malformed::Bytes) };
        Ok(match (kind, u64::from_le_bytes(first), u64::from_le_bytes(second)) {
            (1, to, incarnation) => Frame::Hello { to, incarnation },
            (2, incarnation, 0) => Frame::Welcome { incarnation },
            (3, nonce, 0) => Frame::Ping { nonce },
            (4, nonce, 0) => Frame::Pong { nonce },
            (5, sequence, 0) => Frame::Data { sequence },
            (6, received, credit) => Frame::Ack { received, credit },
            (7, 0, 0) => Frame::Bye(Reason::Leaving),
            (7, 1, 0) => Frame::Bye(Reason::AlreadyConnected),
            (7, 2, 0) => Frame::Bye(Reason::DuplicateId),
            (7, 3, id) => Frame::Bye(Reason::WrongNode { id }),
            (7, 4, 0) => Frame::Bye(Reason::Garbled),
            (8, sequence, number) => Frame::Numbered { sequence, number },
            _ => return Err(Malformed::Bytes),
        })
    }

    /// Splits an active message's header into its frame and the user's header.
    pub fn decode_with_header(bytes: &[u8]) -> Result<(Frame, &[u8]), Malformed> {
        let (frame, header) = bytes.split_at(bytes.len().min(FRAME_LEN));
        match Frame::decode(frame)? {
            frame if header.is_empty() || matches!(frame, Frame::Numbered { .. }) => {
                Ok((frame, header))
            }
            _ => Err(Malformed::Bytes),
        }
    }

    /// The body of a frame that carries no message.
    pub fn body(self) -> &'static [u8] {
        if matches!(self, Frame::Ack { received: 0, .. }) { &ABILITIES } else { &[] }
    }

    /// Whether this frame, with `body`, says that its sender takes [`Frame::Numbered`].
    pub fn offers_numbered(self, body: &[u8]) -> bool {
        matches!(self, Frame::Ack { .. }) && body.first().is_some_and(|bits| bits & 1 != 0)
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Malformed::Version(version) => write!(f, "mesh format {version} instead of {VERSION}"),
            Malformed::Bytes => f.write_str("bytes that are not a mesh frame"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOLDEN: [(Frame, &str); 12] = [
        (Frame::Hello { to: 0x0201, incarnation: 3 }, "010101020000000000000300000000000000"),
        (Frame::Welcome { incarnation: u64::MAX }, "0102ffffffffffffffff0000000000000000"),
        (Frame::Ping { nonce: 9 }, "010309000000000000000000000000000000"),
        (Frame::Pong { nonce: 9 }, "010409000000000000000000000000000000"),
        (Frame::Data { sequence: 7 }, "010507000000000000000000000000000000"),
        (Frame::Ack { received: 8, credit: 1 << 32 }, "010608000000000000000000000001000000"),
        (Frame::Bye(Reason::Leaving), "010700000000000000000000000000000000"),
        (Frame::Bye(Reason::AlreadyConnected), "010701000000000000000000000000000000"),
        (Frame::Bye(Reason::DuplicateId), "010702000000000000000000000000000000"),
        (Frame::Bye(Reason::WrongNode { id: 5 }), "010703000000000000000500000000000000"),
        (Frame::Bye(Reason::Garbled), "010704000000000000000000000000000000"),
        (Frame::Numbered { sequence: 7, number: 0x0109 }, "010807000000000000000901000000000000"),
    ];

    #[test]
    fn the_first_ack_offers_numbered_frames_in_its_body() {
        let first = Frame::Ack { received: 0, credit: 9 };
        assert_eq!(first.body(), [1, 0, 0, 0, 0, 0, 0, 0]);
        assert!(first.offers_numbered(first.body()) && first.offers_numbered(&[0xff; 16]));
        assert!(!first.offers_numbered(&[]) && !first.offers_numbered(&[0xfe; 8]));
        assert!(GOLDEN.iter().all(|(frame, _)| frame.body().is_empty()));
    }

    #[test]
    fn only_a_numbered_frame_has_a_header_after_it() {
        for (frame, _) in GOLDEN {
            assert_eq!(Frame::decode_with_header(&frame.encode()), Ok((frame, &[][..])));
            let expected = match frame {
                Frame::Numbered { .. } => Ok((frame, &b"key"[..])),
                _ => Err(Malformed::Bytes),
            };
            assert_eq!(
                Frame::decode_with_header(&[&frame.encode()[..], b"key"].concat()),
                expected
            );
        }
    }

    #[test]
    fn frames_keep_their_bytes() {
        for (frame, golden) in GOLDEN {
            assert_eq!(frame.encode().map(|byte| format!("{byte:02x}")).concat(), golden);
            assert_eq!(Frame::decode(&frame.encode()), Ok(frame));
        }
    }

    #[test]
    fn altered_bytes_are_refused_or_are_exactly_another_frame() {
        for (frame, _) in GOLDEN {
            let bytes = frame.encode();
            for len in (0..2 * FRAME_LEN).filter(|&len| len != FRAME_LEN) {
                assert_eq!(Frame::decode(&bytes.repeat(2)[..len]), Err(Malformed::Bytes));
            }
            for bit in 0..8 * FRAME_LEN {
                let mut altered = bytes;
                altered[bit / 8] ^= 1 << (bit % 8);
                match Frame::decode(&altered) {
                    Ok(other) => assert_eq!(other.encode(), altered),
                    Err(error) => assert_eq!(error == Malformed::Version(altered[0]), bit < 8),
                }
            }
        }
    }
}
