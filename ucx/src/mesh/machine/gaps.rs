//! Noticing that messages from a peer are missing.
//!
//! A sender numbers its calls to send to one peer from 0, whether they succeed or not, and across
//! connections. So however a send fails, its number is missing at the reader.

/// What a node remembers of the messages that one peer has sent it. It outlasts their connections.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Continuity {
    /// The incarnation that sent the last message, or else the first header that the reader saw.
    incarnation: Option<u64>,
    next_number: u64,
    /// Whether a connection has ended since the last message.
    was_interrupted: bool,
}

impl Continuity {
    /// Whether anything may be missing between the last message and this one. A node of the first
    /// release sends no `number`, so only its lost connections show.
    pub fn is_gap_before(&self, incarnation: u64, number: Option<u64>) -> bool {
        // Nobody knows what an earlier incarnation had still to send.
        let has_restarted = self.incarnation.is_some_and(|earlier| earlier != incarnation);
        has_restarted || number.map_or(self.was_interrupted, |number| number != self.next_number)
    }

    /// Records a delivered message, and says whether there was a gap before it.
    pub fn advance(&mut self, incarnation: u64, number: Option<u64>) -> bool {
        let is_gap = self.is_gap_before(incarnation, number);
        let next_number = number.map_or(0, |number| number.wrapping_add(1));
        *self = Continuity { incarnation: Some(incarnation), next_number, was_interrupted: false };
        is_gap
    }

    /// Records that the reader has seen the header of a message whose data may never come.
    pub fn note_header(&mut self, incarnation: u64) {
        self.incarnation.get_or_insert(incarnation);
    }

    /// Records the end of a connection.
    pub fn interrupt(&mut self) {
        self.was_interrupted = true;
    }
}
