use std::any::Any;
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use ucx::{Context, Endpoint, ErrorKind, ErrorMode, IpVersion, Shared, Version, Worker};
use ucx_test_support::{
    ANY_PORT, HOST, NETWORK, OVER_RDMA, Peer, SHM_AND_NETWORK, SilentPort, deadline, loopback, role,
};

use crate::{MOMENT, SOON, assert_error};

fn shared(builder: ucx::ContextBuilder) -> Worker<Shared> {
    builder.build().unwrap().shared_worker().unwrap()
}

#[test]
fn a_listener_sees_client_ids_and_decides() {
    let _deadline = deadline(60);
    let context = loopback().build().unwrap();
    let listener = context.shared_worker().unwrap().listen(ANY_PORT).unwrap();
    let address = listener.local_addr();
    assert_ne!(address.port(), 0);

    let named = context.worker_builder().client_id(42).build_shared().unwrap();
    let connecting =
        named.connect(address).wait_timeout(MOMENT).expect_err("not accepted yet").into_request();
    let request = listener.next_request().wait().unwrap();
    assert_eq!(request.client_id(), Some(42));
    assert_eq!(request.peer_addr().ip().to_string(), HOST);
    let (server_side, client_side) = (request.accept().wait().unwrap(), connecting.wait().unwrap());
    assert_eq!(client_side.peer_addr(), Some(address));
    client_side.close().wait().unwrap();
    assert_eq!(server_side.closed().wait().kind(), ErrorKind::Closed);

    let anonymous = context.shared_worker().unwrap();
    for decide in [ucx::ConnectionRequest::reject, drop] {
        let connecting = anonymous.connect(address);
        let request = listener.next_request().wait().unwrap();
        assert_eq!(request.client_id(), None);
        decide(request);
        assert_error(connecting.wait(), ErrorKind::Rejected, &[&address.to_string()]);
    }
    assert_error(
        context.worker_builder().client_id(0).build(),
        ErrorKind::InvalidInput,
        &["no id"],
    );
}

#[test]
fn dropping_a_listener_rejects_waiting_clients() {
    let _deadline = deadline(60);
    let (server, client) = (shared(loopback()), shared(loopback()));
    let listener = server.listen(ANY_PORT).unwrap();
    let connecting =
        client.connect(listener.local_addr()).wait_timeout(5 * MOMENT).unwrap_err().into_request();
    drop(listener);
    assert_error(connecting.wait(), ErrorKind::Rejected, &[]);
}

#[test]
fn a_closed_port_refuses_and_a_silent_one_times_out() {
    let _deadline = deadline(60);
    for mode in [ErrorMode::Peer, ErrorMode::None] {
        let worker = loopback().error_mode(mode).build().unwrap().worker().unwrap();
        // rdmacm has ports of its own, where only a listener that never decides is silent.
        let (address, silent): (_, Box<dyn Any>) = if OVER_RDMA {
            let listener = shared(loopback().error_mode(mode)).listen(ANY_PORT).unwrap();
            (listener.local_addr(), Box::new(listener))
        } else {
            let port = SilentPort::bind(ANY_PORT);
            (port.address(), Box::new(port))
        };
        let start = Instant::now();
        assert_error(
            worker.connect_timeout(address, 2 * MOMENT).wait(),
            ErrorKind::TimedOut,
            &[&address.to_string()],
        );
        assert!(start.elapsed() >= 2 * MOMENT);
        drop(silent);
        // There UCX cannot tell a closed port from a missing route.
        let kind = if OVER_RDMA { ErrorKind::Unreachable } else { ErrorKind::Refused };
        assert_error(worker.connect(address).wait(), kind, &[&address.to_string(), "refused"]);
        assert_error(worker.connect("no port").wait(), ErrorKind::InvalidInput, &["HOST:PORT"]);
    }
}

