//! Allocating GPU memory, and exposing it.

use ucx::ErrorKind::{Exhausted, InvalidInput, OutOfBounds};
use ucx::{Buffer, MemoryType};
use ucx_device::{Gpu, GpuBuffer};
use ucx_test_support::pattern;

use crate::fails;
use crate::rig::{LEN, Rig, SHM, on_gpu, on_simulator};

#[test]
fn buffers_are_zeroed_typed_and_bounded() {
    on_simulator(|| {
        let gpu = Gpu::new(0).unwrap();
        assert_eq!(gpu.alloc::<f32>(3).unwrap().to_vec().unwrap(), [0.0; 3]);
        assert_eq!(gpu.alloc::<u64>(0).unwrap().to_vec().unwrap(), []);
        let plain = gpu.upload(&[1u16, 2, 3]).unwrap();
        assert_eq!((plain.contents().len(), plain.memory_type()), (6, MemoryType::Cuda));
        let pooled = GpuBuffer::from(gpu.stream().clone_dtod(&*plain).unwrap());
        assert_eq!(pooled.memory_type(), MemoryType::CudaManaged);
        assert_eq!(gpu.stream().clone_dtoh(&pooled.into_inner()).unwrap(), [1, 2, 3]);
        drop(plain);
        assert_eq!(cuda_sim::allocations(), 0);

        fails(gpu.alloc::<u8>(1 << 50), Exhausted, &["GPU 0", "out of memory"]);
        fails(gpu.alloc::<u64>(usize::MAX), Exhausted, &[]);
        for ordinal in [2, 1 << 32] {
            fails(Gpu::new(ordinal), InvalidInput, &[&format!("GPU {ordinal}")]);
        }
    });
}

#[test]
fn a_buffer_is_freed_on_a_thread_without_a_cuda_context() {
    on_simulator(|| {
        let gpu = Gpu::new(0).unwrap();
        for buffer in [gpu.alloc::<u8>(8).unwrap(), gpu.stream().alloc_zeros(8).unwrap().into()] {
            std::thread::spawn(|| drop(buffer)).join().unwrap();
        }
        assert_eq!(cuda_sim::allocations(), 0);
        gpu.stream().context().check_err().unwrap();
    });
}

#[test]
fn the_cuda_context_outlasts_its_handles_since_ucx_may_still_use_it() {
    on_gpu(|| {
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        drop(GpuBuffer::from(context.default_stream().alloc_zeros::<u8>(8).unwrap()));
        let watched = std::sync::Arc::downgrade(&context);
        drop(context);
        assert!(watched.upgrade().is_some());
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_region_is_read_and_written_within_its_bounds() {
    on_gpu(|| {
        let Rig { gpu, context, mut source, .. } = Rig::new(SHM);
        source.write(LEN - 3, b"end").unwrap();
        assert_eq!(source.read_vec(LEN - 3, 3).unwrap(), b"end");
        assert_eq!(source.read_vec(LEN, 0).unwrap(), b"");
        fails(source.write(LEN - 2, b"end"), OutOfBounds, &[]);
        fails(source.read_vec(1, usize::MAX), OutOfBounds, &[]);
        fails(gpu.expose(&context, usize::MAX), Exhausted, &[]);
        assert!(gpu.expose(&context, 0).unwrap().descriptor().is_empty());
        // The core's own accessors must not touch it either.
        assert!(
            ucx::Region::clone(&source).read_vec(0, 1).is_err() && source.atomic_u64(0).is_err()
        );

        let other = gpu.stream().context().new_stream().unwrap();
        other.memcpy_htod(b"cudarc", &mut source).unwrap();
        assert_eq!(other.clone_dtoh(&source).unwrap()[..6], *b"cudarc");
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_late_put_reaches_only_pooled_memory_which_the_last_context_frees() {
    on_simulator(|| {
        let gpu = Gpu::new(0).unwrap();
        let context = || gpu.context_builder().unwrap().transports("shm,cuda_copy").build();
        let (first, second) = (context().unwrap(), context().unwrap());
        let region = gpu.expose(&first, LEN).unwrap();
        region.write(0, &pattern(1, LEN)).unwrap();
        let address = region.as_ptr();
        drop(region);
        let region = gpu.expose(&first, LEN - 1).unwrap();
        assert_eq!(region.as_ptr(), address);
        assert!(region.read_vec(0, LEN - 1).unwrap() == vec![0; LEN - 1]);

        // The core's own call knows nothing of GPUs, and must keep the memory all the same.
        let descriptor = ucx::Region::expose_in(&region, &second).unwrap().descriptor();
        assert_eq!(region.expose_in(&second).unwrap().as_ptr(), address);
        let worker = second.worker().unwrap();
        let endpoint = worker.connect_worker(&worker.address().unwrap()).unwrap();
        let remote = endpoint.attach(&descriptor).unwrap();
        drop((region, first));
        assert_eq!(cuda_sim::allocations(), 1);
        let bystander = gpu.alloc::<u8>(LEN).unwrap();
        remote.put(0, pattern(2, LEN - 1)).wait().unwrap();
        endpoint.flush().wait().unwrap();
        assert!(bystander.to_vec().unwrap() == vec![0; LEN]);
        drop((bystander, remote, endpoint, worker, second));
        assert_eq!(cuda_sim::allocations(), 0);
    });
}
