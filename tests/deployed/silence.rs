//! Hosts that drop packets, beside processes that are only slow.

use std::thread;
use std::time::{Duration, Instant};

use ucx::{Context, Descriptor, ErrorKind};
use ucx_agent::Agent;
use ucx_test_support::{Channel, Host, Hosts, Peer, deadline, role};

use crate::common::*;

/// The tests that wait for it shorten it to this. UCX's own probes of an idle lane start as soon.
const TIMEOUT: Duration = Duration::from_secs(2);
const LEN: usize = 64 << 20;
/// Where each process has its lanes, so that a firewall can tell them.
const LANE_PORTS: &str = "4000-4009";

fn start(host: &Host, role: &str, is_impatient: bool) -> Peer {
    let mut command = Peer::command(role);
    command.env("UCX_TCP_PORT_RANGE", LANE_PORTS);
    if is_impatient {
        command.env("RUST_UCX_SILENCE_TIMEOUT", format!("{}s", TIMEOUT.as_secs()));
        command.env("UCX_TCP_KEEPIDLE", "1s").env("UCX_TCP_KEEPINTVL", "1s");
    }
    let mut peer = Peer::start(host.enter(&mut command));
    peer.channel.send(host.address(0).to_string().as_bytes());
    peer
}

/// Which process has the host `b`, whose packets a test can drop.
#[derive(Clone, Copy)]
enum OnB {
    Server,
    Client,
}

/// Runs the test, or one of its two processes. The client gets a server that has a region and an agent.
fn run(
    on_b: OnB,
    is_impatient: bool,
    client: fn(&Context, &mut Channel),
    test: fn(&Hosts, &mut Peer, &mut Peer),
) {
    let _deadline = deadline(100);
    let Some((role, mut channel)) = role() else {
        let hosts = Hosts::new(1);
        let places = match on_b {
            OnB::Server => [(&hosts.a, "client"), (&hosts.b, "server")],
            OnB::Client => [(&hosts.b, "client"), (&hosts.a, "server")],
        };
        let [mut client, mut server] = places.map(|(host, role)| start(host, role, is_impatient));
        pass_on(4, &mut server.channel, &mut client.channel);
        test(&hosts, &mut client, &mut server);
        return assert_eq!(client.channel.recv(), b"done");
    };
    let (host, context) = (String::from_utf8(channel.recv()).unwrap(), Context::new().unwrap());
    if role == "client" {
        client(&context, &mut channel);
        return channel.send(b"done");
    }
    let (server, region) = (Server::start(&context, &host), context.expose(LEN).unwrap());
    let agent = Agent::new("server").unwrap();
    server.announce(&mut channel);
    channel.send(&region.descriptor().to_bytes());
    channel.send(&agent.get_local_md());
    channel.recv();
}

/// Tells the test to take its next step, and waits until it has.
fn meet(other: &mut Channel) {
    other.send(b"ready");
    other.recv();
}

fn step(client: &mut Peer, action: impl FnOnce()) {
    client.channel.recv();
    action();
    client.channel.send(b"go on");
}

fn silence_b(hosts: &Hosts, client: &mut Peer, _: &mut Peer) {
    step(client, || hosts.silence_b(""));
}

fn firewall_lanes_of_b(hosts: &Hosts, client: &mut Peer, _: &mut Peer) {
    step(client, || hosts.silence_b(&format!("ipproto tcp sport {LANE_PORTS}")));
}

#[test]
fn by_default_a_silent_host_is_lost_within_thirty_seconds_when_idle() {
    let client = |context: &Context, test: &mut Channel| {
        let (client, agent) =
            (Client::connect(context, &hear_of_server(test)), Agent::new("client").unwrap());
        test.recv();
        agent.load_remote_md(&test.recv()).unwrap();
        agent.make_connection("server").unwrap();
        meet(test);
        let (limit, start) = (Duration::from_secs(30), Instant::now());
        client.assert_lost_within(limit);
        let next =
            || agent.events().recv().wait_timeout(limit.saturating_sub(start.elapsed())).unwrap();
        while !matches!(next(), ucx_agent::Event::PeerLost { .. }) {}
    };
    run(OnB::Server, false, client, silence_b);
}

