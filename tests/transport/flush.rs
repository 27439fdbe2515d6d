//! The three outcomes of a UCT flush, on real tcp. Each gives one request that completes once.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures::future::FusedFuture;
use ucx::uct::{Cancellation, Interface, Region, Request, Stage};
use ucx_test_support::{deadline, pattern};

use crate::support::{Drops, Pair, blocked, drive, ended, fill, numbered};

const LEN: usize = 64 << 10;

/// Drives until the flush gives its result, and then goes on, so that a second completion would
/// land on whichever later operation has its slot.
pub fn completes_once(mut flush: Request<ucx::Result<()>>, interfaces: &[&Interface]) {
    let mut results = Vec::new();
    drive(interfaces, || {
        if let Poll::Ready(result) =
            Pin::new(&mut flush).poll(&mut Context::from_waker(Waker::noop()))
        {
            results.push(result);
        }
        flush.is_terminated()
    });
    assert!(matches!(results[..], [Ok(())]), "{results:?}");
    nothing_else_completes(interfaces);
}

/// Fills recycled slots with receives that nothing matches, and checks that they stay pending.
fn nothing_else_completes(interfaces: &[&Interface]) {
    if interfaces[0].transport().name() == "tcp" {
        let bystanders = [(); 8].map(|()| interfaces[0].am_recv(30));
        let mut rounds = 0..100;
        drive(interfaces, || rounds.next().is_none());
        assert!(bystanders.iter().all(|receive| receive.stage() == Stage::Queued));
    }
}

/// A put that only the peer's progress can end, with its request dropped, and a flush after it.
fn put_and_flush(pair: &Pair, drops: &Drops) -> (Region, Request<ucx::Result<()>>) {
    let region = pair.peer.memory_domain().expose(LEN).unwrap();
    let remote = pair.endpoint.attach(&region.descriptor()).unwrap();
    drop(remote.put_zcopy(0, drops.of(pattern(1, LEN))));
    let flush = blocked(pair.endpoint.flush(), Stage::InFlight);
    assert_eq!(drops.count(), 0);
    (region, flush)
}

fn assert_landed(region: &Region, drops: &Drops) {
    let mut bytes = vec![0; LEN];
    region.read(0, &mut bytes).unwrap();
    assert!(bytes == pattern(1, LEN));
    assert_eq!(drops.count(), 1);
}

#[test]
fn ok_finishes_at_once() {
    let _deadline = deadline(30);
    let pair = Pair::connected("tcp");
    let flush = pair.endpoint.flush();
    assert_eq!(flush.stage(), Stage::Finished);
    completes_once(flush, &[pair.endpoint.interface(), &pair.peer]);
}

#[test]
fn in_progress_finishes_when_the_peer_has_answered() {
    let _deadline = deadline(30);
    let pair = Pair::connected("tcp");
    pair.endpoint.am_short(1, 5, &[]).wait().unwrap();
    let flush = pair.endpoint.flush();
    assert_eq!(flush.stage(), Stage::InFlight);
    let Cancellation::InFlight(flush) = blocked(flush, Stage::InFlight).cancel() else {
        panic!("a flush in flight was stopped")
    };
    completes_once(flush, &[pair.endpoint.interface(), &pair.peer]);
    assert!(pair.peer.am_recv(1).is_finished());
}

#[test]
fn no_resource_before_the_connection_is_up_is_retried() {
    let _deadline = deadline(30);
    let pair = Pair::connecting("tcp");
    let flush = blocked(pair.endpoint.flush(), Stage::Queued);
    completes_once(flush, &[pair.endpoint.interface(), &pair.peer]);
}

#[test]
fn no_resource_behind_a_full_socket_is_retried_and_then_in_progress() {
    let _deadline = deadline(30);
    let pair = Pair::connected("tcp");
    let count = fill(&pair.endpoint, 4096);
    let flush = pair.endpoint.flush();
    assert_eq!(flush.stage(), Stage::Queued);
    drive(&[&pair.peer, pair.endpoint.interface()], || flush.stage() != Stage::Queued);
    assert_eq!(flush.stage(), Stage::InFlight);
    completes_once(flush, &[pair.endpoint.interface(), &pair.peer]);
    // The flush has covered them all, so none needs more progress.
    for number in 0..count {
        assert!(ended(pair.peer.am_recv(1)).unwrap() == numbered(number, 4096));
    }
}

#[test]
fn a_request_dropped_in_progress_still_ends_once() {
    let _deadline = deadline(30);
    let (pair, drops) = (Pair::connected("tcp"), Drops::default());
    let (region, flush) = put_and_flush(&pair, &drops);
    drop(flush);
    let next = blocked(pair.endpoint.flush(), Stage::InFlight);
    completes_once(next, &[pair.endpoint.interface(), &pair.peer]);
    assert_landed(&region, &drops);
}

#[test]
fn an_endpoint_dropped_in_progress_still_ends_its_flush_once() {
    let _deadline = deadline(30);
    let (pair, drops) = (Pair::connected("tcp"), Drops::default());
    let (region, flush) = put_and_flush(&pair, &drops);
    let (ours, Pair { endpoint, peer }) = (pair.endpoint.interface().clone(), pair);
    drop(endpoint);
    completes_once(blocked(flush, Stage::InFlight), &[&ours, &peer]);
    assert_landed(&region, &drops);
}

#[test]
fn a_dropped_request_and_endpoint_are_covered_by_the_interfaces_flush() {
    let _deadline = deadline(30);
    let (pair, drops) = (Pair::connected("tcp"), Drops::default());
    let (region, flush) = put_and_flush(&pair, &drops);
    let (ours, Pair { endpoint, peer }) = (pair.endpoint.interface().clone(), pair);
    drop((flush, endpoint));
    completes_once(blocked(ours.flush(), Stage::InFlight), &[&ours, &peer]);
    assert_landed(&region, &drops);
    assert!(ours.flush().is_finished());
}

#[test]
fn a_request_or_endpoint_dropped_while_queued_loses_nothing() {
    let _deadline = deadline(30);
    let Pair { endpoint, peer } = Pair::connecting("tcp");
    let ours = endpoint.interface().clone();
    drop((endpoint.am_bcopy(1, b"early"), endpoint.flush()));
    let flush = endpoint.flush();
    drop(endpoint);
    completes_once(blocked(flush, Stage::Queued), &[&ours, &peer]);
    assert_eq!(ended(peer.am_recv(1)).unwrap(), b"early");
}

#[test]
fn dropping_the_worker_in_progress_releases_the_buffer_once() {
    let _deadline = deadline(30);
    let (pair, drops) = (Pair::connected("tcp"), Drops::default());
    let (_region, flush) = put_and_flush(&pair, &drops);
    let Pair { endpoint, peer: _peer } = pair;
    drop((flush, endpoint));
    assert_eq!(drops.count(), 1);
}

#[test]
fn losing_the_peer_in_progress_fails_the_flush_once() {
    let _deadline = deadline(30);
    let (pair, drops) = (Pair::connected("tcp"), Drops::default());
    let (_region, flush) = put_and_flush(&pair, &drops);
    let Pair { endpoint, peer } = pair;
    drop(peer);
    assert_eq!(flush.wait().unwrap_err().kind(), ucx::ErrorKind::PeerLost);
    nothing_else_completes(&[endpoint.interface()]);
    assert_eq!(drops.count(), 1);
}
