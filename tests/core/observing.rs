//! Snapshots, routes, spans and metrics. The mesh's tests have the reader that is late.

use std::io::{Read, Write};

use ucx::stats::{OperationKind, Waiting, WorkerStats};
use ucx::{AmEnvelope, ErrorKind, Local, MemoryType, Protocol, Shared};
use ucx_test_support::{
    ANY_PORT, Link, Metrics, NETWORK, Setup, Side, Spans, deadline, isolated, loopback,
    self_connected,
};

use crate::{LARGE, MOMENT, SOON, assert_error, pairs};

/// What the two snapshots say of a send that does not end, read as `docs/observing.md` tells users to.
#[derive(Debug, PartialEq)]
enum Cause {
    StoppedPeer,
    UnpostedReceive,
    FullInbox,
}

fn seen_by_the_sender(stats: &WorkerStats) -> Option<Cause> {
    (stats.pending.pings.count > 0).then_some(Cause::StoppedPeer)
}

fn seen_by_the_receiver(stats: &WorkerStats) -> Vec<Cause> {
    let is_full = stats.inboxes.iter().any(|inbox| inbox.fill >= inbox.limit);
    let causes =
        [stats.unreceived_tag.map(|_| Cause::UnpostedReceive), is_full.then_some(Cause::FullInbox)];
    causes.into_iter().flatten().collect()
}

#[track_caller]
fn assert_stuck(waiting: Waiting, count: u64, bytes: usize) {
    assert_eq!((waiting.count, waiting.bytes), (count, bytes as u64));
    assert!(waiting.oldest >= MOMENT / 2 && waiting.oldest < SOON, "{waiting}");
}

fn wait_until(side: &Side, is_so: impl Fn(&WorkerStats) -> bool) {
    while !is_so(&side.worker.stats()) {
        side.worker.sleep(MOMENT / 100).wait();
    }
}

#[test]
fn an_unposted_receive_shows_at_both_ends() {
    pairs(
        Setup::all(),
        |side| {
            let endpoint = side.endpoint();
            let send = endpoint.tag_send(7, vec![0; LARGE]).wait_timeout(MOMENT).unwrap_err();
            endpoint.ping().wait_timeout(SOON).unwrap().unwrap();
            assert_stuck(endpoint.stats().pending.sends, 1, LARGE);
            assert_eq!(seen_by_the_sender(&side.worker.stats()), None);
            assert!(
                format!("{endpoint:?}").contains(&format!("sends 1 ({LARGE} B")),
                "{endpoint:?}"
            );
            side.sync();
            send.into_request().wait().unwrap();
            assert_eq!(side.worker.stats().pending, Default::default());
        },
        |side| {
            let _for_other_tags =
                (side.worker.tag_recv(8, vec![0; 8]), side.worker.tag_recv_vec(9));
            side.worker.sleep(MOMENT).wait();
            side.sync();
            let stats = side.worker.stats();
            assert_eq!(seen_by_the_receiver(&stats), [Cause::UnpostedReceive]);
            assert_stuck(stats.pending.receives, 2, 0);
            assert!(stats.to_string().contains(&format!("{LARGE} B with tag 7")), "{stats}");
            side.worker.tag_recv_vec(7).wait().unwrap();
            let stats = side.worker.stats();
            assert_eq!(
                (stats.unreceived_tag, stats.traffic.tag_receives.bytes),
                (None, LARGE as u64)
            );
        },
    );
}

