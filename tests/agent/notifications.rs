//! Notifications, and an agent at rest.

use std::thread;
use std::time::Duration;

use futures::StreamExt;
use futures::executor::block_on;
use serde_json::json;
use ucx_agent::wire::{AgentExtension, EXTENSION_BACKEND, Metadata};
use ucx_agent::{ErrorKind, MAX_NOTIFICATION_BYTES, XferOp};
use ucx_test_support::{IDLE_SHARE, Usage, cpu_share, deadline, isolated, pattern};

use crate::common::*;
use crate::fixtures::fixture;
use crate::remote::{Remote, serve};

#[test]
fn any_bytes_arrive_once_and_in_order() {
    let _deadline = deadline(120);
    let sizes = (0..1000).chain([8 << 10, 1, 64 << 10, 2, MIB, 3, MAX_NOTIFICATION_BYTES, 4]);
    let messages = Vec::from_iter(sizes.map(|len| pattern(len as u64, len)));
    for setup in [Setup::Pools, Setup::Network, Setup::StockNetwork] {
        let [near, far] = ["near", "far"].map(|name| setup.agent(name));
        near.load_remote_md(&setup.metadata(&far)).unwrap();
        for message in &messages {
            near.send_notification("far", message).unwrap();
        }
        let mut got = block_on(far.notifications().take(500).collect::<Vec<_>>());
        got.push(far.notifications().recv().wait());
        eventually("every notification", || {
            got.extend(far.get_notifications());
            got.len() >= messages.len()
        });
        assert!(got.iter().all(|notification| notification.sender() == "near"));
        assert!(got.iter().map(|notification| notification.message()).eq(&messages), "{setup:?}");
        assert_fails(
            far.notifications().recv().wait_timeout(MOMENT),
            ErrorKind::TimedOut,
            "notification",
        );

        let too_long = vec![0; MAX_NOTIFICATION_BYTES + 1];
        assert_fails(near.send_notification("far", &too_long), ErrorKind::TooLarge, "limit");
        assert_fails(far.send_notification("near", b""), ErrorKind::UnknownPeer, "\"near\"");
    }
}

#[test]
fn notifications_beyond_the_queue_are_reported() {
    let _deadline = deadline(120);
    let [near, far] = ["near", "far"].map(|name| Setup::Network.agent(name));
    near.load_remote_md(&far.get_local_md()).unwrap();
    let message = vec![1; MAX_NOTIFICATION_BYTES];
    for _ in 0..9 {
        near.send_notification("far", &message).unwrap();
        near.flush_notifications(PATIENCE).unwrap();
    }
    assert_fails(next_error(&far), ErrorKind::Overflow, "\"near\"");
    assert_eq!(far.get_notifications().len(), 8);
    near.send_notification("far", b"room again").unwrap();
    assert_eq!(far.notifications().recv().wait_timeout(PATIENCE).unwrap().message(), b"room again");
}

#[test]
fn a_message_that_is_no_notification_is_reported() {
    let _deadline = deadline(60);
    let agent = Setup::Network.agent("far");
    let metadata = Metadata::decode(&agent.get_local_md()).unwrap();
    let extension = metadata.connection(EXTENSION_BACKEND).unwrap();
    let address = AgentExtension::decode(extension).unwrap().unwrap().stock_address;
    let worker = Setup::Network.context().stock_peers(true).build().unwrap().worker().unwrap();
    let endpoint = worker.connect_worker(&ucx::Address::from_bytes(address).unwrap()).unwrap();
    let whole = fixture("notif_text.bin");
    for payload in [b"hello".to_vec(), whole[..30].to_vec(), whole] {
        endpoint.am_send(0, payload).wait().unwrap();
    }
    endpoint.flush().wait().unwrap();
    assert_fails(next_error(&agent), ErrorKind::InvalidData, "not in NIXL's format");
    assert_fails(next_error(&agent), ErrorKind::InvalidData, "truncated");
    assert_eq!(
        agent.notifications().recv().wait_timeout(PATIENCE).unwrap().message(),
        b"read-done"
    );
}

