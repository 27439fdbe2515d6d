//! What only RDMA shows: pinned memory and its limit, the order of writes, and rdmacm's port.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use ucx::{
    AmEnvelope, Block, Context, ContextBuilder, Endpoint, ErrorKind, Local, Protocol, Shared,
};
use ucx_test_support::{
    ANY_PORT, NETWORK, Peer, SLOWDOWN, Setup, Usage, assert_read_back, deadline, isolated,
    loopback, pattern, role, self_connected, with_verbs_log,
};

use crate::{MOMENT, SOON, assert_error, pairs};

const MIB: usize = 1 << 20;
static CONSTANT: [u8; MIB] = [0x5A; MIB];

#[test]
fn constants_of_every_size_can_be_sent_in_every_way() {
    const LENGTHS: [usize; 4] = [5, 4000, 70_000, MIB];
    const PROTOCOLS: [Protocol; 3] = [Protocol::Auto, Protocol::Eager, Protocol::Rendezvous];
    pairs(
        Setup::both_modes(),
        |side| {
            let (endpoint, remote) = (side.endpoint(), side.attach());
            for bytes in LENGTHS.map(|len| &CONSTANT[..len]) {
                endpoint.tag_send(1, bytes).wait().unwrap();
                let (front, back) = bytes.split_at(bytes.len() / 2);
                endpoint.tag_send_vectored(1, vec![front, back]).wait().unwrap();
                for protocol in PROTOCOLS {
                    endpoint.am_send(AmEnvelope::new(1).protocol(protocol), bytes).wait().unwrap();
                }
                endpoint.stream_send(bytes).wait().unwrap();
                remote.put(0, bytes).wait().unwrap();
                endpoint.flush().wait().unwrap();
                side.sync();
            }
        },
        |side| {
            let inbox = side.worker.am_inbox(1).unwrap();
            let (region, mut stream) =
                (side.expose(&vec![0; MIB]), side.endpoint().stream().unwrap());
            for bytes in LENGTHS.map(|len| &CONSTANT[..len]) {
                for _ in 0..2 {
                    assert!(side.worker.tag_recv_vec(1).wait().unwrap().buffer == bytes);
                }
                for _ in PROTOCOLS {
                    assert!(inbox.recv().wait().unwrap().recv_vec().wait().unwrap() == bytes);
                }
                let mut streamed = vec![0; bytes.len()];
                std::io::Read::read_exact(&mut stream, &mut streamed).unwrap();
                side.sync();
                assert!(streamed == bytes && region.read_vec(0, bytes.len()).unwrap() == bytes);
            }
        },
    );
}

#[test]
fn a_read_only_mapping_can_be_sent_and_later_be_received_into() {
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Shared>(loopback().transports(NETWORK));
    let mut mapping = MmapMut::map_anon(MIB).unwrap();
    mapping.copy_from_slice(&pattern(1, MIB));
    let mapping = mapping.make_read_only().unwrap();
    for _ in 0..2 {
        let arrived = worker.tag_recv(1, vec![0; MIB]);
        endpoint.tag_send_blocking(1, &mapping).unwrap();
        assert!(arrived.wait().unwrap().buffer == pattern(1, MIB));
    }

    let region = worker.context().expose(MIB).unwrap();
    region.write(0, &pattern(2, MIB)).unwrap();
    let mut mapping = mapping.make_mut().unwrap();
    endpoint.attach(&region.descriptor()).unwrap().get_blocking(0, &mut mapping).unwrap();
    assert!(mapping[..] == pattern(2, MIB));
}

/// Runs `test` in a process that may pin only so many bytes, once for each of the limits.
fn with_pinning_limits(limits: &[usize], test: impl Fn(usize)) {
    let _deadline = deadline(120);
    if let Some((limit, _)) = role() {
        return test(limit.parse().unwrap());
    }
    for limit in limits {
        // In a user namespace not even root is exempt.
        let launcher = ["prlimit", &format!("--memlock={limit}"), "unshare", "--map-root-user"];
        let mut command = Peer::command_under(&launcher, &limit.to_string());
        let small_pools =
            [("RX_QUEUE_LEN", "256"), ("RX_BUFS_GROW", "128"), ("TX_BUFS_GROW", "64")];
        command.envs(small_pools.map(|(name, value)| (format!("UCX_IB_{name}"), value)));
        Peer::start(&mut command).join();
    }
}

fn connected_by_socket(builder: ContextBuilder) -> (Endpoint<Shared>, Endpoint<Shared>) {
    let context = builder.build().unwrap();
    let listener = context.shared_worker().unwrap().listen(ANY_PORT).unwrap();
    let connecting = context.shared_worker().unwrap().connect(listener.local_addr());
    (listener.accept().wait().unwrap(), connecting.wait().unwrap())
}

