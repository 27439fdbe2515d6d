//! A reader gets a prefix of what was sent, or is told of the gap.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use ucx::ErrorKind;
use ucx::mesh::Mesh;
use ucx_test_support::{deadline, repeats, setting};

use crate::*;

/// The number of the next message, and whether it follows a gap.
fn read(mesh: &Mesh<Shared>) -> (u64, bool) {
    let message = mesh.recv().wait_timeout(PATIENCE).unwrap().unwrap();
    (number_of(message.data()), message.follows_gap())
}

#[test]
fn a_reader_that_is_late_for_the_send_timeout_gets_a_prefix_and_is_then_told() {
    let _deadline = deadline(60);
    let timeout = millis(2000 * SLOWDOWN);
    let (one, two) = pair(&Mesh::builder().window(64 << 10).send_timeout(timeout));
    let send = |number| one.send(2, numbered(number, 60 << 10));
    let [first, second, third, fourth] = [0, 1, 2, 3].map(send);
    // These two have time left when the reader comes, so they used to overtake the two before.
    std::thread::sleep(timeout / 4);
    let [fifth, sixth] = [4, 5].map(send);
    assert_error(third.wait().unwrap_err().error(), ErrorKind::TimedOut, "no room");

    assert_eq!([read(&two), read(&two)], [(0, false), (1, false)]);
    assert!(first.wait().is_ok() && second.wait().is_ok());
    for behind in [fourth, fifth, sixth] {
        assert_error(behind.wait().unwrap_err().error(), ErrorKind::TimedOut, "or one sent before");
    }
    assert!(two.try_recv().is_none());

    drop([6, 7].map(send));
    assert_eq!([read(&two), read(&two)], [(6, true), (7, false)]);
    assert_eq!(stats_of(&two, 1).gaps, 1);
}

