//! Order, bounds, executors and closing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use ucx::mesh::{Event, Mesh};
use ucx::{Buffer, Descriptor, ErrorKind, Threading};
use ucx_test_support::{
    ANY_PORT, DEVICE, IDLE_SHARE, NETWORK, SHM_AND_NETWORK, SLOWDOWN, cpu_share, deadline,
    isolated, pattern,
};

use crate::*;

/// Large ones go by rendezvous, and the small ones behind them arrive first.
const SIZES: [usize; 7] = [3 << 20, 0, 1, 300_000, 8, 20_000, 6 << 20];

async fn exchange_mixed_sizes(mesh: Mesh<impl Threading>, peer: u64) {
    let message = |index: usize| pattern(index as u64, SIZES[index % SIZES.len()]);
    let sends = Vec::from_iter((0..21).map(|index| mesh.send(peer, message(index))));
    for index in 0..sends.len() {
        let received = mesh.recv().await.unwrap();
        assert_eq!(received.sender(), peer);
        assert!(received.into_data() == message(index), "message {index} is wrong");
    }
    for (index, send) in sends.into_iter().enumerate() {
        assert!(send.await.unwrap() == message(index), "send {index} gave another buffer back");
    }
    assert_eq!(mesh.connected_peers(), [peer]);
}

#[test]
fn mixed_sizes_keep_their_order_on_any_executor_and_transport() {
    let _deadline = deadline(60);
    for transports in [SHM_AND_NETWORK, NETWORK] {
        let context =
            Context::builder().net_devices(DEVICE).transports(transports).build().unwrap();
        let node = |id| Mesh::listen(&context.worker_builder().client_id(id).build()?, ANY_PORT);
        let (one, two) = (node(1).unwrap(), node(2).unwrap());
        introduce(&one, &two);
        let both = futures::future::join(
            exchange_mixed_sizes(one.clone(), 2),
            exchange_mixed_sizes(two.clone(), 1),
        );
        futures::executor::block_on(both);
    }
}

