//! Dials that meet, fail, and are repeated.

use std::net::TcpListener;

use ucx::mesh::{Event, Mesh};
use ucx_test_support::{
    ANY_PORT, HOST, IS_EMULATED, SLOWDOWN, Usage, deadline, example, repeats, role,
};

use crate::*;

const SIMULTANEOUS: usize = 1000;
/// In these further rounds one node runs for a while before it sends, so either dial may survive.
const STAGGERED: u64 = 100;
/// In these last rounds it sends only once the other's dial has connected.
const UNOPPOSED: u64 = 10;

/// Each round starts with no connection, and ends with the one that remains being closed.
fn duel(id: u64, channel: &mut Channel) {
    let mesh = unhurried().listen(&worker(id).spin(Duration::ZERO).build().unwrap(), ANY_PORT);
    let (mesh, peer) = (mesh.unwrap(), 3 - id);
    channel.send(mesh.local_addr().to_string().as_bytes());
    let address = recv_text(channel).parse().unwrap();
    mesh.add_peer(peer, address).unwrap();
    let meet = |channel: &mut Channel, word: &[u8]| {
        channel.send(word);
        serve_until_told(&mesh, channel)
    };

    let simultaneous = repeats(SIMULTANEOUS) as u64;
    let rounds = simultaneous + STAGGERED + UNOPPOSED;
    let mut open_descriptors = Vec::new();
    for round in 0..rounds {
        let is_unopposed = round >= simultaneous + STAGGERED;
        // From here neither node runs, so neither can see the other's dial before making its own.
        channel.send(b"still");
        channel.recv();
        // A third of the rounds each: node 1 dials first, node 2 does, or they race.
        let first = if round < simultaneous { round % 3 } else { 1 + round % 2 };
        if first == peer {
            channel.recv();
        }
        let awaits_peers_dial = is_unopposed && first == peer;
        if awaits_peers_dial {
            expect_connected(&mesh, peer);
        } else if first == peer && round >= simultaneous {
            mesh.worker()
                .sleep(Duration::from_micros(fastrand::u64(..2000 * SLOWDOWN.pow(3))))
                .wait();
        }
        let dials = mesh.dials();
        let sends = [0, 1, 2].map(|index| mesh.send(peer, numbered(round * 3 + index, 64)));
        mesh.worker().progress();
        if round < simultaneous {
            assert_eq!(mesh.dials(), dials + 1, "node {id} did not dial in round {round}");
        }
        if first == id {
            channel.send(b"dialled");
        }

        for (index, send) in (0..).zip(sends) {
            send.wait().unwrap();
            assert_eq!(number_of(mesh.recv().wait().unwrap().data()), round * 3 + index);
        }
        if !awaits_peers_dial {
            expect_connected(&mesh, peer);
        }
        let is_own = mesh.endpoint(peer).wait().unwrap().peer_addr() == Some(address);
        let is_theirs = meet(channel, &[is_own.into()]) == [1];
        assert_ne!(is_own, is_theirs, "the nodes kept different connections");
        assert!(round >= simultaneous || is_own == (id == 1), "the lower id's dial must survive");
        assert!(!is_unopposed || is_own == (id == first), "a dial that met no other must survive");

        if round % 2 + 1 == id {
            mesh.disconnect(peer);
        }
        assert_eq!(expect_lost(&mesh, peer).kind(), ErrorKind::Closed);
        assert!(mesh.try_recv().is_none(), "a message was repeated");
        // The losing dial may still be queued at a listener, and must not meet the next round's.
        settle(&mesh);
        meet(channel, b"apart");
        settle(&mesh);
        if [20, rounds - 1].contains(&round) {
            mesh.worker().sleep(millis(200)).wait();
            open_descriptors.push(Usage::now().descriptors);
        }
        meet(channel, b"settled");
    }
    assert_eq!(open_descriptors[0], open_descriptors[1], "a connection was left behind");
}

fn settle(mesh: &Mesh) {
    while mesh.worker().progress() {}
}

#[test]
fn a_thousand_simultaneous_dials_leave_one_connection_each() {
    let _deadline = deadline(180);
    match role() {
        Some((role, mut channel)) if role == "2" => duel(2, &mut channel),
        // Counting descriptors takes a process of its own.
        Some(_) => {
            let mut two = spawn("2");
            duel(1, &mut two.channel);
            two.join();
        }
        None => spawn("1").join(),
    }
}

