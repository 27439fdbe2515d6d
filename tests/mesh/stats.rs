//! What a node's snapshot, metrics and spans show.

use ucx::mesh::{Mesh, WaitingFor};
use ucx_test_support::{Metrics, Spans, deadline, isolated, role};

use crate::*;

/// With its surcharge, a message of this size takes a quarter of the window.
const LEN: usize = 3 << 10;
const WINDOW: usize = 16 << 10;

#[test]
fn a_late_reader_shows_at_both_ends() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder().window(WINDOW));
    let sends = Vec::from_iter((0..10).map(|number| one.send(2, numbered(number, LEN))));
    eventually(|| stats_of(&one, 2).messages_sent == 4);
    std::thread::sleep(millis(50));

    let sender = stats_of(&one, 2);
    assert_eq!((sender.waiting_for, sender.credit), (Some(WaitingFor::Credit), 0));
    assert_eq!((sender.unfinished_sends, sender.unfinished_bytes), (6, 6 * LEN as u64));
    assert!(sender.is_connected && sender.unanswered_heartbeats == 0);
    assert!(sender.oldest_unfinished.unwrap() >= millis(50));
    let reader = stats_of(&two, 1);
    assert_eq!((reader.unread_messages, reader.unread_bytes), (4, 4 * LEN as u64));
    assert_eq!(reader.window_used, two.stats().window);
    assert!(reader.oldest_unread.unwrap() >= millis(50));

    let table = one.stats().to_string();
    let row = Vec::from_iter(table.lines().nth(2).unwrap().split("  ").map(str::trim));
    assert!(["2", "4 (12.0 KiB)", "credit"].iter().all(|cell| row.contains(cell)), "{table}");
    assert!(format!("{two:?}").contains("unread_messages: 4"), "{two:?}");

    for send in sends {
        two.recv().wait().unwrap();
        send.wait().unwrap();
    }
    let (sender, reader) = (stats_of(&one, 2), stats_of(&two, 1));
    assert_eq!((sender.waiting_for, sender.oldest_unfinished), (None, None));
    assert_eq!((reader.window_used, reader.oldest_unread), (0, None));
    eventually(|| stats_of(&one, 2).credit == WINDOW as u64);
}

#[test]
fn a_stopped_peer_and_a_dead_one_do_not_look_like_a_late_reader() {
    let _deadline = deadline(60);
    if let Some((_, mut parent)) = role() {
        let mesh = shared_node(2, &Mesh::builder().window(WINDOW));
        parent.send(mesh.local_addr().to_string().as_bytes());
        return drop(parent.recv());
    }
    let silence_timeout = millis(2500 * SLOWDOWN);
    let mesh = shared_node(1, &Mesh::builder().silence_timeout(silence_timeout));
    let mut peer = spawn("reader");
    mesh.add_peer(2, recv_text(&mut peer.channel)).unwrap();
    mesh.send(2, numbered(0, LEN)).wait().unwrap();

    peer.stop();
    (1..10).for_each(|number| drop(mesh.send(2, numbered(number, LEN))));
    eventually(|| stats_of(&mesh, 2).credit == 0);
    assert_eq!(stats_of(&mesh, 2).waiting_for, Some(WaitingFor::Acknowledgement));

    // Running again, it is merely late.
    peer.resume();
    eventually(|| stats_of(&mesh, 2).waiting_for == Some(WaitingFor::Credit));
    assert_eq!(stats_of(&mesh, 2).unanswered_heartbeats, 0);

    // Stopped with its window full, it differs by its heartbeats.
    peer.stop();
    eventually(|| stats_of(&mesh, 2).unanswered_heartbeats > 0);

    peer.kill();
    eventually(|| stats_of(&mesh, 2).unfinished_sends == 0);
    drop(mesh.send(2, "anyone?"));
    eventually(|| stats_of(&mesh, 2).last_error.unwrap().to_string().contains("dialling node 2"));
    let dead = stats_of(&mesh, 2);
    assert_eq!((dead.is_connected, dead.waiting_for), (false, Some(WaitingFor::Connection)));
    assert_eq!((dead.messages_sent, dead.failed_sends, dead.losses), (4, 6, 1));
}

