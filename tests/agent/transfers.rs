//! Reads and writes on every path.

use std::thread;
use std::time::{Instant, SystemTime};

use fastrand::Rng;
use futures::executor::block_on;
use ucx_agent::{
    Agent, ErrorKind, MemType, RegistrationHandle, StridedDescList, StridedDescriptor, XferOp,
    XferPath, XferStatus,
};
use ucx_test_support::{deadline, pattern};

use crate::common::*;
use crate::remote::{Remote, serve};

/// Blocks of many sizes, out of order and apart, within 3 MiB: local offset, remote offset, size.
pub fn scattered() -> Vec<(usize, usize, usize)> {
    let mut pairs =
        Vec::from_iter((0..200).map(|i| (i * 8192, i * 37 % 200 * 8192 + 3, i * 40 + 1)));
    pairs.push((2 * MIB - 7, 2 * MIB - 1000, MIB + 1));
    pairs
}

/// What a transfer of `pairs` makes of one side, given the other.
pub fn apply(op: XferOp, pairs: &[(usize, usize, usize)], local: &mut [u8], remote: &mut [u8]) {
    for &(here, there, len) in pairs {
        let (here, there) = (&mut local[here..][..len], &mut remote[there..][..len]);
        if op == XferOp::Read { here.copy_from_slice(there) } else { there.copy_from_slice(here) }
    }
}

fn pair(setup: Setup, len: usize) -> ([Agent; 2], [RegistrationHandle; 2]) {
    let agents = ["near", "far"].map(|name| setup.agent(name));
    let memory = [0, 1].map(|side| setup.memory(&agents[side], pattern(side as u64, len)));
    agents[0].load_remote_md(&setup.metadata(&agents[1])).unwrap();
    (agents, memory)
}

#[test]
fn plain_lists_between_processes() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in Setup::ALL {
        let agent = setup.agent("near");
        let (mut far, addr) = Remote::join(&agent, "far", setup, 3 * MIB);
        let (mut here, mut there) = (pattern(1, 3 * MIB), counting(3 * MIB));
        let local = setup.memory(&agent, here.clone());
        let pairs = scattered();
        let ours = blocks(local.addr(), pairs.iter().map(|&(at, _, len)| (at, len)));
        let theirs = blocks(addr, pairs.iter().map(|&(_, at, len)| (at, len)));
        for op in [XferOp::Read, XferOp::Write] {
            let request = agent.create_xfer_req(op, &ours, &theirs, "far").unwrap();
            let request = request.with_notification(b"done");
            // A request can be posted again, and then moves what the memory holds by then.
            for seed in [2, 3] {
                here = pattern(seed, 3 * MIB);
                local.write(0, &here).unwrap();
                let (before, start) = (SystemTime::now(), Instant::now());
                let telemetry = run(&agent, &request).unwrap();
                assert!(telemetry.total_duration() <= start.elapsed());
                assert!(telemetry.post_duration() <= telemetry.total_duration());
                assert!(telemetry.start_time() >= before && telemetry.transfer_rate_bps() > 0.0);
                assert_eq!(telemetry.desc_count(), pairs.len());
                assert_eq!(telemetry.total_bytes(), pairs.iter().map(|pair| pair.2).sum::<usize>());
                match setup {
                    Setup::Pools => assert_eq!(telemetry.path(), or_rma(XferPath::Direct)),
                    Setup::Heap => assert_eq!(telemetry.path(), HEAP_PATH),
                    Setup::Network => assert_eq!(telemetry.path(), or_rma(XferPath::Packed)),
                    Setup::StockNetwork => assert_eq!(telemetry.path(), XferPath::Rma),
                }
                apply(op, &pairs, &mut here, &mut there);
                assert!(contents(&local) == here, "{setup:?} {op:?}");
                far.assert_notified("near", b"done");
                far.assert_holds(addr, &there);
            }
        }
    }
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about shared memory")]
fn a_direct_transfer_that_outgrows_the_caches_copies_ragged_blocks_exactly() {
    const LEN: usize = 40 * MIB;
    let _deadline = deadline(120);
    let ([agent, _far], [local, remote]) = pair(Setup::Pools, LEN);
    // Either end is aligned or not, and the sizes leave every kind of tail.
    let pairs = Vec::from_iter(
        (0..39).map(|i| (i * MIB + i % 3 * 32, (38 - i) * MIB + i % 2, MIB - 99 - i)),
    );
    let ours = blocks(local.addr(), pairs.iter().map(|&(here, _, len)| (here, len)));
    let theirs = blocks(remote.addr(), pairs.iter().map(|&(_, there, len)| (there, len)));
    for op in [XferOp::Read, XferOp::Write] {
        let (mut here, mut there) = (pattern(1, LEN), pattern(2, LEN));
        local.write(0, &here).unwrap();
        remote.write(0, &there).unwrap();
        let request = agent.create_xfer_req(op, &ours, &theirs, "far").unwrap();
        assert_eq!(run(&agent, &request).unwrap().path(), XferPath::Direct);
        apply(op, &pairs, &mut here, &mut there);
        assert!(contents(&local) == here && contents(&remote) == there, "{op:?}");
    }
}