#[test]
fn a_port_can_be_reused_at_once_but_not_shared() {
    let _deadline = deadline(60);
    let (server, client) = (shared(loopback()), shared(loopback()));
    let listener = server.listen(ANY_PORT).unwrap();
    let address = listener.local_addr();
    assert_error(client.listen(address), ErrorKind::InUse, &[&address.to_string()]);

    let connecting = client.connect(address);
    let (accepted, connected) = (listener.accept().wait().unwrap(), connecting.wait().unwrap());
    drop(listener);
    connected.tag_send(1, "the endpoint outlives its listener").wait().unwrap();
    accepted.tag_recv(1, vec![0; 64]).wait().unwrap();
    accepted.close().wait().unwrap();
    assert_eq!(shared(loopback()).listen(address).unwrap().local_addr(), address);
}

#[test]
fn differing_error_modes_fail_on_both_sides() {
    let _deadline = deadline(60);
    let listener = shared(loopback()).listen(ANY_PORT).unwrap();
    let connecting = shared(loopback().error_mode(ErrorMode::None)).connect(listener.local_addr());
    assert_error(listener.accept().wait(), ErrorKind::Unsupported, &["error mode"]);
    assert!(connecting.wait().unwrap_err().to_string().contains("error mode"));
}

#[test]
fn a_stalled_client_does_not_hold_up_the_next() {
    let _deadline = deadline(60);
    let context = loopback().build().unwrap();
    let listener = context.shared_worker().unwrap().listen(ANY_PORT).unwrap();
    let stalled = context.worker().unwrap();
    let _never_driven_again =
        stalled.connect(listener.local_addr()).wait_timeout(MOMENT).unwrap_err();
    let connecting = context.shared_worker().unwrap().connect(listener.local_addr());
    let accepted = listener.accept().wait_timeout(Duration::from_secs(8)).unwrap().unwrap();
    connecting.wait().unwrap().tag_send(1, "second").wait().unwrap();
    assert_eq!(accepted.tag_recv(1, vec![0; 8]).wait().unwrap().buffer, b"second");
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about shared memory")]
fn two_processes_with_the_defaults_use_shared_memory() {
    let _deadline = deadline(60);
    if let Some((address, mut test)) = role() {
        let endpoint = Context::new().unwrap().worker().unwrap().connect(address).wait().unwrap();
        endpoint.require_transport("shm").unwrap();
        test.recv_while(|| endpoint.worker().sleep(MOMENT / 10).wait());
        return;
    }
    let listener = loopback().build().unwrap().worker().unwrap().listen(ANY_PORT).unwrap();
    let mut peer = Peer::spawn(&listener.local_addr().to_string());
    let endpoint = listener.accept().wait().unwrap();
    assert_eq!(endpoint.worker().context().error_mode(), ErrorMode::Peer);
    assert!(endpoint.transports().unwrap()[0].is_shared_memory());
    assert_error(
        endpoint.require_transport(NETWORK),
        ErrorKind::Unsupported,
        &["memory", "not tcp"],
    );
    peer.channel.send(b"done");
    endpoint.closed().wait();
    peer.join();
}

#[test]
#[cfg_attr(over_rdma, ignore = "no card has the address ::1")]
fn ipv6_works_in_a_context_built_for_it() {
    let _deadline = deadline(60);
    for transports in [NETWORK, SHM_AND_NETWORK] {
        let builder = || loopback().ip_version(IpVersion::V6).transports(transports);
        let exchange = || -> ucx::Result<Vec<u8>> {
            let listener = builder().build()?.shared_worker()?.listen("[::1]:0")?;
            let connecting = builder().build()?.shared_worker()?.connect(listener.local_addr());
            let accepting = thread::spawn(move || {
                listener.accept().wait_timeout(SOON / 10).map_err(ucx::Error::from)
            });
            let connected = connecting.wait()?;
            let _sending = connected.tag_send(1, vec![7; 1 << 20]);
            Ok(accepting.join().unwrap()??.tag_recv(1, vec![0; 1 << 20]).wait()?.buffer)
        };
        match exchange() {
            Ok(bytes) => assert!(bytes == vec![7; 1 << 20]),
            Err(error) => assert!(
                Version::loaded() < Version::new(1, 22, 0)
                    && ["[::1]", "IPv6"].iter().any(|cause| error.to_string().contains(cause)),
                "{error:?}"
            ),
        }
    }
}

#[test]
fn a_family_mismatch_is_an_error() {
    let _deadline = deadline(60);
    let (v4, v6) = (shared(loopback()), shared(loopback().ip_version(IpVersion::V6)));
    assert_error(v4.listen("[::1]:0"), ErrorKind::Config, &["IpVersion::V6"]);
    assert_error(v4.connect("[::1]:1").wait(), ErrorKind::Config, &["IpVersion::V6"]);
    assert_error(v6.listen(ANY_PORT), ErrorKind::Config, &["IpVersion::V4"]);
    assert_error(v6.connect("[::ffff:127.0.0.1]:1").wait(), ErrorKind::Config, &["IpVersion::V4"]);
}

/// Lets client and server take `steps` turns of the handshake, each `turn` long, and then drops one
/// of them. Returns the other's worker, and how its `connect` or `accept` ended: a server may still
/// be waiting for a client.
fn abandon_handshake(
    context: &Context,
    client: Worker,
    steps: usize,
    turn: Duration,
    server_stays: bool,
) -> (Worker, Option<ucx::Result<Endpoint>>) {
    let listener = context.worker().unwrap().listen(ANY_PORT).unwrap();
    let (mut accepting, connecting) = (listener.accept(), client.connect(listener.local_addr()));
    for step in 0..steps {
        let worker = if step % 2 == 0 { &client } else { listener.worker() };
        // UCX's own thread does a part of each step.
        worker.sleep(turn).wait();
        accepting.is_finished();
    }
    if server_stays {
        drop((connecting, client));
        (listener.worker().clone(), accepting.wait_timeout(10 * turn).ok())
    } else {
        drop((accepting, listener));
        (client, Some(connecting.wait_timeout(SOON).expect("the client learns of it")))
    }
}

#[test]
#[cfg_attr(not(ucx_1_14), ignore = "Debian's UCX can assert on a late event; see docs/safety.md")]
#[cfg_attr(
    all(over_rdma, ucx_vendored),
    ignore = "a vendored UCX crashes, since the workaround `missing_lanes` cannot reach it"
)]
fn either_end_may_vanish_at_any_step_of_the_handshake() {
    let _deadline = deadline(120);
    let context = loopback().transports("all").build().unwrap();
    for (steps, server_stays) in (0..8).flat_map(|steps| [(steps, true), (steps, false)]) {
        let client = context.worker_builder().client_id(7).build().unwrap();
        let (survivor, _) = abandon_handshake(&context, client, steps, MOMENT / 50, server_stays);
        let itself = survivor.connect_worker(&survivor.address().unwrap()).unwrap();
        itself.tag_send(1, "alive").wait().unwrap();
        assert_eq!(survivor.tag_recv_vec(1).wait().unwrap().buffer, b"alive");
    }
}

