//! Active messages, put and get through `ucx::uct`.

use std::fs::{self, File};
use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use ucx::uct::{Address, Capabilities, Descriptor, OperationKind, RemoteRegion, Stage};
use ucx::{ErrorKind, MemoryType};
use ucx_test_support::{Peer, Usage, cpu_share, deadline, isolated, pattern, role};

use crate::support::{A_WHILE, Pair, blocked, drive, ended, fill, numbered, open, promptly};

const ALL: [OperationKind; 9] = {
    use OperationKind::*;
    [AmShort, AmBcopy, AmZcopy, PutShort, PutBcopy, PutZcopy, GetShort, GetBcopy, GetZcopy]
};
const REGION_LEN: usize = 1 << 20;

fn with_window(transports: &[&'static str]) -> Vec<&'static str> {
    transports.iter().copied().chain(cfg!(ucx_1_22).then_some("window")).collect()
}

/// Moves `bytes` with one operation. Returns them as they arrived.
fn carry(pair: &Pair, operation: OperationKind, bytes: &[u8]) -> ucx::Result<Vec<u8>> {
    const OFFSET: usize = 24;
    let (endpoint, region) =
        (&pair.endpoint, pair.peer.memory_domain().expose(REGION_LEN + OFFSET)?);
    let (remote, space) = (endpoint.attach(&region.descriptor())?, Vec::with_capacity(bytes.len()));
    let (head, tail) = bytes.split_at(bytes.len().min(8));
    let message = |sent: ucx::Result<()>| sent.and_then(|()| pair.finish(pair.peer.am_recv(31)));
    let written = |sent: ucx::Result<()>| {
        let mut arrived = vec![0; bytes.len()];
        sent.and_then(|()| pair.finish(endpoint.flush()))?;
        region.read(OFFSET, &mut arrived).map(|()| arrived)
    };
    let source = || region.write(OFFSET, bytes).map(|()| &remote);
    match operation {
        OperationKind::AmShort => {
            let header = u64::from_ne_bytes(head.try_into().unwrap());
            message(pair.finish(endpoint.am_short(31, header, tail)))
        }
        OperationKind::AmBcopy => message(pair.finish(endpoint.am_bcopy(31, bytes))),
        OperationKind::AmZcopy => {
            assert_eq!(pair.finish(endpoint.am_zcopy(31, head, tail.to_vec()))?, tail);
            message(Ok(()))
        }
        OperationKind::PutShort => written(pair.finish(remote.put_short(OFFSET, bytes))),
        OperationKind::PutBcopy => written(pair.finish(remote.put_bcopy(OFFSET, bytes))),
        OperationKind::PutZcopy => {
            assert_eq!(pair.finish(remote.put_zcopy(OFFSET, bytes.to_vec()))?, bytes);
            written(Ok(()))
        }
        OperationKind::GetShort => {
            Ok(pair.finish(source()?.get_short(OFFSET, bytes.len(), space))?)
        }
        OperationKind::GetBcopy => {
            Ok(pair.finish(source()?.get_bcopy(OFFSET, bytes.len(), space))?)
        }
        OperationKind::GetZcopy => {
            Ok(pair.finish(source()?.get_zcopy(OFFSET, bytes.len(), space))?)
        }
        _ => unreachable!(),
    }
}

#[test]
fn each_operation_works_within_its_limits_and_is_an_error_outside_them() {
    let _deadline = deadline(60);
    let mut ran = Vec::new();
    for transport in with_window(&["self", "tcp", "posix", "sysv", "cma"]) {
        let pair = Pair::connecting(transport);
        for operation in ALL {
            let attempt = |len| carry(&pair, operation, &pattern(len as u64, len));
            let Some(lengths) = pair.peer.capabilities().lengths(operation) else {
                assert_eq!(attempt(8).unwrap_err().kind(), ErrorKind::Unsupported);
                continue;
            };
            let longest = *lengths.end().min(&REGION_LEN);
            if longest < REGION_LEN {
                assert_eq!(attempt(longest + 1).unwrap_err().kind(), ErrorKind::InvalidInput);
            }
            for len in [*lengths.start(), 9, longest] {
                let intact = attempt(len).unwrap() == pattern(len as u64, len);
                assert!(intact, "{transport} {operation:?} {len}");
            }
            ran.push(operation);
        }
    }
    // Only the GPU and RDMA transports have a short get.
    assert!(ALL.iter().all(|it| ran.contains(it) || *it == OperationKind::GetShort), "{ran:?}");
}

#[test]
fn bad_ids_headers_and_ranges_are_errors() {
    let _deadline = deadline(30);
    let Pair { endpoint, peer } = Pair::connecting("tcp");
    let (bad_id, invalid) = (Capabilities::AM_IDS, ErrorKind::InvalidInput);
    assert_eq!(endpoint.am_short(bad_id, 0, &[]).wait().unwrap_err().kind(), invalid);
    assert_eq!(endpoint.am_bcopy(bad_id, &[]).wait().unwrap_err().kind(), invalid);
    assert_eq!(endpoint.am_zcopy(bad_id, &[], vec![1]).wait().unwrap_err().kind(), invalid);
    assert_eq!(peer.am_recv(bad_id).wait().unwrap_err().kind(), invalid);
    assert_eq!(open("cma").am_recv(0).wait().unwrap_err().kind(), ErrorKind::Unsupported);
    let header = vec![0; peer.capabilities().max_am_header() + 1];
    let refused = endpoint.am_zcopy(0, &header, vec![1]).wait().unwrap_err();
    assert_eq!((refused.kind(), refused.into_buffer()), (invalid, vec![1]));

    let domain = peer.memory_domain();
    assert_eq!(domain.expose(0).unwrap_err().kind(), invalid);
    assert_eq!(domain.expose(1 << 60).unwrap_err().kind(), ErrorKind::Exhausted);
    assert_eq!(domain.expose_as(MemoryType::Cuda, 8).unwrap_err().kind(), ErrorKind::Unsupported);
    let region = domain.expose(100).unwrap();
    let remote = endpoint.attach(&region.descriptor()).unwrap();
    assert_eq!((remote.len(), remote.descriptor()), (100, &region.descriptor()));
    let cma = Pair::connecting("cma");
    let source = cma.peer.memory_domain().expose(100).unwrap();
    let get = cma.endpoint.attach(&source.descriptor()).unwrap().get_zcopy(0, 9, vec![0; 8]);
    assert_eq!(get.wait().unwrap_err().kind(), ErrorKind::OutOfBounds);
    for offset in [93, usize::MAX] {
        let put = remote.put_zcopy(offset, vec![0; 8]).wait().unwrap_err();
        assert_eq!(put.kind(), ErrorKind::OutOfBounds);
        assert_eq!(region.write(offset, &[0; 8]).unwrap_err().kind(), ErrorKind::OutOfBounds);
    }
}

#[test]
fn queued_sends_keep_their_order_and_can_be_cancelled() {
    let _deadline = deadline(30);
    for transport in with_window(&["tcp", "posix"]) {
        let pair = Pair::connected(transport);
        let count = fill(&pair.endpoint, 4096);
        let unwanted = pair.endpoint.am_bcopy(1, b"never sent");
        let last = pair.endpoint.am_short(1, 7, b"last");
        assert_eq!(ended(unwanted).unwrap_err().kind(), ErrorKind::Cancelled);
        for number in 0..count {
            assert!(pair.finish(pair.peer.am_recv(1)).unwrap() == numbered(number, 4096));
        }
        assert_eq!(pair.finish(pair.peer.am_recv(1)).unwrap()[8..], *b"last");
        pair.finish(last).unwrap();
    }
}

#[test]
fn dropped_receives_give_their_messages_back_in_order() {
    let _deadline = deadline(30);
    let pair = Pair::connected("self");
    drop(pair.peer.am_recv(1));
    assert_eq!(ended(pair.peer.am_recv(1)).unwrap_err().kind(), ErrorKind::Cancelled);
    let receives = [pair.peer.am_recv(1), pair.peer.am_recv(1)];
    (0..3).for_each(|number| pair.endpoint.am_bcopy(1, &[number]).wait().unwrap());
    assert!(receives.iter().all(|receive| receive.is_finished()));
    drop(receives);
    assert_eq!([(); 3].map(|()| pair.peer.am_recv(1).wait().unwrap()), [[0], [1], [2]]);
}

#[test]
fn paired_endpoints_send_both_ways() {
    let _deadline = deadline(30);
    let (left, right) = (open("tcp"), open("tcp"));
    let (ours, theirs) = (left.pair().unwrap(), right.pair().unwrap());
    let addresses = (ours.address(), theirs.address());
    let there = Pair { endpoint: ours.connect(&addresses.1).unwrap(), peer: right };
    let back = Pair { endpoint: theirs.connect(&addresses.0).unwrap(), peer: left };
    for (pair, operation) in [(&there, OperationKind::AmBcopy), (&back, OperationKind::PutZcopy)] {
        assert_eq!(carry(pair, operation, b"paired").unwrap(), b"paired");
    }
}

#[test]
fn a_late_write_reaches_only_a_later_region_or_nothing() {
    let _deadline = deadline(30);
    let pair = Pair::connecting("cma");
    let region = pair.peer.memory_domain().expose(4096).unwrap();
    let remote = pair.endpoint.attach(&region.descriptor()).unwrap();
    drop(region);
    remote.put_zcopy(0, vec![9; 4096]).wait().unwrap();
    let (later, mut bytes) = (pair.peer.memory_domain().expose(4096).unwrap(), [1; 4096]);
    later.read(0, &mut bytes).unwrap();
    assert_eq!(bytes, [0; 4096]);
    drop((later, pair));
    let others = Vec::from_iter((0..64).map(|_| open("cma").memory_domain().expose(4096).unwrap()));
    remote.put_zcopy(0, vec![9; 4096]).wait().unwrap();
    assert!(others.iter().all(|other| other.read_vec(0, 4096).unwrap() == [0; 4096]));
}

#[test]
fn a_transfer_to_a_dead_process_hands_its_buffer_back_and_fails_the_endpoint() {
    if let Some((_, mut parent)) = role() {
        let interface = open("cma");
        let region = interface.memory_domain().expose(8).unwrap();
        parent.send(&interface.address().to_bytes());
        parent.send(&region.descriptor().to_bytes());
        return drop(parent.recv());
    }
    let _deadline = deadline(30);
    let mut peer = Peer::spawn("target");
    let endpoint =
        open("cma").connect(&Address::from_bytes(&peer.channel.recv()).unwrap()).unwrap();
    let remote = endpoint.attach(&Descriptor::from_bytes(&peer.channel.recv()).unwrap()).unwrap();
    peer.kill();
    let failed = remote.put_zcopy(0, vec![7]).wait().unwrap_err();
    assert_eq!((failed.kind(), failed.into_buffer()), (ErrorKind::PeerLost, vec![7]));
    assert_eq!(endpoint.flush().wait().unwrap_err().kind(), ErrorKind::PeerLost);
}

#[test]
fn any_drop_order_frees_everything() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let round = |seed| {
            for transport in with_window(&["tcp", "posix", "cma"]) {
                let Pair { endpoint, peer } = Pair::connecting(transport);
                let region = peer.memory_domain().expose(4096).unwrap();
                let remote: RemoteRegion = endpoint.attach(&region.descriptor()).unwrap();
                let mut parts: Vec<Box<dyn std::any::Any>> = vec![
                    Box::new(remote.put_zcopy(0, vec![1; 4096])),
                    Box::new((endpoint.am_bcopy(1, b"unread"), peer.am_recv(2))),
                    Box::new(endpoint.interface().flush()),
                    Box::new(endpoint.interface().worker().clone()),
                    Box::new(endpoint.interface().clone()),
                    Box::new(peer.memory_domain().clone()),
                    Box::new(remote),
                    Box::new(region),
                    Box::new(endpoint),
                    Box::new(peer),
                ];
                fastrand::Rng::with_seed(seed).shuffle(&mut parts);
            }
        };
        round(0);
        let before = Usage::now();
        (1..20).for_each(round);
        assert_eq!(Usage::now().descriptors, before.descriptors);
    });
}

