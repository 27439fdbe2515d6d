//! Peers that stop, die and restart, and callers that give up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use ucx_agent::{Agent, ErrorKind, XferOp, XferStatus};
use ucx_test_support::{OVER_RDMA, assert_read_back, deadline, pattern, scaled, with_verbs_log};

use crate::common::*;
use crate::remote::{Remote, serve};

/// The setups in which a transfer needs the target to run, so that stopping it holds one up.
const NEEDS_TARGET: [Setup; 2] = [Setup::Network, Setup::StockNetwork];

#[test]
#[cfg_attr(over_rdma, ignore = "a card answers for a stopped target")]
fn a_dropped_transfer_keeps_its_dropped_memory_alive() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in NEEDS_TARGET {
        let agent = setup.agent("near");
        let (mut far, addr) = Remote::join(&agent, "far", setup, 64 * MIB);
        let witness = Arc::new(());
        let local = register(&agent, vec![0; 64 * MIB], witness.clone());
        agent.make_connection("far").unwrap();
        far.process.stop();
        let request = whole(&agent, XferOp::Read, &local, "far", addr).unwrap();
        drop(agent.post_xfer_req(&request.with_notification(b"read")).unwrap());
        drop(local);
        thread::sleep(MOMENT);
        assert_eq!(Arc::strong_count(&witness), 2, "the memory was freed under the read");
        far.process.resume();
        far.assert_notified("near", b"read");
        eventually("the release of the memory", || Arc::strong_count(&witness) == 1);
    }
}

#[test]
#[cfg_attr(over_rdma, ignore = "a card answers for a stopped target")]
fn after_a_cancelled_write_settles_its_blocks_can_be_reused() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in NEEDS_TARGET {
        let agent = setup.agent("near");
        let (mut far, addr) = Remote::join(&agent, "far", setup, 64 * MIB);
        let [first, check] = [7, 0].map(|byte| setup.memory(&agent, vec![byte; 64 * MIB]));
        agent.make_connection("far").unwrap();
        far.process.stop();
        let request = whole(&agent, XferOp::Write, &first, "far", addr).unwrap();
        let transfer = agent.post_xfer_req(&request.with_notification(b"written")).unwrap();
        assert_fails(transfer.wait_timeout(MOMENT), ErrorKind::TimedOut, "yet to end");
        transfer.cancel();
        assert_fails(transfer.status(), ErrorKind::Cancelled, "cancelled");
        assert_fails(transfer.settled().wait_timeout(MOMENT), ErrorKind::TimedOut, "settle");

        far.process.resume();
        transfer.settled().wait_timeout(PATIENCE).unwrap();
        // Another agent has connections of its own, so nothing orders its write after the first.
        let other = setup.agent("other");
        other.load_remote_md(&far.metadata()).unwrap();
        let second = setup.memory(&other, pattern(5, 32 * MIB));
        run(&other, &whole(&other, XferOp::Write, &second, "far", addr).unwrap()).unwrap();
        far.assert_not_notified();
        run(&agent, &whole(&agent, XferOp::Read, &check, "far", addr).unwrap()).unwrap();
        let (found, mut expected) = (contents(&check), counting(64 * MIB));
        expected[..32 * MIB].copy_from_slice(&pattern(5, 32 * MIB));
        assert!(found == expected, "{setup:?}: the cancelled write went on");
    }
}

#[test]
#[cfg_attr(over_rdma, ignore = "a card answers for a stopped target")]
fn a_stopped_target_times_out_and_a_killed_one_is_lost() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in NEEDS_TARGET {
        let agent = setup.agent("near");
        let local = agent.allocate(8 * MIB).unwrap();
        let (mut far, addr) = Remote::join(&agent, "far", setup, 8 * MIB);
        let (_other, other_addr) = Remote::join(&agent, "other", setup, 8 * MIB);
        let read = whole(&agent, XferOp::Read, &local, "far", addr).unwrap();
        let other_goes_on = || {
            local.write(0, &[0; 4096]).unwrap();
            run(&agent, &whole(&agent, XferOp::Read, &local, "other", other_addr).unwrap())
                .unwrap();
            assert!(contents(&local) == counting(8 * MIB));
        };
        run(&agent, &read).unwrap();

        far.process.stop();
        let timed = agent.post_xfer_req(&read.clone().with_timeout(MOMENT)).unwrap();
        let patient = agent.post_xfer_req(&read).unwrap();
        assert_fails(timed.wait(), ErrorKind::TimedOut, "\"far\"");
        assert_fails(patient.wait_timeout(MOMENT), ErrorKind::TimedOut, "\"far\"");
        assert_eq!(patient.status().unwrap(), XferStatus::InProgress);
        other_goes_on();

        far.process.kill();
        assert_fails(patient.wait_timeout(Duration::from_secs(5)), ErrorKind::PeerLost, "\"far\"");
        timed.settled().wait_timeout(PATIENCE).unwrap();
        assert_fails(timed.status(), ErrorKind::TimedOut, "\"far\"");
        assert_eq!(next_loss(&agent), "far");
        assert_fails(agent.post_xfer_req(&read), ErrorKind::PeerLost, "\"far\"");
        other_goes_on();
    }
}