#[track_caller]
fn assert_names_the_limit<T: std::fmt::Debug>(result: Result<T, impl Into<ucx::Error>>) {
    assert_error(result, ErrorKind::Exhausted, &["raise `ulimit -l`"]);
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "only a card pins memory")]
fn too_little_locked_memory_for_ucxs_own_buffers_is_an_error() {
    with_pinning_limits(&[64 << 10, MIB / 2, MIB, 2 * MIB, 3 * MIB, 4 * MIB], |limit| {
        let exchange = || -> ucx::Result<()> {
            let context = Context::new()?;
            let workers = [context.shared_worker()?, context.shared_worker()?];
            let endpoint = workers[0].connect_worker(&workers[1].address()?)?;
            let back = workers[1].connect_worker(&workers[0].address()?)?;
            let _arrival = workers[1].tag_recv(1, vec![0; 1000]);
            let sent =
                endpoint.tag_send_sync(1, vec![7; 1000]).wait_timeout(SOON / 8).expect("it ends");
            back.error().map_or(Ok(()), Err)?;
            Ok(sent.map(drop)?)
        };
        println!("with {limit} bytes");
        assert_names_the_limit(exchange());
    });
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "only a card pins memory")]
fn a_buffer_above_the_limit_on_locked_memory_is_copied_or_gets_the_limit_named() {
    with_pinning_limits(&[40 * MIB], |limit| {
        let (accepted, endpoint) = connected_by_socket(loopback());
        let (worker, context) = (accepted.worker(), accepted.worker().context());
        assert_names_the_limit(context.expose(limit + MIB));
        assert_names_the_limit(context.register(vec![7; limit + MIB]).map(drop));

        // What the receiver cannot pin is copied, whether or not the sender can.
        let inbox = worker.am_inbox(1).unwrap();
        inbox.set_limit(4 * limit);
        for bytes in [limit / 2, limit + MIB].map(|len| pattern(1, len)) {
            let arrived = worker.tag_recv_vec(1);
            let sent = endpoint.tag_send(1, bytes.clone());
            assert!(arrived.wait_timeout(SOON / 4).unwrap().unwrap().buffer == bytes);
            sent.wait().unwrap();
            let eager = AmEnvelope::new(1).protocol(Protocol::Eager);
            endpoint.am_send(eager, bytes.clone()).wait_timeout(SOON).unwrap().unwrap();
            assert!(inbox.recv().wait().unwrap().recv_vec().wait().unwrap() == bytes);
        }

        // Buffers that have been sent do not stay pinned, and so leave room for others.
        let region = context.expose(MIB).unwrap();
        let remote = endpoint.attach(&region.descriptor()).unwrap();
        let put = |byte| remote.put(0, vec![byte; MIB]).wait().unwrap();
        let _all_alive = Vec::from_iter((0..48).map(put));
    });
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "only a card pins memory")]
fn if_only_the_sender_cannot_pin_its_buffer_neither_end_is_left_waiting() {
    with_pinning_limits(&[40 * MIB], |limit| {
        // Soft-RoCE cannot put for a rendezvous, so by default the data would be copied.
        let (accepted, endpoint) =
            connected_by_socket(loopback().set("PROTOS", "^egr*/multi/*,rndv/get/*"));
        let space = accepted.worker().context().register(vec![0; limit / 2]).unwrap();
        let arrived = accepted.worker().tag_recv(1, space);
        let sent = endpoint.tag_send(1, pattern(2, limit / 2)).wait_timeout(SOON / 4).unwrap();
        assert_names_the_limit(sent.map(drop));
        let arrived = arrived.wait_timeout(SOON / 4).unwrap();
        assert_error(arrived.map(drop), ErrorKind::PeerLost, &[]);
    });
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "only a card acknowledges what is not in memory yet")]
fn a_flush_and_a_fence_read_back_over_every_rail() {
    let _deadline = deadline(60);
    with_verbs_log(|posted| {
        let context = Context::builder().set("MAX_RMA_RAILS", "2").build().unwrap();
        let rails = context.transports().iter().filter(|it| it.name() == "rc_verbs").count();
        let (worker, target) = (context.worker().unwrap(), context.shared_worker().unwrap());
        let endpoint = worker.connect_worker(&target.address().unwrap()).unwrap();
        let region = context.expose(MIB).unwrap();
        let remote = endpoint.attach(&region.descriptor()).unwrap();
        let ends: [&dyn Fn() -> ucx::Result<()>; 3] =
            [&|| endpoint.flush().wait(), &|| worker.flush().wait(), &|| worker.fence()];
        for end in ends {
            drop(remote.put(0, pattern(1, MIB)));
            end().unwrap();
            let log = posted();
            assert_read_back(&log);
            let mut used =
                Vec::from_iter(log.iter().filter(|it| it.bytes > 1).map(|it| &it.device));
            used.sort();
            used.dedup();
            assert_eq!(used.len(), rails, "{log:?}");

            // A second flush must not end before the first one's reads.
            drop(remote.put_batch(&[Block { local: 0, remote: 9, len: 4 }], "four"));
            let first = endpoint.flush();
            end().unwrap();
            assert_read_back(&posted());
            first.wait_timeout(SOON).unwrap().unwrap();

            posted();
            end().unwrap();
            assert!(posted().iter().all(|it| it.kind != "read"), "there was nothing to confirm");
        }
    });
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "over TCP the target does the work")]
fn a_flush_needs_nothing_of_the_targets_processor() {
    pairs(
        Setup::both_modes(),
        |side| {
            let remote = side.attach();
            remote.get(0, 1, vec![0]).wait().unwrap();
            side.peer().stop();
            drop(remote.put(0, "late"));
            side.endpoint().flush().wait_timeout(SOON).unwrap().unwrap();
            side.peer().resume();
            side.sync();
        },
        |side| {
            let region = side.expose(b"....");
            side.sync();
            assert_eq!(region.read_vec(0, 4).unwrap(), b"late");
        },
    );
}