#[test]
fn awaited_polled_and_from_many_threads() {
    let _deadline = deadline(120);
    for setup in Setup::ALL {
        let ([agent, _far], [local, remote]) = pair(setup, 4 * MIB);
        let quarter = |index: usize| {
            let block = [(index * MIB, MIB)];
            let (ours, theirs) = (blocks(local.addr(), block), blocks(remote.addr(), block));
            let request = agent.create_xfer_req(XferOp::Read, &ours, &theirs, "far").unwrap();
            agent.post_xfer_req(&request).unwrap()
        };
        thread::scope(|scope| {
            scope.spawn(|| quarter(0).wait().unwrap());
            scope.spawn(|| block_on(quarter(1)).unwrap());
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
                runtime.block_on(runtime.spawn(quarter(2))).unwrap().unwrap();
            });
            let polled = quarter(3);
            eventually("the transfer", || polled.status().unwrap() == XferStatus::Success);
        });
        assert!(contents(&local) == contents(&remote), "{setup:?}");
    }
}

/// Random strided lists over two regions each, picked by index, against a model of both the bytes
/// and the number of copies that merging must leave.
#[test]
fn prepared_lists_merge_and_move_like_the_model() {
    const LEN: usize = 4096;
    const BLOCK: usize = 16;
    let _deadline = deadline(120);
    for setup in Setup::ALL {
        let (agents, [near, far]) = pair(setup, LEN);
        let [near2, far2] = agents.each_ref().map(|agent| setup.memory(agent, vec![0; LEN]));
        let (agent, memory) = (&agents[0], [[near, near2], [far, far2]]);
        agent.load_remote_md(&setup.metadata(&agents[1])).unwrap();
        let mut merged = 0;
        for seed in 0..100 {
            println!("{setup:?}, seed {seed}");
            let rng = &mut Rng::with_seed(seed);
            // For each side, the prepared list and each block's region and offset.
            let [ours, theirs] = [0, 1].map(|side| {
                let (mut list, mut places) = (StridedDescList::new(MemType::Dram), Vec::new());
                let (mut ends, even) = ([0, 0], rng.bool().then(|| rng.usize(1..5)));
                while places.len() < 40 {
                    let (region, count) = (rng.usize(..2), even.unwrap_or(rng.usize(..9)));
                    let stride = if rng.u8(..3) > 0 { BLOCK } else { rng.usize(BLOCK..3 * BLOCK) };
                    let (addr, start) = (memory[side][region].addr() + ends[region], ends[region]);
                    list.push(StridedDescriptor { addr, len: BLOCK, dev_id: 0, stride, count });
                    places.extend((0..count).map(|index| (region, start + index * stride)));
                    ends[region] += count * stride;
                }
                let prepared = agent.prepare_xfer_dlist(["", "far"][side], &list).unwrap();
                assert_eq!(prepared.len(), places.len());
                let mut indices = Vec::from_iter(0..40);
                for _ in 0..rng.usize(..6) {
                    indices.swap(rng.usize(..40), rng.usize(..40));
                }
                (prepared, Vec::from_iter(indices.iter().map(|&index| places[index])), indices)
            });
            let op = rng.choice([XferOp::Read, XferOp::Write]).unwrap();
            let mut model = memory.each_ref().map(|side| {
                side.each_ref().map(|region| {
                    region.write(0, &pattern(rng.u64(..), LEN)).unwrap();
                    contents(region)
                })
            });
            let request = agent.make_xfer_req(op, &ours.0, &ours.2, &theirs.0, &theirs.2).unwrap();
            let telemetry = run(agent, &request).unwrap();

            let [here, there] = &mut model;
            for (a, b) in ours.1.iter().zip(&theirs.1) {
                apply(op, &[(a.1, b.1, BLOCK)], &mut here[a.0], &mut there[b.0]);
            }
            assert!(memory.each_ref().map(|side| side.each_ref().map(contents)) == model);
            let follows = |places: &[(usize, usize)], index: usize| {
                places[index] == (places[index - 1].0, places[index - 1].1 + BLOCK)
            };
            let joins = (1..40).filter(|&i| follows(&ours.1, i) && follows(&theirs.1, i)).count();
            assert_eq!((telemetry.desc_count(), telemetry.merged_count()), (40, 40 - joins));
            merged += joins;
        }
        assert!(merged > 100, "the seeds hardly merge anything");
    }
}

