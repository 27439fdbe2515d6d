//! GPU pools, transfers and views, under the simulated driver unless `TEST_REAL_GPU` is set.

use std::thread;

use serde_json::json;
use ucx_agent::{
    Agent, ErrorKind, MemType, RemoteDescList, RemoteDescriptor, XferDescList, XferDescriptor,
    XferOp, XferPath, XferStatus,
};
use ucx_device::Gpu;
use ucx_test_support::{Peer, deadline, pattern, role};

use crate::common::*;
use crate::remote::{Remote, obey};
use crate::transfers::{apply, scattered};

fn gpu_agent(name: &str, setup: Setup) -> (Agent, Gpu) {
    let gpu = Gpu::new(0).unwrap();
    let context = match setup {
        Setup::Pools | Setup::Heap => setup.context(),
        Setup::Tcp | Setup::StockTcp => setup.context().transports("tcp,cuda_copy"),
    };
    (Agent::new_configured(name, &setup.config().context(context).gpu(&gpu)).unwrap(), gpu)
}

/// Runs `test`, or in a peer process its agent.
fn serve_or(test: impl FnOnce()) {
    let _deadline = deadline(120);
    let Some((role, mut channel)) = role() else { return test() };
    let (setup, name) = Setup::of_role(&role).unwrap();
    obey(&gpu_agent(name, setup).0, setup, &mut channel);
}

/// Starts a peer with `len` bytes on its GPU, and gives their address.
fn join(agent: &Agent, name: &str, setup: Setup, len: usize) -> (Remote, usize) {
    let mut far = Remote { process: Peer::spawn(&format!("{setup:?} {name}")) };
    let addr = far.call(json!(["allocate_gpu", len])).as_u64().unwrap() as usize;
    agent.load_remote_md(&far.metadata()).unwrap();
    (far, addr)
}