#[test]
fn a_full_inbox_shows_at_both_ends() {
    const ENVELOPE: AmEnvelope = AmEnvelope::new(3).protocol(Protocol::Rendezvous);
    pairs(
        Setup::all(),
        |side| {
            let endpoint = side.endpoint();
            side.sync();
            let waiting = [(); 2].map(|()| endpoint.am_send(ENVELOPE, vec![0; 1000]));
            assert_error(
                endpoint.am_send(ENVELOPE, vec![0; 1000]).wait(),
                ErrorKind::Exhausted,
                &[],
            );
            side.worker.sleep(MOMENT).wait();
            endpoint.ping().wait_timeout(SOON).unwrap().unwrap();
            let stats = side.worker.stats();
            assert_stuck(stats.pending.sends, 2, 2000);
            assert_eq!((seen_by_the_sender(&stats), stats.failed_operations), (None, 1));
            assert_eq!(
                stats.endpoints[0].last_error.as_ref().unwrap().kind(),
                ErrorKind::Exhausted
            );
            side.sync();
            for send in waiting {
                send.wait().unwrap();
            }
        },
        |side| {
            let inbox = side.worker.am_inbox(3).unwrap();
            inbox.set_limit(16 << 10);
            side.sync();
            side.sync();
            let stats = side.worker.stats();
            assert_eq!(seen_by_the_receiver(&stats), [Cause::FullInbox]);
            assert_stuck(inbox.stats().unread, 2, 2000);
            assert_eq!((inbox.stats().received.operations, inbox.stats().discarded), (2, 1));
            for _ in 0..2 {
                inbox.recv().wait().unwrap();
            }
            assert_eq!((inbox.stats().fill, inbox.stats().unread), (0, Waiting::default()));
        },
    );
}

#[test]
fn a_stopped_peer_leaves_a_ping_unanswered() {
    pairs(
        Setup::all(),
        |side| {
            let endpoint = side.endpoint();
            endpoint.ping().wait_timeout(SOON).unwrap().unwrap();
            side.peer().stop();
            drop((endpoint.tag_send(7, vec![0; LARGE]), endpoint.ping()));
            side.worker.sleep(MOMENT).wait();
            let stats = side.worker.stats();
            assert_stuck(stats.pending.sends, 1, LARGE);
            assert_stuck(stats.endpoints[0].pending.pings, 1, 0);
            assert_eq!(seen_by_the_sender(&stats), Some(Cause::StoppedPeer));

            side.peer().kill();
            wait_until(side, |stats| stats.pending == Default::default());
            let stats = side.worker.stats();
            assert_eq!((stats.lost_endpoints, stats.endpoints.len()), (1, 0));
            assert_eq!(stats.last_loss.unwrap().kind(), ErrorKind::PeerLost);
            assert_eq!(stats.traffic.tag_sends.bytes, LARGE as u64);
        },
        |_| {},
    );
}

#[test]
fn a_stream_shows_its_credit_and_what_is_unread() {
    const WRITTEN: usize = 4 << 20;
    pairs(
        Setup::all().into_iter().filter(|setup| setup.link == Link::Socket).collect(),
        |side| {
            let mut stream = side.endpoint().stream().unwrap();
            assert_eq!(side.endpoint().stats().stream_credit, Some(WRITTEN as u64));
            stream.write_all(&vec![0; WRITTEN]).unwrap();
            assert_eq!(side.endpoint().stats().stream_credit, Some(0));
            side.sync();
            wait_until(side, |stats| stats.endpoints[0].stream_credit == Some(WRITTEN as u64));
        },
        |side| {
            let mut stream = side.endpoint().stream().unwrap();
            wait_until(side, |stats| stats.endpoints[0].stream_unread == WRITTEN as u64);
            side.sync();
            stream.read_exact(&mut vec![0; WRITTEN]).unwrap();
            let stats = side.endpoint().stats();
            assert_eq!(
                (stats.stream_unread, stats.traffic.stream_receives.bytes),
                (0, WRITTEN as u64)
            );
        },
    );
}

#[test]
fn a_peer_on_plain_ucx_cannot_be_pinged() {
    let _deadline = deadline(60);
    let context = loopback().stock_peers(true).build().unwrap();
    // Such a client neither says hello nor invites one, so each end takes the other for plain UCX.
    let [server, client] =
        [1, 2].map(|id| context.worker_builder().client_id(id).build_shared().unwrap());
    let listener = server.listen(ANY_PORT).unwrap();
    let (accept, connect) = (listener.accept(), client.connect(listener.local_addr()));
    let (_accepted, endpoint) = (accept.wait().unwrap(), connect.wait().unwrap());
    assert_error(endpoint.ping().wait(), ErrorKind::Unsupported, &["plain UCX"]);
}

