//! What doorbells carry. Each signal may arrive twice or out of order, and does no harm then.

use crate::{Address, Note};

/// The version of notes, addresses and rings. Peers that differ in it cannot reach each other.
pub const FORMAT: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Look at your rings and credits.
    Wake,
    /// From a sender: make me a ring, and write credits to `segment`.
    Open,
    /// From a receiver: your ring is `segment`.
    Accept,
    /// From a sender: read what is left, and free the ring.
    Close,
    /// From a receiver: there is no ring for you.
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    pub kind: Kind,
    /// The other end: where the signal goes, or where it came from.
    pub peer: Address,
    /// The sender's number for the connection.
    pub connection: u64,
    pub segment: u64,
}

impl Signal {
    pub fn new(kind: Kind, peer: Address, connection: u64) -> Signal {
        Signal { kind, peer, connection, segment: 0 }
    }

    pub fn encode(&self, from: &Address) -> Note {
        let mut note = [0; size_of::<Note>()];
        note[..2].copy_from_slice(&[FORMAT, self.kind as u8]);
        note[8..16].copy_from_slice(&self.connection.to_le_bytes());
        note[16..24].copy_from_slice(&self.segment.to_le_bytes());
        note[24..].copy_from_slice(from);
        note
    }

    pub fn decode(note: &Note) -> Option<Signal> {
        let kinds = [Kind::Wake, Kind::Open, Kind::Accept, Kind::Close, Kind::Reset];
        Some(Signal {
            kind: kinds.into_iter().find(|&kind| note[..2] == [FORMAT, kind as u8])?,
            connection: u64::from_le_bytes(*note[8..].first_chunk()?),
            segment: u64::from_le_bytes(*note[16..].first_chunk()?),
            peer: *note.last_chunk()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_keeps_its_bytes_and_refuses_other_formats() {
        let signal = Signal { kind: Kind::Accept, peer: [7; 16], connection: 0x0102, segment: 9 };
        let mut note = signal.encode(&[7; 16]);
        let head = [1, 2, 0, 0, 0, 0, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(note[..], [&head[..], &[7; 16]].concat());
        assert_eq!(Signal::decode(&note), Some(signal));
        note[1] = 5;
        assert_eq!(Signal::decode(&note), None);
        note[..2].copy_from_slice(&[FORMAT + 1, 2]);
        assert_eq!(Signal::decode(&note), None);
    }
}
