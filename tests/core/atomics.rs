use std::sync::atomic::Ordering;

use ucx::{Atomic, ErrorKind, ErrorMode, Features, Local, Version};
use ucx_test_support::{
    Link, NETWORK, SHM_AND_NETWORK, Setup, deadline, loopback, pattern, self_connected,
};

use crate::{LARGE, SOON, assert_error, pairs};

/// The configurations that the documentation promises.
fn with_atomics() -> Vec<Setup> {
    let setups = if has_new_protocols() { Setup::all_undetected() } else { Setup::both_modes() };
    setups
        .into_iter()
        .map(|setup| Setup { features: setup.features | Features::ATOMIC, ..setup })
        .collect()
}

fn has_new_protocols() -> bool {
    Version::loaded() >= Version::new(1, 16, 0)
}

macro_rules! check_every_operation {
    ($side:expr, $remote:expr, $word:ty, $offset:expr) => {
        const HIGH: $word = 1 << (<$word>::BITS - 1);
        let steps = [
            (Atomic::Swap(<$word>::MAX), <$word>::MAX),
            (Atomic::Add(13), 12),
            (Atomic::Or(HIGH | 3), HIGH | 15),
            (Atomic::And(HIGH | 6), HIGH | 6),
            (Atomic::Xor(5), HIGH | 3),
            (Atomic::CompareAndSwap { expected: 3, new: 9 }, HIGH | 3),
            (Atomic::CompareAndSwap { expected: HIGH | 3, new: 0 }, 0),
        ];
        for fetches in [true, false] {
            let mut before = 0;
            for (operation, after) in steps {
                if fetches {
                    assert_eq!(
                        $remote.fetch_atomic($offset, operation).wait().unwrap(),
                        before,
                        "{operation:?}"
                    );
                } else {
                    drop($remote.atomic($offset, operation));
                    $side.endpoint().flush().wait().unwrap();
                }
                let word =
                    $remote.get($offset, size_of::<$word>(), Vec::with_capacity(8)).wait().unwrap();
                assert_eq!(word, after.to_ne_bytes(), "{operation:?}");
                before = after;
            }
        }
    };
}

#[test]
fn every_atomic_works_on_both_widths() {
    pairs(
        with_atomics(),
        |side| {
            let remote = side.attach();
            {
                check_every_operation!(side, remote, u32, 4);
            }
            check_every_operation!(side, remote, u64, 8);
            assert_error(
                remote.atomic(4, Atomic::Add(1u64)).wait(),
                ErrorKind::InvalidInput,
                &["aligned"],
            );
            assert_error(remote.atomic(16, Atomic::Add(1u32)).wait(), ErrorKind::OutOfBounds, &[]);
            side.endpoint().tag_send(1, pattern(1, LARGE)).wait().unwrap();
        },
        |side| {
            let region = side.expose(&[[7; 4], [0; 4], [0; 4], [0; 4]].concat());
            assert!(side.worker.tag_recv_vec(1).wait().unwrap().buffer == pattern(1, LARGE));
            assert_eq!(
                region.read_vec(0, 4).unwrap(),
                [7; 4],
                "the neighbouring word is untouched"
            );
        },
    );
}

#[test]
fn remote_and_local_increments_all_count() {
    const COUNT: u64 = 2000;
    pairs(
        with_atomics(),
        |side| {
            let remote = side.attach();
            (0..COUNT).for_each(|_| drop(remote.atomic(0, Atomic::Add(1u64))));
            side.worker.flush().wait().unwrap();
            side.sync();
        },
        |side| {
            let region = side.expose(&[0; 8]);
            for _ in 0..COUNT {
                region.atomic_u64(0).unwrap().fetch_add(1, Ordering::Relaxed);
                side.worker.progress();
            }
            side.sync();
            assert_eq!(region.atomic_u64(0).unwrap().load(Ordering::Relaxed), 2 * COUNT);
        },
    );
}

#[test]
fn an_atomic_that_would_fail_is_refused_and_the_endpoint_survives() {
    let _deadline = deadline(60);
    let mut cases = vec![(loopback(), "Features::ATOMIC")];
    if has_new_protocols() {
        cases
            .push((loopback().features(Features::default() | Features::ATOMIC), "ErrorMode::None"));
    }
    for (builder, cure) in cases {
        let (worker, endpoint) = self_connected::<Local>(builder);
        let region = worker.context().expose(8).unwrap();
        let remote = endpoint.attach(&region.descriptor()).unwrap();
        assert_error(
            remote.fetch_atomic(0, Atomic::Add(1u64)).wait(),
            ErrorKind::Unsupported,
            &[cure],
        );
        assert_eq!(remote.get(0, 8, vec![1; 8]).wait().unwrap(), [0; 8]);
    }
}

