//! A snapshot of a node's traffic, and its text.

use std::fmt;
use std::time::Duration;

use crate::Error;

/// What a node has done and is waiting for; see [`Mesh::stats`](super::Mesh::stats).
///
/// `Display` gives a table with a row for each peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MeshStats {
    /// The node's id.
    pub id: u64,
    /// Its [window](super::MeshBuilder::window) for each peer.
    pub window: u64,
    /// Its [send limit](super::MeshBuilder::send_limit) for each peer.
    pub send_limit: u64,
    /// How many times it has dialled.
    pub dials: u64,
    /// Its peers by ascending id, and itself if it has sent to itself. Of those that have no
    /// address and no connection, the latest 1,024 are kept.
    pub peers: Vec<PeerStats>,
}

/// A node's traffic with one peer id, over all connections and incarnations. Bytes include headers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PeerStats {
    /// The peer's id.
    pub id: u64,
    /// Whether the two have agreed on a connection.
    pub is_connected: bool,
    /// The sends that have succeeded.
    pub messages_sent: u64,
    /// Their bytes.
    pub bytes_sent: u64,
    /// The messages that have arrived, read or not.
    pub messages_received: u64,
    /// Their bytes.
    pub bytes_received: u64,
    /// Those of them whose data went straight into the reader's buffers, with no copy by the node.
    pub messages_received_in_place: u64,
    /// The sends that have not ended.
    pub unfinished_sends: u64,
    /// Their bytes.
    pub unfinished_bytes: u64,
    /// The age of the oldest of them.
    pub oldest_unfinished: Option<Duration>,
    /// What that one waits for, and so the others.
    pub waiting_for: Option<WaitingFor>,
    /// How much more the peer's window lets this node send, counted as for the window.
    pub credit: u64,
    /// The heartbeats in a row that the peer has not answered. A peer that only reads late answers
    /// them. This rises from three fifths of the [silence timeout](super::MeshBuilder::silence_timeout).
    pub unanswered_heartbeats: u64,
    /// The messages that wait here to be read.
    pub unread_messages: u64,
    /// Their bytes.
    pub unread_bytes: u64,
    /// What they count for against the [window](MeshStats::window). At or above it, the peer's
    /// sends wait.
    pub window_used: u64,
    /// How long the oldest of them has waited.
    pub oldest_unread: Option<Duration>,
    /// The sends that have failed, for any cause.
    pub failed_sends: u64,
    /// The connections that have ended, also those that either side ended on purpose.
    pub losses: u64,
    /// The messages that [followed a gap](super::Message::follows_gap).
    pub gaps: u64,
    /// Why a send, a dial or a connection last failed or ended.
    pub last_error: Option<Error>,
}

/// What a send waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitingFor {
    /// There is no connection. [`last_error`](PeerStats::last_error) says why a dial failed.
    Connection,
    /// The peer's window is full: its program has not read the earlier messages.
    Credit,
    /// The message is on its way. If this lasts, the peer is stopped, cut off or not being driven.
    Acknowledgement,
}

impl MeshStats {
    /// The figures for one peer.
    pub fn peer(&self, id: u64) -> Option<&PeerStats> {
        self.peers.iter().find(|peer| peer.id == id)
    }
}

impl fmt::Display for WaitingFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            WaitingFor::Connection => "connection",
            WaitingFor::Credit => "credit",
            WaitingFor::Acknowledgement => "acknowledgement",
        })
    }
}

const HEADINGS: [&str; 11] = [
    "peer",
    "state",
    "sent",
    "received",
    "unfinished",
    "waiting for",
    "credit",
    "unread",
    "failed",
    "losses",
    "gaps",
];

impl fmt::Display for MeshStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (window, limit) = (size(self.window), size(self.send_limit));
        write!(f, "node {}: window {window}, send limit {limit}, dials {}", self.id, self.dials)?;
        let mut rows = vec![HEADINGS.map(str::to_owned)];
        rows.extend(self.peers.iter().map(PeerStats::row));
        let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for row in &rows {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            write!(f, "\n{}", cells.collect::<String>().trim_end())?;
        }
        for peer in &self.peers {
            if let Some(error) = &peer.last_error {
                write!(f, "\nlast error with {}: {error}", peer.id)?;
            }
        }
        Ok(())
    }
}

impl PeerStats {
    fn row(&self) -> [String; HEADINGS.len()] {
        let state = match (self.is_connected, self.unanswered_heartbeats) {
            (false, _) => "unconnected",
            (true, 0) => "connected",
            (true, _) => "silent",
        };
        [
            self.id.to_string(),
            state.to_owned(),
            amount(self.messages_sent, self.bytes_sent, None),
            amount(self.messages_received, self.bytes_received, None),
            amount(self.unfinished_sends, self.unfinished_bytes, self.oldest_unfinished),
            self.waiting_for.map_or("-".to_owned(), |what| what.to_string()),
            size(self.credit),
            amount(self.unread_messages, self.unread_bytes, self.oldest_unread),
            self.failed_sends.to_string(),
            self.losses.to_string(),
            self.gaps.to_string(),
        ]
    }
}

fn amount(messages: u64, bytes: u64, oldest: Option<Duration>) -> String {
    match oldest {
        _ if messages == 0 => "0".to_owned(),
        None => format!("{messages} ({})", size(bytes)),
        Some(age) => format!("{messages} ({}, oldest {age:.1?})", size(bytes)),
    }
}

fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|&(unit, _)| bytes >= unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}
