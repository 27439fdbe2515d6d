//! Headers, vectored sends, and receiving into the caller's buffers.

use ucx::mesh::{Incoming, Mesh};
use ucx::{Buffer, BufferMut, ErrorKind, Typed};
use ucx_test_support::{NETWORK, SHM_AND_NETWORK, deadline, pattern};

use crate::*;

/// Goes by rendezvous on every transport.
const LARGE: usize = 2 << 20;

/// Node 2 leaves large messages with their senders for as long as a test may take.
fn holding_pair() -> (Mesh<Shared>, Mesh<Shared>) {
    let (one, two) = pair(&Mesh::builder().hold_time(PATIENCE).send_timeout(2 * PATIENCE));
    drop(two.incoming());
    (one, two)
}

fn incoming<M: Threading>(mesh: &Mesh<M>) -> Incoming<M> {
    mesh.incoming().wait_timeout(PATIENCE).unwrap().unwrap()
}

#[test]
fn a_header_and_several_buffers_make_one_message() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder());
    for sizes in [&[][..], &[0, 0], &[3], &[1, 0, 700], &[LARGE, 5, 40_000]] {
        let parts = Vec::from_iter(sizes.iter().map(|&len| pattern(len as u64, len)));
        let header = pattern(7, 1024);
        assert!(one.send_vectored(2, &header, parts.clone()).wait().unwrap() == parts);
        let message = two.try_recv().unwrap();
        assert!(message.header() == header && message.data() == parts.concat(), "{message:?}");
    }
    let refused = one.send_with_header(2, &[0; 1025], "data").wait().unwrap_err();
    assert_error(refused.error(), ErrorKind::InvalidInput, "limit of 1024: send the rest as data");
    assert_eq!(refused.into_buffer(), "data");
    one.send(2, "plain").wait().unwrap();
    assert_eq!(two.try_recv().unwrap().header(), b"");
}

#[test]
fn typed_columns_go_straight_into_the_readers_columns() {
    let _deadline = deadline(60);
    for transports in [SHM_AND_NETWORK, NETWORK] {
        let context =
            Context::builder().net_devices(DEVICE).transports(transports).build().unwrap();
        let settings = Mesh::builder().hold_time(PATIENCE).send_timeout(2 * PATIENCE);
        let node = |id| {
            let worker = context.worker_builder().client_id(id).build_shared().unwrap();
            settings.listen(&worker, ANY_PORT).unwrap()
        };
        let (one, two) = (node(1), node(2));
        introduce(&one, &two);
        drop(two.incoming());
        for sender in [&one, &two] {
            let all_rows = [200_000u32, 3, 300_001, 0, 250_000];
            let sends = all_rows.map(|rows| {
                let keys = Typed::new(Vec::from_iter(0..u64::from(rows)));
                let values = Typed::new(Vec::from_iter((0..rows).map(|row| row as f32)));
                let columns: Vec<Box<dyn Buffer>> = vec![Box::new(keys), Box::new(values)];
                sender.send_vectored(2, &rows.to_le_bytes(), columns)
            });
            for (rows, send) in all_rows.into_iter().zip(sends) {
                let mut message = incoming(&two);
                assert_eq!(
                    (message.sender(), message.incarnation()),
                    (sender.id(), sender.incarnation())
                );
                assert_eq!(
                    (message.header(), message.len()),
                    (&rows.to_le_bytes()[..], rows as usize * 12)
                );
                let columns: Vec<Box<dyn BufferMut>> = vec![
                    Box::new(Typed::<u64>::with_capacity(rows as usize)),
                    Box::new(Typed::<f32>::with_capacity(rows as usize)),
                ];
                let mut columns = message.recv_vectored(columns).wait().unwrap();
                let values: Typed<f32> = columns.pop().unwrap().downcast().unwrap();
                let keys: Typed<u64> = columns.pop().unwrap().downcast().unwrap();
                assert!(keys.iter().copied().eq(0..u64::from(rows)));
                assert!(values.iter().copied().eq((0..rows).map(|row| row as f32)));
                send.wait().unwrap();
            }
            let stats = stats_of(&two, sender.id());
            assert_eq!((stats.messages_received, stats.messages_received_in_place), (5, 3));
        }
    }
}

#[test]
fn a_region_can_be_both_source_and_target_of_a_send_to_oneself() {
    let _deadline = deadline(60);
    let (_one, mesh) = holding_pair();
    let region = mesh.worker().context().expose(LARGE + 100).unwrap();
    region.write(0, &pattern(1, LARGE)).unwrap();
    let parts = |cuts: &[usize]| {
        Vec::from_iter(cuts.windows(2).map(|cut| region.slice(cut[0]..cut[1]).unwrap()))
    };
    // Forwards in one piece, and back again in pieces whose ends do not line up.
    for (sources, targets) in [
        (parts(&[0, LARGE]), parts(&[100, LARGE + 100])),
        (parts(&[100, 100, 5000, 5000, LARGE + 100]), parts(&[0, 7, 7, 9000, LARGE + 100])),
    ] {
        let send = mesh.send_vectored(2, &[], sources);
        incoming(&mesh).recv_vectored(targets).wait().unwrap();
        send.wait().unwrap();
    }
    assert!(region.read_vec(0, LARGE).unwrap() == pattern(1, LARGE));
    assert_eq!(stats_of(&mesh, 2).messages_received_in_place, 2);
}