#[test]
fn a_list_of_160_000_blocks() {
    const COUNT: usize = 160_000;
    let _deadline = deadline(120);
    for setup in [Setup::Pools, Setup::Network] {
        let ([agent, _far], [local, remote]) = pair(setup, COUNT * 8);
        let ours = blocks(local.addr(), (0..COUNT).map(|index| (index * 8, 8)));
        let theirs = blocks(remote.addr(), (0..COUNT).rev().map(|index| (index * 8, 8)));
        let request = agent.create_xfer_req(XferOp::Read, &ours, &theirs, "far").unwrap();
        assert_eq!(run(&agent, &request).unwrap().merged_count(), COUNT);
        assert!(contents(&local).chunks(8).eq(contents(&remote).rchunks(8)));
    }
}

#[test]
fn empty_lists_blocks_and_pools_succeed_and_notify() {
    let _deadline = deadline(60);
    for setup in Setup::ALL {
        let ([agent, far], [local, remote]) = pair(setup, 64);
        let nothing = setup.memory(&agent, Vec::new());
        far.load_remote_md(&setup.metadata(&agent)).unwrap();
        for (ours, theirs) in [
            (blocks(0, []), blocks(0, [])),
            (blocks(nothing.addr(), [(0, 0)]), blocks(remote.addr(), [(64, 0)])),
        ] {
            let request = agent.create_xfer_req(XferOp::Write, &ours, &theirs, "far").unwrap();
            assert_eq!(run(&agent, &request.with_notification(b"")).unwrap().total_bytes(), 0);
            assert_eq!(far.notifications().recv().wait_timeout(PATIENCE).unwrap().message(), b"");
        }
        assert!(contents(&local) == pattern(0, 64) && contents(&remote) == pattern(1, 64));
    }
}

#[test]
fn an_agent_is_its_own_peer() {
    let _deadline = deadline(60);
    for setup in [Setup::Pools, Setup::Heap, Setup::Network] {
        let agent = setup.agent("alone");
        for seed in [1, 2] {
            let [from, to] = [seed, 0].map(|seed| setup.memory(&agent, pattern(seed, MIB)));
            let request = whole(&agent, XferOp::Write, &from, "alone", to.addr()).unwrap();
            run(&agent, &request.with_notification(b"moved")).unwrap();
            assert_eq!(
                agent.notifications().recv().wait_timeout(PATIENCE).unwrap().sender(),
                "alone"
            );
            assert!(contents(&to) == pattern(seed, MIB));
        }
    }
}