#[tokio::test]
async fn a_local_node_works_under_tokio() {
    let _deadline = deadline(60);
    let (one, two) = (local_node(1, &Mesh::builder()), shared_node(2, &Mesh::builder()));
    introduce(&one, &two);
    tokio::join!(exchange_mixed_sizes(one.clone(), 2), exchange_mixed_sizes(two.clone(), 1));
    // A blocking wait must not depend on the task's cooperative budget.
    let sends = Vec::from_iter((0..1000).map(|_| two.send(1, "many")));
    assert!(sends.iter().all(|_| one.recv().wait().unwrap().data() == b"many"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn tasks_on_many_threads_share_a_node() {
    const TASKS: u64 = 8;
    const EACH: u64 = 500;
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder().window(16 << 10));
    let senders = (0..TASKS).map(|task| {
        let one = one.clone();
        tokio::spawn(async move {
            for number in 0..EACH {
                one.send(2, numbered(number * TASKS + task, 100)).await.unwrap();
            }
        })
    });
    let senders = Vec::from_iter(senders);
    let reader = two.clone();
    let receiver = tokio::spawn(async move {
        let mut due = [0; TASKS as usize];
        while due != [EACH; TASKS as usize] {
            // Receives are given up all the time, which must lose nothing.
            let wait = Duration::from_micros(fastrand::u64(..50));
            if let Ok(message) = reader.recv().timeout(wait).await {
                let number = number_of(message.unwrap().data());
                assert_eq!(number / TASKS, due[(number % TASKS) as usize]);
                due[(number % TASKS) as usize] += 1;
            }
        }
    });
    futures::future::try_join_all(senders.into_iter().chain([receiver])).await.unwrap();
}

#[test]
fn a_reader_that_falls_behind_holds_senders_back_and_loses_nothing() {
    let _deadline = deadline(60);
    // With its surcharge, each message takes a quarter of the window.
    let one = shared_node(1, &Mesh::builder().send_timeout(millis(1000 * SLOWDOWN.pow(2))));
    let two = shared_node(2, &Mesh::builder().window(16 << 10));
    introduce(&one, &two);
    let send = |number| one.send(2, numbered(number, 3 << 10));
    for (number, send) in Vec::from_iter((0..10).map(send)).into_iter().enumerate() {
        match send.wait() {
            Ok(_) => assert!(number < 4, "the window was overrun"),
            Err(late) => {
                assert_error(late.error(), ErrorKind::TimedOut, "no room");
                assert_eq!(number_of(&late.into_buffer()), number as u64);
            }
        }
    }
    // A new connection brings no new room.
    one.disconnect(2);
    let waiting = send(10).wait_timeout(millis(200)).unwrap_err().into_request();
    let read = [(); 5].map(|()| number_of(two.recv().wait().unwrap().data()));
    assert_eq!(read, [0, 1, 2, 3, 10]);
    waiting.wait().unwrap();
    assert!(two.try_recv().is_none());
}

#[test]
fn sends_wait_for_their_connection_within_a_limit_in_bytes() {
    let _deadline = deadline(60);
    let one = shared_node(1, &Mesh::builder().send_limit(10 << 10));
    // It accepts nothing until this thread waits on it.
    let two = local_node(2, &Mesh::builder());
    introduce(&one, &two);
    let sends = [0, 1].map(|number| one.send(2, numbered(number, 4 << 10)));
    let refused = one.send(2, numbered(2, 8)).wait().unwrap_err();
    assert_error(refused.error(), ErrorKind::Exhausted, "send_limit");
    assert_eq!(number_of(&refused.into_buffer()), 2);

    for (number, send) in (0..).zip(sends) {
        assert_eq!(number_of(two.recv().wait().unwrap().data()), number);
        send.wait().unwrap();
    }
    let alone = one.send(2, numbered(3, 1 << 20));
    assert_eq!(number_of(two.recv().wait().unwrap().data()), 3);
    alone.wait().unwrap();
}

#[test]
fn the_endpoint_carries_rma_and_is_replaced_after_a_loss() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder());
    let region = two.worker().context().expose(4096).unwrap();
    let descriptor = Descriptor::from_bytes(&region.descriptor().to_bytes()).unwrap();
    for round in 0..3 {
        let endpoint = one.endpoint(2).wait().unwrap();
        assert_eq!(expect_connected(&one, 2), two.incarnation());
        assert_eq!(one.endpoint(2).wait().unwrap(), endpoint);
        endpoint.attach(&descriptor).unwrap().put(0, pattern(round, 4096)).wait().unwrap();
        endpoint.flush().wait().unwrap();
        assert_eq!(region.read_vec(0, 4096).unwrap(), pattern(round, 4096));
        endpoint.abort();
        expect_lost(&one, 2);
    }
}

#[test]
fn a_local_node_runs_while_its_thread_waits_for_something_else() {
    let _deadline = deadline(60);
    let (one, two) = (shared_node(1, &Mesh::builder()), local_node(2, &Mesh::builder()));
    introduce(&one, &two);
    let sender = std::thread::spawn(move || {
        one.send(2, "first").wait().unwrap();
        one.endpoint(2).wait().unwrap().tag_send(9, "then").wait().unwrap();
        one
    });
    assert_eq!(two.worker().tag_recv(9, vec![0; 4]).wait().unwrap().buffer, b"then");
    assert_eq!(two.try_recv().unwrap().data(), b"first");
    sender.join().unwrap();
}

#[test]
fn closing_delivers_what_was_sent_and_frees_the_port() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder());
    two.send(1, "unread").wait().unwrap();
    (0..100).for_each(|number| drop(one.send(2, numbered(number, 30_000))));
    one.close().wait().unwrap();
    one.close().wait().unwrap();

    assert_eq!(
        Vec::from_iter((0..100).map(|_| number_of(two.try_recv().unwrap().data()))),
        Vec::from_iter(0..100)
    );
    expect_connected(&two, 1);
    assert_error(&expect_lost(&two, 1), ErrorKind::Closed, "node 1 has disconnected");

    assert_eq!(one.recv().wait().unwrap().data(), b"unread");
    assert_eq!(one.recv().wait().unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(one.endpoint(2).wait().unwrap_err().kind(), ErrorKind::Closed);
    let refused = one.send(2, "late").wait().unwrap_err();
    assert_eq!((refused.kind(), refused.into_buffer()), (ErrorKind::Closed, "late"));

    let again = Mesh::listen(one.worker(), one.local_addr()).unwrap();
    two.send(1, "again").wait().unwrap();
    assert_eq!(expect_connected(&two, 1), again.incarnation());
    assert_ne!(again.incarnation(), one.incarnation());
}

