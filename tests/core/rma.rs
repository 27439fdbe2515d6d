use std::sync::atomic::Ordering;

use ucx::{Block, ErrorKind, Local};
use ucx_test_support::{
    ANY_PORT, NETWORK, Setup, deadline, loopback, pattern, scaled, self_connected,
};

use crate::{LARGE, MOMENT, SIZES, assert_error, pairs};

#[test]
fn every_size_is_at_the_target_after_a_flush_and_reads_back() {
    pairs(
        Setup::both_modes(),
        |side| {
            let remote = side.attach();
            for (round, size) in SIZES.into_iter().enumerate() {
                // A dropped request is covered too.
                drop(remote.put(3, pattern(size as u64, size)));
                if round % 2 == 0 { side.endpoint().flush() } else { side.worker.flush() }
                    .wait()
                    .unwrap();
                side.sync();
                assert!(
                    remote.get(3, size, Vec::with_capacity(size)).wait().unwrap()
                        == pattern(size as u64, size)
                );
                side.sync();
            }
        },
        |side| {
            let region = side.expose(&vec![0; SIZES.into_iter().max().unwrap() + 3]);
            for size in SIZES {
                side.sync();
                assert!(region.read_vec(3, size).unwrap() == pattern(size as u64, size));
                side.sync();
            }
        },
    );
}

