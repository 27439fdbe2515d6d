//! Snapshots as text for people. What is zero is left out.

use std::fmt::{self, Display, Formatter};

use super::{Count, EndpointStats, InboxStats, Pending, Traffic, Waiting, WorkerStats};
use crate::error::Error;

impl Traffic {
    /// Each field, with its name.
    pub(super) fn fields(&self) -> [(&'static str, Count); 9] {
        [
            ("tag_sends", self.tag_sends),
            ("tag_receives", self.tag_receives),
            ("am_sends", self.am_sends),
            ("am_receives", self.am_receives),
            ("stream_sends", self.stream_sends),
            ("stream_receives", self.stream_receives),
            ("puts", self.puts),
            ("gets", self.gets),
            ("atomics", self.atomics),
        ]
    }
}

impl Pending {
    /// Each field, with its name.
    pub(super) fn fields(&self) -> [(&'static str, Waiting); 4] {
        [
            ("sends", self.sends),
            ("receives", self.receives),
            ("rma", self.rma),
            ("pings", self.pings),
        ]
    }
}

/// Writes the fields that differ from their default.
fn list<T: Display + Default + PartialEq>(
    f: &mut Formatter<'_>,
    fields: &[(&str, T)],
) -> fmt::Result {
    let shown = fields.iter().filter(|(_, value)| *value != T::default());
    let parts = Vec::from_iter(shown.map(|(name, value)| format!("{name} {value}")));
    f.write_str(&if parts.is_empty() { "none".to_owned() } else { parts.join(", ") })
}

fn failures(f: &mut Formatter<'_>, what: &str, count: u64, last: &Option<Error>) -> fmt::Result {
    last.iter().try_for_each(|error| write!(f, "\n  {what}: {count}; the last: {error}"))
}

impl Display for Count {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} B)", self.operations, self.bytes)
    }
}

impl Display for Waiting {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({} B, the oldest for {:.2} s)",
            self.count,
            self.bytes,
            self.oldest.as_secs_f64()
        )
    }
}

impl Display for Traffic {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        list(f, &self.fields())
    }
}

impl Display for Pending {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        list(f, &self.fields())
    }
}

impl Display for WorkerStats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "worker\n  traffic: {}\n  pending: {}", self.traffic, self.pending)?;
        if let Some(message) = self.unreceived_tag {
            write!(
                f,
                "\n  no receive has taken a message of {} B with tag {}",
                message.len, message.tag
            )?;
        }
        if self.is_held_back {
            write!(f, "\n  held back by an inbox that is over half full")?;
        }
        failures(f, "failed operations", self.failed_operations, &self.last_error)?;
        failures(f, "lost endpoints", self.lost_endpoints, &self.last_loss)?;
        self.endpoints.iter().try_for_each(|endpoint| write!(f, "\n{endpoint}"))?;
        self.inboxes.iter().try_for_each(|inbox| write!(f, "\n{inbox}"))
    }
}

impl Display for EndpointStats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "endpoint to {}\n  traffic: {}\n  pending: {}",
            self.peer, self.traffic, self.pending
        )?;
        if self.unflushed_writes > 0 {
            write!(f, "\n  unflushed writes: {}", self.unflushed_writes)?;
        }
        if self.stream_unread > 0 {
            write!(f, "\n  unread on its stream: {} B", self.stream_unread)?;
        }
        if let Some(credit) = self.stream_credit {
            write!(f, "\n  credit on its stream: {credit} B")?;
        }
        failures(f, "failed operations", self.failed_operations, &self.last_error)?;
        self.error.iter().try_for_each(|error| write!(f, "\n  ended: {error}"))
    }
}

impl Display for InboxStats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let InboxStats { id, received, unread, fill, limit, discarded } = self;
        write!(
            f,
            "inbox {id}: received {received}, unread {unread}, filled {fill} of {limit} B, discarded {discarded}"
        )
    }
}
