//! What a `tracing` subscriber sees of an agent.

use std::time::Duration;

use ucx_agent::{Agent, ErrorKind, XferOp};
use ucx_test_support::{Spans, deadline, isolated};

use crate::common::*;
use crate::stats::assert_shows;

#[test]
fn spans_tell_of_peers_and_transfers_and_a_subscriber_may_print_the_agent() {
    // The subscriber is global, since a transfer ends on the agent's threads.
    isolated(&[], || {
        let _deadline = deadline(60);
        let near = Agent::new_configured("near", &Setup::Network.config().force_ucx(true)).unwrap();
        let far = Setup::Network.agent("far");
        // Printing would deadlock if it took a lock that the subscriber's caller holds.
        let printed = near.clone();
        let recording =
            Spans::install("ucx_agent", move || assert_shows(format!("{printed:?}"), &["near"]));
        let [local, remote] = [&near, &far].map(|agent| agent.allocate(4096).unwrap());
        near.load_remote_md(&far.get_local_md()).unwrap();
        near.make_connection("far").unwrap();
        for name in ["load_peer", "connect_peer", "make_connection"] {
            assert_shows(recording.last(name), &["DEBUG", "agent=\"near\"", "peer=\"far\""]);
        }

        let [ours, theirs] = [&local, &remote].map(|it| blocks(it.addr(), [(0, 10), (100, 20)]));
        let request = near.create_xfer_req(XferOp::Write, &ours, &theirs, "far").unwrap();
        run(&near, &request).unwrap();
        let fields = "DEBUG agent=\"near\" peer=\"far\" op=Write bytes=30 blocks=2 path=Rma";
        let events = ["falling back", "fallback=Forced", "transfer finished"];
        assert_shows(recording.last("transfer"), &[fields]);
        assert_shows(recording.last("transfer"), &events);

        let late = near.post_xfer_req(&request.with_timeout(Duration::ZERO)).unwrap();
        assert_fails(late.wait(), ErrorKind::TimedOut, "within");
        late.settled().wait_timeout(PATIENCE).unwrap();
        assert_shows(recording.last("transfer"), &["transfer failed", "did not end within"]);
    });
}