#[test]
fn an_idle_peer_that_is_killed_is_reported_within_five_seconds() {
    if serve() {
        return;
    }
    let _deadline = deadline(60);
    for setup in Setup::ALL {
        let agent = setup.agent("near");
        let (mut far, _) = Remote::join(&agent, "far", setup, 1);
        far.process.kill();
        let killed = Instant::now();
        assert_eq!(next_loss(&agent), "far");
        assert!(
            killed.elapsed() < Duration::from_secs(if OVER_RDMA { 10 } else { 5 }),
            "{setup:?}: {:?}",
            killed.elapsed()
        );
        assert!(!agent.check_remote_metadata("far", None));
    }
}

#[test]
fn a_peer_restarts_100_times_while_another_thread_loads_it() {
    if serve() {
        return;
    }
    let _deadline = deadline(240);
    let agent = Setup::Pools.agent("near");
    let local = agent.allocate(4096).unwrap();
    let (latest, done) = (Mutex::new(None::<Vec<u8>>), AtomicBool::new(false));
    let assert_typed = |error: ucx_agent::Error| {
        use ErrorKind::*;
        assert!(matches!(error.kind(), PeerLost | StalePeer | Unreachable), "{error:?}");
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            while !done.load(Ordering::Relaxed) && start.elapsed() < Duration::from_secs(200) {
                let blob = latest.lock().unwrap().clone();
                if let Some(Err(error)) = blob.map(|blob| agent.load_remote_md(&blob)) {
                    assert_typed(error);
                }
                thread::sleep(Duration::from_micros(500));
            }
        });
        let mut previous = None;
        for round in 0..ucx_test_support::repeats(100) {
            let mut far = Remote::spawn("far", Setup::ALL[round % 4]);
            let addr = far.register(4096);
            let blob = far.metadata();
            *latest.lock().unwrap() = Some(blob.clone());
            if round % 5 == 4 {
                // This one dies while it is being loaded for the first time.
                thread::sleep(Duration::from_micros(round as u64 * 10));
                continue;
            }
            agent.load_remote_md(&blob).unwrap();
            if let Some(previous) = &previous {
                assert_typed(run(&agent, previous).unwrap_err());
            }
            local.write(0, &[0; 4096]).unwrap();
            let read = whole(&agent, XferOp::Read, &local, "far", addr).unwrap();
            run(&agent, &read).unwrap();
            assert_eq!(contents(&local), counting(4096));
            previous = Some(read);
        }
        done.store(true, Ordering::Relaxed);
    });
}

#[test]
fn what_was_prepared_before_a_restart_is_stale() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in Setup::ALL {
        let agent = setup.agent("near");
        let local = agent.allocate(64).unwrap();
        let ours = agent.prepare_xfer_dlist("", &blocks(local.addr(), [(0, 64)])).unwrap();
        let (mut old, addr) = Remote::join(&agent, "far", setup, 64);
        let theirs = agent.prepare_xfer_dlist("far", &blocks(addr, [(0, 64)])).unwrap();
        let make = || agent.make_xfer_req(XferOp::Write, &ours, &[0], &theirs, &[0]);
        let (request, old_blob) = (make().unwrap(), old.metadata());
        // On one setup the old process hangs on, so that its loss cannot have been noticed.
        if setup == Setup::Pools {
            old.process.stop()
        } else {
            old.process.kill()
        }

        let (mut new, new_addr) = Remote::join(&agent, "far", setup, 64);
        assert_fails(agent.post_xfer_req(&request), ErrorKind::StalePeer, "\"far\"");
        assert_fails(make(), ErrorKind::StalePeer, "\"far\"");
        assert_eq!(next_loss(&agent), "far");
        // Metadata that comes late must not put the dead process in the place of the live one.
        old.process.kill();
        assert_fails(agent.load_remote_md(&old_blob), ErrorKind::Unreachable, "\"far\"");
        new.assert_holds(new_addr, &counting(64));
        run(&agent, &whole(&agent, XferOp::Write, &local, "far", new_addr).unwrap()).unwrap();
        new.assert_holds(new_addr, &[0; 64]);
    }
}