#[test]
fn bad_requests_are_named_and_move_nothing() {
    use ErrorKind::*;
    let _deadline = deadline(60);
    let ([agent, far], [local, remote]) = pair(Setup::Pools, 4096);
    let (here, there) =
        (|b: &[_]| blocks(local.addr(), b.to_vec()), |b: &[_]| blocks(remote.addr(), b.to_vec()));
    let create = |ours, theirs, peer| agent.create_xfer_req(XferOp::Write, &ours, &theirs, peer);
    let (one, two) = (&[(0, 8)], &[(0, 8), (8, 8)]);

    assert_fails(create(here(one), there(one), "nobody"), UnknownPeer, "\"nobody\"");
    assert_fails(create(here(one), there(two), "far"), Mismatch, "1 local blocks");
    assert_fails(create(here(one), there(&[(0, 9)]), "far"), Mismatch, "8 local bytes but 9");
    assert_fails(
        create(here(two), there(&[(0, 8), (4089, 8)]), "far"),
        OutOfBounds,
        "descriptor 1",
    );
    assert_fails(create(here(&[(4089, 8)]), there(one), "far"), OutOfBounds, "\"near\"");
    assert_fails(create(here(one), there(&[(8, usize::MAX)]), "far"), OutOfBounds, "\"far\"");
    let mut other_device = there(one);
    other_device[0].dev_id = 1;
    assert_fails(create(here(one), other_device, "far"), OutOfBounds, "on device 1");
    let other_type = ucx_agent::XferDescList::from_descs(MemType::Vram, there(one).to_vec());
    assert_fails(create(here(one), other_type, "far"), OutOfBounds, "Vram");
    for (stride, count) in [(8, 513), (usize::MAX, 2), (1 << 63, 3)] {
        let run = StridedDescriptor { addr: remote.addr(), len: 8, dev_id: 0, stride, count };
        let list = StridedDescList::from_descs(MemType::Dram, [run]);
        assert_fails(agent.prepare_xfer_dlist("far", &list), OutOfBounds, "descriptor 0");
    }

    let ours = agent.prepare_xfer_dlist("", &here(two)).unwrap();
    let theirs = agent.prepare_xfer_dlist("far", &there(two)).unwrap();
    let make = |a, i: &[usize], b, j: &[usize]| agent.make_xfer_req(XferOp::Write, a, i, b, j);
    assert_fails(make(&ours, &[0], &theirs, &[2]), OutOfBounds, "remote index 2");
    assert_fails(make(&ours, &[0, 1], &theirs, &[0]), Mismatch, "2 local blocks");
    assert_fails(make(&theirs, &[0], &ours, &[0]), InvalidInput, "local list");
    let request = make(&ours, &[0], &theirs, &[0]).unwrap();
    assert_fails(far.post_xfer_req(&request), InvalidInput, "another agent");
    assert_fails(local.write(4090, &[0; 8]), OutOfBounds, "4090");

    assert!(contents(&local) == pattern(0, 4096) && contents(&remote) == pattern(1, 4096));
    drop(local);
    assert_fails(agent.post_xfer_req(&request), Deregistered, "\"near\"");
}

#[test]
#[allow(unsafe_code)]
fn blocks_are_filled_and_read_in_place() {
    let _deadline = deadline(60);
    let ([agent, _far], [local, remote]) = pair(Setup::Pools, 4096);
    // SAFETY: no transfer runs, and nothing else refers to the block.
    unsafe { local.as_mut_slice(100, 50) }.unwrap().fill(9);
    run(&agent, &whole(&agent, XferOp::Write, &local, "far", remote.addr()).unwrap()).unwrap();
    // SAFETY: the transfer has ended.
    assert_eq!(unsafe { remote.as_slice(100, 50) }.unwrap(), [9; 50]);
    // SAFETY: as above.
    assert_fails(unsafe { remote.as_slice(4000, 97) }, ErrorKind::OutOfBounds, "4000");
}
