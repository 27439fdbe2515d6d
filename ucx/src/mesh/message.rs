//! A message that has arrived, and how it waits for its reader.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::offer::Offer;

/// What a message of `len` bytes, with its header, counts for in the window and the send limit. The
/// surcharge bounds the number of small messages.
pub(super) fn cost(len: usize) -> u64 {
    (len as u64).saturating_add(1024)
}

/// A message from a peer.
#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    pub(super) sender: u64,
    pub(super) incarnation: u64,
    pub(super) follows_gap: bool,
    pub(super) header: Vec<u8>,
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

    /// Whether messages may be missing between the sender's last one and this.
    ///
    /// It is true if a send to this node's id in between did not arrive here, for whatever cause,
    /// and for the first message after a restart of a sender from which this node had a message or
    /// a header. Until it is true, this node has read a prefix of what that incarnation sent. A
    /// send that failed counts even if it was then repeated.
    ///
    /// A sender of the first release does not number its sends. Then it is true after each lost
    /// connection, and other gaps do not show.
    pub fn follows_gap(&self) -> bool {
        self.follows_gap
    }

    /// The header, which is empty if the sender gave none.
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// The bytes.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The bytes, without a copy.
    pub fn into_data(self) -> Vec<u8> {
        self.data
    }

    pub(super) fn debug(&self, name: &str, len: usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("sender", &self.sender)
            .field("incarnation", &self.incarnation)
            .field("header_len", &self.header.len())
            .field("len", &len)
            .field("follows_gap", &self.follows_gap)
            .finish()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.debug("Message", self.data.len(), f)
    }
}

/// A message in the node's queue.
pub(super) struct Unread {
    pub message: Message,
    /// The size of the data.
    pub len: usize,
    pub since: Instant,
    /// If the data is still with the sender, the way to ask for it.
    pub offer: Option<Arc<Offer>>,
}

impl Unread {
    /// The size of the header and the data.
    pub fn bytes(&self) -> usize {
        self.message.header.len().saturating_add(self.len)
    }
}
