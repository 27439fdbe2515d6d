//! No driver, no GPU, no CUDA support in UCX, or no device API.

use ucx::ErrorKind::Unsupported;
use ucx::{Context, Version};
use ucx_device::Gpu;
use ucx_test_support::{Peer, isolated, loopback, role};

use crate::fails;

/// Whether the loader finds a CUDA driver without the simulated one.
fn machine_has_driver() -> bool {
    let known = std::process::Command::new("/sbin/ldconfig").arg("-p").output().unwrap();
    String::from_utf8_lossy(&known.stdout).contains("libcuda.so")
}

#[test]
fn without_a_driver_or_a_gpu_the_error_says_which() {
    // Every other call needs a `Gpu`. A machine with a driver can only hide its GPUs.
    let cause = if machine_has_driver() { "CUDA_VISIBLE_DEVICES" } else { "libcuda.so.1" };
    isolated(&[("CUDA_VISIBLE_DEVICES", "")], || {
        fails(Gpu::new(0), Unsupported, &[cause]);
        assert!(!Gpu::new(0).unwrap_err().to_string().contains("memory"));
        loopback().build().unwrap();
    });
}

#[test]
fn a_driver_without_a_gpu_is_an_error() {
    if let Some((_, mut test)) = role() {
        fails(Gpu::new(0), Unsupported, &["no CUDA-capable device", "CUDA_VISIBLE_DEVICES"]);
        return test.send(b"ran");
    }
    let mut command = Peer::command("hidden");
    let mut peer = Peer::start(cuda_sim::simulate(command.env("CUDA_VISIBLE_DEVICES", "")));
    assert_eq!(peer.channel.recv(), b"ran");
}

/// NVIDIA's wheels have the module, so there the context is denied its transports.
fn context_without_cuda(gpu: &Gpu) -> Context {
    let builder = gpu.context_builder().unwrap().net_devices("lo");
    let has_module = cfg!(all(ucx_1_20, not(ucx_vendored)));
    if has_module { builder.transports("self,shm") } else { builder }.build().unwrap()
}

#[test]
fn gpu_memory_without_the_cuda_module_is_an_error_that_names_the_cure() {
    cuda_sim::with_gpu(|| {
        let cure = &[if cfg!(ucx_vendored) { "set UCX_DIR" } else { "built with cuda support" }];
        let gpu = Gpu::new(0).unwrap();
        if cfg!(any(ucx_vendored, not(ucx_1_20))) {
            fails(gpu.context(), Unsupported, cure);
        }
        let context = context_without_cuda(&gpu);
        let worker = context.worker().unwrap();
        let endpoint = worker.connect_worker(&worker.address().unwrap()).unwrap();
        let host = context.expose(8).unwrap();
        let remote = endpoint.attach(&host.descriptor()).unwrap();
        let buffer = || gpu.alloc::<u8>(8).unwrap();

        fails(gpu.expose(&context, 8), Unsupported, cure);
        fails(endpoint.tag_send(1, buffer()).wait(), Unsupported, cure);
        fails(worker.tag_recv(1, buffer()).wait(), Unsupported, cure);
        fails(endpoint.stream_send(buffer()).wait(), Unsupported, cure);
        fails(endpoint.stream_recv(buffer()).wait(), Unsupported, cure);
        fails(remote.put(0, buffer()).wait(), Unsupported, cure);
        fails(remote.get(0, 8, buffer()).wait(), Unsupported, cure);
        let inbox = worker.am_inbox(1).unwrap();
        fails(endpoint.am_send(1, buffer()).wait(), Unsupported, cure);
        endpoint.am_send(1, "8 bytes!").wait().unwrap();
        fails(inbox.recv().wait().unwrap().recv(buffer()).wait(), Unsupported, cure);
    });
}

/// Every release of UCX that has counters crashes on one in GPU memory without the module.
#[test]
fn a_counter_or_list_without_the_cuda_module_or_the_device_api_is_an_error() {
    cuda_sim::with_gpu(|| {
        let gpu = Gpu::new(0).unwrap();
        let context = context_without_cuda(&gpu);
        let (worker, region) = (context.worker().unwrap(), context.expose(8).unwrap());
        let is_old = Version::loaded() < Version::new(1, 20, 0);
        let cause = &[if is_old { "needs UCX 1.20" } else { "cannot use Cuda memory" }];
        fails(gpu.counter(&worker, &region, 0), Unsupported, cause);
        fails(gpu.list(&worker).local(&region, 0, 8).build(), Unsupported, cause);
    });
}
