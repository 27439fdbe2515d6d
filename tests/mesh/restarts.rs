//! Peers that are killed, stopped and started again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::unix::process::ExitStatusExt;

use ucx::mesh::{Event, Mesh, Request};
use ucx::{BufferError, ErrorKind};
use ucx_test_support::{HOST, IS_EMULATED, Peer, Usage, deadline, role};

use crate::*;

const NODES: u64 = 8;
/// In the middle, so that it both wins and loses simultaneous dials.
const VICTIM: u64 = 4;
const RESTARTS: usize = if IS_EMULATED { 20 } else { 50 };

type Send = Request<Result<Vec<u8>, BufferError<Vec<u8>>>>;

/// What a node has done with one peer.
#[derive(Default)]
struct Record {
    sent: u64,
    unfinished: VecDeque<(u64, Send)>,
    failed: Vec<u64>,
    /// The numbers received from each incarnation, which have no gaps.
    received: BTreeMap<u64, std::ops::Range<u64>>,
    is_connected: bool,
    losses: usize,
}

struct Node {
    mesh: Mesh,
    peers: BTreeMap<u64, Record>,
    turns: u64,
}

impl Node {
    /// Sends to the victim and to one other peer, if `is_sending`, and takes in what has happened.
    fn run(&mut self, is_sending: bool) {
        self.turns += 1;
        for (&peer, record) in &mut self.peers {
            let is_due = [peer, self.mesh.id()].contains(&VICTIM) || self.turns % NODES == peer - 1;
            if is_sending && is_due && record.unfinished.len() < 4 {
                let len = if record.sent % 16 == 5 { 200_000 } else { 100 };
                let send = self.mesh.send(peer, numbered(record.sent, len));
                record.unfinished.push_back((record.sent, send));
                record.sent += 1;
            }
            while record.unfinished.front().is_some_and(|(_, send)| send.is_finished()) {
                let (number, send) = record.unfinished.pop_front().unwrap();
                if let Err(failed) = send.wait() {
                    assert_error(failed.error(), ErrorKind::PeerLost, "node 4");
                    assert_eq!(number_of(&failed.into_buffer()), number);
                    record.failed.push(number);
                }
            }
        }
        self.mesh.worker().sleep(millis(20)).wait();
        while let Some(message) = self.mesh.try_recv() {
            let (record, number) =
                (self.peers.get_mut(&message.sender()).unwrap(), number_of(message.data()));
            let run = record.received.entry(message.incarnation()).or_insert(number..number);
            // A send that failed on the last incarnation's connection leaves no gap in this one's.
            assert_eq!(number, run.end, "from node {}", message.sender());
            run.end += 1;
        }
        while let Some(event) = self.mesh.try_next_event() {
            let (peer, is_connected) = match event {
                Event::Connected { peer, .. } => (peer, true),
                Event::Lost { peer: VICTIM, .. } => (VICTIM, false),
                Event::DialFailed { .. } => continue,
                other => panic!("node {}: {other:?}", self.mesh.id()),
            };
            let record = self.peers.get_mut(&peer).unwrap();
            assert_ne!(std::mem::replace(&mut record.is_connected, is_connected), is_connected);
            record.losses += usize::from(!is_connected);
        }
    }

    fn report(&self) -> Vec<u8> {
        let of = |record: &Record| {
            let received = record.received.values().cloned().flatten();
            (record.sent, record.failed.clone(), Vec::from_iter(received), record.losses)
        };
        let report: Report = self.peers.iter().map(|(&peer, record)| (peer, of(record))).collect();
        serde_json::to_vec(&report).unwrap()
    }
}

/// For each peer: how many were sent, which failed, which were received, and how many losses.
type Report = BTreeMap<u64, (u64, Vec<u64>, Vec<u64>, usize)>;

fn run_node(role: &str, parent: &mut Channel) {
    let (id, address) = role.split_once(' ').unwrap();
    let id = id.parse().unwrap();
    let settings = unhurried().backoff(millis(20), millis(100));
    let mesh = settings.listen(&worker(id).spin(Duration::ZERO).build().unwrap(), address).unwrap();
    parent.send(mesh.local_addr().to_string().as_bytes());
    for (peer, address) in (1..).zip(recv_text(parent).split(' ')) {
        mesh.add_peer(peer, address).unwrap();
    }
    let others = (1..=NODES).filter(|&peer| peer != id);
    let mut node =
        Node { mesh, turns: 0, peers: others.map(|peer| (peer, Record::default())).collect() };
    let mut is_sending = true;
    loop {
        node.run(is_sending);
        if !parent.is_readable() {
            continue;
        }
        match &parent.recv()[..] {
            b"hear from all" => {
                while node.peers.values().any(|record| record.received.is_empty()) {
                    node.run(true);
                }
                parent.send(b"heard");
            }
            b"finish sending" => {
                is_sending = false;
                while node.peers.values().any(|record| !record.unfinished.is_empty()) {
                    node.run(false);
                }
                parent.send(b"finished");
            }
            // It stops dead in the middle of its traffic, so that the report is the whole truth.
            _ => {
                parent.send(&node.report());
                parent.recv();
            }
        }
    }
}