#[test]
fn a_host_that_falls_silent_in_mid_transfer_is_lost() {
    let client = |context: &Context, test: &mut Channel| {
        let client = Client::connect(context, &hear_of_server(test));
        let (descriptor, _) = (Descriptor::from_bytes(&test.recv()).unwrap(), test.recv());
        let [one, other] = client.endpoints.each_ref().map(|it| it.attach(&descriptor).unwrap());
        meet(test);
        let (get, put) = (one.get_vec(0, LEN), other.put(0, vec![1; LEN]));
        client.assert_lost_within(5 * TIMEOUT);
        assert_eq!(get.wait().unwrap_err().kind(), ErrorKind::PeerLost);
        assert_eq!(put.wait().unwrap_err().kind(), ErrorKind::PeerLost);
    };
    run(OnB::Server, true, client, silence_b);
}

#[test]
fn a_stopped_process_is_not_lost_even_with_its_buffers_full() {
    let client = |context: &Context, test: &mut Channel| {
        let client = Client::connect(context, &hear_of_server(test));
        let (descriptor, _) = (Descriptor::from_bytes(&test.recv()).unwrap(), test.recv());
        let remote = client.endpoints[0].attach(&descriptor).unwrap();
        meet(test);
        let put = remote.put(0, vec![1; LEN]).wait_timeout(5 * TIMEOUT).unwrap_err().into_request();
        meet(test);
        put.wait().unwrap();
        client.echo(8);
    };
    run(OnB::Server, true, client, |_, client, server| {
        step(client, || server.stop());
        step(client, || server.resume());
    });
}

#[test]
fn a_host_that_drops_new_connections_fails_alone_and_on_time() {
    let client = |context: &Context, test: &mut Channel| {
        let (firewalled, _, metadata) = (hear_of_server(test), test.recv(), test.recv());
        let own = Server::start(context, "10.77.0.1");
        let healthy =
            Client::connect(context, &(own.listener.local_addr(), own.worker.address().unwrap()));
        let (worker, agent) = (healthy.endpoints[0].worker(), Agent::new("client").unwrap());
        meet(test);

        // Far less than the 127 s for which the kernel tries to connect.
        let (start, limit) = (Instant::now(), 5 * TIMEOUT);
        let by_address = [worker, &own.worker].map(|it| it.connect_worker(&firewalled.1).unwrap());
        let sent = by_address[0].tag_send(1, vec![0; 1 << 20]);
        let by_socket = worker.connect_timeout(firewalled.0, TIMEOUT);
        agent.load_remote_md(&metadata).unwrap();
        healthy.echo(8);
        by_socket.wait().unwrap_err();
        sent.wait_timeout(limit).unwrap().unwrap_err();
        agent.make_connection("server").unwrap_err();
        assert!(start.elapsed() < 2 * limit);
        thread::sleep(TIMEOUT);
        healthy.echo(300_000);
    };
    run(OnB::Server, true, client, firewall_lanes_of_b);
}

#[test]
fn a_client_whose_host_drops_new_connections_holds_nobody_up() {
    let client = |context: &Context, test: &mut Channel| {
        let (server, _, _) = (hear_of_server(test), test.recv(), test.recv());
        let with_open_ports =
            Context::builder().set("TCP_PORT_RANGE", "5000-5009").build().unwrap();
        let healthy = Client::connect(&with_open_ports, &server);
        meet(test);
        let workers = [(); 4].map(|()| context.shared_worker().unwrap());
        for attempt in workers.each_ref().map(|it| it.connect_timeout(server.0, TIMEOUT)) {
            attempt.wait().expect_err("the server cannot reach this worker's lane");
        }
        // A server that blocked would be free again at the default silence timeout, of 15 s.
        assert!(healthy.echo(8) < 4 * TIMEOUT, "the server was held up");
    };
    // The end with the lower IP address dials the lane, so the server must be on `a`.
    run(OnB::Client, false, client, firewall_lanes_of_b);
}
