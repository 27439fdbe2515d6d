//! Snapshots count GPU memory, and the transfers on its paths.

use ucx_agent::XferOp;

use super::rig::*;
use crate::common::MIB;
use crate::stats::used_paths;

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn counts_agree_with_the_traffic_on_each_gpu_path() {
    cuda_sim::with_simulator(|| {
        serve_or(|| {
            for route in [BETWEEN_GPUS, TO_A_HEAP, OVER_TCP] {
                let mut rig = Rig::new(route, 2, MIB);
                let moved = [XferOp::Read, XferOp::Write]
                    .map(|op| rig.transfer(op, &some_blocks(0)).total_bytes());
                assert_eq!(used_paths(&rig.agent), [(route.path, 2, 0, moved[0] + moved[1])]);
                let stats = rig.agent.stats();
                assert_eq!((stats.gpu_memory.regions, stats.gpu_memory.bytes), (2, 2 << 20));
                assert_eq!(stats.host_memory.regions, 0);
                rig.local.clear();
                assert_eq!(rig.agent.stats().gpu_memory.bytes, 0);
            }
        })
    });
}