#[test]
fn counters_agree_with_random_traffic() {
    let _deadline = deadline(60);
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let nodes = [1, 2, 3].map(|id| shared_node(id, &Mesh::builder().window(1 << 30)));
    nodes.iter().for_each(|one| nodes.iter().for_each(|other| introduce(one, other)));
    // For each sender and receiver: messages, bytes and failures.
    let mut expected = [[(0, 0, 0); 3]; 3];
    let mut sends = Vec::new();
    for _ in 0..300 {
        let (from, to) = (random.usize(..3), random.usize(..3));
        let (header, most) = (vec![1; random.usize(..1200)], 1 << random.u32(..19));
        let len = random.usize(..most);
        let tally = &mut expected[from][to];
        match header.len() {
            ..=1024 => *tally = (tally.0 + 1, tally.1 + (header.len() + len) as u64, tally.2),
            _ => tally.2 += 1,
        }
        sends.push(nodes[from].send_with_header(to as u64 + 1, &header, vec![2; len]));
    }
    sends.into_iter().for_each(|send| drop(send.wait()));
    for (sender, row) in nodes.iter().zip(expected) {
        for (receiver, (messages, bytes, failures)) in nodes.iter().zip(row) {
            let (sent, got) = (stats_of(sender, receiver.id()), stats_of(receiver, sender.id()));
            assert_eq!((sent.messages_sent, sent.bytes_sent), (messages, bytes));
            assert_eq!((sent.failed_sends, sent.unfinished_sends), (failures, 0));
            assert_eq!((got.messages_received, got.bytes_received), (messages, bytes));
            assert_eq!((got.unread_messages, got.unread_bytes), (messages, bytes));
        }
    }
}

#[test]
fn the_rows_of_peers_that_have_gone_are_bounded() {
    let _deadline = deadline(60);
    let mesh = shared_node(1, &Mesh::builder());
    for peer in 2..1500 {
        mesh.send(peer, "nobody").wait().unwrap_err();
    }
    eventually(|| mesh.stats().peers.iter().map(|peer| peer.id).eq(1500 - 1024..1500));
}

#[test]
fn metrics_are_absolute_and_labelled_by_mesh_and_peer() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder());
    one.send(2, "12345").wait().unwrap();
    let metrics = Metrics::default();
    metrics.record(|| (0..2).for_each(|_| two.stats().report_metrics("jobs")));
    let series = |name| format!("ucx_mesh_{name} mesh=jobs peer=1");
    let counters = ["received_messages_total", "received_bytes_total"];
    assert_eq!(counters.map(|name| metrics.counter(&series(name))), [1, 5]);
    assert_eq!(["unread_bytes", "connected"].map(|name| metrics.gauge(&series(name))), [5.0, 1.0]);
    metrics.assert_documented(include_str!("../../docs/mesh.md"), "ucx_mesh_");
}

#[test]
fn a_dial_and_a_connection_have_spans_that_end_with_them() {
    let _deadline = deadline(60);
    isolated(&[], || {
        let spans = Spans::install("ucx::mesh", || {});
        let (one, _two) = pair(&Mesh::builder());
        one.send(2, "hello").wait().unwrap();
        let are_open = |name| Vec::from_iter(spans.named(name).into_iter().map(|span| span.1));
        assert_eq!([are_open("mesh_dial"), are_open("mesh_accept")], [[false]; 2]);
        assert_eq!(are_open("mesh_connection"), [true; 2]);
        assert!(spans.last("mesh_connection").contains("DEBUG"));
        one.disconnect(2);
        eventually(|| are_open("mesh_connection") == [false; 2]);
    });
}
