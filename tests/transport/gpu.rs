//! Flush on UCX's real `cuda_copy` code, while the simulated driver holds the copies.
//!
//! UCX 1.20.1 answers OK to such a flush, and later releases "in progress". `cuda_copy` never
//! answers "no resource".

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaContext;
use ucx::MemoryType;
use ucx::uct::{Endpoint, Interface, Region, Request, Stage};
use ucx_test_support::{deadline, pattern};

use crate::flush::completes_once;
use crate::support::{Drops, blocked, open};

const LEN: usize = 1 << 16;

struct Gpu {
    region: Region,
    interface: Interface,
    drops: Drops,
    _context: Arc<CudaContext>,
}

impl Gpu {
    fn new() -> Gpu {
        let (_context, interface) = (CudaContext::new(0).unwrap(), open("cuda_copy"));
        let region = interface.memory_domain().expose_as(MemoryType::Cuda, LEN).unwrap();
        Gpu { region, interface, drops: Drops::default(), _context }
    }

    fn connect(&self) -> Endpoint {
        self.interface.connect(&self.interface.address()).unwrap()
    }

    /// A put whose copy is held and whose request is dropped, and a flush after it.
    fn held_put(&self) -> (cuda_sim::Hold, Endpoint, Request<ucx::Result<()>>) {
        let (held, endpoint) = (cuda_sim::hold(), self.connect());
        let remote = endpoint.attach(&self.region.descriptor()).unwrap();
        drop(remote.put_zcopy(0, self.drops.of(pattern(1, LEN))));
        let flush = blocked(endpoint.flush(), Stage::InFlight);
        assert_eq!((held.copies(), self.drops.count()), (1, 0));
        (held, endpoint, flush)
    }

    /// Releases the copy, and checks that `flush` then covers it, and ends once.
    fn release(&self, held: cuda_sim::Hold, flush: Request<ucx::Result<()>>) {
        let flush = blocked(flush, Stage::InFlight);
        assert_eq!(self.drops.count(), 0);
        held.release();
        completes_once(flush, &[&self.interface]);
        assert_eq!(self.drops.count(), 1);

        // A second completion would end this get early, since it has the flush's slot or the put's.
        let remote = self.connect().attach(&self.region.descriptor()).unwrap();
        let held = cuda_sim::hold();
        let gets = [(); 3].map(|()| remote.get_zcopy(0, LEN, Vec::with_capacity(LEN)));
        let gets = gets.map(|get| blocked(get, Stage::InFlight));
        held.release();
        assert!(gets.map(|get| get.wait().unwrap()) == [(); 3].map(|()| pattern(1, LEN)));
    }
}

fn with_gpu(test: impl FnOnce(Gpu)) {
    cuda_sim::with_simulator(|| {
        let _deadline = deadline(30);
        test(Gpu::new());
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn an_idle_flush_finishes_at_once() {
    with_gpu(|gpu| {
        let endpoint = gpu.connect();
        let remote = endpoint.attach(&gpu.region.descriptor()).unwrap();
        remote.put_short(8, b"device").wait().unwrap();
        let flush = endpoint.flush();
        assert_eq!(flush.stage(), Stage::Finished);
        completes_once(flush, &[&gpu.interface]);
        assert_eq!(remote.get_short(8, 6, Vec::with_capacity(6)).wait().unwrap(), b"device");
        assert_eq!(gpu.region.read(0, &mut [0]).unwrap_err().kind(), ucx::ErrorKind::Unsupported);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn a_flush_waits_for_a_held_copy() {
    with_gpu(|gpu| {
        let (held, _endpoint, flush) = gpu.held_put();
        gpu.release(held, flush);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn a_request_dropped_during_a_held_copy_still_ends_once() {
    with_gpu(|gpu| {
        let (held, endpoint, flush) = gpu.held_put();
        drop(flush);
        gpu.release(held, endpoint.flush());
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn an_endpoint_dropped_during_a_held_copy_still_ends_its_flush_once() {
    with_gpu(|gpu| {
        let (held, endpoint, flush) = gpu.held_put();
        drop(endpoint);
        gpu.release(held, flush);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn the_interfaces_flush_covers_a_dropped_request_and_endpoint() {
    with_gpu(|gpu| {
        let (held, endpoint, flush) = gpu.held_put();
        drop((flush, endpoint));
        gpu.release(held, gpu.interface.flush());
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn the_end_of_a_copy_wakes_a_sleeping_flush() {
    with_gpu(|gpu| {
        let (held, _endpoint, flush) = gpu.held_put();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(50));
            held.release();
        });
        flush.wait().unwrap();
        assert_eq!(gpu.drops.count(), 1);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn dropping_everything_during_a_held_copy_frees_nothing_that_the_copy_uses() {
    with_gpu(|gpu| {
        let (held, endpoint, flush) = gpu.held_put();
        let (Gpu { region, interface, drops, _context }, before) = (gpu, cuda_sim::allocations());
        drop((flush, endpoint, region, interface));
        assert_eq!((drops.count(), cuda_sim::allocations()), (0, before));
        held.release();
    });
}
