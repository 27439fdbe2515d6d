//! The bytes of a control message.
//!
//! The header's first byte is the kind. Unknown kinds and trailing bytes are ignored.
//!
//! | Kind | Rest of the header |
//! |---|---|
//! | 1, hello | The sender's origin |
//! | 2, goodbye | |
//! | 3, end of stream | |
//! | 4, checkpoint | |

use crate::process::origin::Origin;

const MAX_LEN: usize = 1 + Origin::ENCODED_LEN;

/// What one endpoint of this crate tells another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Header {
    /// I am this crate.
    Hello(Origin),
    /// I am closing gracefully.
    Goodbye,
    /// I will write no more.
    EndOfStream,
    /// Answer once your reader has come this far.
    Checkpoint,
}

impl Header {
    /// Writes the header into `space`, and returns the part that it fills.
    pub(crate) fn encode(self, space: &mut [u8; MAX_LEN]) -> &[u8] {
        let (kind, len) = match self {
            Header::Hello(origin) => {
                space[1..].copy_from_slice(&origin.encode());
                (1, MAX_LEN)
            }
            Header::Goodbye => (2, 1),
            Header::EndOfStream => (3, 1),
            Header::Checkpoint => (4, 1),
        };
        space[0] = kind;
        &space[..len]
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Header> {
        match bytes.split_first()? {
            (1, rest) => Some(Header::Hello(Origin::decode(*rest.first_chunk()?))),
            (2, _) => Some(Header::Goodbye),
            (3, _) => Some(Header::EndOfStream),
            (4, _) => Some(Header::Checkpoint),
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
            (Header::Hello(origin), &b"\x01hostpidn\x39\x30\0\0context!"[..]),
            (Header::Goodbye, &[2]),
            (Header::EndOfStream, &[3]),
            (Header::Checkpoint, &[4]),
        ] {
            assert_eq!(header.encode(&mut Default::default()), golden);
            assert_eq!(Header::decode(golden), Some(header));
            assert_eq!(Header::decode(&[golden, b"a later field"].concat()), Some(header));
            assert_eq!(Header::decode(&golden[..golden.len() - 1]), None);
        }
        assert_eq!(Header::decode(&[5]), None);
        assert_eq!((ID, ANONYMOUS_CLIENT), (65535, 0x7563_782d_7275_7374));
    }
}
