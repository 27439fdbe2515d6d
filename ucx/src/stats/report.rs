//! A snapshot as counters and gauges of the `metrics` crate.

use metrics::{Label, counter, gauge};

use super::WorkerStats;

impl WorkerStats {
    /// Sets counters and gauges named `ucx_*` in the installed `metrics` recorder, with the label
    /// `worker` = `name`. Endpoints come and go, so they get no series of their own.
    ///
    /// Counters are set to their absolute values, so call this as often as you like.
    pub fn report_metrics(&self, name: &str) {
        let worker = || vec![Label::new("worker", name.to_owned())];
        let with = |key: &'static str, value: &str| {
            [worker(), vec![Label::new(key, value.to_owned())]].concat()
        };
        for (kind, count) in self.traffic.fields() {
            counter!("ucx_operations_total", with("kind", kind)).absolute(count.operations);
            counter!("ucx_bytes_total", with("kind", kind)).absolute(count.bytes);
        }
        for (kind, waiting) in self.pending.fields() {
            gauge!("ucx_pending_operations", with("kind", kind)).set(waiting.count as f64);
            gauge!("ucx_pending_bytes", with("kind", kind)).set(waiting.bytes as f64);
            gauge!("ucx_pending_oldest_seconds", with("kind", kind)).set(waiting.oldest);
        }
        counter!("ucx_failed_operations_total", worker()).absolute(self.failed_operations);
        counter!("ucx_lost_endpoints_total", worker()).absolute(self.lost_endpoints);

        let stream_unread: u64 = self.endpoints.iter().map(|endpoint| endpoint.stream_unread).sum();
        let without_credit =
            self.endpoints.iter().filter(|endpoint| endpoint.stream_credit == Some(0));
        gauge!("ucx_endpoints", worker()).set(self.endpoints.len() as f64);
        gauge!("ucx_stream_unread_bytes", worker()).set(stream_unread as f64);
        gauge!("ucx_streams_without_credit", worker()).set(without_credit.count() as f64);
        gauge!("ucx_has_unreceived_tag", worker()).set(f64::from(self.unreceived_tag.is_some()));

        for inbox in &self.inboxes {
            let labels = || with("inbox", &inbox.id.to_string());
            counter!("ucx_inbox_discarded_total", labels()).absolute(inbox.discarded);
            gauge!("ucx_inbox_unread_messages", labels()).set(inbox.unread.count as f64);
            gauge!("ucx_inbox_oldest_seconds", labels()).set(inbox.unread.oldest);
            gauge!("ucx_inbox_fill_bytes", labels()).set(inbox.fill as f64);
            gauge!("ucx_inbox_limit_bytes", labels()).set(inbox.limit as f64);
        }
    }
}