#[test]
fn a_region_registered_again_works_and_the_old_one_is_refused() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in Setup::ALL {
        let agent = setup.agent("near");
        let local = setup.memory(&agent, pattern(1, 4096));
        let write = |addr| whole(&agent, XferOp::Write, &local, "far", addr);
        let (mut far, mut addr) = Remote::join(&agent, "far", setup, 4096);
        let lasting = far.register(4096);
        agent.load_remote_md(&far.metadata()).unwrap();
        let lasting = write(lasting).unwrap();
        // The same size may come back at the same address; a much larger one cannot.
        for len in [4096, 8 * MIB] {
            let old = write(addr).unwrap();
            far.call(json!(["deregister", addr]));
            // Only a packed transfer asks the target.
            if setup == Setup::Network && !OVER_RDMA {
                assert_fails(run(&agent, &old), ErrorKind::Deregistered, "\"far\"");
            }
            let old_addr = std::mem::replace(&mut addr, far.register(len));
            // NIXL's metadata does not say that it is complete, so the caller must.
            let load = if setup == Setup::StockNetwork {
                Agent::reload_remote_md
            } else {
                Agent::load_remote_md
            };
            load(&agent, &far.metadata()).unwrap();
            // Nor can it tell two registrations of one range apart.
            if setup != Setup::StockNetwork || old_addr != addr {
                assert_fails(agent.post_xfer_req(&old), ErrorKind::Deregistered, "\"far\"");
            }
            if old_addr != addr {
                assert_fails(write(old_addr), ErrorKind::OutOfBounds, "\"far\"");
            }
            far.assert_holds(addr, &counting(len));
            run(&agent, &write(addr).unwrap()).unwrap();
            far.assert_holds(addr, &[&pattern(1, 4096), &counting(len)[4096..]].concat());
        }
        run(&agent, &lasting).expect("the connection is the same");
    }
}

#[test]
fn a_notification_follows_the_data_and_never_a_failed_write() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in Setup::ALL {
        let agent = setup.agent("near");
        let (mut far, addr) = Remote::join(&agent, "far", setup, 1000 * 4096);
        let local = agent.allocate(1000 * 4096).unwrap();
        // Even blocks, then odd ones, so that none merge.
        let order = (0..1000).map(|index| ((index % 500 * 2 + index / 500) * 4096, 4096));
        let (ours, theirs) = (blocks(local.addr(), order.clone()), blocks(addr, order));
        let request = agent.create_xfer_req(XferOp::Write, &ours, &theirs, "far").unwrap();
        let request = request.with_notification(b"written");
        for seed in 0..10 {
            local.write(0, &pattern(seed, local.len())).unwrap();
            far.begin(json!(["holds_when_notified", addr, seed]));
            assert_eq!(run(&agent, &request).unwrap().merged_count(), 1000);
            assert_eq!(far.finish(), true, "{setup:?}");
        }

        if NEEDS_TARGET.contains(&setup) && !OVER_RDMA {
            far.process.stop();
            let late = agent.post_xfer_req(&request.clone().with_timeout(MOMENT)).unwrap();
            // Nobody looks at it until after its deadline.
            thread::sleep(2 * MOMENT);
            far.process.resume();
            late.settled().wait_timeout(PATIENCE).unwrap();
            assert_fails(late.status(), ErrorKind::TimedOut, "\"far\"");
        }
        far.call(json!(["deregister", addr]));
        if setup != Setup::Network || OVER_RDMA {
            agent.reload_remote_md(&far.metadata()).unwrap();
        }
        assert_fails(run(&agent, &request), ErrorKind::Deregistered, "\"far\"");
        far.assert_not_notified();
    }
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "only a card acknowledges what is not in memory yet")]
fn a_notification_waits_until_each_rail_has_been_read_back() {
    let _deadline = deadline(60);
    with_verbs_log(|posted| {
        let [near, far] = ["near", "far"].map(|name| Agent::new(name).unwrap());
        let [local, remote] = [&near, &far].map(|agent| register(agent, pattern(1, MIB), ()));
        near.load_remote_md(&far.get_local_md()).unwrap();
        near.make_connection("far").unwrap();
        posted();
        let request = whole(&near, XferOp::Write, &local, "far", remote.addr()).unwrap();
        run(&near, &request.with_notification(&[7; 999])).unwrap();
        far.notifications().recv().wait_timeout(PATIENCE).unwrap();
        let log = posted();
        let notification = log.iter().position(|it| it.kind == "send" && it.bytes > 999);
        assert!(Some(assert_read_back(&log)) < notification, "{log:?}");
    });
}