/// UCX has one status for all that can go wrong with shared memory, and the usual cause is this.
#[test]
#[cfg_attr(over_rdma, ignore = "it is about shared memory")]
fn a_peer_whose_shared_memory_has_gone_is_lost_or_unreachable() {
    use ErrorKind::*;
    let _deadline = deadline(120);
    let context = loopback().transports("shm,tcp").build().unwrap();
    let check = |result: ucx::Result<Endpoint>| match result {
        Ok(_) => {}
        Err(error) if matches!(error.kind(), PeerLost | Refused | Rejected | Unreachable) => {}
        Err(error) => panic!("{error:?}"),
    };
    for (steps, server_stays) in (1..4).flat_map(|steps| [(steps, true), (steps, false)]) {
        let client = context.worker().unwrap();
        let (_, outcome) = abandon_handshake(&context, client, steps, MOMENT / 5, server_stays);
        outcome.into_iter().for_each(check);
    }
    let (worker, gone) = (context.worker().unwrap(), context.worker().unwrap().address().unwrap());
    check(worker.connect_worker(&gone));
}

#[test]
fn a_child_process_does_not_keep_a_dropped_listeners_port() {
    let _deadline = deadline(60);
    let worker = shared(loopback());
    let listener = worker.listen(ANY_PORT).unwrap();
    let address = listener.local_addr();
    let _child = Peer::start(&mut std::process::Command::new("cat"));
    drop(listener);
    assert_eq!(worker.listen(address).unwrap().local_addr(), address);
}