#[test]
fn closing_reports_a_send_that_failed() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder().send_timeout(millis(100 * SLOWDOWN.pow(3))));
    two.close().wait().unwrap();
    drop(one.send(2, "nobody"));
    assert_error(&one.close().wait().unwrap_err(), ErrorKind::TimedOut, "no connection to node 2");
}

#[test]
fn dropping_a_node_releases_its_buffers_and_its_peers() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder().window(1));
    let buffer: Arc<[u8]> = pattern(1, 1 << 20).into();
    one.send(2, buffer.clone()).wait().unwrap();
    (0..10).for_each(|_| drop(one.send(2, buffer.clone())));
    drop(one);
    expect_connected(&two, 1);
    assert_eq!(expect_lost(&two, 1).kind(), ErrorKind::PeerLost);
    eventually(|| Arc::strong_count(&buffer) == 1);
}

#[test]
fn a_waker_that_panics_does_not_end_the_node() {
    struct Panics;

    impl std::task::Wake for Panics {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder());
    let (mut receive, waker) = (two.recv(), Arc::new(Panics).into());
    let context = &mut std::task::Context::from_waker(&waker);
    assert!(std::pin::Pin::new(&mut receive).poll(context).is_pending());
    for text in ["first", "second"] {
        assert_eq!(one.send(2, text).wait().unwrap().contents().len(), text.len());
    }
    assert_eq!(receive.wait().unwrap().data(), b"first");
}

#[test]
fn unread_events_are_bounded_and_counted() {
    let _deadline = deadline(60);
    let mesh =
        shared_node(1, &Mesh::builder().backoff(Duration::from_nanos(1), Duration::from_nanos(1)));
    // An address of the wrong IP version fails at once.
    mesh.add_peer(2, "[::1]:1").unwrap();
    for _ in 0..1100 {
        assert_error(&mesh.endpoint(2).wait().unwrap_err(), ErrorKind::Config, "ip_version");
    }
    assert!(matches!(next_event(&mesh), Event::Missed { count: 76, .. }));
    let rest = Vec::from_iter(std::iter::from_fn(|| mesh.try_next_event()));
    assert_eq!(rest.len(), 1024);
    assert!(rest.iter().all(|event| matches!(event, Event::DialFailed { peer: 2, .. })));
}

#[test]
fn idle_nodes_stay_connected_and_sleep() {
    let _deadline = deadline(60);
    isolated(&[], || {
        let (one, two) = pair(&Mesh::builder().silence_timeout(millis(1000)));
        one.send(2, "hello").wait().unwrap();
        let share = cpu_share(std::process::id(), || std::thread::sleep(millis(1500)));
        assert!(share < 2.0 * IDLE_SHARE, "two idle nodes used {share} of a core");
        assert_eq!((one.connected_peers(), two.connected_peers()), (vec![2], vec![1]));
        one.send(2, "still there").wait().unwrap();
        assert_eq!(one.dials() + two.dials(), 1);
    });
}

#[test]
fn a_request_gives_one_result() {
    use futures::future::FusedFuture;

    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder());
    let (mut send, mut receive) = (one.send(2, "first"), two.recv());
    assert!(!receive.is_terminated());
    futures::executor::block_on(&mut send).unwrap();
    futures::executor::block_on(&mut receive).unwrap();
    assert!(send.is_terminated() && receive.is_terminated());

    // Asking again must neither hang nor take the next receive's message.
    one.send(2, "second").wait().unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| send.wait())).is_err());
    assert!(catch_unwind(AssertUnwindSafe(|| receive.wait())).is_err());
    assert_eq!(two.try_recv().unwrap().data(), b"second");
}
