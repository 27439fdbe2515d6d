//! A snapshot as a few lines of text. Paths and queues that are unused are left out.

use std::fmt::{self, Display, Formatter};

use super::{AgentStats, NotificationStats, PathStats, PeerStats, PendingStats, RegionStats};

impl Display for AgentStats {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "agent {:?}", self.name)?;
        writeln!(f, "  host memory: {}", regions(&self.host_memory))?;
        if self.gpu_memory.regions > 0 {
            writeln!(f, "  GPU memory: {}", regions(&self.gpu_memory))?;
        }
        for path in self.paths.iter().filter(|path| path.finished + path.failed > 0) {
            write_path(f, path)?;
        }
        writeln!(f, "  pending: {}", transfers(&self.pending))?;
        if self.unsettled.transfers > 0 {
            writeln!(f, "  unsettled: {}", transfers(&self.unsettled))?;
        }
        write_notifications(f, &self.notifications)?;
        for peer in &self.peers {
            write_peer(f, peer)?;
        }
        write!(f, "  errors: {}", self.errors)?;
        self.last_error.iter().try_for_each(|error| write!(f, "; the last: {error}"))
    }
}

fn write_path(f: &mut Formatter, stats: &PathStats) -> fmt::Result {
    let PathStats { path, finished, failed, bytes, last_fallback } = stats;
    write!(f, "  path {path:?}: {finished} finished ({}), {failed} failed", size(*bytes))?;
    if let Some(fallback) = last_fallback {
        write!(f, "; last fallback: {fallback:?}")?;
    }
    writeln!(f)
}

fn write_notifications(f: &mut Formatter, stats: &NotificationStats) -> fmt::Result {
    let NotificationStats { sent, received, discarded, unread, .. } = stats;
    let (used, limit) = (size(stats.unread_bytes), size(stats.unread_limit));
    write!(f, "  notifications: {sent} sent, {received} received, {discarded} discarded, ")?;
    writeln!(f, "{unread} unread ({used} of {limit})")
}

fn write_peer(f: &mut Formatter, peer: &PeerStats) -> fmt::Result {
    write!(f, "  peer {:?}: ", peer.name)?;
    if let Some(error) = &peer.error {
        write!(f, "gone ({error})")?;
    } else {
        // Several lanes can have the same transport.
        let mut names = Vec::from_iter(peer.transports.iter().map(ToString::to_string));
        names.sort();
        names.dedup();
        write!(f, "alive over {}; {}", names.join(", "), regions(&peer.memory))?;
    }
    for (label, stats) in [("pending", &peer.pending), ("unsettled", &peer.unsettled)] {
        if stats.transfers > 0 {
            write!(f, "; {label}: {}", transfers(stats))?;
        }
    }
    if peer.unsent_notification_bytes > 0 {
        write!(f, "; unsent notifications: {}", size(peer.unsent_notification_bytes))?;
    }
    writeln!(f)
}

fn regions(stats: &RegionStats) -> String {
    format!("{} ({})", count(stats.regions, "region"), size(stats.bytes))
}

fn transfers(stats: &PendingStats) -> String {
    let Some(oldest) = stats.oldest else { return "none".into() };
    let (transfers, bytes) = (count(stats.transfers, "transfer"), size(stats.bytes));
    format!("{transfers} ({bytes}), the oldest for {oldest:.1?}")
}

fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn size(bytes: u64) -> String {
    let units = [("TiB", 1u64 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|&(_, unit)| bytes >= unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}
