//! What a `metrics` recorder gets of a snapshot.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use ::metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use ucx_agent::{Agent, XferOp};
use ucx_test_support::deadline;

use crate::common::*;

/// Each series, under its name and labels. A gauge holds the bits of an `f64`.
#[derive(Default)]
struct Recording(Mutex<HashMap<String, Arc<AtomicU64>>>);

impl Recording {
    fn series(&self, key: &Key) -> Arc<AtomicU64> {
        let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
        let name = format!("{}{}", key.name(), String::from_iter(labels));
        self.0.lock().unwrap().entry(name).or_default().clone()
    }

    fn counter(&self, series: &str) -> u64 {
        self.0.lock().unwrap()[series].load(Ordering::Relaxed)
    }

    fn gauge(&self, series: &str) -> f64 {
        f64::from_bits(self.counter(series))
    }
}

impl Recorder for Recording {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}

#[test]
fn a_snapshot_sets_counters_and_gauges_however_often_it_is_reported() {
    let _deadline = deadline(60);
    let near = Agent::new_configured("near", &Setup::Pools.config().force_ucx(true)).unwrap();
    let far = Setup::Pools.agent("far");
    let [local, remote] = [&near, &far].map(|agent| agent.allocate(4096).unwrap());
    near.load_remote_md(&far.get_local_md()).unwrap();
    let request = whole(&near, XferOp::Read, &local, "far", remote.addr()).unwrap();
    run(&near, &request.with_notification(b"read")).unwrap();

    let seen = Recording::default();
    let report = || ::metrics::with_local_recorder(&seen, || near.stats().report_metrics("kv"));
    report();
    assert_eq!(seen.gauge("ucx_agent_registered_bytes agent=kv memory=host"), 4096.0);
    drop(local);
    report();
    assert_eq!(seen.gauge("ucx_agent_registered_bytes agent=kv memory=host"), 0.0);
    assert_eq!(seen.counter("ucx_agent_transfers_finished_total agent=kv path=rma"), 1);
    assert_eq!(seen.counter("ucx_agent_transfer_bytes_total agent=kv path=rma"), 4096);
    assert_eq!(seen.counter("ucx_agent_transfer_bytes_total agent=kv path=direct"), 0);
    assert_eq!(seen.counter("ucx_agent_notifications_sent_total agent=kv"), 1);
    assert_eq!(seen.gauge("ucx_agent_pending_oldest_seconds agent=kv"), 0.0);
    assert_eq!(seen.gauge("ucx_agent_peers agent=kv"), 1.0);
}