#[test]
fn sixteen_processes_end_with_one_connection_per_pair() {
    let _deadline = deadline(120);
    // Two emulated processors cannot connect 120 pairs within the example's timeouts.
    let (peers, pairs) = if IS_EMULATED { (6, 15) } else { (16, 120) };
    let output = ucx_test_support::quick_start(&mut example("mesh"))
        .args(["--peers", &peers.to_string(), "--address", HOST])
        .output()
        .unwrap();
    let (printed, complaints) = (String::from_utf8(output.stdout).unwrap(), output.stderr);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&complaints));
    let ending = format!(" connections={pairs} messages={}\nverified\n", 200 * pairs);
    assert!(printed.ends_with(&ending), "{printed}");
}

#[test]
fn redialling_backs_off_and_sends_wait_for_a_peer_that_starts_late() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder().backoff(millis(10), millis(160)));
    two.close().wait().unwrap();
    let start = Instant::now();
    let sends = [0, 1, 2].map(|number| one.send(2, numbered(number, 8)));
    for _ in 0..7 {
        assert!(matches!(next_event(&one), Event::DialFailed { peer: 2, .. }));
    }
    assert!(start.elapsed() >= millis(10 + 20 + 40 + 80 + 160 + 160) / 2, "{:?}", start.elapsed());

    let two = Mesh::listen(two.worker(), two.local_addr()).unwrap();
    for (number, send) in (0..).zip(sends) {
        send.wait().unwrap();
        assert_eq!(number_of(two.recv().wait().unwrap().data()), number);
    }
}

#[test]
fn a_send_that_finds_no_peer_in_time_says_why_and_returns_its_buffer() {
    let _deadline = deadline(60);
    let (one, two) = pair(&Mesh::builder().send_timeout(millis(500)));
    two.close().wait().unwrap();
    let (send, endpoint) = (one.send(2, numbered(5, 100)), one.endpoint(2));
    let (error, buffer) = send.wait().unwrap_err().into_parts();
    let why = format!("within 500ms: dialling node 2: the peer at {}", two.local_addr());
    assert_error(&error, ErrorKind::TimedOut, &why);
    assert_eq!(number_of(&buffer), 5);
    assert_error(&endpoint.wait().unwrap_err(), ErrorKind::TimedOut, &why);

    let dials = one.dials();
    std::thread::sleep(millis(700));
    assert_eq!(one.dials(), dials, "it went on dialling with nothing to send");
}

#[test]
#[cfg_attr(over_rdma, ignore = "its silent address is a TCP socket")]
fn a_dial_to_a_silent_address_gives_way_to_the_peers_dial_or_a_new_address() {
    let _deadline = deadline(60);
    let silent = TcpListener::bind(ANY_PORT).unwrap();
    for peer_dials in [true, false] {
        let (one, two) = pair(&Mesh::builder().connect_timeout(millis(5000)));
        one.add_peer(2, silent.local_addr().unwrap()).unwrap();
        let send = one.send(2, "found you").wait_timeout(millis(50)).unwrap_err().into_request();
        if peer_dials {
            two.endpoint(1).wait().unwrap();
        } else {
            one.add_peer(2, two.local_addr()).unwrap();
        }
        send.wait().unwrap();
        // With no `DialFailed` before it, so without waiting for the timeout.
        expect_connected(&one, 2);
    }
}

#[test]
fn a_listener_that_is_no_mesh_node_is_named_as_the_cause() {
    let _deadline = deadline(60);
    let mesh = shared_node(1, &Mesh::builder().connect_timeout(millis(500 * SLOWDOWN.pow(2))));
    let listener = worker(2).build_shared().unwrap().listen(ANY_PORT).unwrap();
    mesh.add_peer(2, listener.local_addr()).unwrap();
    let _send = mesh.send(2, "hello");
    let _accepted = listener.accept().wait().unwrap();
    let Event::DialFailed { error, .. } = next_event(&mesh) else { panic!() };
    assert_error(&error, ErrorKind::TimedOut, "check that it is a mesh node");
}