#[test]
#[cfg_attr(over_rdma, ignore = "it relays TCP's handshake")]
fn a_client_that_speaks_after_its_listener_is_gone_is_rejected() {
    let _deadline = deadline(60);
    // The answer must not wait for the server's progress, since its worker may be ending too.
    let (server, client) = (loopback().build().unwrap().worker().unwrap(), shared(loopback()));
    let listener = server.listen(ANY_PORT).unwrap();
    let address = listener.local_addr();
    // A relay holds the client's request back, while UCX has accepted the socket.
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let connecting = client.connect(relay.local_addr().unwrap());
    let (near, far) = (relay.accept().unwrap().0, std::net::TcpStream::connect(address).unwrap());
    thread::sleep(MOMENT);
    drop(listener);
    let successor = server.listen(address).unwrap();

    let answer = thread::scope(|scope| {
        scope.spawn(|| std::io::copy(&mut &near, &mut &far));
        _ = std::io::copy(&mut &far, &mut &near);
        _ = near.shutdown(std::net::Shutdown::Both);
        connecting.wait()
    });
    // On a busy machine UCX may not have accepted the socket, and then the client is refused.
    assert!(matches!(answer.unwrap_err().kind(), ErrorKind::Rejected | ErrorKind::Refused));
    assert!(successor.next_request().wait_timeout(MOMENT).is_err(), "it reached the next listener");
}

/// UCX would take the aborted socket for the new endpoint, and with it the half-read message.
#[test]
#[cfg_attr(not(ucx_1_20), ignore = "older UCX can abort when a peer goes in mid-message")]
fn connecting_back_works_after_the_peer_has_aborted_in_mid_message() {
    let _deadline = deadline(60);
    let context = loopback().transports(NETWORK).set("TCP_SNDBUF", "100k").build().unwrap();
    let [first, second] = [(); 2].map(|()| context.worker().unwrap());
    let drive_until = |is_done: &mut dyn FnMut() -> bool| {
        while !is_done() {
            _ = (first.progress(), second.progress());
        }
    };
    // The peer answers on the idle one's socket, so that the other's is next to be taken.
    let [_idle, aborted] =
        [(); 2].map(|()| first.connect_worker(&second.address().unwrap()).unwrap());
    let (mut hello, _heard) = (aborted.tag_send_sync(2, "hello"), second.tag_recv(2, vec![0; 8]));
    drive_until(&mut || hello.is_finished());
    // The socket fills in the middle of a segment.
    let eager = ucx::AmEnvelope::new(1).protocol(ucx::Protocol::Eager);
    let (_inbox, _cut_short) =
        (second.am_inbox(1).unwrap(), aborted.am_send(eager, vec![7; 8 << 20]));
    while first.progress() {}
    aborted.abort();
    while first.progress() {}

    let back = second.connect_worker(&first.address().unwrap()).unwrap();
    let (_send, mut receive) = (back.tag_send(1, "back"), first.tag_recv_vec(1));
    drive_until(&mut || receive.is_finished() || back.error().is_some());
    assert!(back.error().is_none(), "{back:?}");
    assert_eq!(receive.wait().unwrap().buffer, b"back");
}

#[test]
fn either_end_can_go_at_any_step_of_a_handshake() {
    let _deadline = deadline(60);
    // In one context both sends would hold the same page, and the leaver's worker would be leaked.
    let contexts = [(); 2].map(|()| loopback().transports(NETWORK).build().unwrap());
    // Over RDMA each loss takes seconds to notice.
    for seed in 0..if OVER_RDMA { 8 } else { 200 } {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut workers = Vec::from_iter(contexts.iter().map(|it| it.worker().unwrap()));
        let mut endpoints = Vec::new();
        for side in [0, 1] {
            let endpoint =
                workers[side].connect_worker(&workers[1 - side].address().unwrap()).unwrap();
            drop(endpoint.tag_send_sync(1, "hello"));
            endpoints.push(endpoint);
            for _ in 0..rng.usize(..10) {
                workers[rng.usize(..2)].progress();
                // UCX accepts on a thread of its own.
                thread::sleep(Duration::from_micros(100));
            }
        }
        let leaver = rng.usize(..2);
        endpoints.remove(leaver).abort();
        drop(workers.remove(leaver));
        assert!(endpoints[0].tag_send_sync(1, "anyone?").wait().is_err(), "seed {seed}");
    }
}
