//! The bytes of a control message.
//!
//! The header's first byte is the kind. Unknown kinds and trailing bytes are ignored.
//!
//! | Kind | Rest of the header |
//! |---|---|
//! | 1, hello | The sender's origin, and then perhaps its segment sizes |
//! | 2, goodbye | |
//! | 3, end of stream | |
//! | 4, checkpoint | |
//! | 5, ping | |

use crate::process::origin::Origin;
use crate::workarounds::segment_sizes::SegmentSizes;

const ORIGIN_END: usize = 1 + Origin::ENCODED_LEN;
const MAX_LEN: usize = ORIGIN_END + SegmentSizes::ENCODED_LEN;

/// What one endpoint of this crate tells another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Header {
    /// I am this crate.
    Hello(Origin, Option<SegmentSizes>),
    /// I am closing gracefully.
    Goodbye,
    /// I will write no more.
    EndOfStream,
    /// Answer once your reader has come this far.
    Checkpoint,
    /// Answer at once. That is what a peer does with a kind that it does not know, too.
    Ping,
}

impl Header {
    /// Writes the header into `space`, and returns the part that it fills.
    pub(crate) fn encode(self, space: &mut [u8; MAX_LEN]) -> &[u8] {
        let (kind, len) = match self {
            Header::Hello(origin, sizes) => {
                let sizes = sizes.map(SegmentSizes::encode).unwrap_or_default();
                space[1..ORIGIN_END].copy_from_slice(&origin.encode());
                space[ORIGIN_END..][..sizes.len()].copy_from_slice(&sizes);
                (1, ORIGIN_END + sizes.len())
            }
            Header::Goodbye => (2, 1),
            Header::EndOfStream => (3, 1),
            Header::Checkpoint => (4, 1),
            Header::Ping => (5, 1),
        };
        space[0] = kind;
        &space[..len]
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Header> {
        match bytes.split_first()? {
            (1, rest) => {
                let (origin, rest) = rest.split_first_chunk()?;
                Some(Header::Hello(Origin::decode(*origin), SegmentSizes::decode(rest)))
            }
            (2, _) => Some(Header::Goodbye),
            (3, _) => Some(Header::EndOfStream),
            (4, _) => Some(Header::Checkpoint),
            (5, _) => Some(Header::Ping),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endpoint::control::{ANONYMOUS_CLIENT, ID};

    #[test]
    fn control_messages_keep_their_bytes() {
        let origin = Origin::decode(*b"hostpidn\x39\x30\0\0context!");
        assert_eq!(origin.pid(), 12345);
        for (header, golden) in [
            (Header::Hello(origin, None), &b"\x01hostpidn\x39\x30\0\0context!"[..]),
            (Header::Goodbye, &[2]),
            (Header::EndOfStream, &[3]),
            (Header::Checkpoint, &[4]),
            (Header::Ping, &[5]),
        ] {
            assert_eq!(header.encode(&mut Default::default()), golden);
            assert_eq!(Header::decode(golden), Some(header));
            assert_eq!(Header::decode(&[golden, b"a later field"].concat()), Some(header));
            assert_eq!(Header::decode(&golden[..golden.len() - 1]), None);
        }
        let sizes = SegmentSizes::new(|name| (name == "MM_SEG_SIZE").then_some(32768));
        let (hello, golden) = (
            Header::Hello(origin, Some(sizes)),
            b"\x01hostpidn\x39\x30\0\0context!sz\0\0\x01\0\xa3\x8b\xcb\x9e",
        );
        assert_eq!(
            (hello.encode(&mut Default::default()), Header::decode(golden)),
            (&golden[..], Some(hello))
        );
        assert_eq!(Header::decode(&[6]), None);
        assert_eq!((ID, ANONYMOUS_CLIENT), (65535, 0x7563_782d_7275_7374));
    }
}