fn typed(mem_type: MemType, list: XferDescList) -> XferDescList {
    XferDescList::from_descs(mem_type, list.to_vec())
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn blocks_move_between_gpus_and_hosts() {
    cuda_sim::with_gpu(|| {
        serve_or(|| {
            for setup in [Setup::Pools, Setup::StockTcp] {
                let (agent, gpu) = gpu_agent("near", setup);
                let (mut far, on_gpu) = join(&agent, "far", setup, 3 * MIB);
                let on_host = far.register(3 * MIB);
                agent.load_remote_md(&far.metadata()).unwrap();
                let ours =
                    [agent.allocate_gpu(&gpu, 3 * MIB).unwrap(), agent.allocate(3 * MIB).unwrap()];
                let mut theirs = [(MemType::Vram, on_gpu), (MemType::Dram, on_host)]
                    .map(|side| (side, counting(3 * MIB)));
                let pairs = scattered();
                for (seed, (here, there)) in [(0, 0), (0, 1), (1, 0)].into_iter().enumerate() {
                    let (local, ((mem_type, addr), there)) = (&ours[here], &mut theirs[there]);
                    let from = blocks(local.addr(), pairs.iter().map(|&(at, _, len)| (at, len)));
                    let to = blocks(*addr, pairs.iter().map(|&(_, at, len)| (at, len)));
                    let (from, to) = (typed(local.mem_type(), from), typed(*mem_type, to));
                    for op in [XferOp::Read, XferOp::Write] {
                        println!(
                            "{setup:?} {op:?}, {:?} here, {mem_type:?} there",
                            local.mem_type()
                        );
                        let mut here = pattern(2 * seed as u64 + op as u64, 3 * MIB);
                        local.write(0, &here).unwrap();
                        let request = agent.create_xfer_req(op, &from, &to, "far").unwrap();
                        let telemetry = run(&agent, &request.with_notification(b"moved")).unwrap();
                        assert_eq!(telemetry.path(), XferPath::Rma);
                        apply(op, &pairs, &mut here, there);
                        assert!(contents(local) == here);
                        far.assert_notified("near", b"moved");
                        far.assert_holds(*addr, there);
                    }
                }
            }
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn the_notification_waits_for_the_gpus_copies() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            let (agent, gpu) = gpu_agent("near", Setup::Pools);
            let (mut far, addr) = join(&agent, "far", Setup::Pools, MIB);
            let local = agent.allocate_gpu(&gpu, MIB).unwrap();
            local.write(0, &pattern(1, MIB)).unwrap();
            let [ours, theirs] =
                [local.addr(), addr].map(|at| typed(MemType::Vram, blocks(at, [(0, MIB)])));
            let request = agent.create_xfer_req(XferOp::Write, &ours, &theirs, "far").unwrap();

            let held = cuda_sim::hold();
            let transfer = agent.post_xfer_req(&request.with_notification(b"moved")).unwrap();
            eventually("the start of the copy", || held.copies() > 0);
            far.assert_not_notified();
            assert_eq!(transfer.status().unwrap(), XferStatus::InProgress);
            held.release();
            far.assert_notified("near", b"moved");
            far.assert_holds(addr, &pattern(1, MIB));
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[allow(unsafe_code)]
fn foreign_gpu_memory_is_registered_and_pools_keep_their_keys() {
    cuda_sim::with_gpu(|| {
        serve_or(|| {
            // Only views need the agent to know of a GPU.
            let (agent, gpu) = (Setup::Pools.agent("near"), Gpu::new(0).unwrap());
            let (mut far, addr) = join(&agent, "far", Setup::Pools, MIB);
            let tensor = gpu.upload(&pattern(1, MIB)).unwrap();
            ucx::Buffer::prepare(&tensor).unwrap();
            let range =
                XferDescriptor { addr: ucx::Buffer::contents(&tensor).addr(), len: MIB, dev_id: 0 };
            // SAFETY: the owner holds the memory, and no peer has this agent's metadata.
            let local = unsafe { agent.register_memory(MemType::Vram, range, tensor) }.unwrap();
            let [ours, theirs] =
                [local.addr(), addr].map(|at| typed(MemType::Vram, blocks(at, [(0, MIB)])));
            run(&agent, &agent.create_xfer_req(XferOp::Write, &ours, &theirs, "far").unwrap())
                .unwrap();
            far.assert_holds(addr, &pattern(1, MIB));
            // SAFETY: it is refused.
            assert_fails(unsafe { local.as_slice(0, 1) }, ErrorKind::Unsupported, "GPU memory");

            drop(local);
            assert_keys_last(&agent, || agent.allocate_gpu(&gpu, MIB).unwrap());
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn views_wait_for_wireup_and_know_of_a_loss() {
    cuda_sim::with_gpu(|| {
        serve_or(|| {
            let (agent, gpu) = gpu_agent("near", Setup::Pools);
            let pool = agent.allocate_gpu(&gpu, MIB).unwrap();
            let local = XferDescList::from_descs(MemType::Vram, [pool.block(4096, 4096).unwrap()]);
            let (mut far, addr) = join(&agent, "far", Setup::Pools, MIB);
            let block = |agent: &str, addr| {
                let range = XferDescriptor { addr, len: 4096, dev_id: 0 };
                Some(RemoteDescriptor { range, agent: agent.into() })
            };
            let remote = |blocks: &[_]| RemoteDescList::from_descs(MemType::Vram, blocks.to_vec());

            let view = agent.prep_mem_view(&local, &remote(&[block("far", addr + 8192)])).unwrap();
            assert!(view.local_handle().is_some() && view.remote_handle().is_some());
            let (_other, other_addr) = join(&agent, "other", Setup::Pools, MIB);
            let several = remote(&[block("far", addr), None, block("other", other_addr)]);
            let (several, alone) =
                (agent.prep_mem_view_remote(&several), agent.prep_mem_view_local(&local));
            if cfg!(ucx_1_21) {
                assert!(several.unwrap().remote_handle().is_some());
                assert!(alone.unwrap().local_handle().is_some());
            } else {
                assert_fails(several, ErrorKind::Unsupported, "1.21");
                assert_fails(alone, ErrorKind::Unsupported, "1.21");
            }

            let view_of = |block| agent.prep_mem_view_remote(&remote(&[block]));
            assert_fails(view_of(block("far", addr + MIB)), ErrorKind::OutOfBounds, "descriptor 0");
            assert_fails(view_of(block("nobody", addr)), ErrorKind::UnknownPeer, "\"nobody\"");
            let plain = Setup::Pools.agent("plain");
            assert_fails(plain.prep_mem_view_local(&local), ErrorKind::Config, "AgentConfig::gpu");

            // The view holds its memory, and may be used from any thread.
            drop(pool);
            thread::scope(|scope| scope.spawn(|| view.check()).join()).unwrap().unwrap();
            far.process.kill();
            assert_eq!(next_loss(&agent), "far");
            assert_eq!(view.check().unwrap_err().kind(), ucx::ErrorKind::PeerLost);
        })
    });
}

#[test]
#[cfg_attr(all(ucx_1_20, not(ucx_vendored)), ignore = "needs a UCX without its CUDA module")]
fn without_ucxs_cuda_module_a_gpu_pool_is_an_error() {
    cuda_sim::with_simulator(|| {
        let (agent, gpu) = gpu_agent("near", Setup::Pools);
        assert_fails(agent.allocate_gpu(&gpu, MIB), ErrorKind::Unsupported, "cuda");
    });
}
