//! The copy kernel for plain `ucx` users. The agent's tests have its lists, faults and fallbacks.

use std::env;
use std::process::Command;

use ucx::ErrorKind::{InvalidInput, OutOfBounds, Unsupported};
use ucx::{Context, MemoryType};
use ucx_device::{Batch, Copier, Gpu};
use ucx_test_support::pattern;

use crate::fails;
use crate::rig::*;

#[test]
fn the_committed_ptx_is_that_of_the_source() {
    let nvrtc = env::var("TEST_NVRTC").expect("scripts/test installs NVRTC and sets this");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kernel_ptx.py");
    let output = Command::new("python3").args([script, &nvrtc]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        output.stdout == include_bytes!("../../ucx-device/kernels/copy_blocks.ptx"),
        "run: python3 {script} {nvrtc} > ucx-device/kernels/copy_blocks.ptx"
    );
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn blocks_go_to_a_peers_gpu_and_pool_and_come_back() {
    on_gpu(|| {
        let (rig, mut target) = (
            Rig::with(|builder| builder.transports(SHM), Context::shared_worker),
            Target::spawn(SHM),
        );
        let (endpoint, copier) =
            (target.connect(&rig.worker, Link::Address), Copier::new(&rig.gpu).unwrap());
        let on_gpu = copier.reach_remote(&endpoint.attach(&target.gpu_memory).unwrap());
        let on_host =
            copier.reach_mapping(endpoint.attach(&target.host_memory).unwrap().map().unwrap());
        let source = copier.reach(&rig.source).wait().unwrap();
        for there in [on_gpu.wait().unwrap(), futures::executor::block_on(on_host).unwrap()] {
            let sink = rig.gpu.expose(&rig.context, LEN).unwrap();
            let (back, mut expected) = (copier.reach(&sink).wait().unwrap(), vec![0; LEN]);
            let (mut out, mut home, bytes) = (Batch::new(), Batch::new(), pattern(1, LEN));
            for block in 0..100 {
                let (here, far, len) = (block * 9001, (99 - block) * 9000, 1 + block * 89);
                out.push(&there, far, &source, here, len).unwrap();
                home.push(&back, here, &there, far, len).unwrap();
                expected[here..][..len].copy_from_slice(&bytes[here..][..len]);
            }
            fails(out.push(&there, there.len() - 1, &source, 0, 2), OutOfBounds, &["destination"]);
            let (out, home) = (copier.copy(out), copier.copy(home));
            home.wait().and(out.wait()).unwrap();
            assert!(sink.read_vec(0, LEN).unwrap() == expected);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn what_a_kernel_could_fault_on_is_refused() {
    on_simulator(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let (endpoint, copier) =
            (target.connect(&rig.worker, Link::Address), Copier::new(&rig.gpu).unwrap());
        fails(
            copier.reach(&rig.context.expose(8).unwrap()).wait(),
            Unsupported,
            &["not GPU memory"],
        );
        for unshared in [&target.pool_memory, &target.host_memory] {
            fails(
                copier.reach_remote(&endpoint.attach(unshared).unwrap()).wait(),
                Unsupported,
                &["cuMemAlloc"],
            );
        }
        let (far_rig, mut far) = (Rig::new(NO_IPC), Target::spawn(SHM));
        let remote = far.connect(&far_rig.worker, Link::Address).attach(&far.gpu_memory).unwrap();
        fails(copier.reach_remote(&remote).wait(), Unsupported, &["only over cuda_ipc"]);

        let (span, mut batch) = (copier.reach(&rig.source).wait().unwrap(), Batch::new());
        batch.push(&span, 0, &span, 8, 8).unwrap();
        fails(
            Copier::new(&Gpu::new(1).unwrap()).unwrap().copy(batch).wait(),
            InvalidInput,
            &["another GPU"],
        );
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[allow(unsafe_code)]
fn virtual_memory_is_plain_cuda_memory_of_its_own_gpu() {
    on_simulator(|| {
        let rig = Rig::new(SHM);
        let (copier, start) = (Copier::new(&rig.gpu).unwrap(), cuda_sim::allocate_virtual());
        // SAFETY: the memory is never freed, nor is the slice, and no peer learns of it.
        let buffer = ucx_device::GpuBuffer::from(unsafe {
            rig.gpu.stream().upgrade_device_ptr::<u8>(start as u64, 6 << 20)
        });
        assert_eq!(ucx::Buffer::memory_type(&buffer), MemoryType::Cuda);
        std::mem::forget(buffer);
        let expose = |len| {
            let bytes = std::ptr::slice_from_raw_parts_mut(start as *mut u8, len);
            // SAFETY: as above.
            unsafe { rig.context.expose_raw(bytes, MemoryType::Cuda, ()) }.unwrap()
        };
        assert_eq!(copier.reach(&expose(6 << 20)).wait().unwrap().len(), 6 << 20);
        let other = Copier::new(&Gpu::new(1).unwrap()).unwrap();
        fails(other.reach(&expose(4096)).wait(), Unsupported, &["not from cuMemAlloc"]);
    });
}
