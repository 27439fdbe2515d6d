use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::{future::Future, pin::Pin};

use ucx::{Cancellation, ErrorKind, ErrorMode, Local, Slice};
use ucx_test_support::{NETWORK, Setup, deadline, loopback, pattern, self_connected};

use crate::{LARGE, MOMENT, SOON, assert_error, pairs};

#[test]
fn every_kind_of_buffer_sends_and_comes_back() {
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Local>(loopback());
    let context = worker.context();
    let region = context.expose(8).unwrap();
    region.write(0, b"..data..").unwrap();
    macro_rules! sends {
        ($($buffer:expr),*) => {$(
            endpoint.tag_send(1, $buffer).wait().unwrap();
            assert_eq!(worker.tag_recv_vec(1).wait().unwrap().buffer, b"data", stringify!($buffer));
        )*};
    }
    sends!(
        b"data".to_vec(),
        "data",
        b"data",
        &b"data"[..],
        String::from("data"),
        Box::new(*b"data"),
        Box::<[u8]>::from(*b"data"),
        Arc::<[u8]>::from(*b"data"),
        Arc::new(b"data".to_vec()),
        bytes::Bytes::from("data"),
        Slice::new("my data!", 3..7).unwrap(),
        context.register(b"data".to_vec()).unwrap(),
        region.slice(2..6).unwrap()
    );

    macro_rules! receive {
        ($buffer:expr) => {{
            endpoint.tag_send(1, "DATA").wait().unwrap();
            worker.tag_recv(1, $buffer).wait().unwrap().buffer
        }};
    }
    assert_eq!(receive!(Vec::with_capacity(9)), b"DATA");
    assert_eq!(receive!(bytes::BytesMut::with_capacity(9)), "DATA");
    assert_eq!(*receive!(Box::new(*b"......")), *b"DATA..");
    assert_eq!(receive!(Slice::new(b"......".to_vec(), 1..=4).unwrap()).into_inner(), b".DATA.");
    assert_eq!(receive!(context.register(Vec::with_capacity(9)).unwrap()).into_inner(), b"DATA");
    receive!(region.slice(2..).unwrap());
    assert_eq!(region.read_vec(0, 8).unwrap(), b"..DATA..");

    #[allow(clippy::reversed_empty_ranges)]
    for range in [2..5, 3..1, usize::MAX..usize::MAX] {
        assert_error(Slice::new("data", range), ErrorKind::OutOfBounds, &["4 bytes"]);
    }
}

#[test]
fn cancel_reports_what_really_happened() {
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Local>(loopback().transports(NETWORK));
    let Cancellation::Ended(Err(error)) = worker.tag_recv(1, vec![9; 4]).cancel() else {
        panic!("it was unmatched")
    };
    assert_eq!((error.kind(), error.into_buffer()), (ErrorKind::Cancelled, vec![9; 4]));

    let mut receive = worker.tag_recv(1, vec![0; 4]);
    endpoint.tag_send(1, "here").wait().unwrap();
    while !receive.is_finished() {
        worker.progress();
    }
    let Cancellation::Ended(Ok(message)) = receive.cancel() else { panic!("it had finished") };
    assert_eq!(message.buffer, b"here");

    let Cancellation::InFlight(send) = endpoint.tag_send(2, pattern(2, LARGE)).cancel() else {
        panic!("a send cannot be stopped")
    };
    assert!(worker.tag_recv_vec(2).wait().unwrap().buffer == send.wait().unwrap());
}

#[test]
fn a_dropped_or_forgotten_receive_writes_only_its_own_buffer() {
    const CASES: [(u64, usize, bool); 4] =
        [(0, 100, false), (1, 100, true), (2, LARGE, false), (3, LARGE, true)];
    pairs(
        Setup::all(),
        |side| {
            for (tag, size, forget) in CASES {
                let late =
                    side.worker.tag_recv(tag, vec![0; size]).wait_timeout(MOMENT / 10).unwrap_err();
                if forget {
                    std::mem::forget(late)
                } else {
                    drop(late)
                }
                // The allocator hands a freed buffer's memory to one of these.
                let reused = Vec::from_iter((0..4).map(|_| vec![0xEE_u8; size]));
                side.sync();
                if !forget {
                    assert!(
                        side.worker.tag_recv_vec(tag).wait().unwrap().buffer == pattern(tag, size),
                        "a cancelled receive takes nothing"
                    );
                }
                side.sync();
                assert!(reused.iter().all(|bytes| *bytes == vec![0xEE; size]));
            }
        },
        |side| {
            for (tag, size, _) in CASES {
                side.sync();
                side.endpoint().tag_send_sync(tag, pattern(tag, size)).wait().unwrap();
                side.sync();
            }
        },
    );
}

#[test]
fn a_receive_dropped_in_mid_message_keeps_its_buffer_to_the_end() {
    pairs(
        Setup::all(),
        |side| {
            let message = side.worker.tag_probe(1).wait().unwrap();
            side.tell(b"stop making progress");
            side.channel().recv();
            drop(message.recv(vec![0; LARGE]));
            let reused = vec![0xEE_u8; LARGE];
            side.sync();
            side.sync();
            assert!(reused == vec![0xEE; LARGE]);
        },
        |side| {
            let send = side.endpoint().tag_send(1, pattern(1, LARGE));
            side.hear();
            side.tell(b"stopped");
            side.sync();
            send.wait().unwrap();
            side.sync();
        },
    );
}

#[test]
fn an_unreceived_send_is_freed_once_ucx_is_done_with_it() {
    pairs(
        Setup::both_modes(),
        |side| {
            let buffer = Arc::<[u8]>::from(vec![1; 64 << 20]);
            let endpoint = side.take_endpoint();
            let late = endpoint.tag_send(1, buffer.clone()).wait_timeout(MOMENT).unwrap_err();
            assert_eq!(ucx::Error::from(late).kind(), ErrorKind::TimedOut);
            drop(endpoint);
            side.worker.sleep(MOMENT).wait();
            assert_eq!(Arc::strong_count(&buffer), 2, "UCX may still read it");

            side.worker = side.setup.builder().build().unwrap().worker().unwrap();
            let is_leaked = side.setup.error_mode == ErrorMode::None;
            assert_eq!(Arc::strong_count(&buffer), if is_leaked { 2 } else { 1 });
        },
        |_| {},
    );
}

#[test]
fn a_panicking_waker_disturbs_no_other_call() {
    struct Panics;

    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("this waker panics on purpose");
        }
    }
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Local>(loopback().transports(NETWORK));
    let mut receive = worker.tag_recv(1, vec![0; LARGE]);
    assert!(
        Pin::new(&mut receive)
            .poll(&mut Context::from_waker(&Waker::from(Arc::new(Panics))))
            .is_pending()
    );
    let borrowed = pattern(1, LARGE);
    endpoint.tag_send_blocking(1, &borrowed).unwrap();
    assert!(receive.wait_timeout(SOON).unwrap().unwrap().buffer == borrowed);
}
