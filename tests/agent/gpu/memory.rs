//! GPU pools, registered GPU memory and views.

use std::thread;

use serde_json::json;
use ucx_agent::{
    Agent, ErrorKind, MemType, RegistrationHandle, RemoteDescList, RemoteDescriptor, XferDescList,
    XferDescriptor, XferOp, XferPath,
};
use ucx_device::Gpu;
use ucx_test_support::{Peer, pattern};

use super::rig::{gpu_agent, serve_or};
use crate::common::*;
use crate::remote::Remote;

/// Starts a peer with `len` bytes on its GPU, and gives their address.
fn join(agent: &Agent, name: &str, setup: Setup, len: usize) -> (Remote, usize) {
    let mut far = Remote { process: Peer::spawn(&format!("{setup:?} {name}")) };
    let addr = far.call(json!(["allocate_gpu", len, 0])).as_u64().unwrap() as usize;
    agent.load_remote_md(&far.metadata()).unwrap();
    (far, addr)
}

fn typed(mem_type: MemType, list: XferDescList) -> XferDescList {
    XferDescList::from_descs(mem_type, list.to_vec())
}

#[allow(unsafe_code)]
fn register_vram(
    agent: &Agent,
    addr: usize,
    len: usize,
    owner: impl Send + Sync + 'static,
) -> ucx_agent::Result<RegistrationHandle> {
    // SAFETY: each caller's owner holds the memory, or it is never freed.
    unsafe { agent.register_memory(MemType::Vram, XferDescriptor { addr, len, dev_id: 0 }, owner) }
}

/// Reads a peer's blocks into `local`, and writes them back one block further on.
fn assert_moves_by_kernel(agent: &Agent, local: &RegistrationHandle) {
    let (mut far, addr) = join(agent, "far", Setup::Pools, local.len());
    let count = local.len() / 8192;
    let list = |base, first| {
        typed(MemType::Vram, blocks(base, (0..count).map(|index| (index * 8192 + first, 4096))))
    };
    for (op, first) in [(XferOp::Read, 0), (XferOp::Write, 4096)] {
        let request = agent.create_xfer_req(op, &list(local.addr(), 0), &list(addr, first), "far");
        assert_eq!(run(agent, &request.unwrap()).unwrap().path(), XferPath::Kernel);
    }
    let mut expected = counting(local.len());
    expected.chunks_mut(8192).for_each(|pair| pair.copy_within(..4096, 4096));
    far.assert_holds(addr, &expected);
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn ucx_finds_out_what_vram_is_and_host_memory_is_refused() {
    cuda_sim::with_gpu(|| {
        serve_or(|| {
            let (agent, gpu) = (Setup::Pools.agent("near"), Gpu::new(0).unwrap());
            let heap = vec![0u8; MIB];
            let refused = register_vram(&agent, heap.as_ptr().addr(), MIB, heap);
            assert_fails(refused, ErrorKind::InvalidInput, "register it as Dram");

            // UCX takes a stream-ordered pool's memory for managed.
            let pooled = ucx_device::GpuBuffer::from(gpu.stream().alloc_zeros::<u8>(MIB).unwrap());
            ucx::Buffer::prepare(&pooled).unwrap();
            let local =
                register_vram(&agent, ucx::Buffer::contents(&pooled).addr(), MIB, pooled).unwrap();
            let key =
                as_nixl_sees(&agent.get_local_md()).sections.remove(0).regions.remove(0).metadata;
            assert_eq!(u32::from(key[8]), ucx_sys::UCS_MEMORY_TYPE_CUDA_MANAGED);
            assert_moves_by_kernel(&agent, &local);
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn virtual_memory_over_several_handles_is_copied_and_reported() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            let (agent, _gpu) = (Setup::Pools.agent("near"), Gpu::new(0).unwrap());
            let addr = cuda_sim::allocate_virtual();
            let _one_handle = register_vram(&agent, addr, 2 * MIB, ()).unwrap();
            assert!(agent.events().try_recv().is_none());
            let local = register_vram(&agent, addr, 6 * MIB, ()).unwrap();
            // UCX 1.23 gives a card all the handles.
            if cfg!(not(ucx_loaded_1_23)) {
                assert_fails(next_error(&agent), ErrorKind::Unsupported, "expandable_segments");
            }
            assert_moves_by_kernel(&agent, &local);
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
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
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn views_wait_for_wireup_and_know_of_a_loss() {
    cuda_sim::with_gpu(|| {
        serve_or(|| {
            let (agent, gpu) = (gpu_agent("near", Setup::Pools), Gpu::new(0).unwrap());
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
fn without_ucxs_cuda_module_gpu_memory_is_an_error() {
    cuda_sim::with_simulator(|| {
        let (agent, gpu) = (gpu_agent("near", Setup::Pools), Gpu::new(0).unwrap());
        assert_fails(agent.allocate_gpu(&gpu, MIB), ErrorKind::Unsupported, "cuda");
        let tensor = gpu.alloc::<u8>(MIB).unwrap();
        let registered = register_vram(&agent, ucx::Buffer::contents(&tensor).addr(), MIB, tensor);
        assert_fails(registered, ErrorKind::Unsupported, "cuda");
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_21)), ignore = "a gap needs UCX 1.21 with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn the_manuals_snippet_makes_a_view() {
    #[allow(unused_variables, reason = "a snippet shows more than it uses")]
    mod snippet {
        include!(concat!(env!("OUT_DIR"), "/agent-0.rs"));
    }
    cuda_sim::with_gpu(|| {
        serve_or(|| {
            let (mut far, addr) = join(&gpu_agent("near", Setup::Pools), "far", Setup::Pools, MIB);
            snippet::run(&far.metadata(), XferDescriptor { addr, len: MIB, dev_id: 0 }).unwrap();
        })
    });
}
