//! Whatever cannot be mapped, pinned or loaded takes a slower path, and says why.

use serde_json::json;
use ucx_agent::XferPath::{Rma, Staged};
use ucx_agent::{Fallback, XferOp, XferPath};

use super::rig::*;
use crate::common::MIB;

fn on(path: XferPath, route: Route) -> Route {
    Route { path, ..route }
}

fn simulated(test: impl FnOnce()) {
    cuda_sim::with_simulator(|| serve_or(test));
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn a_kernel_that_does_not_load_is_done_without() {
    simulated(|| {
        cuda_sim::refuse_the_copy_kernel();
        let from_a_pool = route(Kind::Pool, Kind::Gpu, Target::Process, Rma);
        for route in [BETWEEN_GPUS, TO_A_POOL, TO_A_HEAP, OVER_TCP, from_a_pool] {
            Rig::new(on(Rma, route), 1, MIB).assert_falls_back(Fallback::NoKernel);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn a_kernel_that_fails_its_trial_never_touches_real_memory() {
    simulated(|| {
        cuda_sim::spoil_the_copy_kernel();
        Rig::new(on(Rma, BETWEEN_GPUS), 1, MIB).assert_falls_back(Fallback::NoKernel);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn a_target_that_cannot_pack_its_gpu_memory_is_served_by_ucx() {
    simulated(|| {
        let refuse =
            |far: &mut crate::remote::Remote| _ = far.call(json!(["refuse_the_copy_kernel"]));
        Rig::with(on(Rma, OVER_TCP), 1, MIB, |config| config, refuse)
            .assert_falls_back(Fallback::NoKernel);
        for (here, there) in
            [(Kind::Gpu, Kind::Gpu), (Kind::Gpu, Kind::Pool), (Kind::Pool, Kind::Gpu)]
        {
            let as_nixl = route(here, there, Target::AsNixlOverTcp, Rma);
            Rig::new(as_nixl, 1, MIB).assert_falls_back(Fallback::PeerCannotPack);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn memory_that_cannot_be_mapped_goes_by_ucx() {
    simulated(|| {
        cuda_sim::deny_peer_access();
        Rig::new(on(Rma, BETWEEN_GPUS), 1, MIB).assert_falls_back(Fallback::Unmappable);
        let mut rig = Rig::new(on(Rma, IN_ONE_PROCESS), 2, MIB);
        let between_two_gpus = evenly(0..16, |index| [(0, index * 8192), (1, index * 4096)], 4096);
        assert_eq!(
            rig.transfer(XferOp::Write, &between_two_gpus).fallback(),
            Some(Fallback::Unmappable)
        );
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn a_pool_that_cannot_be_pinned_is_staged_and_without_stages_goes_by_ucx() {
    simulated(|| {
        let mut staged = Rig::new(on(Staged, TO_A_POOL), 1, MIB);
        let mut without_stages =
            [TO_A_POOL, TO_A_HEAP, OVER_TCP].map(|route| Rig::new(on(Rma, route), 1, MIB));
        cuda_sim::deny_pinning();
        staged.assert_falls_back(Fallback::Unpinnable);
        cuda_sim::deny_pinned_allocations();
        without_stages.iter_mut().for_each(|rig| rig.assert_falls_back(Fallback::Unpinnable));
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it is about the GPU paths without RDMA")]
fn ucx_gets_one_small_write_and_whatever_a_setting_forces() {
    simulated(|| {
        for route in [BETWEEN_GPUS, TO_A_POOL, OVER_TCP] {
            Rig::with(on(Rma, route), 1, MIB, |config| config.force_ucx(true), |_| {})
                .assert_falls_back(Fallback::Forced);
        }
        assert_eq!(cuda_sim::widest_grid(), 0);

        let (mut rig, one) = (Rig::new(BETWEEN_GPUS, 1, MIB), &some_blocks(0)[..1]);
        assert_eq!(rig.transfer(XferOp::Read, one).fallback(), None);
        rig.route.path = Rma;
        assert_eq!(
            rig.transfer(XferOp::Write, &some_blocks(9)[..1]).fallback(),
            Some(Fallback::SingleBlock)
        );
    });
}