fn ask(node: &mut Peer, question: &str) -> Vec<u8> {
    node.channel.send(question.as_bytes());
    node.channel.recv()
}

fn last_report(node: &mut Peer) -> Report {
    serde_json::from_slice(&ask(node, "report")).unwrap()
}

#[test]
fn one_of_eight_is_killed_fifty_times_under_traffic() {
    let _deadline = deadline(240);
    if let Some((role, mut parent)) = role() {
        ucx_test_support::refuse_huge_pages();
        return run_node(&role, &mut parent);
    }
    let mut nodes = Vec::from_iter((1..=NODES).map(|id| spawn(&format!("{id} {HOST}:0"))));
    let addresses = Vec::from_iter(nodes.iter_mut().map(|node| recv_text(&mut node.channel)));
    nodes.iter_mut().for_each(|node| node.channel.send(addresses.join(" ").as_bytes()));
    let mut victim = nodes.remove(VICTIM as usize - 1);

    let (mut victims_reports, mut usage) = (Vec::new(), Vec::new());
    for restart in 0..=RESTARTS {
        // Every fifth incarnation dies while it is still connecting.
        if restart % 5 != 3 {
            ask(&mut victim, "hear from all");
        }
        if [15, RESTARTS].contains(&restart) {
            std::thread::sleep(millis(200));
            usage.push(Vec::from_iter(nodes.iter().map(|node| Usage::of(node.pid()))));
        }
        if restart < RESTARTS {
            victims_reports.push(last_report(&mut victim));
            victim.signal(libc::SIGKILL);
            assert_eq!(victim.wait().signal(), Some(libc::SIGKILL));
            victim = spawn(&format!("{VICTIM} {}", addresses[VICTIM as usize - 1]));
            victim.channel.recv();
            victim.channel.send(addresses.join(" ").as_bytes());
        }
    }
    nodes.iter_mut().chain([&mut victim]).for_each(|node| _ = ask(node, "finish sending"));
    victims_reports.push(last_report(&mut victim));
    let survivors = (1..=NODES).filter(|&id| id != VICTIM);
    let reports = BTreeMap::from_iter(survivors.zip(nodes.iter_mut().map(last_report)));

    for (id, report) in &reports {
        for (peer, theirs) in reports.iter().filter(|(peer, _)| *peer != id) {
            let (sent, failed, _, losses) = &report[peer];
            assert!(*sent >= 10 && failed.is_empty() && *losses == 0);
            assert!(theirs[id].2.iter().copied().eq(0..*sent), "from {id} to {peer}");
        }
        let (sent, failed, _, losses) = &report[&VICTIM];
        let arrived = Vec::from_iter(victims_reports.iter().flat_map(|life| life[id].2.clone()));
        assert!(arrived.is_sorted_by(|a, b| a < b), "a message was repeated or reordered");
        let accounted = BTreeSet::from_iter(arrived.iter().chain(failed).copied());
        assert!(accounted.into_iter().eq(0..*sent), "a message of node {id} vanished unreported");
        assert!((RESTARTS * 4 / 5..=RESTARTS).contains(losses), "node {id} saw {losses} losses");
    }
    let failures: usize = reports.values().map(|report| report[&VICTIM].1.len()).sum();
    assert!(failures > 0, "no kill ever met a send");
    println!("{failures} sends failed; early and late usage: {:?}", [usage[0][0], usage[1][0]]);
    for (early, late) in usage[0].iter().zip(&usage[1]) {
        assert!(late.descriptors <= early.descriptors + 2, "{early:?} grew to {late:?}");
        assert!(late.mappings <= early.mappings + 10, "{early:?} grew to {late:?}");
        assert!(
            late.resident_bytes <= early.resident_bytes + (8 << 20),
            "{early:?} grew to {late:?}"
        );
    }
}

