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

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
#[cfg_attr(ucx_loaded_1_23, ignore = "it copies the files of NVIDIA's wheel")]
fn a_ucx_that_cannot_watch_gpu_allocations_is_refused_gpu_memory() {
    if let Some((_, mut test)) = role() {
        let gpu = Gpu::new(0).unwrap();
        let context = gpu.context_builder().unwrap().net_devices("lo").build().unwrap();
        fails(gpu.expose(&context, 8), Unsupported, &["libucm_cuda", "libcudart"]);
        let worker = context.worker().unwrap();
        fails(worker.tag_recv(1, gpu.alloc::<u8>(8).unwrap()).wait(), Unsupported, &["libcudart"]);
        return test.send(b"ran");
    }
    // A copy of the wheel's libraries, without the CUDA runtime that lies beside them.
    let copy = std::env::temp_dir().join(format!("ucx-without-cudart-{}", std::process::id()));
    let script = r#"mkdir -p "$0/libucx/lib/ucx" "$0/libucx_cu12.libs"
        cp "$UCX_DIR"/lib/libuc?.so.0 "$0/libucx/lib"
        cp "$UCX_DIR"/lib/ucx/libuc?_cuda.so.0 "$0/libucx/lib/ucx"
        cp "$UCX_DIR"/../libucx_cu12.libs/libgomp* "$0/libucx_cu12.libs""#;
    assert!(
        std::process::Command::new("sh")
            .args(["-ec", script])
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    let mut command = Peer::command("without cudart");
    let preloaded =
        ["m", "s", "t", "p"].map(|part| format!("{}/libucx/lib/libuc{part}.so.0", copy.display()));
    let answer = Peer::start(cuda_sim::simulate(command.env("LD_PRELOAD", preloaded.join(" "))))
        .channel
        .recv_unless_gone();
    std::fs::remove_dir_all(copy).unwrap();
    assert_eq!(answer.as_deref(), Some(&b"ran"[..]));
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn failure_detection_leaves_the_gpus_rendezvous_pipeline_on() {
    cuda_sim::with_gpu(|| {
        let context =
            Gpu::new(0).unwrap().context_builder().unwrap().net_devices("lo").build().unwrap();
        assert_eq!(context.setting("RNDV_PIPELINE_ERROR_HANDLING"), Some("y"));
    });
}
