//! What a `metrics` recorder gets of a snapshot.

use ucx_agent::{Agent, XferOp};
use ucx_test_support::{Metrics, deadline};

use crate::common::*;

#[test]
fn a_snapshot_sets_counters_and_gauges_however_often_it_is_reported() {
    let _deadline = deadline(60);
    let near = Agent::new_configured("near", &Setup::Pools.config().force_ucx(true)).unwrap();
    let far = Setup::Pools.agent("far");
    let [local, remote] = [&near, &far].map(|agent| agent.allocate(4096).unwrap());
    near.load_remote_md(&far.get_local_md()).unwrap();
    let request = whole(&near, XferOp::Read, &local, "far", remote.addr()).unwrap();
    run(&near, &request.with_notification(b"read")).unwrap();

    let seen = Metrics::default();
    let report = || seen.record(|| near.stats().report_metrics("kv"));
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
    seen.assert_documented(include_str!("../../docs/observing.md"), "ucx_agent_");
}