#[test]
#[cfg_attr(not(ucx_1_16), ignore = "UCX 1.13 never ends such an atomic")]
#[cfg_attr(over_rdma, ignore = "UCX may never end it there; see docs/rdma.md")]
fn a_killed_peer_fails_the_atomics_under_way() {
    let over_a_socket = |setup: &Setup| (setup.transport, setup.link) == (NETWORK, Link::Socket);
    pairs(
        with_atomics().into_iter().filter(over_a_socket).collect(),
        |side| {
            let remote = side.attach();
            remote.fetch_atomic(0, Atomic::Add(1u64)).wait().unwrap();
            side.peer().stop();
            let sent = remote.fetch_atomic(0, Atomic::Add(1u64));
            // This fills the socket, so that the others wait in UCX's queue.
            let _put = remote.put(0, vec![0; 4 * LARGE]);
            let queued = remote.fetch_atomic(0, Atomic::Add(1u64));
            let _unfetched = remote.atomic(0, Atomic::Add(1u64));
            side.peer().kill();
            for fetch in [sent, queued] {
                assert_error(fetch.wait_timeout(SOON).unwrap(), ErrorKind::PeerLost, &[]);
            }
        },
        |side| {
            let _region = side.expose(&vec![0; 4 * LARGE]);
            side.hear();
        },
    );
}

#[test]
fn a_worker_can_be_dropped_with_atomics_that_wait_for_a_handshake() {
    let _deadline = deadline(60);
    let builder = loopback().transports("shm").error_mode(ErrorMode::None);
    let context = builder.features(Features::default() | Features::ATOMIC).build().unwrap();
    let (worker, idle) = (context.worker().unwrap(), context.worker().unwrap());
    let endpoint = worker.connect_worker(&idle.address().unwrap()).unwrap();
    let region = context.expose(8).unwrap();
    region.write(0, &[0; 8]).unwrap();
    let remote = endpoint.attach(&region.descriptor()).unwrap();
    // This starts the handshake, which `idle` never answers.
    drop(endpoint.tag_send_sync(1, "hello"));
    drop(remote.fetch_atomic(0, Atomic::Add(1u32)));
    drop(remote.fetch_atomic(0, Atomic::CompareAndSwap { expected: 0u64, new: 1 }));
    drop(remote.atomic(0, Atomic::Add(1u64)));
    drop((remote, endpoint, worker));
    assert_eq!(region.read_vec(0, 8).unwrap(), [0; 8], "they never started");
}

/// A worker dials back and adds at once, at each step of its peer's handshake in turn. That goes over
/// RDMA and the atomic over shared memory, so it can reach a peer that does not know its sender yet.
#[test]
#[cfg_attr(not(over_rdma), ignore = "only an endpoint with RDMA lanes has that handshake")]
fn an_atomic_may_overtake_the_handshake() {
    let _deadline = deadline(120);
    let builder = loopback().transports(SHM_AND_NETWORK).error_mode(ErrorMode::None);
    let context = builder.features(Features::default() | Features::ATOMIC).build().unwrap();
    let counter = context.expose(8).unwrap();
    let workers = [(); 2].map(|()| context.worker().unwrap());
    let ([adder, target], mut endpoints) = (&workers, Vec::new());
    // UCX's own thread can finish the handshake first, so each step is tried several times.
    for round in 1..=32 {
        endpoints.push(target.connect_worker(&adder.address().unwrap()).unwrap());
        for step in 0..round % 8 {
            workers[step % 2].progress();
        }
        let back = adder.connect_worker(&target.address().unwrap()).unwrap();
        drop(back.attach(&counter.descriptor()).unwrap().atomic(0, Atomic::Add(1u64)));
        let mut flush = back.flush();
        while !flush.is_finished() {
            _ = (target.progress(), adder.progress());
        }
        flush.wait().unwrap();
        assert_eq!(counter.read_vec(0, 8).unwrap(), round.to_ne_bytes());
        endpoints.push(back);
    }
}