#[test]
fn a_workers_flush_succeeds_while_its_endpoint_closes() {
    pairs(
        Setup::all(),
        |side| {
            side.attach().put(0, "last").wait().unwrap();
            let closing = side.endpoint().close();
            side.worker.flush().wait().unwrap();
            closing.wait().unwrap();
            side.sync();
        },
        |side| {
            let region = side.expose(b"....");
            side.sync();
            assert_eq!(region.read_vec(0, 4).unwrap(), b"last");
        },
    );
}

#[test]
fn a_listener_frees_its_port_though_a_silent_client_has_connected() {
    let _deadline = deadline(60);
    let worker = loopback().build().unwrap().shared_worker().unwrap();
    let listener = worker.listen(ANY_PORT).unwrap();
    let address = listener.local_addr();
    let _silent = TcpStream::connect(address).unwrap();
    std::thread::sleep(MOMENT);
    drop(listener);
    assert_eq!(worker.listen(address).unwrap().local_addr(), address);
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "other tests cover TCP's and shared memory's names")]
fn a_required_transport_can_be_named_as_in_ucx_tls() {
    let _deadline = deadline(60);
    let (_worker, endpoint) = self_connected::<Local>(loopback().transports("rc_v"));
    for name in ["rc_verbs", "rc_v", "rc", "ib"] {
        endpoint.require_transport(name).unwrap();
    }
    for name in ["rc_x", "ud", "dc", "tcp"] {
        let error = endpoint.require_transport(name).unwrap_err().to_string();
        assert!(error.contains("a device for it") && !error.contains("namespace"), "{error}");
    }
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "the tests of containers cover TCP and shared memory")]
fn a_killed_peer_whose_process_cannot_be_seen_is_lost_within_ten_seconds() {
    let _deadline = deadline(60);
    let worker = loopback().build().unwrap().shared_worker().unwrap();
    if let Some((_, mut test)) = role() {
        let listener = worker.listen(ANY_PORT).unwrap();
        test.send(&worker.address().unwrap().to_bytes());
        test.send(listener.local_addr().to_string().as_bytes());
        let _client = listener.accept().wait().unwrap();
        test.recv();
        return;
    }
    let launcher = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"];
    let mut peer = Peer::start(&mut Peer::command_under(&launcher, "hidden"));
    let address = ucx::Address::from_bytes(&peer.channel.recv()).unwrap();
    let by_address = worker.connect_worker(&address).unwrap();
    let by_socket = worker.connect(String::from_utf8(peer.channel.recv()).unwrap()).wait().unwrap();
    by_address.flush().wait().unwrap();
    worker.sleep(MOMENT * 10 / SLOWDOWN as u32).wait();
    peer.signal_child(libc::SIGKILL);
    let killed = Instant::now();
    for endpoint in [by_socket, by_address] {
        assert_eq!(endpoint.closed().wait().kind(), ErrorKind::PeerLost);
        eprintln!("{endpoint} was lost after {:?}", killed.elapsed());
    }
    assert!(killed.elapsed() < Duration::from_secs(10));
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "other tests cover TCP")]
fn dials_that_fail_leave_nothing_behind() {
    let _deadline = deadline(60);
    isolated(&[], || {
        let worker = loopback().build().unwrap().worker().unwrap();
        let closed = worker.listen(ANY_PORT).unwrap().local_addr();
        let dial = |times| {
            (0..times).for_each(|_| drop(worker.connect(closed).wait().unwrap_err()));
            worker.sleep(2 * MOMENT).wait();
            Usage::now()
        };
        let (early, late) = (dial(10), dial(40));
        assert!(late.mappings <= early.mappings + 10, "{early:?} grew to {late:?}");
    });
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "only a card pins memory")]
fn sends_fail_if_the_program_has_pinned_all_that_ucx_needs_for_them() {
    with_pinning_limits(&[12 * MIB], |_| {
        let (worker, endpoint) = self_connected::<Local>(loopback());
        endpoint.flush().wait().unwrap();
        let pin = || worker.context().register(vec![0; MIB / 8]).ok();
        let _all_the_rest = Vec::from_iter(std::iter::from_fn(pin));
        let eager = AmEnvelope::new(1).protocol(Protocol::Eager);
        let _inbox = worker.am_inbox(1).unwrap();
        let sent = endpoint.am_send(eager, vec![7; 4 * MIB]).wait_timeout(SOON / 4).unwrap();
        let ended = endpoint.closed().wait_timeout(SOON / 4);
        assert_names_the_limit(Err::<(), _>(sent.map_or_else(Into::into, |_| ended.unwrap())));
    });
}