#[test]
fn a_route_names_the_transport_and_the_protocol_that_is_used() {
    pairs(
        Setup::all(),
        |side| {
            let endpoint = side.endpoint();
            Write::write_all(&mut endpoint.stream().unwrap(), b"first use").unwrap();
            let route = |kind, len| endpoint.route(kind, len, MemoryType::Host).unwrap();
            let is_rendezvous = |kind, len| {
                let protocol = route(kind, len).protocol.unwrap();
                protocol.contains("rendezvous") || protocol == "rndv"
            };
            for kind in [OperationKind::TagSend, OperationKind::AmSend] {
                assert!(!is_rendezvous(kind, 8) && is_rendezvous(kind, 1 << 30));
                assert_eq!(route(kind, 8).transports, endpoint.transports().unwrap()[..1]);
            }
            assert!(!is_rendezvous(OperationKind::StreamSend, 1 << 30));
            assert!(!route(OperationKind::Put, 4096).transports.is_empty());

            // Only a send by rendezvous waits for its receive.
            let sizes = Vec::from_iter(0..LARGE);
            let first = sizes.partition_point(|&len| !is_rendezvous(OperationKind::TagSend, len));
            endpoint.tag_send(1, vec![0; first - 1]).wait_timeout(SOON).unwrap().unwrap();
            let late = endpoint.tag_send(1, vec![0; first]).wait_timeout(MOMENT).unwrap_err();
            side.sync();
            late.into_request().wait().unwrap();
        },
        |side| {
            side.sync();
            for _ in 0..2 {
                side.worker.tag_recv_vec(1).wait().unwrap();
            }
        },
    );
}

#[test]
fn connections_and_pending_operations_have_spans_and_a_subscriber_may_use_the_worker() {
    let _deadline = deadline(60);
    isolated(&[], || {
        let context = loopback().transports(NETWORK).build().unwrap();
        let [worker, other] = [(); 2].map(|()| context.shared_worker().unwrap());
        let observed = worker.clone();
        let spans = Spans::install("ucx::", move || drop(observed.stats()));
        let wait_for = |name, is_open, text: &str| {
            let is_it = |(line, open): &(String, bool)| line.contains(text) && *open == is_open;
            while !spans.named(name).iter().any(is_it) {
                worker.sleep(MOMENT / 100).wait();
            }
        };
        let endpoint: ucx::Endpoint<Shared> =
            worker.connect_worker(&other.address().unwrap()).unwrap();
        wait_for("connection", true, "message=connected transports=[");
        let send = endpoint.tag_send(1, vec![0; LARGE]);
        wait_for("operation", true, &format!("TRACE in=1 kind=TagSend bytes={LARGE}"));
        other.tag_recv_vec(1).wait().unwrap();
        send.wait().unwrap();
        wait_for("operation", false, "kind=TagSend");

        let _unreceived = endpoint.tag_send(2, vec![0; LARGE]);
        endpoint.ping().wait().unwrap();
        endpoint.abort();
        wait_for("operation", false, "message=failed error=");
        wait_for("connection", false, "message=closed");
    });
}

#[test]
fn metrics_are_absolute_and_all_in_the_manual() {
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Local>(loopback());
    let inbox = worker.am_inbox(5).unwrap();
    let _receive = worker.tag_recv(1, vec![0; 8]);
    endpoint.am_send(5, "four").wait().unwrap();
    while inbox.stats().unread.count == 0 {
        worker.progress();
    }
    let metrics = Metrics::default();
    metrics.record(|| (0..2).for_each(|_| worker.stats().report_metrics("main")));
    assert_eq!(metrics.counter("ucx_bytes_total worker=main kind=am_sends"), 4);
    assert_eq!(metrics.counter("ucx_operations_total worker=main kind=am_receives"), 1);
    assert_eq!(metrics.gauge("ucx_pending_operations worker=main kind=receives"), 1.0);
    assert_eq!(metrics.gauge("ucx_inbox_unread_messages worker=main inbox=5"), 1.0);
    metrics.assert_documented(include_str!("../../docs/observing.md"), "ucx_");
}