#[test]
fn each_way_to_fail_leaves_a_gap_and_a_harmless_loss_leaves_none() {
    let _deadline = deadline(60);
    let settings = Mesh::builder().window(1).send_limit(1);
    let (one, two) = (shared_node(1, &settings), shared_node(2, &settings));
    let send = |number| one.send(2, numbered(number, 8));

    assert_eq!(send(0).wait().unwrap_err().kind(), ErrorKind::Unreachable);
    introduce(&one, &two);
    send(1).wait().unwrap();
    let waiting = send(2);
    assert_eq!(send(3).wait().unwrap_err().kind(), ErrorKind::Exhausted);
    assert_eq!([read(&two), read(&two)], [(1, true), (2, false)]);
    waiting.wait().unwrap();
    send(4).wait().unwrap();
    let lost = send(5);
    one.disconnect(2);
    assert_eq!(lost.wait().unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(read(&two), (4, true));
    send(6).wait().unwrap();
    assert_eq!(read(&two), (6, true));

    one.remove_peer(2);
    introduce(&one, &two);
    send(7).wait().unwrap();
    assert_eq!(read(&two), (7, false));

    // A reader that restarts has missed the beginning.
    two.close().wait().unwrap();
    eventually(|| one.connected_peers().is_empty());
    let two = shared_node(2, &settings);
    introduce(&one, &two);
    send(8).wait().unwrap();
    assert_eq!(read(&two), (8, true));

    // Nobody knows what a sender that restarts had still to send.
    one.close().wait().unwrap();
    let one = shared_node(1, &settings);
    introduce(&one, &two);
    one.send(2, numbered(0, 8)).wait().unwrap();
    assert_eq!(read(&two), (0, true));
}

#[test]
fn a_restart_shows_to_a_reader_that_saw_only_a_header_of_the_earlier_sender() {
    let _deadline = deadline(60);
    let settings = Mesh::builder().hold_time(PATIENCE).send_timeout(2 * PATIENCE);
    let (one, two) = pair(&settings);
    let next = two.incoming();
    drop(one.send_with_header(2, b"begin", numbered(0, 2 << 20)));
    let seen = next.wait().unwrap();
    assert_eq!((seen.header(), seen.follows_gap()), (&b"begin"[..], false));
    drop(one);
    eventually(|| two.connected_peers().is_empty());
    drop(seen);

    let one = shared_node(1, &settings);
    introduce(&one, &two);
    one.send(2, numbered(0, 8)).wait().unwrap();
    assert_eq!(read(&two), (0, true));
}

/// What a reader was given: the sender's incarnation, the number, and whether it followed a gap.
type Read = (u64, u64, bool);

fn random_settings(random: &mut Rng) -> MeshBuilder {
    Mesh::builder()
        .window(1 << random.u32(10..20))
        .send_limit(1 << random.u32(12..22))
        .send_timeout(millis(random.u64(15..80) * SLOWDOWN))
        .hold_time(millis(random.u64(0..20)))
        .backoff(millis(1), millis(4))
}

/// Reads in fits and starts, in both ways, until the node is closed. Also returns the first
/// incarnation that it saw, even if that message's data was lost.
fn read_at_random(
    mesh: &Mesh<Shared>,
    mut random: Rng,
    may_dawdle: &AtomicBool,
) -> (Vec<Read>, Option<u64>) {
    let (mut reads, mut first_seen) = (Vec::new(), None);
    loop {
        if random.u8(..12) == 0 && may_dawdle.load(SeqCst) {
            std::thread::sleep(millis(random.u64(..70)));
        }
        // Some receives are given up.
        let patience = Duration::from_micros(random.u64(..3000));
        if random.u8(..4) == 0 {
            let Ok(next) = mesh.recv().wait_timeout(patience) else { continue };
            let Ok(message) = next else { return (reads, first_seen) };
            first_seen.get_or_insert(message.incarnation());
            reads.push((message.incarnation(), number_of(message.data()), message.follows_gap()));
        } else {
            let Ok(next) = mesh.incoming().wait_timeout(patience) else { continue };
            let Ok(mut message) = next else { return (reads, first_seen) };
            first_seen.get_or_insert(message.incarnation());
            std::thread::sleep(patience / 4);
            match message.recv(Vec::with_capacity(message.len())).wait() {
                Ok(data) => {
                    reads.push((message.incarnation(), number_of(&data), message.follows_gap()))
                }
                Err(lost) => assert_eq!(lost.kind(), ErrorKind::PeerLost),
            }
        }
    }
}

/// Makes random sends and troubles. Returns the incarnation and number of each send known to succeed.
fn send_at_random(reader: &Mesh<Shared>, random: &mut Rng) -> BTreeSet<(u64, u64)> {
    let start = |random: &mut Rng| {
        let node = shared_node(1, &random_settings(random));
        node.add_peer(2, reader.local_addr()).unwrap();
        node
    };
    let is_to_itself = random.u8(..6) == 0;
    let mut sender = if is_to_itself { reader.clone() } else { start(random) };
    let (mut sends, mut succeeded, mut number) = (Vec::new(), BTreeSet::new(), 0);
    let mut settle = |sends: &mut Vec<(_, ucx::mesh::Request<Result<_, _>, _>)>| {
        succeeded.extend(sends.drain(..).filter_map(|(id, send)| send.wait().ok().map(|_| id)));
    };
    for _ in 0..150 {
        match random.u8(..100) {
            0..2 => sender.disconnect(2),
            2..4 => reader.disconnect(sender.id()),
            4 => drop(sender.endpoint(2).wait().inspect(|endpoint| endpoint.abort())),
            5 if !is_to_itself => {
                // With its requests gone, dropping the node aborts its connection.
                sends.clear();
                drop(sender);
                (sender, number) = (start(random), 0);
            }
            6..12 => settle(&mut sends),
            12..22 => std::thread::sleep(millis(random.u64(..8))),
            choice => {
                let data = vec![numbered(number, [8, 3000, 60 << 10, 600_000][random.usize(..4)])];
                let send = match choice {
                    22 => sender.send_vectored(2, &[0; 5000], data),
                    23..60 => sender.send_vectored(2, b"header", data),
                    _ => sender.worker().block_on(sender.send_when_room(2, &[], data)),
                };
                // Some requests are dropped.
                sends
                    .extend((random.u8(..5) > 0).then_some(((sender.incarnation(), number), send)));
                number += 1;
            }
        }
    }
    settle(&mut sends);
    succeeded
}

#[test]
fn under_random_timeouts_limits_and_losses_exactly_the_gaps_are_announced() {
    let _deadline = deadline(240);
    let first_seed = setting("MESH_SEED", fastrand::u64(..1 << 48));
    let mut seen = BTreeMap::<bool, usize>::new();
    for seed in (first_seed..).take(setting("MESH_ROUNDS", repeats(20).max(4) as u64) as usize) {
        println!("MESH_SEED={seed}");
        let mut random = Rng::with_seed(seed);
        let reader = shared_node(2, &random_settings(&mut random));
        let (may_dawdle, readers_random) = (AtomicBool::new(true), random.fork());
        let (succeeded, (reads, first_seen)) = std::thread::scope(|scope| {
            let reading = scope.spawn(|| read_at_random(&reader, readers_random, &may_dawdle));
            let succeeded = send_at_random(&reader, &mut random);
            may_dawdle.store(false, SeqCst);
            // It reports the failure of a send to itself, which is allowed here.
            _ = reader.close().wait();
            (succeeded, reading.join().unwrap())
        });

        let mut last = None;
        for &(incarnation, number, follows_gap) in &reads {
            let is_next = match last.replace((incarnation, number)) {
                Some((earlier, previous)) if earlier == incarnation => {
                    assert!(number > previous, "a message was repeated or reordered");
                    number == previous + 1
                }
                Some(_) => false,
                None => number == 0 && first_seen == Some(incarnation),
            };
            assert_eq!(follows_gap, !is_next, "at message {number} of {reads:?}");
            *seen.entry(follows_gap).or_default() += 1;
        }
        let arrived = BTreeSet::from_iter(reads.iter().map(|read| (read.0, read.1)));
        assert!(succeeded.is_subset(&arrived), "a send succeeded and its message never came");
        let peers = reader.stats().peers;
        let counted =
            peers.iter().fold((0, 0), |sum, p| (sum.0 + p.messages_received, sum.1 + p.gaps));
        assert_eq!(
            counted,
            (reads.len() as u64, reads.iter().filter(|read| read.2).count() as u64)
        );
    }
    println!("messages by whether they followed a gap: {seen:?}");
    assert_eq!(seen.len(), 2, "the rounds were too calm or too rough to show anything");
}
