//! What happens while a kernel runs. The simulated driver holds it, and ends the process if memory
//! that it uses has gone by the time that it is released.

use std::thread;

use serde_json::json;
use ucx_agent::{ErrorKind, Transfer, XferOp, XferStatus};
use ucx_device::Gpu;

use super::rig::*;
use crate::common::*;

/// One of each path, and of each way to keep the other end's memory.
const SAMPLE: [Route; 5] = [BETWEEN_GPUS, IN_ONE_PROCESS, TO_A_POOL, TO_A_HEAP, OVER_TCP];

/// Posts a write, and returns once its kernel is waiting.
fn in_mid_kernel(rig: &mut Rig) -> (Transfer, cuda_sim::Hold) {
    let (request, held) = (rig.request(XferOp::Write, &some_blocks(0)), cuda_sim::hold());
    let transfer = rig.agent.post_xfer_req(&request).unwrap();
    eventually("the launch", || held.copies() > 0);
    (transfer, held)
}

#[track_caller]
fn assert_under_way(transfer: &Transfer) {
    assert_fails(transfer.settled().wait_timeout(MOMENT), ErrorKind::TimedOut, "settle");
}

fn resources() -> (usize, usize) {
    (cuda_sim::allocations(), cuda_sim::pins())
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn neither_the_end_nor_the_notification_comes_before_the_copies() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            for route in ROUTES {
                let mut rig = Rig::new(route, 1, MIB);
                // A process that first meets a GPU in a transfer tries the kernel then.
                rig.transfer(XferOp::Read, &some_blocks(7));
                let ends = [(true, route.here), (false, route.there)];
                let packs =
                    ends.into_iter().filter(|&(_, kind)| kind == Kind::Gpu).map(|end| end.0);
                let holders =
                    if route.target == Target::OverTcp { packs.collect() } else { vec![true] };
                for (is_held_here, op) in holders
                    .into_iter()
                    .flat_map(|here| [(here, XferOp::Write), (here, XferOp::Read)])
                {
                    let request = rig.request(op, &some_blocks(op as usize));
                    let held = is_held_here.then(cuda_sim::hold);
                    if !is_held_here {
                        rig.far.process().call(json!(["hold"]));
                    }
                    let transfer = rig.agent.post_xfer_req(&request).unwrap();
                    eventually("the launch", || match &held {
                        Some(held) => held.copies() > 0,
                        None => rig.far.process().call(json!(["held_copies"])) != 0,
                    });
                    rig.assert_not_notified();
                    assert_eq!(transfer.status().unwrap(), XferStatus::InProgress);
                    match held {
                        Some(held) => held.release(),
                        None => _ = rig.far.process().call(json!(["release"])),
                    }
                    assert_eq!(transfer.wait_timeout(PATIENCE).unwrap().path(), route.path);
                    rig.assert_arrived();
                }
            }
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn a_cancel_or_a_deadline_fails_at_once_and_settles_after_the_kernel() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            for route in SAMPLE {
                let mut rig = Rig::new(route, 1, MIB);
                let (cancelled, held) = in_mid_kernel(&mut rig);
                let request = rig.request(XferOp::Write, &some_blocks(0)).with_timeout(MOMENT);
                let timed = rig.agent.post_xfer_req(&request).unwrap();
                cancelled.cancel();
                assert_fails(cancelled.status(), ErrorKind::Cancelled, "cancelled");
                assert_fails(timed.wait_timeout(PATIENCE), ErrorKind::TimedOut, "did not end");
                assert_under_way(&cancelled);
                held.release();
                [cancelled, timed]
                    .iter()
                    .for_each(|it| it.settled().wait_timeout(PATIENCE).unwrap());
                rig.assert_not_notified();
                rig.transfer(XferOp::Write, &some_blocks(1));
            }
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn a_killed_peers_memory_stays_mapped_until_the_kernel_ends() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            for route in [BETWEEN_GPUS, TO_A_POOL, TO_A_HEAP, OVER_TCP] {
                let mut rig = Rig::new(route, 1, MIB);
                let (transfer, held) = in_mid_kernel(&mut rig);
                let (mapped, pinned) = resources();
                rig.far.process().process.kill();
                assert_eq!(next_loss(&rig.agent), "far");
                assert_under_way(&transfer);
                held.release();
                assert_fails(transfer.wait_timeout(PATIENCE), ErrorKind::PeerLost, "\"far\"");
                if route.target == Target::Process && route.there == Kind::Pool {
                    eventually("the unpinning", || cuda_sim::pins() < pinned);
                }
                drop((transfer, rig));
                eventually("the release", || cuda_sim::allocations() < mapped);
            }
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn deregistering_at_either_end_frees_nothing_under_the_kernel() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            for route in
                SAMPLE.into_iter().filter(|route| route.path == ucx_agent::XferPath::Kernel)
            {
                let mut rig = Rig::new(route, 1, MIB);
                let (transfer, held) = in_mid_kernel(&mut rig);
                let (again, before) = (rig.request(XferOp::Write, &some_blocks(0)), resources());
                let metadata = match &mut rig.far {
                    Far::Process(far) => {
                        let regions = [ucx_agent::MemType::Vram, ucx_agent::MemType::Dram]
                            .map(|kind| rig.agent.remote_regions("far", kind).unwrap().to_vec());
                        assert_eq!(far.call(json!(["deregister", regions.concat()[0].addr])), true);
                        far.metadata()
                    }
                    Far::Here(far, memory) => {
                        memory.clear();
                        assert_fails(
                            rig.agent.post_xfer_req(&again),
                            ErrorKind::Deregistered,
                            "\"far\"",
                        );
                        far.get_local_md()
                    }
                };
                rig.agent.load_remote_md(&metadata).unwrap();
                rig.local.clear();
                assert_under_way(&transfer);
                assert_eq!(resources(), before);
                held.release();
                transfer.wait_timeout(PATIENCE).unwrap();
                assert_fails(
                    rig.agent.post_xfer_req(&again),
                    ErrorKind::Deregistered,
                    "prepare it again",
                );
            }
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn a_dropped_agent_frees_its_memory_only_after_the_kernel() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            for route in SAMPLE {
                eventually("the release of everything", || cuda_sim::pins() == 0);
                let mut rig = Rig::new(route, 1, MIB);
                let (transfer, held) = in_mid_kernel(&mut rig);
                drop((transfer, rig));
                thread::sleep(MOMENT);
                assert!(held.copies() > 0 && cuda_sim::allocations() > 0 && cuda_sim::pins() > 0);
                let allocations = cuda_sim::allocations();
                held.release();
                eventually("the release", || cuda_sim::allocations() < allocations);
            }
        })
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn a_post_does_not_wait_for_its_pools_stream_but_the_transfer_does() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            for (route, op) in [(BETWEEN_GPUS, XferOp::Write), (IN_ONE_PROCESS, XferOp::Read)] {
                let mut rig = Rig::new(route, 1, MIB);
                let (request, held) = (rig.request(op, &some_blocks(0)), cuda_sim::hold());
                let source = if let Far::Here(_, far) = &rig.far { &far[0] } else { &rig.local[0] };
                // The source gets its own bytes back from a copy, behind which the transfer must queue.
                let (mut pool, bytes) = (source.gpu_region().unwrap().clone(), contents(source));
                pool.write(0, &vec![0; MIB]).unwrap();
                Gpu::new(0).unwrap().stream().memcpy_htod(&bytes, &mut pool).unwrap();
                let callers = Gpu::new(1).unwrap().stream().context().cu_ctx();
                let transfer = rig.agent.post_xfer_req(&request).unwrap();
                assert_eq!(
                    ucx_device::cudarc::driver::result::ctx::get_current(),
                    Ok(Some(callers))
                );
                assert_under_way(&transfer);
                assert_eq!(held.copies(), 1, "the kernel has not been launched");
                held.release();
                transfer.wait_timeout(PATIENCE).unwrap();
                rig.assert_arrived();
            }
        })
    });
}
