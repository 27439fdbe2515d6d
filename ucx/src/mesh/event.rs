//! What a node hands to its user.

use std::fmt;
use std::net::SocketAddr;

use crate::Error;

/// What a message of `len` bytes counts for in the window and the send limit. The surcharge bounds
/// the number of small messages.
pub(super) fn cost(len: usize) -> u64 {
    len as u64 + 1024
}

/// A message from a peer.
#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    pub(super) sender: u64,
    pub(super) incarnation: u64,
    pub(super) data: Vec<u8>,
}

impl Message {
    /// The id of the node that sent it.
    pub fn sender(&self) -> u64 {
        self.sender
    }

    /// That node's [incarnation](super::Mesh::incarnation).
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// The bytes.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The bytes, without a copy.
    pub fn into_data(self) -> Vec<u8> {
        self.data
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("sender", &self.sender)
            .field("incarnation", &self.incarnation)
            .field("len", &self.data.len())
            .finish()
    }
}

/// A change in a node's connections. For each peer, `Connected` and `Lost` alternate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Both nodes have agreed on their connection.
    #[non_exhaustive]
    Connected {
        /// The other node's id.
        peer: u64,
        /// It differs from the last one if the peer has restarted.
        incarnation: u64,
    },
    /// A connection has ended.
    #[non_exhaustive]
    Lost {
        /// The other node's id.
        peer: u64,
        /// As in the `Connected` before.
        incarnation: u64,
        /// Why. Its kind is [`Closed`](crate::ErrorKind::Closed) if either side chose to.
        error: Error,
    },
    /// An attempt to connect has failed. It is repeated, after a pause, while anything waits for it.
    #[non_exhaustive]
    DialFailed {
        /// The other node's id.
        peer: u64,
        /// Why.
        error: Error,
    },
    /// A caller was turned away: it has no client id, has the id of another live node, wanted
    /// another node, or speaks another protocol.
    #[non_exhaustive]
    Rejected {
        /// Where it called from.
        address: SocketAddr,
        /// Why.
        error: Error,
    },
    /// Events were discarded here, because they were not read.
    #[non_exhaustive]
    Missed {
        /// How many.
        count: u64,
    },
}
