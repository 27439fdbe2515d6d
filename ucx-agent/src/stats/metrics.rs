//! Reports a snapshot through the `metrics` crate.

use ::metrics::Label;

use super::AgentStats;

impl AgentStats {
    /// Sets counters and gauges in the installed `metrics` recorder, each with the label `agent` =
    /// `name`. Call it with a fresh snapshot as often as they are collected.
    ///
    /// | Name, after `ucx_agent_` | Kind | Further label |
    /// |---|---|---|
    /// | `transfers_finished_total`, `transfers_failed_total`, `transfer_bytes_total` | Counter | `path`: `direct`, `packed`, `rma`, `cma`, `kernel` or `staged` |
    /// | `notifications_sent_total`, `notifications_received_total`, `notifications_discarded_total`, `errors_total` | Counter | |
    /// | `registered_regions`, `registered_bytes` | Gauge | `memory`: `host` or `gpu` |
    /// | `pending_transfers`, `pending_bytes`, `pending_oldest_seconds`, and the same three for `unsettled` | Gauge | |
    /// | `notifications_unread`, `notifications_unread_bytes`, `notifications_unread_limit_bytes`, `notifications_unsent_bytes` | Gauge | |
    /// | `peers`: those that are alive | Gauge | |
    ///
    /// No label names a peer, since a recorder would keep the series of every peer that ever came.
    pub fn report_metrics(&self, name: &str) {
        let agent = Label::new("agent", name.to_owned());
        for stats in &self.paths {
            let path = Label::new("path", format!("{:?}", stats.path).to_lowercase());
            let by_path = Labelled(vec![agent.clone(), path]);
            by_path.counter("transfers_finished_total", stats.finished);
            by_path.counter("transfers_failed_total", stats.failed);
            by_path.counter("transfer_bytes_total", stats.bytes);
        }
        for (memory, stats) in [("host", &self.host_memory), ("gpu", &self.gpu_memory)] {
            let by_memory = Labelled(vec![agent.clone(), Label::new("memory", memory)]);
            by_memory.gauge("registered_regions", stats.regions as f64);
            by_memory.gauge("registered_bytes", stats.bytes as f64);
        }
        let overall = Labelled(vec![agent]);
        for (state, stats) in [("pending", &self.pending), ("unsettled", &self.unsettled)] {
            let oldest = stats.oldest.unwrap_or_default().as_secs_f64();
            overall.gauge(&format!("{state}_transfers"), stats.transfers as f64);
            overall.gauge(&format!("{state}_bytes"), stats.bytes as f64);
            overall.gauge(&format!("{state}_oldest_seconds"), oldest);
        }
        let notifications = &self.notifications;
        let unsent: u64 = self.peers.iter().map(|peer| peer.unsent_notification_bytes).sum();
        overall.counter("notifications_sent_total", notifications.sent);
        overall.counter("notifications_received_total", notifications.received);
        overall.counter("notifications_discarded_total", notifications.discarded);
        overall.gauge("notifications_unread", notifications.unread as f64);
        overall.gauge("notifications_unread_bytes", notifications.unread_bytes as f64);
        overall.gauge("notifications_unread_limit_bytes", notifications.unread_limit as f64);
        overall.gauge("notifications_unsent_bytes", unsent as f64);
        let alive = self.peers.iter().filter(|peer| peer.error.is_none());
        overall.gauge("peers", alive.count() as f64);
        overall.counter("errors_total", self.errors);
    }
}

/// Sets metrics that share these labels.
struct Labelled(Vec<Label>);

impl Labelled {
    fn counter(&self, name: &str, value: u64) {
        ::metrics::counter!(format!("ucx_agent_{name}"), self.0.clone()).absolute(value);
    }

    fn gauge(&self, name: &str, value: f64) {
        ::metrics::gauge!(format!("ucx_agent_{name}"), self.0.clone()).set(value);
    }
}
