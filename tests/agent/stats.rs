//! Snapshots agree with the traffic, and show what is stuck. `gpu/stats.rs` has the GPU's paths.

use serde_json::json;
use ucx_agent::{Agent, ErrorKind, Fallback, MAX_NOTIFICATION_BYTES, XferOp, XferPath};
use ucx_test_support::{deadline, isolated};

use crate::common::*;
use crate::host_paths::forbid;
use crate::remote::{Remote, serve};

/// Each path that has been used, with its finished and failed transfers and its bytes.
pub fn used_paths(agent: &Agent) -> Vec<(XferPath, u64, u64, usize)> {
    let used = agent.stats().paths.into_iter().filter(|it| it.finished + it.failed + it.bytes > 0);
    used.map(|it| (it.path, it.finished, it.failed, it.bytes as usize)).collect()
}

#[track_caller]
pub fn assert_shows(text: String, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}

#[test]
fn counts_agree_with_the_traffic_on_each_host_path() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for (setup, path) in [
        (Setup::Pools, or_rma(XferPath::Direct)),
        (Setup::Heap, HEAP_PATH),
        (Setup::Network, or_rma(XferPath::Packed)),
        (Setup::StockNetwork, XferPath::Rma),
    ] {
        let agent = setup.agent("near");
        let (_far, addr) = Remote::join(&agent, "far", setup, 10 * MIB);
        let local = setup.memory(&agent, vec![0; 10 * MIB]);
        let (mut transfers, mut bytes) = (0, 0);
        // A small copy ends within the post, and a large one on other threads.
        for (op, len) in [(XferOp::Read, 100), (XferOp::Write, 4096), (XferOp::Read, 2 * MIB)] {
            // They run at the same time, so each has bytes of its own.
            let posted = [0, 1, 2, 3, 4].map(|index| {
                let [ours, theirs] =
                    [local.addr(), addr].map(|base| blocks(base, [(index * len, len)]));
                let request = agent.create_xfer_req(op, &ours, &theirs, "far").unwrap();
                agent.post_xfer_req(&request.with_notification(b"moved")).unwrap()
            });
            let results = posted.map(|transfer| transfer.wait_timeout(PATIENCE).unwrap());
            (transfers, bytes) = (transfers + 5, bytes + 5 * len);
            assert_eq!(used_paths(&agent), [(path, transfers, 0, bytes)], "{setup:?}");
            assert_eq!(agent.stats().path(path).last_fallback, results[0].fallback());
        }
        let stats = agent.stats();
        assert_eq!((stats.pending.transfers, stats.pending.oldest), (0, None));
        assert_eq!((stats.notifications.sent, stats.errors), (15, 0));
        let [far] = &stats.peers[..] else { panic!("{stats}") };
        assert!(far.name == "far" && far.error.is_none(), "{stats}");
        assert_eq!((far.memory.regions, far.memory.bytes as usize), (1, 10 * MIB));
        let now = agent.transfer_transports("far").unwrap();
        assert!(far.transports.iter().any(|transport| now.contains(transport)), "{stats}");
        assert_shows(stats.to_string(), &["15 finished (10.0 MiB), 0 failed", "\"far\": alive"]);
    }
}

#[test]
#[cfg_attr(not(ucx_1_14), ignore = "UCX 1.13 uses no CMA where it detects a peer's failure")]
#[cfg_attr(over_rdma, ignore = "it is about the paths within a host")]
fn a_transfer_that_falls_back_counts_for_the_path_that_carried_it() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let [near, far] = ["near", "far"].map(|name| Setup::Heap.agent(name));
        let [local, remote] = [&near, &far].map(|agent| register(agent, vec![0; MIB], ()));
        near.load_remote_md(&far.get_local_md()).unwrap();
        forbid(&[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev]);
        run(&near, &whole(&near, XferOp::Read, &local, "far", remote.addr()).unwrap()).unwrap();
        assert_eq!(used_paths(&near), [(XferPath::Packed, 1, 0, MIB)]);
        assert_eq!(near.stats().path(XferPath::Packed).last_fallback, Some(Fallback::CmaDenied));
    });
}

