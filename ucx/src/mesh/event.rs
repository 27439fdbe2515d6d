//! What a node reports about its connections.

use std::net::SocketAddr;

use crate::Error;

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
