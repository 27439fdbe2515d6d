//! The bytes that each route moves, and the driver calls that it takes.

use fastrand::Rng;
use serde_json::json;
use ucx_agent::{ErrorKind, MemType, XferDescList, XferOp, XferPath};
use ucx_test_support::pattern;

use super::rig::*;
use crate::common::*;
use crate::nixl;

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn random_lists_match_the_model_on_every_route() {
    cuda_sim::with_gpu(|| {
        serve_or(|| {
            for route in ROUTES {
                let mut rig = Rig::new(route, 3, 300_001);
                for seed in 0..ucx_test_support::setting("TEST_GPU_SEEDS", 24) {
                    println!("seed {seed}");
                    let rng = &mut Rng::with_seed(seed);
                    let blocks = rig.random_blocks(rng);
                    let telemetry =
                        rig.transfer([XferOp::Read, XferOp::Write][rng.usize(..2)], &blocks);
                    assert_eq!(telemetry.fallback().is_none(), route.path == XferPath::Kernel);
                }
            }
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn eight_thousand_blocks_take_under_fifty_driver_calls_on_every_route() {
    const LAYERS: usize = 32;
    const BLOCK: usize = 4096;
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            // 256 blocks of each layer, of which no two are neighbours at both ends.
            let places =
                |index: usize| [3, 5].map(|step| (index / 256, index * step % 256 * BLOCK));
            let blocks = evenly(0..8192, places, BLOCK);
            for route in ROUTES {
                let mut rig = Rig::new(route, LAYERS, 256 * BLOCK);
                let calls = |rig: &mut Rig| match &mut rig.far {
                    Far::Process(far) => {
                        cuda_sim::calls()
                            + far.call(json!(["driver_calls"])).as_u64().unwrap() as usize
                    }
                    Far::Here(..) => cuda_sim::calls(),
                };
                // The first transfer maps and pins each layer.
                let first = rig.request(
                    XferOp::Read,
                    &evenly(0..8192, |index| [0, 1].map(|_| places(index)[0]), BLOCK),
                );
                run(&rig.agent, &first).unwrap();
                rig.assert_arrived();
                for op in [XferOp::Write, XferOp::Read] {
                    let (request, before) = (rig.request(op, &blocks), calls(&mut rig));
                    let telemetry = run(&rig.agent, &request).unwrap();
                    let taken = calls(&mut rig) - before;
                    println!("{op:?}: {taken} calls");
                    assert_eq!((telemetry.path(), telemetry.merged_count()), (route.path, 8192));
                    assert!((2..50).contains(&taken), "{taken} calls in both processes together");
                    rig.assert_arrived();
                }
            }
            assert_eq!(cuda_sim::widest_grid(), 3, "the kernel takes a quarter of the GPU");
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn a_block_larger_than_any_buffer_is_cut_and_the_kernels_share_is_a_setting() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            let mut blocks = some_blocks(0);
            blocks.push(([(0, MIB + 1), (0, MIB + 3)], 25 * MIB + 7));
            for route in [BETWEEN_GPUS, TO_A_HEAP, OVER_TCP] {
                let mut rig = Rig::with(
                    route,
                    1,
                    27 * MIB,
                    |config| config.kernel_multiprocessors(5),
                    |_| {},
                );
                rig.transfer(XferOp::Write, &blocks);
                blocks[16].0[0].1 += 16;
                rig.transfer(XferOp::Read, &blocks);
            }
            assert_eq!(cuda_sim::widest_grid(), 5);
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn an_agent_copies_within_its_own_gpu_memory_unless_that_overlaps() {
    cuda_sim::with_gpu(|| {
        serve_or(|| {
            let agent = gpu_agent("alone", Setup::Pools);
            let pool = gpu_pool(&agent, 0, pattern(1, 2 * MIB));
            let list = |offset| {
                XferDescList::from_descs(MemType::Vram, [pool.block(offset, MIB).unwrap()])
            };
            let to =
                |offset| agent.create_xfer_req(XferOp::Write, &list(0), &list(offset), "alone");
            assert_fails(to(MIB - 1), ErrorKind::InvalidInput, "reads and writes");
            assert_eq!(run(&agent, &to(MIB).unwrap()).unwrap().path(), XferPath::Kernel);
            assert!(contents(&pool) == pattern(1, 2 * MIB)[..MIB].repeat(2));
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_22)), ignore = "needs UCX 1.22 with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn the_kernel_reaches_the_memory_of_an_unmodified_nixl() {
    cuda_sim::with_gpu(|| {
        let _deadline = ucx_test_support::deadline(120);
        let agent = gpu_agent("near", Setup::Pools);
        let mut nixl = nixl::python_with_gpu();
        nixl::start(&mut nixl, false);
        let on_gpu = nixl.call(json!(["allocate_gpu", 3 * MIB, 0])).as_u64().unwrap() as usize;
        let on_host = nixl.register(3 * MIB);
        agent.load_remote_md(&nixl.metadata()).unwrap();
        let (pairs, local) = (crate::transfers::scattered(), gpu_pool(&agent, 0, vec![0; 3 * MIB]));
        let ours = blocks(local.addr(), pairs.iter().map(|&(at, _, len)| (at, len)));
        let ours = XferDescList::from_descs(MemType::Vram, ours);
        for (mem_type, addr, path) in
            [(MemType::Vram, on_gpu, XferPath::Kernel), (MemType::Dram, on_host, XferPath::Staged)]
        {
            let theirs = XferDescList::from_descs(
                mem_type,
                blocks(addr, pairs.iter().map(|&(_, at, len)| (at, len))),
            );
            let mut there = counting(3 * MIB);
            for op in [XferOp::Read, XferOp::Write] {
                let mut here = pattern(op as u64, 3 * MIB);
                local.write(0, &here).unwrap();
                let request = agent.create_xfer_req(op, &ours, &theirs, "nixl").unwrap();
                assert_eq!(run(&agent, &request.with_notification(b"moved")).unwrap().path(), path);
                crate::transfers::apply(op, &pairs, &mut here, &mut there);
                assert!(contents(&local) == here);
                nixl.assert_notified("near", b"moved");
                nixl.assert_holds(addr, &there);
            }
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_22)), ignore = "needs UCX 1.22 with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn memory_that_takes_the_place_of_a_peers_freed_memory_is_mapped() {
    cuda_sim::with_simulator(|| {
        let _deadline = ucx_test_support::deadline(120);
        let (agent, mut nixl) = (gpu_agent("near", Setup::Pools), nixl::python_with_gpu());
        nixl::start(&mut nixl, false);
        let (local, mut addresses) = (gpu_pool(&agent, 0, vec![0; 2 * MIB]), Vec::new());
        for len in [2 * MIB, MIB] {
            let addr = nixl.call(json!(["allocate_gpu", len, 0])).as_u64().unwrap() as usize;
            // NIXL's metadata does not say that the first region is gone.
            agent.load_remote_md(&nixl.metadata()).unwrap();
            let [ours, theirs] = [local.addr(), addr]
                .map(|at| XferDescList::from_descs(MemType::Vram, blocks(at, [(0, len)])));
            local.write(0, &vec![0; len]).unwrap();
            let read = agent.create_xfer_req(XferOp::Read, &ours, &theirs, "nixl").unwrap();
            assert_eq!(run(&agent, &read).unwrap().path(), XferPath::Kernel);
            assert!(local.read_vec(0, len).unwrap() == counting(len));
            nixl.call(json!(["free_gpu", addr]));
            addresses.push(addr);
        }
        assert_eq!(addresses[0], addresses[1]);
    });
}