#[test]
#[cfg_attr(over_rdma, ignore = "a card answers for a stopped target")]
fn a_transfer_to_a_stopped_peer_is_pending_and_then_failed() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for (setup, path) in [(Setup::Network, XferPath::Packed), (Setup::StockNetwork, XferPath::Rma)]
    {
        let agent = setup.agent("near");
        let local = agent.allocate(MIB).unwrap();
        let (mut far, addr) = Remote::join(&agent, "far", setup, MIB);
        let _idle = Remote::join(&agent, "idle", setup, MIB);
        agent.make_connection("far").unwrap();
        let read = whole(&agent, XferOp::Read, &local, "far", addr).unwrap();
        far.process.stop();
        let [patient, cancelled] = [(); 2].map(|()| agent.post_xfer_req(&read).unwrap());

        let stats = agent.stats();
        assert_eq!((stats.pending.transfers, stats.pending.bytes as usize), (2, 2 * MIB));
        let by_peer = stats.peers.iter().map(|peer| (&*peer.name, peer.pending.transfers));
        assert_eq!(Vec::from_iter(by_peer), [("far", 2), ("idle", 0)]);
        assert_shows(stats.to_string(), &["pending: 2 transfers (2.0 MiB), the oldest for"]);
        std::thread::sleep(MOMENT);
        assert!(agent.stats().pending.oldest.unwrap() >= stats.pending.oldest.unwrap() + MOMENT);
        assert_eq!(used_paths(&agent), []);

        // It has failed, but the peer could still answer into its memory.
        cancelled.cancel();
        let stats = agent.stats();
        assert_eq!((stats.pending.transfers, stats.unsettled.transfers, stats.errors), (1, 1, 0));
        assert_eq!(stats.peers[0].unsettled.bytes as usize, MIB);
        assert_eq!(used_paths(&agent), [(path, 0, 1, 0)]);

        let timed = agent.post_xfer_req(&read.with_timeout(MOMENT)).unwrap();
        assert_fails(timed.wait(), ErrorKind::TimedOut, "within");
        let stats = agent.stats();
        assert_eq!((stats.errors, stats.last_error.unwrap().kind()), (1, ErrorKind::TimedOut));

        far.process.kill();
        assert_eq!(next_loss(&agent), "far");
        for transfer in [patient, cancelled, timed] {
            transfer.settled().wait_timeout(PATIENCE).unwrap();
        }
        let stats = agent.stats();
        assert_eq!(used_paths(&agent), [(path, 0, 3, 0)]);
        assert_eq!((stats.pending.transfers, stats.unsettled.transfers), (0, 0));
        // The timeout, the loss of the peer, and the transfer that failed by that.
        assert_eq!((stats.errors, stats.last_error.unwrap().kind()), (3, ErrorKind::PeerLost));
        let errors = stats.peers.iter().map(|peer| peer.error.as_ref().map(|it| it.kind()));
        assert_eq!(Vec::from_iter(errors), [Some(ErrorKind::PeerLost), None]);
    }
}

#[test]
#[cfg_attr(over_rdma, ignore = "a card answers for a stopped target")]
fn a_stopped_peer_shows_unsent_notifications_and_stays_listed_while_it_has_transfers() {
    if serve() {
        return;
    }
    let _deadline = deadline(60);
    let agent = Setup::Network.agent("near");
    let local = agent.allocate(MIB).unwrap();
    let (mut far, addr) = Remote::join(&agent, "far", Setup::Network, MIB);
    agent.make_connection("far").unwrap();
    far.process.stop();
    for _ in 0..3 {
        agent.send_notification("far", &vec![0; MAX_NOTIFICATION_BYTES]).unwrap();
    }
    assert!(agent.stats().peers[0].unsent_notification_bytes as usize > MAX_NOTIFICATION_BYTES);
    let read = whole(&agent, XferOp::Read, &local, "far", addr).unwrap();
    let transfer = agent.post_xfer_req(&read).unwrap();
    agent.invalidate_remote_md("far").unwrap();
    let peer = agent.stats().peers.remove(0);
    assert_eq!((peer.error.unwrap().kind(), peer.pending.transfers), (ErrorKind::StalePeer, 1));
    far.process.resume();
    transfer.wait_timeout(PATIENCE).unwrap();
    assert!(agent.stats().peers.is_empty());
    assert_eq!(far.call(json!(["count_notifications", 3])), 3 * MAX_NOTIFICATION_BYTES);
}

