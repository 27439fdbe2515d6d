use ucx::{ErrorKind, TagFilter};
use ucx_test_support::{Setup, pattern};

use crate::{LARGE, MOMENT, SIZES, assert_error, pairs};

#[test]
fn every_size_arrives_whether_expected_or_not() {
    pairs(
        Setup::both_modes(),
        |side| {
            for size in SIZES {
                let expected = side.worker.tag_recv(1, Vec::with_capacity(size));
                side.sync();
                let message = expected.wait().unwrap();
                assert!(
                    (message.tag, message.len) == (1, size) && message.buffer == pattern(1, size)
                );

                while side.worker.tag_peek(2).unwrap().is_none() {
                    side.worker.sleep(MOMENT / 100).wait();
                }
                let message = side.worker.tag_recv(2, message.buffer).wait().unwrap();
                assert!(
                    (message.tag, message.len) == (2, size) && message.buffer == pattern(2, size)
                );
            }
        },
        |side| {
            for size in SIZES {
                side.sync();
                for tag in [1, 2] {
                    side.endpoint().tag_send(tag, pattern(tag, size)).wait().unwrap();
                }
            }
        },
    );
}

#[test]
fn borrowed_vectored_and_synchronous_forms_carry_every_size() {
    let split = |bytes: Vec<u8>| {
        vec![bytes[..bytes.len() / 3].to_vec(), Vec::new(), bytes[bytes.len() / 3..].to_vec()]
    };
    pairs(
        Setup::all(),
        |side| {
            for size in SIZES {
                let mut borrowed = vec![0; size + 1];
                assert_eq!(side.worker.tag_recv_blocking(1, &mut borrowed).unwrap().len, size);
                assert!(borrowed[..size] == pattern(1, size));

                let parts = Vec::from([size / 2, 0, size, 4].map(Vec::with_capacity));
                let message = side.worker.tag_recv_vectored(2, parts).wait().unwrap();
                assert!(message.len == size && message.buffer.concat() == pattern(2, size));
                assert!(side.worker.tag_recv_vec(3).wait().unwrap().buffer == pattern(3, size));
            }
            assert_eq!(
                side.worker.tag_recv_vectored(4, Vec::<Vec<u8>>::new()).wait().unwrap().len,
                0
            );
        },
        |side| {
            let endpoint = side.endpoint();
            for size in SIZES {
                endpoint.tag_send_blocking(1, &pattern(1, size)).unwrap();
                endpoint.tag_send_vectored(2, split(pattern(2, size))).wait().unwrap();
                endpoint.tag_send_sync(3, pattern(3, size)).wait().unwrap();
            }
            endpoint.tag_send_vectored(4, Vec::<Vec<u8>>::new()).wait().unwrap();
        },
    );
}

#[test]
fn a_synchronous_send_waits_for_its_receive() {
    pairs(
        Setup::all(),
        |side| {
            let send = side
                .endpoint()
                .tag_send_sync(1, "sync")
                .wait_timeout(MOMENT)
                .unwrap_err()
                .into_request();
            side.sync();
            send.wait().unwrap();
        },
        |side| {
            side.sync();
            side.worker.tag_recv(1, vec![0; 4]).wait().unwrap();
        },
    );
}

#[test]
fn masks_select_and_order_is_kept() {
    pairs(
        Setup::all(),
        |side| {
            let next = |filter| side.worker.tag_recv(filter, Vec::new()).wait().unwrap().tag;
            let odd = TagFilter::masked(1, 1);
            assert_eq!(
                [
                    next(u64::MAX.into()),
                    next(odd),
                    next(odd),
                    next(TagFilter::ANY),
                    next(TagFilter::ANY)
                ],
                [u64::MAX, 1, 3, 0, 2]
            );
        },
        |side| {
            [0, 1, 2, 3, u64::MAX]
                .into_iter()
                .for_each(|tag| _ = side.endpoint().tag_send(tag, "").wait().unwrap())
        },
    );
}

#[test]
fn a_message_that_is_too_long_is_an_error_that_returns_the_buffer() {
    pairs(
        Setup::all(),
        |side| {
            for size in [100, LARGE] {
                let expected = side.worker.tag_recv(1, Box::new([7; 10]));
                side.sync();
                let error = expected.wait().unwrap_err();
                assert_error(
                    Err::<(), _>(error.error().clone()),
                    ErrorKind::Truncated,
                    &[&format!("{size} bytes"), "10 bytes"],
                );
                assert_eq!(*error.into_buffer(), [7; 10]);
                assert_error(
                    side.worker.tag_probe(1).wait().unwrap().recv(vec![0; 10]).wait(),
                    ErrorKind::Truncated,
                    &["10 bytes"],
                );
            }
            assert_eq!(side.worker.tag_recv_vec(1).wait().unwrap().buffer, b"next");
        },
        |side| {
            for size in [100, LARGE] {
                side.sync();
                (0..2)
                    .for_each(|_| drop(side.endpoint().tag_send(1, vec![0; size]).wait().unwrap()));
            }
            side.endpoint().tag_send(1, "next").wait().unwrap();
        },
    );
}

#[test]
fn a_probe_claims_its_message_and_dropping_it_releases_the_sender() {
    pairs(
        Setup::all(),
        |side| {
            for size in [0, 100, LARGE] {
                let message = futures::executor::block_on(
                    side.worker.tag_probe(TagFilter::masked(0x10, 0xF0)),
                )
                .unwrap();
                assert_eq!((message.info().tag, message.info().len), (0x11, size));
                assert!(side.worker.tag_peek(0x11).unwrap().is_none());
                let received = message.recv(Vec::with_capacity(size)).wait().unwrap();
                assert!(received.tag == 0x11 && received.buffer == pattern(1, size));
                drop(side.worker.tag_probe(0x22).wait().unwrap());
                side.sync();
            }
        },
        |side| {
            for size in [0, 100, LARGE] {
                side.worker.sleep(MOMENT / 10).wait();
                side.endpoint().tag_send(0x11, pattern(1, size)).wait().unwrap();
                side.endpoint().tag_send_sync(0x22, pattern(2, size)).wait().unwrap();
                side.sync();
            }
        },
    );
}

#[test]
fn an_endpoint_s_receive_of_any_size_gets_the_last_message_and_then_the_endpoint_s_end() {
    pairs(
        Setup::all(),
        |side| {
            let endpoint = side.endpoint();
            let (first, second) = (endpoint.tag_recv_vec(1), endpoint.tag_recv_vec(2));
            side.sync();
            assert!(first.wait().unwrap().buffer == pattern(1, LARGE));
            side.sync();
            side.peer().kill();
            // Only the endpoint's end can wake this task.
            assert_error(futures::executor::block_on(second), ErrorKind::PeerLost, &[]);
            assert_eq!(endpoint.tag_recv_vec(3).wait().unwrap().buffer, b"last");
            assert_error(endpoint.tag_recv_vec(3).wait(), ErrorKind::PeerLost, &[]);
        },
        |side| {
            side.sync();
            side.endpoint().tag_send(3, "last").wait().unwrap();
            side.endpoint().tag_send(1, pattern(1, LARGE)).wait().unwrap();
            side.sync();
            side.worker.sleep(600 * MOMENT).wait();
        },
    );
}
