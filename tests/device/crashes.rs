//! Mistakes on which some release of UCX crashes, or fails without a usable reason. The test of
//! a counter without UCX's CUDA module is in `missing`.

use std::thread;

use ucx::ErrorKind::{InvalidInput, Unsupported};
use ucx::{Context, Features};
use ucx_device::{Gpu, MemoryList};
use ucx_test_support::{loopback, pattern};

use crate::rig::{LEN, LINKS, Link, Rig, SHM, Target, on_gpu, on_simulator};
use crate::{SOON, fails, kernel};

fn assert_works(gpu: &Gpu, list: &MemoryList<impl ucx::Threading>, target: &mut Target) {
    kernel::put(gpu, list, (0, 0), (0, 0), LEN);
    assert!(target.contents() == pattern(1, LEN));
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_remote_element_in_host_memory() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let host = target.connect(&rig.worker, Link::Connect).attach(&target.host_memory).unwrap();
        // Shared memory can be mapped, so that alone does not tell it from GPU memory.
        host.map().unwrap();
        fails(rig.list(&host).build(), InvalidInput, &["remote element 0 is host memory"]);
    });
}

/// There is no endpoint to attach to before a socket connection stands, and a list unpacks its
/// keys again. So the earliest key that can be had, here also without a CUDA context, is safe.
#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_key_unpacked_before_the_endpoint_connected() {
    on_gpu(|| {
        for link in LINKS {
            let mut target = Target::spawn(SHM);
            let Rig { gpu, worker, .. } =
                Rig::with(|it| it.transports(SHM), Context::shared_worker);
            drop(gpu);
            let endpoint = target.connect(&worker, link);
            let remote = thread::scope(|scope| {
                scope.spawn(|| endpoint.attach(&target.gpu_memory)).join().unwrap().unwrap()
            });
            let gpu = Gpu::new(0).unwrap();
            let source = gpu.expose(worker.context(), LEN).unwrap();
            source.write(0, &pattern(1, LEN)).unwrap();
            let list = gpu.list(&worker).local(&source, 0, LEN).remote(&remote, 0, LEN);
            assert_works(&gpu, &list.timeout(SOON).build().unwrap(), &mut target);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_peer_whose_memory_cannot_be_opened() {
    on_simulator(|| {
        cuda_sim::deny_peer_access();
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        for link in LINKS {
            let remote = target.attach(&rig.worker, link);
            fails(rig.list(&remote).timeout(SOON).build(), Unsupported, &["peer access"]);
            // The host can still put, through staging copies.
            remote.put(0, rig.source.clone()).wait().unwrap();
            remote.endpoint().flush().wait().unwrap();
            assert!(target.contents() == pattern(1, LEN));
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn no_current_cuda_context() {
    on_gpu(|| {
        let mut target = Target::spawn(SHM);
        let rig = Rig::with(|builder| builder.transports(SHM), Context::shared_worker);
        let list = rig.list(&target.attach(&rig.worker, Link::Address)).timeout(SOON);
        let list = thread::spawn(|| list.build()).join().unwrap().unwrap();
        assert_works(&rig.gpu, &list, &mut target);
        thread::spawn(|| drop(list)).join().unwrap();
    });
}

/// UCX 1.22 copes with the context, and earlier releases give an error that names the cure.
fn works_from_ucx_1_22(context: Context, cure: &str) {
    let (gpu, worker) = (Gpu::new(0).unwrap(), context.worker().unwrap());
    let source = gpu.expose(&context, LEN).unwrap();
    source.write(0, &pattern(1, LEN)).unwrap();
    let (rig, mut target) = (Rig { gpu, context, worker, source }, Target::spawn(SHM));
    let list = rig.list(&target.attach(&rig.worker, Link::Address)).timeout(SOON).build();
    if cfg!(ucx_1_22) {
        assert_works(&rig.gpu, &list.unwrap(), &mut target);
    } else {
        fails(list, Unsupported, &[cure]);
    }
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_cuda_context_made_after_the_ucx_context() {
    on_gpu(|| {
        let context = loopback().features(Features::default() | Features::DEVICE).build().unwrap();
        works_from_ucx_1_22(context, "after opening the GPU");
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn no_device_feature() {
    on_gpu(|| {
        let _gpu = Gpu::new(0).unwrap();
        works_from_ucx_1_22(loopback().build().unwrap(), "lacks Features::DEVICE");
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_peer_in_the_same_process() {
    on_gpu(|| {
        let rig = Rig::new(SHM);
        let other = rig.context.worker().unwrap();
        let region = rig.gpu.expose(&rig.context, LEN).unwrap();
        let endpoint = rig.worker.connect_worker(&other.address().unwrap()).unwrap();
        let remote = endpoint.attach(&region.descriptor()).unwrap();
        let list = rig.list(&remote).progress_workers([&other]).timeout(SOON).build();
        if cfg!(all(ucx_1_21, not(ucx_1_22))) {
            kernel::put(&rig.gpu, &list.unwrap(), (0, 0), (0, 0), LEN);
            assert!(region.read_vec(0, LEN).unwrap() == pattern(1, LEN));
        } else {
            fails(list, Unsupported, &["separate processes"]);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_counter_in_host_memory() {
    on_gpu(|| {
        let rig = Rig::new(SHM);
        let host = rig.context.expose(8).unwrap();
        fails(rig.gpu.counter(&rig.worker, &host, 0), InvalidInput, &["host memory"]);
    });
}
