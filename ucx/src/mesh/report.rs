//! A snapshot as counters and gauges of the `metrics` crate.

use std::time::Duration;

use metrics::{Label, counter, gauge};

use super::{MeshStats, PeerStats, WaitingFor};

impl MeshStats {
    /// Sets counters and gauges named `ucx_mesh_*` in the installed `metrics` recorder, with the
    /// label `mesh` = `name`, and for a peer's figures `peer` = its id.
    ///
    /// Counters are set to their absolute values, so call this as often as you like.
    pub fn report_metrics(&self, name: &str) {
        let mesh = Label::new("mesh", name.to_owned());
        counter!("ucx_mesh_dials_total", vec![mesh.clone()]).absolute(self.dials);
        gauge!("ucx_mesh_window_bytes", vec![mesh.clone()]).set(self.window as f64);
        gauge!("ucx_mesh_send_limit_bytes", vec![mesh.clone()]).set(self.send_limit as f64);
        for peer in &self.peers {
            let labels = vec![mesh.clone(), Label::new("peer", peer.id.to_string())];
            for (name, value) in counters(peer) {
                counter!(name, labels.clone()).absolute(value);
            }
            for (name, value) in gauges(peer) {
                gauge!(name, labels.clone()).set(value);
            }
        }
    }
}

fn counters(peer: &PeerStats) -> impl IntoIterator<Item = (&'static str, u64)> {
    [
        ("ucx_mesh_sent_messages_total", peer.messages_sent),
        ("ucx_mesh_sent_bytes_total", peer.bytes_sent),
        ("ucx_mesh_received_messages_total", peer.messages_received),
        ("ucx_mesh_received_bytes_total", peer.bytes_received),
        ("ucx_mesh_received_in_place_messages_total", peer.messages_received_in_place),
        ("ucx_mesh_failed_sends_total", peer.failed_sends),
        ("ucx_mesh_losses_total", peer.losses),
        ("ucx_mesh_gaps_total", peer.gaps),
    ]
}

fn gauges(peer: &PeerStats) -> impl IntoIterator<Item = (&'static str, f64)> {
    let seconds = |age: Option<Duration>| age.unwrap_or_default().as_secs_f64();
    let waits_for = |what| f64::from(peer.waiting_for == Some(what));
    [
        ("ucx_mesh_connected", f64::from(peer.is_connected)),
        ("ucx_mesh_unfinished_sends", peer.unfinished_sends as f64),
        ("ucx_mesh_unfinished_bytes", peer.unfinished_bytes as f64),
        ("ucx_mesh_oldest_unfinished_seconds", seconds(peer.oldest_unfinished)),
        ("ucx_mesh_waiting_for_connection", waits_for(WaitingFor::Connection)),
        ("ucx_mesh_waiting_for_credit", waits_for(WaitingFor::Credit)),
        ("ucx_mesh_waiting_for_acknowledgement", waits_for(WaitingFor::Acknowledgement)),
        ("ucx_mesh_credit_bytes", peer.credit as f64),
        ("ucx_mesh_unanswered_heartbeats", peer.unanswered_heartbeats as f64),
        ("ucx_mesh_unread_messages", peer.unread_messages as f64),
        ("ucx_mesh_unread_bytes", peer.unread_bytes as f64),
        ("ucx_mesh_window_used_bytes", peer.window_used as f64),
        ("ucx_mesh_oldest_unread_seconds", seconds(peer.oldest_unread)),
    ]
}
