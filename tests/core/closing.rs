use std::time::{Duration, Instant};

use ucx::raw::EndpointHold;
use ucx::{ErrorKind, TagFilter};
use ucx_test_support::{Link, Setup, Side, pattern, scaled};

use crate::{LARGE, MOMENT, SOON, assert_error, pairs};

fn post_a_burst(side: &Side) {
    let endpoint = side.endpoint();
    (0..1000).for_each(|number| drop(endpoint.tag_send(number, pattern(number, 100))));
    drop(endpoint.tag_send(1000, pattern(1000, scaled(64 << 20))));
}

fn receive_the_burst(side: &Side) {
    for number in 0..=1000 {
        let message = side.worker.tag_recv_vec(TagFilter::ANY).wait_timeout(SOON).unwrap().unwrap();
        assert_eq!(message.tag, number);
        assert!(
            message.buffer == pattern(number, if number == 1000 { scaled(64 << 20) } else { 100 })
        );
    }
}

#[test]
fn a_graceful_close_delivers_everything_before_exit() {
    pairs(
        Setup::both_modes(),
        |side| {
            receive_the_burst(side);
            while !side.peer().has_exited() {
                side.worker.sleep(MOMENT / 10).wait();
            }
            side.peer().join();
        },
        |side| {
            post_a_burst(side);
            side.endpoint().close_timeout(SOON).wait().unwrap();
            side.exit();
        },
    );
}

#[test]
fn dropping_the_last_handle_closes_gracefully_in_the_background() {
    pairs(
        Setup::both_modes(),
        |side| {
            receive_the_burst(side);
            if side.setup.link == Link::Socket {
                assert_eq!(side.endpoint().closed().wait().kind(), ErrorKind::Closed);
            }
        },
        |side| {
            post_a_burst(side);
            drop(side.take_endpoint());
        },
    );
}

#[test]
fn both_sides_may_close_at_once() {
    let exchange_and_close = |side: &mut Side| {
        let endpoint = side.endpoint();
        endpoint.tag_send(1, "bye").wait().unwrap();
        endpoint.tag_recv(1, vec![0; 3]).wait().unwrap();
        endpoint.close().wait().unwrap();
        endpoint.close().wait().unwrap();
        assert_error(endpoint.tag_send(1, "late").wait(), ErrorKind::Closed, &[]);
        assert_error(endpoint.tag_recv(1, vec![0; 3]).wait(), ErrorKind::Closed, &[]);
        assert_error(endpoint.flush().wait(), ErrorKind::Closed, &[]);
    };
    pairs(Setup::both_modes(), exchange_and_close, exchange_and_close);
}

#[test]
fn close_has_a_deadline_and_drop_never_blocks_when_the_peer_is_stopped() {
    pairs(
        Setup::both_modes(),
        |side| {
            side.peer().stop();
            let endpoint = side.take_endpoint();
            let sends = Vec::from_iter((0..4).map(|_| endpoint.tag_send(1, vec![0; LARGE])));
            let start = Instant::now();
            assert_error(
                endpoint.close_timeout(2 * MOMENT).wait(),
                ErrorKind::TimedOut,
                &[&format!("{:?}", 2 * MOMENT)],
            );
            assert!(start.elapsed() >= 2 * MOMENT);

            // The peer stays stopped, so a drop that waited for it would hit the test's deadline.
            let other = side.setup.builder().build().unwrap().worker().unwrap();
            drop((sends, endpoint, std::mem::replace(&mut side.worker, other)));
            side.peer().kill();
        },
        |_| {},
    );
}

#[test]
fn abort_ends_pending_operations_and_the_peer_learns_of_it() {
    pairs(
        Setup::all(),
        |side| {
            let endpoint = side.endpoint();
            let (send, receive) =
                (endpoint.tag_send(1, vec![0; LARGE]), endpoint.tag_recv(2, vec![0; 8]));
            side.sync();
            endpoint.abort();
            assert_error(send.wait_timeout(SOON).unwrap(), ErrorKind::Closed, &["aborted"]);
            assert_error(receive.wait_timeout(SOON).unwrap(), ErrorKind::Closed, &["aborted"]);
            assert_error(endpoint.close().wait(), ErrorKind::Closed, &["aborted"]);
        },
        |side| {
            side.sync();
            if side.setup.link == Link::Socket {
                assert_eq!(side.endpoint().closed().wait().kind(), ErrorKind::PeerLost);
            }
        },
    );
}

