//! The `window` transport under pressure, link errors and peer loss: by UCT, and by UCP with this
//! workspace's defaults.

use std::time::Duration;

use ucx::uct::{self, OperationKind, Stage};
use ucx::{Address, Context, Descriptor, Endpoint, ErrorKind, Threading, Worker};
use ucx_test_support::{Channel, Peer, Setup, Usage, cpu_share, deadline, isolated, pattern, role};
use ucx_transport::window::{Faults, WindowFabric, inject};

use crate::conformance::{Flawed, POISON, POISONABLE};
use crate::support::{
    Pair, blocked, drive, ended, fill, numbered, open, promptly, window_mappings,
};

fn own_mappings() -> usize {
    window_mappings(std::process::id())
}

fn expect_numbered(pair: &Pair, count: usize, len: usize) {
    for number in 0..count {
        assert!(pair.finish(pair.peer.am_recv(1)).unwrap() == numbered(number, len), "{number}");
    }
    pair.finish(pair.endpoint.flush()).unwrap();
    drop(blocked(pair.peer.am_recv(1), Stage::Queued));
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn a_full_ring_pushes_back_and_loses_nothing() {
    let _deadline = deadline(60);
    for (len, room) in [(8, 255), (120, 255), (1024, 112), (16448, 7)] {
        let pair = Pair::connected("window");
        assert_eq!(fill(&pair.endpoint, len), room + 1);
        let count = 5 * room;
        (room + 1..count)
            .for_each(|number| drop(pair.endpoint.am_bcopy(1, &numbered(number, len))));
        let flush = blocked(pair.endpoint.flush(), Stage::Queued);
        expect_numbered(&pair, count, len);
        ended(flush).unwrap();
    }
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn a_link_that_is_down_for_a_while_holds_a_flush_and_loses_nothing() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let pair = Pair::connected("window");
        inject(Faults::Retriable { percent: 100 });
        pair.endpoint.am_bcopy(1, &numbered(0, 500)).wait().unwrap();
        let flush = blocked(pair.endpoint.flush(), Stage::Queued);
        drop(pair.endpoint.am_bcopy(1, &numbered(1, 500)));
        drop(blocked(pair.peer.am_recv(1), Stage::Queued));
        inject(Faults::None);
        // Nothing rings the sender's doorbell, so it is its own timer that ends this wait.
        flush.wait().unwrap();
        expect_numbered(&pair, 2, 500);
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn retriable_errors_lose_and_repeat_nothing() {
    isolated(&[], || {
        let _deadline = deadline(60);
        for (percent, len, count) in
            [(10, 16, 5000), (40, 16, 1000), (40, 5000, 500), (70, 200, 50)]
        {
            inject(Faults::Retriable { percent });
            let pair = Pair::connecting("window");
            (0..count).for_each(|number| drop(pair.endpoint.am_bcopy(1, &numbered(number, len))));
            expect_numbered(&pair, count, len);
        }
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn a_fatal_error_on_either_side_fails_the_endpoint_and_frees_the_ring() {
    isolated(&[], || {
        let _deadline = deadline(60);
        for side in ["sender", "receiver"] {
            inject(Faults::None);
            let Pair { endpoint, peer } = Pair::connected("window");
            let sent = if side == "receiver" { fill(&endpoint, 4096) - 1 } else { 0 };
            inject(Faults::Fatal);
            let failing = endpoint.am_bcopy(1, b"never arrives");
            promptly(|| {
                // With a full ring, it is the receiver's write of credits that fails.
                while peer.worker().progress() {}
                drive(&[&peer, endpoint.interface()], || {
                    failing.is_finished() && own_mappings() == 0
                });
            });
            assert_eq!(failing.wait().unwrap_err().kind(), ErrorKind::PeerLost);
            assert_eq!(endpoint.flush().wait().unwrap_err().kind(), ErrorKind::PeerLost);
            for number in 0..sent {
                assert!(peer.am_recv(1).wait().unwrap() == numbered(number, 4096));
            }
            assert!(!peer.am_recv(1).is_finished());
        }
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
#[allow(unsafe_code)]
fn a_fabric_registers_once_and_its_panic_fails_only_its_endpoint() {
    isolated(&[], || {
        let _deadline = deadline(60);
        // SAFETY: this process has no other thread that uses UCX.
        unsafe {
            ucx_transport::register::<WindowFabric>().unwrap();
            ucx_transport::register::<Flawed<POISONABLE>>().unwrap();
            let error = ucx_transport::register::<Flawed<0>>().unwrap_err();
            assert_eq!(error.kind(), std::io::ErrorKind::AlreadyExists);
        }
        let interface = uct::Worker::new().unwrap().open("flawed", "adapter0").unwrap();
        let [doomed, other] = [(); 2].map(|()| interface.connect(&interface.address()).unwrap());
        assert_eq!(doomed.am_bcopy(1, POISON).wait().unwrap_err().kind(), ErrorKind::PeerLost);
        other.am_bcopy(1, b"fine").wait().unwrap();
        assert_eq!(interface.am_recv(1).wait().unwrap(), b"fine");
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
#[allow(unsafe_code)]
fn a_network_fabric_carries_ucp_traffic_where_net_devices_names_it() {
    isolated(&[], || {
        let _deadline = deadline(60);
        // SAFETY: this process has no other thread that uses UCX.
        unsafe { ucx_transport::register::<Flawed<POISONABLE>>() }.unwrap();
        let transports = Context::builder().transports("flawed,tcp");
        let listed = |context: &Context| format!("{:?}", context.transports());
        assert_eq!(listed(&transports.clone().net_devices("lo").build().unwrap()), "[tcp/lo]");
        let context = transports.net_devices("adapter0").build().unwrap();
        assert_eq!(listed(&context), "[flawed/adapter0]");

        let [ours, theirs] = [(); 2].map(|()| context.shared_worker().unwrap());
        let endpoint = ours.connect_worker(&theirs.address().unwrap()).unwrap();
        let receive = theirs.tag_recv(1, Vec::with_capacity(LARGE));
        let sent = endpoint.tag_send(1, pattern(1, LARGE)).wait().unwrap();
        assert!(receive.wait().unwrap().buffer == sent);
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn limits_are_as_documented() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let pair = Pair::connected("window");
        let capabilities = pair.peer.capabilities();
        let lengths =
            capabilities.operations().map(|kind| (kind, capabilities.lengths(kind).unwrap()));
        assert_eq!(
            Vec::from_iter(lengths),
            [(OperationKind::AmShort, 8..=2048), (OperationKind::AmBcopy, 0..=16448)]
        );

        // Segments can be read and written. Windows on them can only be written.
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let mut sizes = Vec::new();
        for line in maps.lines().filter(|line| line.contains("ucx-window-")) {
            let Some((range, _)) = line.split_once(" rw-s ") else { continue };
            let (start, end) = range.split_once('-').unwrap();
            let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
            sizes.push(end - start);
        }
        sizes.sort();
        assert_eq!((sizes, own_mappings()), (vec![4 << 10, 180 << 10], 4));
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn rings_are_freed_when_their_connections_close() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let (ours, peer) = (open("window"), open("window"));
        let before = Usage::now().descriptors;
        let connect =
            |count| Vec::from_iter((0..count).map(|_| ours.connect(&peer.address()).unwrap()));
        let endpoints = connect(100);
        let sends = Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.am_bcopy(1, b"hello")));
        drive(&[&ours, &peer], || sends.iter().all(|send| send.is_finished()));
        // Each has a ring and a page of credits, and both ends map both.
        assert_eq!(own_mappings(), 400);
        assert_eq!(Usage::now().descriptors, before);
        // Those that close before, or while, the peer accepts them must leave nothing either.
        drop(connect(20));
        let half_open = connect(20);
        ended(blocked(peer.am_recv(2), Stage::Queued)).unwrap_err();
        drop((endpoints, half_open));
        promptly(|| drive(&[&ours, &peer], || own_mappings() == 0));
        (0..100).for_each(|_| assert_eq!(ended(peer.am_recv(1)).unwrap(), b"hello"));
    });
}

/// A UCP worker that has only `window`, as `UCX_TLS=window` gives, connected to the other process.
fn join(channel: &mut Channel) -> (Context, Worker, Endpoint) {
    let context = Context::new().unwrap();
    assert_eq!(format!("{:?}", context.transports()), "[window/files]");
    let worker = context.worker().unwrap();
    channel.send(&worker.address().unwrap().to_bytes());
    let endpoint = worker.connect_worker(&Address::from_bytes(&channel.recv()).unwrap()).unwrap();
    (context, worker, endpoint)
}

const LARGE: usize = 1 << 20;

/// Exposes a region, and echoes tag messages until it is killed.
fn serve(mut parent: Channel, faults: Faults) -> ! {
    inject(faults);
    let (context, worker, endpoint) = join(&mut parent);
    let region = context.expose(LARGE).unwrap();
    parent.send(&region.descriptor().to_bytes());
    loop {
        let message = worker.tag_recv(1, Vec::with_capacity(LARGE)).wait().unwrap();
        endpoint.tag_send(2, message.buffer).wait().unwrap();
    }
}

/// Runs `test` in a process of its own against a [`serve`]r, both with `UCX_TLS=window`.
fn with_server(faults: Faults, test: impl FnOnce(&mut Peer, &Worker, &Endpoint, &Descriptor)) {
    if let Some((_, parent)) = role().filter(|(role, _)| role == "server") {
        serve(parent, faults);
    }
    isolated(&[("UCX_TLS", "window")], || {
        let _deadline = deadline(60);
        inject(faults);
        let mut server = Peer::spawn("server");
        let (_context, worker, endpoint) = join(&mut server.channel);
        let descriptor = Descriptor::from_bytes(&server.channel.recv()).unwrap();
        test(&mut server, &worker, &endpoint, &descriptor);
    });
}

fn sleep_until<M: Threading>(worker: &Worker<M>, is_done: impl Fn() -> bool) {
    promptly(|| {
        while !is_done() {
            worker.sleep(Duration::from_millis(10)).wait();
        }
    });
}

fn round_trip(worker: &Worker, endpoint: &Endpoint, len: usize) {
    let reply = worker.tag_recv(2, Vec::with_capacity(len));
    let sent = endpoint.tag_send(1, pattern(len as u64, len)).wait().unwrap();
    assert!(reply.wait().unwrap().buffer == sent, "{len}");
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn ucp_traffic_between_processes_survives_retriable_errors() {
    with_server(Faults::Retriable { percent: 25 }, |_, worker, endpoint, descriptor| {
        for len in [0, 8, 112, 113, 2040, 2041, 16440, 16441, LARGE].repeat(5) {
            round_trip(worker, endpoint, len);
        }
        let remote = endpoint.attach(descriptor).unwrap();
        let written = remote.put(0, pattern(3, LARGE)).wait().unwrap();
        endpoint.flush().wait().unwrap();
        assert!(remote.get(0, LARGE, Vec::with_capacity(LARGE)).wait().unwrap() == written);
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn ucp_sleeps_when_idle_and_behind_a_full_ring() {
    with_server(Faults::None, |server, worker, endpoint, _| {
        round_trip(worker, endpoint, 8);
        let pause = Duration::from_millis(300);
        let idle = cpu_share(server.pid(), || std::thread::sleep(pause));
        server.stop();
        let mut sends = Vec::from_iter((0..100).map(|_| endpoint.tag_send(3, vec![0; 8192])));
        let last = sends.pop().unwrap();
        let mut late = None;
        let full = cpu_share(std::process::id(), || late = last.wait_timeout(pause).err());
        assert!(idle < 0.05 && full < 0.05, "{idle} and {full} of a core");
        server.resume();
        late.unwrap().into_request().wait().unwrap();
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn a_killed_peer_fails_a_sleeping_ucp_endpoint_and_leaves_nothing() {
    with_server(Faults::None, |server, worker, endpoint, _| {
        round_trip(worker, endpoint, 8);
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", server.pid())).unwrap();
        let lock = maps.split_whitespace().find(|word| word.ends_with(".lock")).unwrap();
        let files = [lock.to_owned(), lock.replace(".lock", ".bell")];
        let files_left = || files.iter().filter(|file| std::fs::exists(file).unwrap()).count();
        assert_eq!((own_mappings(), files_left()), (4, 2));

        server.stop();
        let send = endpoint.tag_send(1, vec![0; LARGE]);
        server.kill();
        assert_eq!(promptly(|| endpoint.closed().wait()).kind(), ErrorKind::PeerLost);
        assert_eq!(send.wait().unwrap_err().kind(), ErrorKind::PeerLost);
        sleep_until(worker, || own_mappings() == 0);
        assert_eq!(files_left(), 0);
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn a_fatal_error_fails_a_ucp_endpoint() {
    with_server(Faults::None, |_, worker, endpoint, _| {
        round_trip(worker, endpoint, 8);
        inject(Faults::Fatal);
        let (send, closed) =
            promptly(|| (endpoint.tag_send(1, vec![0; 8]).wait(), endpoint.closed().wait()));
        assert_eq!([send.unwrap_err().kind(), closed.kind()], [ErrorKind::PeerLost; 2]);
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn aborting_a_ucp_endpoint_frees_its_ring() {
    with_server(Faults::None, |server, worker, endpoint, _| {
        round_trip(worker, endpoint, 8);
        assert_eq!(window_mappings(server.pid()), 4);
        endpoint.abort();
        sleep_until(worker, || own_mappings().max(window_mappings(server.pid())) <= 2);
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn a_ucp_endpoint_by_worker_address_frees_its_ring_with_its_worker_at_the_latest() {
    isolated(&[("UCX_TLS", "window")], || {
        let _deadline = deadline(60);
        let [ours, theirs] = [(); 2].map(|()| Context::new().unwrap().shared_worker().unwrap());
        let endpoint = ours.connect_worker(&theirs.address().unwrap()).unwrap();
        endpoint.tag_send(1, pattern(1, 100)).wait().unwrap();
        assert_eq!(theirs.tag_recv(1, vec![0; 100]).wait().unwrap().buffer, pattern(1, 100));
        endpoint.close().wait().unwrap();
        assert_ne!(own_mappings(), 0, "UCP no longer keeps a closed endpoint: update the docs");
        drop((endpoint, ours));
        sleep_until(&theirs, || own_mappings() == 0);
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn the_ucp_tests_include_window_when_it_is_registered() {
    let is_window =
        |setup: &Setup| setup.transport == "window" && setup.error_mode == ucx::ErrorMode::Peer;
    assert!(Setup::all().iter().any(is_window));
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn closing_a_ucp_connection_by_socket_address_frees_both_rings() {
    isolated(&[("UCX_TLS", "window,tcp")], || {
        let _deadline = deadline(60);
        let [client, server] = [(); 2].map(|()| Context::new().unwrap().shared_worker().unwrap());
        let listener = server.listen("127.0.0.1:0").unwrap();
        for _ in 0..5 {
            let connecting = client.connect(listener.local_addr());
            let (accepted, endpoint) =
                (listener.accept().wait().unwrap(), connecting.wait().unwrap());
            endpoint.tag_send(1, pattern(1, 100)).wait().unwrap();
            assert_eq!(server.tag_recv(1, vec![0; 100]).wait().unwrap().buffer, pattern(1, 100));
            assert_eq!(own_mappings(), 8);
            endpoint.close().wait().unwrap();
            assert_eq!(accepted.closed().wait().kind(), ErrorKind::Closed);
            sleep_until(&client, || own_mappings() == 0);
        }
    });
}