#[test]
fn a_buffer_that_is_too_small_loses_nothing() {
    let _deadline = deadline(60);
    let (one, two) = holding_pair();
    for len in [100, LARGE] {
        let send = one.send(2, pattern(1, len));
        let mut message = incoming(&two);
        let refused = message.recv(vec![9; len - 1]).wait().unwrap_err();
        assert_error(refused.error(), ErrorKind::Truncated, "receive it again");
        assert!(refused.into_buffer() == vec![9; len - 1]);
        assert!(message.recv(Vec::with_capacity(len + 50)).wait().unwrap() == pattern(1, len));
        let again = message.recv(vec![0; len]).wait().unwrap_err();
        assert_error(again.error(), ErrorKind::InvalidInput, "already received");
        send.wait().unwrap();
    }
}

#[test]
fn a_reader_that_outlasts_the_hold_time_delays_no_send_and_loses_nothing() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder().window(64 << 20).hold_time(millis(50)));
    for sender in [&one, &two] {
        let first = two.incoming();
        let sends = [0, 1, 2].map(|number| sender.send(2, numbered(number, LARGE)));
        // One is taken and left unanswered, and the others stay in the queue.
        let first = first.wait().unwrap();
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        for (number, mut message) in (0..).zip([first, incoming(&two), incoming(&two)]) {
            assert_eq!(number_of(&message.recv(vec![0; LARGE]).wait().unwrap()), number);
        }
        let stats = stats_of(&two, sender.id());
        assert_eq!((stats.messages_received_in_place, stats.unread_messages), (0, 0));
    }
}

#[test]
fn a_message_that_is_held_can_be_dropped_or_read_whole() {
    let _deadline = deadline(60);
    let (one, two) = holding_pair();
    let start = Instant::now();
    let sends = [0, 1, 2].map(|number| one.send(2, numbered(number, LARGE)));
    drop(incoming(&two));
    eventually(|| two.incoming().is_finished());
    for number in [1, 2] {
        let message = two.recv().wait().unwrap();
        assert_eq!((number_of(message.data()), message.follows_gap()), (number, false));
    }
    sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    assert!(start.elapsed() < PATIENCE, "a message waited for the hold time");
}

#[test]
fn a_loss_fails_a_message_that_is_held_and_gives_the_buffers_back() {
    let _deadline = deadline(60);
    let (one, two) = holding_pair();
    let send = one.send(2, numbered(0, LARGE));
    let mut message = incoming(&two);
    one.disconnect(2);
    assert_eq!(number_of(&send.wait().unwrap_err().into_buffer()), 0);
    eventually(|| two.connected_peers().is_empty());
    let failed = message.recv(vec![0; LARGE]).wait().unwrap_err();
    assert_error(failed.error(), ErrorKind::PeerLost, "before this message's data had arrived");
    assert_eq!(failed.into_buffer().len(), LARGE);

    // One that nobody has taken leaves the queue.
    let send = one.send(2, numbered(1, LARGE));
    eventually(|| two.incoming().is_finished());
    two.disconnect(1);
    send.wait().unwrap_err();
    one.send(2, "next").wait().unwrap();
    let next = incoming(&two);
    assert_eq!((next.len(), next.follows_gap()), (4, true));
}

#[test]
fn a_reader_that_was_away_never_gets_what_a_failed_sends_buffer_holds_later() {
    let _deadline = deadline(60);
    let settings = Mesh::builder().hold_time(PATIENCE).send_timeout(2 * PATIENCE);
    let (one, two) = (shared_node(1, &settings), local_node(2, &settings));
    introduce(&one, &two);
    let send = one.send(2, numbered(0, LARGE));
    let mut message = incoming(&two);
    // Node 2 does not run meanwhile, so it asks for the data before it knows of the loss.
    one.endpoint(2).wait().unwrap().abort();
    let mut reused = send.wait().unwrap_err().into_buffer();
    reused.fill(0xff);
    match message.recv(vec![0; LARGE]).wait() {
        Ok(data) => assert_eq!(number_of(&data), 0),
        Err(lost) => assert_eq!(lost.kind(), ErrorKind::PeerLost),
    }
}