#[test]
fn without_failure_detection_abort_lets_pending_operations_run() {
    pairs(
        Setup::all_undetected(),
        |side| {
            let endpoint = side.endpoint();
            let send = endpoint.tag_send(1, pattern(1, LARGE));
            endpoint.abort();
            assert_error(endpoint.tag_send(2, "new").wait(), ErrorKind::Closed, &["aborted"]);
            let send = send.wait_timeout(MOMENT).expect_err("abort cannot end it").into_request();
            side.sync();
            send.wait().unwrap();
        },
        |side| {
            side.sync();
            assert!(
                side.worker.tag_recv(1, vec![0; LARGE]).wait().unwrap().buffer == pattern(1, LARGE)
            );
        },
    );
}

#[test]
fn a_hold_keeps_the_endpoint_open() {
    pairs(
        Setup::all(),
        |side| {
            let endpoint = side.endpoint();
            let hold = EndpointHold::new(&endpoint).unwrap();
            let closing =
                endpoint.close().wait_timeout(MOMENT).expect_err("it is held").into_request();
            drop(hold);
            closing.wait_timeout(Duration::from_secs(5)).unwrap().unwrap();
            assert_eq!(endpoint.closed().wait().kind(), ErrorKind::Closed);
            assert_error(EndpointHold::new(&endpoint), ErrorKind::Closed, &[]);
        },
        |_| {},
    );
}

#[test]
fn a_receive_that_abort_ends_in_mid_message_writes_no_more() {
    const SIZE: usize = 32 << 20;
    pairs(
        Setup::all(),
        |side| {
            let (endpoint, region) = (side.endpoint(), side.worker.context().expose(SIZE).unwrap());
            let receive = side.worker.tag_recv(1, region.clone());
            while region.read_vec(0, 1).unwrap() == [0] {
                side.worker.progress();
            }
            endpoint.abort();
            // Older UCX never ends such a receive, and then it keeps the buffer.
            if let Ok(ended) = receive.wait_timeout(5 * MOMENT) {
                drop(ended);
                region.write(0, &vec![0xEE; SIZE]).unwrap();
                side.worker.sleep(3 * MOMENT).wait();
                assert!(region.read_vec(0, SIZE).unwrap() == vec![0xEE; SIZE]);
            } else {
                assert!(ucx::Version::loaded() < ucx::Version::new(1, 20, 0));
            }
        },
        |side| drop(side.endpoint().tag_send(1, vec![1; SIZE])),
    );
}

#[test]
fn a_close_waits_for_the_answer_to_a_ping() {
    pairs(
        Setup::all(),
        |side| {
            let endpoint = side.endpoint();
            endpoint.ping().wait().unwrap();
            side.peer().stop();
            let ping = endpoint.ping();
            assert_error(endpoint.close_timeout(MOMENT).wait(), ErrorKind::TimedOut, &[]);
            assert_error(ping.wait_timeout(SOON).unwrap(), ErrorKind::TimedOut, &[]);
            side.peer().resume();
        },
        |_| {},
    );
}

/// Without failure detection, UCX would free a closed endpoint although a message of it awaits an answer.
fn assert_is_kept_until_answered(leave_unanswered: fn(&ucx::Endpoint)) {
    let endpoints = |side: &Side| side.worker.stats().endpoints.len();
    pairs(
        Setup::all_undetected().into_iter().filter(|setup| setup.link == Link::Socket).collect(),
        |side| {
            side.endpoint().ping().wait().unwrap();
            side.peer().stop();
            leave_unanswered(&side.endpoint());
            side.endpoint().abort();
            side.worker.sleep(MOMENT).wait();
            assert_eq!(endpoints(side), 1);
            side.peer().resume();
            while endpoints(side) > 0 {
                side.worker.sleep(Duration::from_millis(1)).wait();
            }
            assert_eq!(side.worker.stats().pending, Default::default());
        },
        |_| {},
    );
}

#[test]
fn an_endpoint_outlives_its_unanswered_ping() {
    assert_is_kept_until_answered(|endpoint| drop(endpoint.ping()));
}

#[test]
fn an_endpoint_outlives_its_unanswered_end_of_stream() {
    assert_is_kept_until_answered(|endpoint| {
        let mut stream = endpoint.stream().unwrap();
        stream.set_timeout(Some(MOMENT));
        stream.finish().unwrap_err();
    });
}

#[test]
fn an_endpoint_outlives_its_unanswered_goodbye() {
    assert_is_kept_until_answered(|endpoint| {
        assert_error(endpoint.close_timeout(MOMENT).wait(), ErrorKind::TimedOut, &[]);
    });
}