#[test]
fn unread_notifications_show_against_their_limit() {
    let _deadline = deadline(120);
    let [near, far] = ["near", "far"].map(|name| Setup::Network.agent(name));
    near.load_remote_md(&far.get_local_md()).unwrap();
    (0..3).for_each(|_| near.send_notification("far", b"123456").unwrap());
    eventually("their arrival", || far.stats().notifications.unread == 3);
    assert_eq!(far.stats().notifications.unread_bytes, 3 * (128 + 4 + 6));
    far.notifications().try_recv().unwrap();
    let counts = far.stats().notifications;
    assert_eq!((counts.sent, counts.received, counts.unread), (0, 3, 2));

    for _ in 0..9 {
        near.send_notification("far", &vec![1; MAX_NOTIFICATION_BYTES]).unwrap();
        near.flush_notifications(PATIENCE).unwrap();
    }
    assert_fails(next_error(&far), ErrorKind::Overflow, "\"near\"");
    let stats = far.stats();
    let counts = stats.notifications;
    assert_eq!((counts.received, counts.discarded, counts.unread), (12, 1, 10));
    assert!(counts.unread_bytes >= counts.unread_limit);
    assert_eq!((stats.errors, stats.last_error.unwrap().kind()), (1, ErrorKind::Overflow));
    assert_eq!(near.stats().notifications.sent, 12);
    far.get_notifications();
    let counts = far.stats().notifications;
    assert_eq!((counts.received, counts.unread, counts.unread_bytes), (12, 0, 0));
}

#[test]
fn registered_bytes_go_back_down_here_and_at_a_peer() {
    let _deadline = deadline(60);
    let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
    let assert_registered = |regions: u64, bytes: usize| {
        near.load_remote_md(&far.get_local_md()).unwrap();
        for memory in [far.stats().host_memory, near.stats().peers.remove(0).memory] {
            assert_eq!((memory.regions, memory.bytes as usize), (regions, bytes));
        }
        assert_eq!(far.stats().gpu_memory.regions, 0);
    };
    let (pool, heap) = (far.allocate(MIB).unwrap(), register(&far, vec![0; 1000], ()));
    assert_registered(2, MIB + 1000);
    drop(pool);
    assert_registered(1, 1000);
    drop(heap);
    assert_registered(0, 0);
}

#[test]
fn only_the_last_lost_peers_are_remembered() {
    let _deadline = deadline(120);
    let agent = Setup::Network.agent("near");
    let join = |name: &str| {
        let peer = Setup::Network.agent(name);
        agent.load_remote_md(&peer.get_local_md()).unwrap();
        agent.make_connection(name).unwrap();
        peer
    };
    let names = Vec::from_iter((10..28).map(|number| format!("peer {number}")));
    for name in &names {
        drop(join(name));
        assert_eq!(next_loss(&agent), *name);
    }
    let _returned = join("peer 20");
    let listed = agent.stats().peers.into_iter().map(|peer| (peer.name, peer.error.is_none()));
    let expected = names[2..].iter().map(|name| (name.clone(), name == "peer 20"));
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(expected));
}

#[test]
fn debug_output_names_the_peer_the_size_and_the_state() {
    let _deadline = deadline(60);
    let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
    let [local, remote] = [&near, &far].map(|agent| agent.allocate(4096).unwrap());
    near.load_remote_md(&far.get_local_md()).unwrap();
    let list = near.prepare_xfer_dlist("far", &blocks(remote.addr(), [(0, 8)])).unwrap();
    let request = whole(&near, XferOp::Write, &local, "far", remote.addr()).unwrap();
    let transfer = near.post_xfer_req(&request).unwrap();
    transfer.wait_timeout(PATIENCE).unwrap();
    assert_shows(format!("{near:?}"), &["\"near\"", "peers: [\"far\"]", "registered_bytes: 4096"]);
    assert_shows(format!("{local:?}"), &["\"near\"", "Pool", "Dram", "bytes: 4096"]);
    assert_shows(format!("{transfer:?}"), &["Write", "\"far\"", "bytes: 4096", "Success"]);
    assert_shows(format!("{:?}", transfer.settled()), &["\"far\"", "Some(Ok(()))"]);
    assert_shows(format!("{:?}", far.notifications()), &["\"far\"", "waiting: 0"]);
    assert_shows(format!("{request:?}"), &["\"far\"", "bytes: 4096", "peer_is_gone: false"]);
    near.invalidate_remote_md("far").unwrap();
    assert_shows(format!("{list:?}"), &["\"far\"", "len: 1", "peer_is_gone: true"]);
}