/// Node 2, which greets node 1 whenever it is told to and reports how that went.
fn run_greeter(address: &str, parent: &mut Channel) {
    let mesh = shared_node(2, &Mesh::builder());
    mesh.add_peer(1, address).unwrap();
    loop {
        let result = mesh.send(1, parent.recv()).wait();
        parent.send(format!("{:?}", result.map(drop).map_err(|error| error.kind())).as_bytes());
    }
}

#[test]
fn a_restart_replaces_a_connection_whose_loss_has_not_been_noticed() {
    let _deadline = deadline(60);
    if let Some((address, mut parent)) = role() {
        return run_greeter(&address, &mut parent);
    }
    let mesh = shared_node(1, &Mesh::builder().silence_timeout(PATIENCE * 10));
    let mut old = spawn(&mesh.local_addr().to_string());
    assert_eq!(ask(&mut old, "old"), b"Ok(())");
    let old_incarnation = expect_connected(&mesh, 2);

    // Its sockets stay open, as those of a host that has lost power seem to.
    old.stop();
    let doomed = mesh.send(2, numbered(7, 1 << 20));
    let mut new = spawn(&mesh.local_addr().to_string());
    assert_eq!(ask(&mut new, "new"), b"Ok(())");
    assert_error(&expect_lost(&mesh, 2), ErrorKind::PeerLost, "restarted");
    let new_incarnation = expect_connected(&mesh, 2);
    assert_ne!(new_incarnation, old_incarnation);
    assert_eq!(number_of(&doomed.wait().unwrap_err().into_buffer()), 7);
    for incarnation in [old_incarnation, new_incarnation] {
        assert_eq!(mesh.try_recv().unwrap().incarnation(), incarnation);
    }

    // The old one was alive after all. It cannot take the id back.
    old.resume();
    assert_ne!(ask(&mut old, "back"), b"Ok(())");
    assert_eq!(ask(&mut old, "back again"), b"Err(InUse)");
    mesh.send(2, "welcome").wait().unwrap();
    assert!(mesh.try_recv().is_none());
}

#[test]
fn a_stopped_peer_is_lost_by_heartbeat_or_by_a_send_and_can_come_back() {
    let _deadline = deadline(60);
    if let Some((address, mut parent)) = role() {
        return run_greeter(&address, &mut parent);
    }
    for (settings, words) in [
        (Mesh::builder().silence_timeout(millis(700)), "no heartbeat within 700ms"),
        (Mesh::builder().send_timeout(millis(300)), "not acknowledge a message within 300ms"),
    ] {
        let mesh = shared_node(1, &settings);
        let mut peer = spawn(&mesh.local_addr().to_string());
        assert_eq!(ask(&mut peer, "hello"), b"Ok(())");
        let incarnation = expect_connected(&mesh, 2);
        peer.stop();
        let (error, buffer) = mesh.send(2, numbered(3, 1 << 20)).wait().unwrap_err().into_parts();
        assert_error(&error, ErrorKind::PeerLost, words);
        assert_eq!(number_of(&buffer), 3);
        assert_error(&expect_lost(&mesh, 2), ErrorKind::PeerLost, words);

        peer.resume();
        eventually(|| ask(&mut peer, "again") == b"Ok(())");
        assert_eq!(expect_connected(&mesh, 2), incarnation);
    }
}

#[test]
fn a_large_send_ends_when_its_peer_is_lost_with_a_full_queue() {
    let _deadline = deadline(60);
    if let Some((address, mut parent)) = role() {
        return run_greeter(&address, &mut parent);
    }
    for is_killed in [true, false] {
        let silence_timeout = if is_killed { PATIENCE } else { millis(1500 * SLOWDOWN) };
        let mesh = shared_node(1, &Mesh::builder().silence_timeout(silence_timeout));
        let mut peer = spawn(&mesh.local_addr().to_string());
        assert_eq!(ask(&mut peer, "hello"), b"Ok(())");
        mesh.send(2, "hello").wait().unwrap();
        peer.stop();
        let large = mesh.send(2, numbered(3, 1 << 20));
        // Many more than a shared-memory queue has slots. With them, over half of the window is posted.
        (0..1500).for_each(|_| drop(mesh.send(2, "filler")));
        eventually(|| stats_of(&mesh, 2).credit < 2 << 20);
        if is_killed {
            peer.kill();
        }
        let failed = large.wait_timeout(PATIENCE / 4).expect("the send never ended").unwrap_err();
        assert_eq!((failed.kind(), number_of(&failed.into_buffer())), (ErrorKind::PeerLost, 3));
    }
}