/// In a peer process: exposes a region, and then echoes messages while it sleeps in between.
fn echo(transport: &str, mut parent: ucx_test_support::Channel) {
    let interface = open(transport);
    let region = interface.memory_domain().expose(4096).unwrap();
    parent.send(&interface.address().to_bytes());
    parent.send(&region.descriptor().to_bytes());
    let endpoint = interface.connect(&Address::from_bytes(&parent.recv()).unwrap()).unwrap();
    loop {
        let mut reply = block_on(interface.am_recv(1)).unwrap();
        if reply.is_empty() {
            reply.resize(4, 0);
            region.read(8, &mut reply).unwrap();
        }
        endpoint.am_bcopy(2, &reply).wait().unwrap();
    }
}

#[test]
fn another_process_is_reached_sleeps_when_idle_and_is_missed_when_killed() {
    if let Some((transport, parent)) = role() {
        return echo(&transport, parent);
    }
    let _deadline = deadline(60);
    for transport in with_window(&["tcp", "posix"]) {
        let (mut peer, interface) = (Peer::spawn(transport), open(transport));
        let endpoint =
            interface.connect(&Address::from_bytes(&peer.channel.recv()).unwrap()).unwrap();
        let remote =
            endpoint.attach(&Descriptor::from_bytes(&peer.channel.recv()).unwrap()).unwrap();
        peer.channel.send(&interface.address().to_bytes());

        let replies = Vec::from_iter((0..50).map(|_| interface.am_recv(2)));
        (0..50).for_each(|number| drop(endpoint.am_bcopy(1, &numbered(number, 100))));
        for (number, reply) in block_on(join_all(replies)).into_iter().enumerate() {
            assert_eq!(reply.unwrap(), numbered(number, 100));
        }
        if transport != "window" {
            match transport {
                "tcp" => drop(remote.put_zcopy(8, &b"here"[..])),
                _ => drop(remote.put_short(8, b"here")),
            }
            endpoint.flush().wait().unwrap();
            endpoint.am_bcopy(1, &[]).wait().unwrap();
            assert_eq!(interface.am_recv(2).wait().unwrap(), b"here");
        }

        let share = cpu_share(peer.pid(), || {
            let late = block_on(interface.am_recv(2).timeout(Duration::from_millis(200)));
            assert_eq!(late.unwrap_err().into_request().stage(), Stage::Queued);
        });
        assert!(share < 0.1, "{transport}: an idle peer used {share} of a core");
        // Only the transport's own signal is quicker than the worker's check of once a second.
        for _ in 0..10 {
            drop(blocked(interface.am_recv(2), Stage::Queued));
            drop(endpoint.am_bcopy(1, b"wake up"));
            interface.am_recv(2).wait_timeout(A_WHILE * 20).unwrap().unwrap();
        }

        peer.stop();
        fill(&endpoint, 4096);
        let flush = endpoint.flush();
        let maps = fs::read_to_string(format!("/proc/{}/maps", peer.pid())).unwrap();
        peer.kill();
        // A killed process cannot remove its files.
        for file in maps.split_whitespace().filter(|word| word.contains("/ucx_shm_posix_")) {
            _ = fs::remove_file(file);
        }
        assert_eq!(
            promptly(|| flush.wait()).unwrap_err().kind(),
            ErrorKind::PeerLost,
            "{transport}"
        );
        drive(&[&interface], || endpoint.error().is_some());
        assert_eq!(endpoint.am_bcopy(1, &[]).wait().unwrap_err().kind(), ErrorKind::PeerLost);
    }
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_neither_harms_its_parent_nor_hides_its_death() {
    if let Some((transport, mut parent)) = role() {
        let interface = open(&transport);
        parent.send(&interface.address().to_bytes());
        interface.am_recv(1).wait().unwrap();
        let endpoint = interface.connect(&interface.address()).unwrap();
        let inherited =
            (endpoint.am_bcopy(2, b"mine"), interface.memory_domain().expose(8), endpoint);
        // SAFETY: the child only drops objects, and uses the channel until the test closes it.
        unsafe {
            if libc::fork() == 0 {
                drop((inherited, interface));
                parent.send(b"dropped");
                libc::read(0, [0u8].as_mut_ptr().cast(), 1);
                libc::_exit(0);
            }
        }
        loop {
            let address = Address::from_bytes(&interface.am_recv(1).wait().unwrap()).unwrap();
            let message = interface.am_recv(2).wait().unwrap();
            interface.connect(&address).unwrap().am_bcopy(1, &message).wait().unwrap();
        }
    }
    let _deadline = deadline(60);
    for transport in with_window(&["tcp"]) {
        let (mut peer, interface) = (Peer::spawn(transport), open(transport));
        let endpoint =
            interface.connect(&Address::from_bytes(&peer.channel.recv()).unwrap()).unwrap();
        endpoint.am_bcopy(1, b"fork").wait().unwrap();
        assert_eq!(peer.channel.recv(), b"dropped");
        drop(endpoint.am_bcopy(1, &interface.address().to_bytes()));
        assert_eq!(interface.am_recv(1).wait().unwrap(), b"mine");
        peer.kill();
        // The child has tcp's sockets, which so stay open.
        if transport == "window" {
            promptly(|| drive(&[&interface], || endpoint.error().is_some()));
        }
    }
}

/// Two tcp interfaces that have each connected to the other, and so share one socket.
fn both_ways() -> (Pair, Pair) {
    let there = Pair::connected("tcp");
    let ours = there.endpoint.interface().clone();
    let back = Pair { endpoint: there.peer.connect(&ours.address()).unwrap(), peer: ours };
    assert_eq!(carry(&back, OperationKind::PutZcopy, b"back").unwrap(), b"back");
    (there, back)
}

#[test]
fn a_worker_dropped_in_the_middle_of_a_put_neither_blocks_nor_garbles_it() {
    const LEN: usize = 32 << 20;
    let _deadline = deadline(30);
    for peer_reads_meanwhile in [true, false] {
        let (Pair { endpoint, peer }, back) = both_ways();
        let region = peer.memory_domain().expose(LEN).unwrap();
        let put = endpoint.attach(&region.descriptor()).unwrap().put_zcopy(0, vec![7; LEN]);
        let put = blocked(put, Stage::InFlight);
        while peer_reads_meanwhile && peer.worker().progress() {}
        drop((put, endpoint, back.peer));
        drive(&[&peer], || back.endpoint.error().is_some());

        let bytes = region.read_vec(0, LEN).unwrap();
        let landed = bytes.iter().position(|&byte| byte != 7).unwrap();
        assert!(bytes[landed..] == vec![0; LEN - landed], "{:?}", &bytes[landed..][..16]);
    }
}

#[test]
fn dropping_one_direction_of_a_connection_leaves_the_other() {
    let _deadline = deadline(30);
    let (Pair { endpoint, peer }, back) = both_ways();
    drop((endpoint.am_bcopy(1, b"last"), endpoint));
    back.finish(back.peer.flush()).unwrap();
    assert_eq!(back.finish(peer.am_recv(1)).unwrap(), b"last");
    for operation in [OperationKind::AmBcopy, OperationKind::PutZcopy] {
        assert_eq!(carry(&back, operation, b"still open").unwrap(), b"still open");
    }
}

#[test]
fn pairings_that_do_not_meet_deliver_nothing_and_can_be_dropped() {
    let _deadline = deadline(30);
    let (left, right) = (open("tcp"), open("tcp"));
    // The interfaces' ports decide which end dials, so each gets a turn.
    for (ours, theirs) in [(&left, &right), (&right, &left)] {
        let gone = theirs.pair().unwrap().address();
        let endpoint = ours.pair().unwrap().connect(&gone).unwrap();
        drop(endpoint.am_bcopy(1, b"to nobody"));
        let (flush, start) = (endpoint.flush(), std::time::Instant::now());
        drive(&[ours, theirs], || start.elapsed() > A_WHILE);
        assert!(!flush.is_finished() || flush.wait().is_err());
        assert!(!theirs.am_recv(1).is_finished());
    }
}

#[test]
fn what_is_sent_to_a_closed_interface_reaches_no_file_that_is_opened_later() {
    const LEN: usize = 8 << 20;
    isolated(&[], || {
        let _deadline = deadline(30);
        let Pair { endpoint, peer } = Pair::connecting("posix");
        let region = peer.memory_domain().expose(4096).unwrap();
        let (address, descriptor) = (peer.address(), region.descriptor());
        drop((region, peer));
        // These take the numbers of the peer's descriptors, and all of them lead to one file.
        let path = format!("{}/bystander-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        fs::write(&path, vec![0; LEN]).unwrap();
        let _files = [(); 32].map(|()| File::open(&path).unwrap());

        let put = endpoint.attach(&descriptor).map(|remote| drop(remote.put_short(0, b"stray")));
        let sent = endpoint.am_bcopy(1, b"stray").wait();
        let connected = endpoint.interface().connect(&address);
        let bytes = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        assert!(bytes == vec![0; LEN], "an unrelated file was written");
        assert!(put.is_err() && sent.is_err() && connected.is_err(), "{put:?} {sent:?}");
    });
}