#[test]
fn a_receive_from_a_peer_that_dies_ends_and_gives_the_buffer_back() {
    let _deadline = deadline(60);
    if let Some((address, mut parent)) = ucx_test_support::role() {
        let context = Context::builder().net_devices(DEVICE).transports(NETWORK).build().unwrap();
        let worker = context.worker_builder().client_id(1).build_shared().unwrap();
        let mesh = Mesh::listen(&worker, ANY_PORT).unwrap();
        mesh.add_peer(2, address).unwrap();
        drop(mesh.send(2, numbered(0, 64 << 20)));
        return drop(parent.recv());
    }
    let mesh = shared_node(2, &Mesh::builder().hold_time(PATIENCE));
    let next = mesh.incoming();
    let mut peer = spawn(&mesh.local_addr().to_string());
    let mut message = next.wait().unwrap();
    peer.stop();
    let receive = message.recv(Vec::with_capacity(message.len()));
    let outcome = receive.wait_timeout(millis(100));
    peer.kill();
    match outcome {
        // A card can read the memory of a stopped process.
        Ok(data) => assert!(ucx_test_support::OVER_RDMA && number_of(&data.unwrap()) == 0),
        Err(pending) => {
            let failed = pending.into_request().wait().unwrap_err();
            assert_eq!(failed.kind(), ErrorKind::PeerLost);
            assert_eq!(failed.into_buffer().capacity(), 64 << 20);
        }
    }
}

#[test]
fn a_node_sends_to_itself_within_its_window() {
    let _deadline = deadline(60);
    // With its surcharge, each message takes a quarter of the window.
    let mesh = local_node(1, &Mesh::builder().window(16 << 10));
    let mut sends = Vec::from_iter((0..10).map(|number| mesh.send(1, numbered(number, 3 << 10))));
    let fifth = sends.remove(4).wait_timeout(millis(100)).unwrap_err().into_request();
    let stats = stats_of(&mesh, 1);
    assert_eq!((stats.unread_messages, stats.unfinished_sends), (4, 6));
    for number in 0..10 {
        let message = mesh.recv().wait().unwrap();
        assert_eq!((message.sender(), message.incarnation()), (1, mesh.incarnation()));
        assert_eq!((number_of(message.data()), message.follows_gap()), (number, false));
    }
    sends.into_iter().chain([fifth]).for_each(|send| drop(send.wait().unwrap()));

    mesh.disconnect(1);
    drop(mesh.send(1, numbered(10, LARGE)));
    mesh.close().wait().unwrap();
    assert_eq!(number_of(mesh.try_recv().unwrap().data()), 10);
    assert!(mesh.try_next_event().is_none() && mesh.dials() == 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sends_wait_for_room_and_keep_their_order() {
    let _deadline = deadline(60);
    // Each message counts for 4 KiB: one fits the window, and three the limit.
    let (one, two) = pair(&Mesh::builder().window(4 << 10).send_limit(12 << 10));
    let sender = one.clone();
    let producer = tokio::spawn(async move {
        let mut sends = Vec::new();
        for number in 0..100 {
            sends.push(sender.send_when_room(2, &[], vec![numbered(number, 3 << 10)]).await);
            assert!(stats_of(&sender, 2).unfinished_sends <= 3);
        }
        // These are awaited last to first, and one is dropped. The order is that of the calls.
        let send = |number| sender.send_when_room(2, &[], vec![numbered(number, 3 << 10)]);
        for room in Vec::from_iter((100..120).map(send)).into_iter().rev().skip(1) {
            sends.push(room.await);
        }
        futures::future::try_join_all(sends).await.unwrap();
    });
    eventually(|| {
        one.stats().peer(2).is_some_and(|s| (s.messages_sent, s.unfinished_sends) == (1, 4))
    });
    assert!(!producer.is_finished());
    for number in 0..120 {
        let message = two.recv().await.unwrap();
        assert_eq!((number_of(message.data()), message.follows_gap()), (number, false));
    }
    producer.await.unwrap();
    assert_eq!(stats_of(&one, 2).failed_sends, 0);
}

#[test]
fn a_wait_for_room_ends_with_its_sends_failure() {
    let _deadline = deadline(60);
    let (one, _two) = pair(&Mesh::builder().window(1).send_limit(1));
    one.send(2, "fills the window").wait().unwrap();
    let waiting = ["fills the limit", "waits"].map(|text| one.send_when_room(2, &[], vec![text]));
    assert_eq!(one.send(2, "may not overtake").wait().unwrap_err().kind(), ErrorKind::Exhausted);
    one.disconnect(2);
    for room in waiting {
        let failed = one.worker().block_on(room).wait().unwrap_err();
        assert_eq!((failed.kind(), failed.into_buffer().len()), (ErrorKind::Closed, 1));
    }
    one.close().wait().unwrap();
    let late = one.worker().block_on(one.send_when_room(2, &[], vec!["late"]));
    assert_eq!(late.wait().unwrap_err().into_buffer(), ["late"]);
}