#[test]
#[cfg_attr(over_rdma, ignore = "a card answers for a stopped target")]
fn a_flush_over_tcp_waits_for_the_target() {
    pairs(
        Setup::all().into_iter().filter(|setup| setup.transport == NETWORK).collect(),
        |side| {
            let remote = side.attach();
            remote.get(0, 1, vec![0]).wait().unwrap();
            side.peer().stop();
            drop(remote.put(0, "late"));
            let flushes = [side.endpoint().flush(), side.worker.flush()]
                .map(|flush| flush.wait_timeout(MOMENT).unwrap_err().into_request());
            side.peer().resume();
            flushes.into_iter().for_each(|flush| flush.wait().unwrap());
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
fn access_past_the_end_fails_here_and_changes_nothing_there() {
    pairs(
        Setup::all(),
        |side| {
            let remote = side.attach();
            for offset in [97, 100, 4096, usize::MAX] {
                assert_error(
                    remote.put(offset, "four").wait(),
                    ErrorKind::OutOfBounds,
                    &["100 bytes"],
                );
                assert_error(
                    remote.get(offset, 4, vec![0; 4]).wait(),
                    ErrorKind::OutOfBounds,
                    &["100 bytes"],
                );
                let blocks = [
                    Block { local: 0, remote: 0, len: 4 },
                    Block { local: 0, remote: offset, len: 4 },
                ];
                assert_error(remote.put_batch(&blocks, "four").wait(), ErrorKind::OutOfBounds, &[]);
            }
            assert_error(
                remote.get(0, 5, Box::new([0; 4])).wait(),
                ErrorKind::OutOfBounds,
                &["buffer"],
            );
            assert_error(
                remote.get_batch(&[Block { local: 1, remote: 0, len: 4 }], vec![0; 4]).wait(),
                ErrorKind::OutOfBounds,
                &["buffer"],
            );
            side.endpoint().flush().wait().unwrap();
            side.sync();
        },
        |side| {
            let region = side.expose(&pattern(1, 100));
            side.sync();
            assert_eq!(region.read_vec(0, 100).unwrap(), pattern(1, 100));
            assert_error(region.write(99, b"xx"), ErrorKind::OutOfBounds, &[]);
        },
    );
}

#[test]
fn empty_regions_buffers_and_lists_succeed() {
    pairs(
        Setup::all(),
        |side| {
            let remote = side.attach();
            assert!(remote.is_empty() && remote.map().unwrap().is_empty());
            remote.put(0, "").wait().unwrap();
            remote.get(0, 0, Vec::new()).wait().unwrap();
            remote.put_batch(&[], "").wait().unwrap();
            remote.get_batch(&[Block { local: 0, remote: 0, len: 0 }], Vec::new()).wait().unwrap();
            remote.put(0, side.worker.context().register(Vec::new()).unwrap()).wait().unwrap();
            side.endpoint().flush().wait().unwrap();
            side.worker.flush().wait().unwrap();
            side.sync();
        },
        |side| {
            let region = side.expose(&[]);
            assert!(
                region.expose_in(&loopback().build().unwrap()).unwrap().descriptor().is_empty()
            );
            side.sync();
        },
    );
}

#[test]
fn batches_scatter_and_gather_with_one_completion() {
    const BLOCKS: usize = 512;
    pairs(
        Setup::both_modes(),
        |side| {
            let remote = side.attach();
            for len in [1, 4096, scaled(64 << 20) / BLOCKS] {
                let reversed = Vec::from_iter((0..BLOCKS).map(|index| Block {
                    local: index * len,
                    remote: (BLOCKS - 1 - index) * len,
                    len,
                }));
                let source =
                    remote.put_batch(&reversed, pattern(len as u64, BLOCKS * len)).wait().unwrap();
                side.endpoint().flush().wait().unwrap();
                assert!(
                    remote.get(0, len, vec![0; len]).wait().unwrap()
                        == source[(BLOCKS - 1) * len..]
                );
                assert!(
                    remote.get_batch(&reversed, vec![0; BLOCKS * len]).wait().unwrap() == source
                );
            }
            side.sync();
        },
        |side| {
            let _region = side.expose(&vec![0; scaled(64 << 20)]);
            side.sync();
        },
    );
}

#[test]
fn a_fence_orders_a_flag_after_its_data() {
    pairs(
        Setup::all(),
        |side| {
            let remote = side.attach();
            remote.put_blocking(8, &pattern(1, LARGE)).unwrap();
            side.worker.fence().unwrap();
            remote.put_blocking(0, &1u64.to_ne_bytes()).unwrap();
            side.sync();
            let mut flag = [0; 8];
            remote.get_blocking(0, &mut flag).unwrap();
            assert_eq!(flag, 1u64.to_ne_bytes());
            side.sync();
        },
        |side| {
            let region = side.expose(&vec![0; 8 + LARGE]);
            while region.atomic_u64(0).unwrap().load(Ordering::Acquire) == 0 {
                side.worker.progress();
            }
            assert!(region.read_vec(8, LARGE).unwrap() == pattern(1, LARGE));
            side.sync();
            side.sync();
        },
    );
}

#[test]
fn a_fence_does_not_wait_for_a_pending_connection() {
    let _deadline = ucx_test_support::deadline(30);
    let worker = ucx_test_support::loopback().build().unwrap().worker().unwrap();
    let listener = worker.listen(ANY_PORT).unwrap();
    let mut connecting = worker.connect(listener.local_addr());
    worker.fence().unwrap();
    assert!(!connecting.is_finished());
}

#[test]
fn a_same_host_region_can_be_mapped_and_outlasts_its_owner() {
    pairs(
        Setup::both_modes(),
        |side| {
            let mapping = side.attach().map();
            if side.setup.transport != "shm" {
                assert_error(mapping, ErrorKind::Unsupported, &["shared memory"]);
                return side.sync();
            }
            let mapping = mapping.unwrap();
            assert_eq!(mapping.read_vec(0, 4).unwrap(), b"ping");
            mapping.write(0, b"pong").unwrap();
            side.sync();
            side.channel().recv();
            side.peer().kill();
            side.endpoint().abort();
            assert_eq!(mapping.read_vec(0, 4).unwrap(), b"pong");
        },
        |side| {
            let region = side.expose(b"ping");
            side.sync();
            if side.setup.transport == "shm" {
                assert_eq!(region.read_vec(0, 4).unwrap(), b"pong");
                side.tell(b"checked");
                side.hear();
            }
        },
    );
}

#[test]
fn a_late_write_to_a_dropped_region_reaches_no_other_memory() {
    pairs(
        Setup::both_modes(),
        |side| {
            let remote = side.attach();
            side.sync();
            remote.put(0, vec![0xBB; LARGE]).wait().unwrap();
            side.endpoint().flush().wait().unwrap();
            side.sync();
        },
        |side| {
            drop(side.expose(&vec![1; LARGE]));
            let unrelated = Vec::from_iter((0..4).map(|_| vec![0xEE_u8; LARGE]));
            side.sync();
            side.sync();
            assert!(unrelated.iter().all(|bytes| *bytes == vec![0xEE; LARGE]));
        },
    );
}

#[test]
fn a_dropped_regions_pages_serve_the_next_region_zeroed() {
    for transports in ["shm", NETWORK] {
        let context = loopback().transports(transports).build().unwrap();
        let first = context.expose(1 << 20).unwrap();
        first.write(0, &pattern(1, 1 << 20)).unwrap();
        let address = first.descriptor().address();
        drop(first);
        let second = context.expose(1 << 20).unwrap();
        assert!(
            second.descriptor().address() == address
                && second.read_vec(0, 1 << 20).unwrap() == vec![0; 1 << 20]
        );
        assert_error(context.expose(usize::MAX / 2), ErrorKind::Exhausted, &["memory"]);
    }
}

#[test]
fn one_region_serves_two_contexts_under_their_own_descriptors() {
    let _deadline = deadline(60);
    let (first, over_shm) = self_connected::<Local>(loopback().transports("shm"));
    let (second, over_tcp) = self_connected::<Local>(loopback().transports(NETWORK));
    let region = first.context().expose(8).unwrap();
    let twin = region.expose_in(second.context()).unwrap();
    assert_error(over_tcp.attach(&region.descriptor()), ErrorKind::InvalidInput, &["another peer"]);

    let remote = over_tcp.attach(&twin.descriptor()).unwrap();
    remote.put(0, "shared").wait().unwrap();
    over_tcp.flush().wait().unwrap();
    assert_eq!(
        over_shm.attach(&region.descriptor()).unwrap().get(0, 6, vec![0; 6]).wait().unwrap(),
        b"shared"
    );

    // The second context can still be sent a late write.
    drop((first, over_shm, region, twin));
    remote.put(0, "late").wait().unwrap();
    over_tcp.flush().wait().unwrap();
}

#[test]
fn a_get_into_a_new_vec_checks_its_range_before_it_allocates() {
    let _deadline = deadline(60);
    let context = loopback().build().unwrap();
    let (worker, region) = (context.worker().unwrap(), context.expose(8).unwrap());
    region.write(0, b"abcdefgh").unwrap();
    let endpoint = worker.connect_worker(&worker.address().unwrap()).unwrap();
    let remote = endpoint.attach(&region.descriptor()).unwrap();
    assert_eq!(remote.get_vec(2, 3).wait().unwrap(), b"cde");
    assert_error(remote.get_vec(0, usize::MAX).wait(), ErrorKind::OutOfBounds, &["8 bytes"]);
}

#[test]
fn a_strangers_descriptor_is_refused_from_the_moment_of_accepting() {
    let _deadline = deadline(60);
    let [server, client, stranger] =
        [(); 3].map(|()| ucx_test_support::loopback().build().unwrap());
    let (listener, client) =
        (server.worker().unwrap().listen(ANY_PORT).unwrap(), client.shared_worker().unwrap());
    let region = stranger.expose(8).unwrap();
    for _ in 0..40 {
        let _connecting = client.connect(listener.local_addr());
        let refused = listener.accept().wait().unwrap().attach(&region.descriptor());
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about shared memory")]
fn a_shared_worker_serves_others_during_a_long_copy() {
    const LEN: usize = 512 << 20;
    let _deadline = deadline(120);
    let context = ucx_test_support::loopback().build().unwrap();
    let (worker, target) = (context.shared_worker().unwrap(), context.shared_worker().unwrap());
    let (peer, region) =
        (worker.connect_worker(&target.address().unwrap()).unwrap(), context.expose(LEN).unwrap());
    let remote = peer.attach(&region.descriptor()).unwrap();
    // A copy may go in either direction, so only the two ends and the middle together tell its stage.
    let written = |value: u8| {
        [0, LEN / 2, LEN - 1]
            .iter()
            .filter(|&&at| region.read_vec(at, 1).unwrap() == [value])
            .count()
    };
    let overtakes = |value| {
        std::thread::scope(|scope| {
            scope.spawn(|| drop(remote.put(0, vec![value; LEN]).wait().unwrap()));
            while written(value) == 0 {
                std::thread::yield_now();
            }
            peer.tag_send(1, "meanwhile").wait().unwrap();
            target.tag_recv_vec(1).wait().unwrap();
            written(value) < 3
        })
    };
    // This thread may get no turn during one copy. With the worker locked it never would.
    let value = (1..=10).find(|&value| overtakes(value)).expect("a message overtakes a copy");
    assert_eq!(written(value), 3);
    assert!(remote.get_vec(1, 2 << 20).wait().unwrap() == vec![value; 2 << 20]);
}
