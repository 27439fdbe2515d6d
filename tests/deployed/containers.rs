//! Two processes on one host that share any choice of namespaces, and perhaps their user.

use std::thread;
use std::time::Duration;

use ucx::{Context, Descriptor};
use ucx_agent::{Agent, Event, MemType, XferDescList, XferOp};
use ucx_test_support::{Channel, Hosts, Peer, deadline, pattern, quick_start, role};

use crate::common::*;

const LEN: usize = 300_000;
const KILL_NOTICED_WITHIN: Duration = Duration::from_secs(5);

/// What the second process does not share with the first.
const APART: [&str; 5] = ["ipc", "pid", "net", "mount", "user"];

/// Becomes `nobody`, after loading the parts of UCX that only this user may read.
fn become_another_user() {
    ucx::Transport::available().unwrap();
    // SAFETY: no memory is involved. Changing the user resets the last two.
    unsafe {
        assert_eq!(
            (libc::setgroups(0, [].as_ptr()), libc::setgid(65534), libc::setuid(65534)),
            (0, 0, 0)
        );
        libc::prctl(libc::PR_SET_DUMPABLE, 1);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
    }
}

/// Each side serves the other, and uses it in every way.
fn take_part(name: &str, test: &mut Channel) {
    let (host, apart) =
        (String::from_utf8(test.recv()).unwrap(), String::from_utf8(test.recv()).unwrap());
    if name == "far" && apart.contains("user") {
        become_another_user();
    }
    let (context, agent) = (Context::new().unwrap(), Agent::new(name).unwrap());
    let (server, region) = (Server::start(&context, &host), context.expose(LEN).unwrap());
    let [source, sink] = [0, 1].map(|_| agent.allocate(LEN).unwrap());
    source.write(0, &pattern(1, LEN)).unwrap();
    server.announce(test);
    test.send(&region.descriptor().to_bytes());
    test.send(&XferDescList::from_descs(MemType::Dram, [source.desc()]).serialize());
    test.send(&agent.get_local_md());

    let client = Client::connect(&context, &hear_of_server(test));
    let theirs = Descriptor::from_bytes(&test.recv()).unwrap();
    for (seed, endpoint) in client.endpoints.iter().enumerate() {
        let (remote, bytes) = (endpoint.attach(&theirs).unwrap(), pattern(seed as u64, LEN));
        remote.put(0, bytes.clone()).wait().unwrap();
        endpoint.flush().wait().unwrap();
        assert!(remote.get_vec(0, LEN).wait().unwrap() == bytes);
        let lanes = endpoint.transports().unwrap();
        assert_eq!(lanes[0].is_shared_memory(), ["", "mount"].contains(&&*apart), "{lanes:?}");
    }
    let after_idling = |_| {
        thread::sleep(Duration::from_millis(10));
        client.echo(8)
    };
    // A sleeping peer that is not woken answers at its next keepalive, a second or two later.
    assert!((0..5).map(after_idling).min().unwrap() < Duration::from_millis(300));

    let blocks = XferDescList::deserialize(&test.recv()).unwrap();
    let peer = agent.load_remote_md(&test.recv()).unwrap();
    let ours = XferDescList::from_descs(MemType::Dram, [sink.desc()]);
    let read = agent.create_xfer_req(XferOp::Read, &ours, &blocks, &peer).unwrap();
    agent.post_xfer_req(&read.with_notification(b"read")).unwrap().wait().unwrap();
    assert!(sink.read_vec(0, LEN).unwrap() == pattern(1, LEN));
    assert_eq!(agent.notifications().recv().wait_timeout(PATIENCE).unwrap().message(), b"read");
    test.send(b"done");

    // The other is killed now.
    test.recv();
    let has_lost = |event| matches!(event, Event::PeerLost { .. });
    thread::scope(|scope| {
        scope.spawn(|| {
            while !has_lost(agent.events().recv().wait_timeout(KILL_NOTICED_WITHIN).unwrap()) {}
        });
        client.assert_lost_within(KILL_NOTICED_WITHIN);
    });
    test.send(b"lost");
}

fn start(hosts: &Hosts, name: &str, apart: &[&str]) -> Peer {
    let has = |kind| apart.contains(&kind);
    let host = if has("net") { &hosts.b } else { &hosts.a };
    let network = format!("--net=/proc/{}/ns/net", host.pid());
    let mut launcher = vec!["nsenter", &network, "unshare"];
    launcher.extend(has("ipc").then_some("--ipc"));
    launcher.extend(has("mount").then_some(if has("pid") { "--mount-proc" } else { "--mount" }));
    launcher.extend(["--pid", "--kill-child"].into_iter().filter(|_| has("pid")));
    let mut command = Peer::command_under(&launcher, name);
    let mut peer = Peer::start(quick_start(hosts.a.enter(&mut command)));
    peer.channel.send(host.address(0).to_string().as_bytes());
    peer
}

/// `near_apart` lets both be pid 1, as two containers are.
fn meet(hosts: &Hosts, near_apart: &[&str], apart: &[&str]) {
    println!("apart in {apart:?}");
    let (mut near, mut far) = (start(hosts, "near", near_apart), start(hosts, "far", apart));
    for peer in [&mut near, &mut far] {
        peer.channel.send(apart.join(",").as_bytes());
    }
    let [from_near, from_far] = [&mut near, &mut far].map(|it| [0; 5].map(|_| it.channel.recv()));
    from_near.iter().for_each(|message| far.channel.send(message));
    from_far.iter().for_each(|message| near.channel.send(message));
    assert_eq!([near.channel.recv(), far.channel.recv()], [b"done"; 2]);
    far.kill();
    near.channel.send(b"killed");
    assert_eq!(near.channel.recv(), b"lost");
}

fn run(test: impl FnOnce(&Hosts)) {
    let _deadline = deadline(240);
    match role() {
        Some((name, mut channel)) => take_part(&name, &mut channel),
        None => test(&Hosts::new(1)),
    }
}

fn meet_in(hosts: &Hosts, combinations: std::ops::Range<usize>) {
    for bits in combinations {
        let apart = APART.into_iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
        meet(hosts, &[], &Vec::from_iter(apart.map(|(_, kind)| kind)));
    }
}

#[test]
fn one_user_connects_across_every_choice_of_namespaces() {
    run(|hosts| meet_in(hosts, 0..16));
}

#[test]
#[cfg_attr(host_lacks = "users", ignore = "only root can become another user")]
fn two_users_connect_across_every_choice_of_namespaces() {
    run(|hosts| meet_in(hosts, 16..32));
}

#[test]
fn two_containers_of_a_pod_connect_though_both_are_pid_1() {
    run(|hosts| meet(hosts, &["pid", "mount"], &["pid", "mount"]));
}