#[test]
fn several_waiting_threads_share_the_notifications() {
    let _deadline = deadline(60);
    let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
    near.load_remote_md(&far.get_local_md()).unwrap();
    let mut got = thread::scope(|scope| {
        let blocking = [(); 2].map(|()| scope.spawn(|| far.notifications().recv().wait()));
        let awaiting = [(); 2].map(|()| scope.spawn(|| block_on(far.notifications().recv())));
        for number in 0..4 {
            thread::sleep(Duration::from_millis(20));
            near.send_notification("far", &[number]).unwrap();
        }
        Vec::from_iter(blocking.into_iter().chain(awaiting).map(|t| t.join().unwrap().message()[0]))
    });
    got.sort();
    assert_eq!(got, [0, 1, 2, 3]);
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about shared memory")]
fn our_agents_on_one_host_notify_through_shared_memory() {
    if serve() {
        return;
    }
    let _deadline = deadline(60);
    for (setup, expected) in [(Setup::Pools, &["posix", "sysv"][..]), (Setup::Network, &["tcp"])] {
        let agent = setup.agent("near");
        let (mut far, _) = Remote::join(&agent, "far", setup, 1);
        agent.send_notification("far", b"hello").unwrap();
        far.assert_notified("near", b"hello");
        let lanes = agent.notification_transports("far").unwrap();
        assert!(expected.contains(&lanes[0].name()), "{lanes:?}");
    }
}

#[test]
fn a_stopped_receiver_pushes_back_and_a_flush_delivers_the_rest() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in [Setup::Pools, Setup::StockNetwork] {
        let agent = setup.agent("near");
        let (mut far, _) = Remote::join(&agent, "far", setup, 1);
        agent.make_connection("far").unwrap();
        far.process.stop();
        let message = vec![1; 4 * MIB];
        let mut sent = 0;
        let refusal = loop {
            match agent.send_notification("far", &message) {
                Ok(()) => sent += 1,
                refusal => break refusal,
            }
            assert!(sent < 50, "the backlog has no bound");
        };
        assert_fails(refusal, ErrorKind::Exhausted, "\"far\"");
        assert_fails(agent.flush_notifications(MOMENT), ErrorKind::TimedOut, "\"far\"");
        far.process.resume();
        far.begin(json!(["count_notifications", sent]));
        agent.flush_notifications(PATIENCE).unwrap();
        drop(agent);
        assert_eq!(far.finish(), sent * message.len());
        far.assert_not_notified();
    }
}

/// One read of each socket then gives UCX many thousands of messages, before the agent sees any.
#[test]
#[cfg_attr(over_rdma, ignore = "it is about TCP's sockets")]
fn a_burst_from_many_senders_is_not_lost() {
    const EACH: usize = 6000;
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    let mut far = Remote::spawn("far", Setup::Network);
    let blob = far.metadata();
    let senders = ["a", "b", "c", "d", "e", "f", "g", "h"].map(|name| Setup::Network.agent(name));
    for sender in &senders {
        sender.load_remote_md(&blob).unwrap();
        // Large messages widen the kernel's window.
        sender.send_notification("far", &vec![0; 4 * MIB]).unwrap();
        assert_eq!(far.call(json!(["count_notifications", 1])), 4 * MIB);
    }
    far.process.stop();
    for sender in &senders {
        (0..EACH).for_each(|_| sender.send_notification("far", b"!").unwrap());
    }
    far.process.resume();
    let total = senders.len() * EACH;
    assert_eq!(far.call(json!(["count_notifications", total])), total);
}

#[test]
fn an_idle_agent_uses_under_one_percent_of_a_core() {
    if serve() {
        return;
    }
    let _deadline = deadline(60);
    let assert_idle = |remote: &Remote, when: &str| {
        thread::sleep(MOMENT);
        let share = cpu_share(remote.process.pid(), || thread::sleep(Duration::from_secs(1)));
        println!("{when}: {:.3}% of a core", share * 100.0);
        assert!(share < IDLE_SHARE, "{when}: {share}");
    };
    let agent = Setup::Pools.agent("near");
    let mut far = Remote::spawn("far", Setup::Heap);
    let addr = far.register(MIB);
    assert_idle(&far, "fresh");

    let local = agent.allocate(MIB).unwrap();
    agent.load_remote_md(&far.metadata()).unwrap();
    far.load(&agent.get_local_md());
    let request = whole(&agent, XferOp::Read, &local, "far", addr).unwrap();
    run(&agent, &request.with_notification(b"read")).unwrap();
    far.assert_notified("near", b"read");
    far.begin(json!(["next_notification"]));
    assert_idle(&far, "connected, and waiting for a notification");

    drop((agent, local));
    assert_idle(&far, "after its peer left");
}

#[test]
fn a_dropped_agent_leaves_no_thread_or_descriptor() {
    let _deadline = deadline(60);
    isolated(&[], || {
        let cycle = || {
            let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
            let memory = [&near, &far].map(|agent| agent.allocate(MIB).unwrap());
            let listener = far.listen("127.0.0.1:0").unwrap();
            near.fetch_remote_md("far", ucx_agent::Via::Socket(listener)).unwrap();
            let request = whole(&near, XferOp::Write, &memory[0], "far", memory[1].addr()).unwrap();
            run(&near, &request.with_notification(b"")).unwrap();
        };
        let threads = Usage::now().threads;
        cycle();
        eventually("the end of all threads", || Usage::now().threads == threads);
        let descriptors = Usage::now().descriptors;
        cycle();
        eventually("the release of all descriptors", || Usage::now().descriptors <= descriptors);
    });
}