#[test]
fn writes_that_nobody_polls_notify_exactly_once() {
    if serve() {
        return;
    }
    let _deadline = deadline(240);
    for setup in [Setup::Pools, Setup::Network, Setup::StockNetwork] {
        let agent = setup.agent("near");
        let mut far = Remote::spawn("far", setup);
        let addr = far.call(json!(["allocate", scaled(256 * MIB)])).as_u64().unwrap() as usize;
        agent.load_remote_md(&far.metadata()).unwrap();
        let local = register(&agent, vec![0; scaled(256 * MIB)], ());
        let write = |len, message: &[u8]| {
            let (ours, theirs) = (blocks(local.addr(), [(0, len)]), blocks(addr, [(0, len)]));
            let request = agent.create_xfer_req(XferOp::Write, &ours, &theirs, "far").unwrap();
            agent.post_xfer_req(&request.with_notification(message)).unwrap()
        };
        let _unpolled = write(1, b"small");
        far.assert_notified("near", b"small");
        let _unpolled = write(scaled(256 * MIB), b"large");
        far.assert_notified("near", b"large");
        far.assert_not_notified();
    }
}

#[test]
fn forgetting_a_peer_does_not_disturb_its_own_transfers() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in Setup::ALL {
        let agent = setup.agent("near");
        let local = setup.memory(&agent, pattern(1, MIB));
        let (mut far, addr) = Remote::join(&agent, "far", setup, MIB);
        let write = whole(&agent, XferOp::Write, &local, "far", addr).unwrap();
        let write = write.with_notification(b"written");
        for round in 0..3 {
            println!("{setup:?}, round {round}");
            far.load(&setup.metadata(&agent));
            far.call(json!(["notify", "near", ""]));
            far.call(json!(["invalidate", "near"]));
            assert_eq!(
                agent.notifications().recv().wait_timeout(PATIENCE).unwrap().sender(),
                "far"
            );
            thread::sleep(Duration::from_millis(20));
            run(&agent, &write).unwrap();
            far.assert_notified("near", b"written");
        }
    }
}

#[test]
#[cfg_attr(over_rdma, ignore = "a card answers for a stopped target")]
fn invalidating_a_stopped_peer_ends_its_transfers() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in NEEDS_TARGET {
        let agent = Agent::new_configured("near", &setup.config().timeout(MOMENT)).unwrap();
        let local = agent.allocate(MIB).unwrap();
        let (far, addr) = Remote::join(&agent, "far", setup, MIB);
        let write = whole(&agent, XferOp::Write, &local, "far", addr).unwrap();
        run(&agent, &write).unwrap();
        far.process.stop();
        let transfer = agent.post_xfer_req(&write).unwrap();
        agent.invalidate_remote_md("far").unwrap();
        assert_fails(transfer.wait_timeout(PATIENCE), ErrorKind::StalePeer, "invalidated");
        // The peer has the bytes in its socket, and will apply them if it ever runs again.
        assert_fails(transfer.settled().wait_timeout(PATIENCE), ErrorKind::StalePeer, "\"far\"");
    }
}

/// A packed transfer is answered on a connection of the target's, which must not be a dead one.
#[test]
#[cfg_attr(over_rdma, ignore = "a card answers for a stopped target")]
fn a_peer_that_was_given_up_on_can_be_loaded_again() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in NEEDS_TARGET {
        let config = setup.config().timeout(Duration::from_millis(10));
        let agent = Agent::new_configured("near", &config).unwrap();
        let local = agent.allocate(4096).unwrap();
        let (mut far, addr) = Remote::join(&agent, "far", setup, 4096);
        let blob = far.metadata();
        let read = || agent.post_xfer_req(&whole(&agent, XferOp::Read, &local, "far", addr)?);
        for round in 0..10 {
            println!("{setup:?}, round {round}");
            read().unwrap().wait_timeout(PATIENCE).unwrap();
            far.process.stop();
            let abandoned = (round % 2 == 0).then(|| read().unwrap());
            agent.invalidate_remote_md("far").unwrap();
            if let Some(abandoned) = abandoned {
                assert_fails(abandoned.wait_timeout(PATIENCE), ErrorKind::StalePeer, "\"far\"");
            }
            agent.load_remote_md(&blob).unwrap();
            let fresh = read().unwrap();
            far.process.resume();
            fresh.wait_timeout(PATIENCE).unwrap();
        }
    }
}
