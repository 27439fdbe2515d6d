//! Kernels that use lists. The simulated driver runs their source, compiled for the host.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use cudarc::driver::{CudaFunction, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use ucx::{Threading, Version};
use ucx_device::{Counter, Gpu, MemoryList};
use ucx_test_support::pattern;

use crate::rig::{LEN, Link, Rig, SHM, Target, on_gpu};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn nvcc() -> PathBuf {
    env::var_os("NVCC").expect("NVCC must name nvcc, as it does under scripts/test").into()
}

/// Builds `source` with `compiler` into the file `name`, unless that is up to date.
fn build(compiler: &mut Command, source: &str, name: &str) -> PathBuf {
    let output =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{name}", Version::loaded()));
    let changed = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let inputs = [
        source,
        "tests/device/kernels.cu",
        "examples/device_kernel/put_and_signal.cu",
        "ucx-device/include/ucx_device.cuh",
        "docs/gpu.md",
    ];
    if inputs.iter().all(|input| changed(&Path::new(ROOT).join(input)) < changed(&output)) {
        return output;
    }
    // Another test may be building the same file.
    let partial = output.with_extension(process::id().to_string());
    let mut includes = vec![ucx_sys::INCLUDE_DIR.unwrap(), "ucx-device/include", env!("OUT_DIR")];
    includes.extend((Version::loaded().minor() == 20).then_some("tests/device/no_rdma"));
    compiler.current_dir(ROOT).args(includes.iter().flat_map(|path| ["-I", path]));
    let status = compiler.args([source, "-o"]).arg(&partial).status().unwrap();
    assert!(status.success(), "{source} does not compile");
    fs::rename(partial, &output).unwrap();
    output
}

fn ptx() -> PathBuf {
    let mut nvcc = Command::new(nvcc());
    build(nvcc.args(["-ptx", "-arch=sm_80"]), "tests/device/kernels.cu", "kernels.ptx")
}

/// The kernels, in the form that the driver loads.
pub fn module(is_simulated: bool) -> PathBuf {
    if !is_simulated {
        return ptx();
    }
    let toolkit = nvcc().parent().unwrap().with_file_name("include");
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-O1", "-w", "-shared", "-fPIC"]);
    compiler.arg("-I").arg(toolkit.join("cccl")).arg("-I").arg(toolkit);
    build(&mut compiler, "tests/device/host_kernels.cpp", "kernels.so")
}

/// Where a kernel puts from and to: an element's index, and an offset in it.
type Place = (usize, usize);

/// Has a kernel put `len` bytes through `list`.
pub fn put(gpu: &Gpu, list: &MemoryList<impl Threading>, from: Place, to: Place, len: usize) {
    let place = gpu.upload(&[from.0, from.1, to.0, to.1, len]).unwrap();
    let (address, _read) = cudarc::driver::DevicePtr::device_ptr(&*place, gpu.stream());
    launch(gpu, "put", list, address);
}

pub fn load(gpu: &Gpu, name: &str) -> CudaFunction {
    let context = gpu.stream().context();
    let path = module(context.name().unwrap().starts_with("Simulated"));
    context.load_module(Ptx::from_file(path)).unwrap().load_function(name).unwrap()
}

/// Both kernels take a list, a 64-bit argument, and the place for their status.
fn launch(gpu: &Gpu, name: &str, list: &MemoryList<impl Threading>, argument: u64) {
    let kernel = load(gpu, name);
    let ucx = gpu.context_builder().unwrap().transports("self,cuda_copy").build().unwrap();
    let status = gpu.expose(&ucx, 4).unwrap();
    status.write(0, &[0xFF; 4]).unwrap();
    let mut launch = gpu.stream().launch_builder(&kernel);
    launch.arg(list).arg(&argument).arg(&status);
    let shape = LaunchConfig { block_dim: (1, 1, 1), ..LaunchConfig::for_num_elems(1) };
    #[allow(unsafe_code, reason = "launching a kernel is unsafe")]
    // SAFETY: the arguments are the kernel's, and each test stays within its list's elements.
    unsafe { launch.launch(shape) }.unwrap();
    assert_eq!(status.read_vec(0, 4).unwrap(), [0; 4], "the kernel's status");
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX's device headers")]
fn nvcc_compiles_the_kernels_with_their_cuda_ipc_path() {
    let code = fs::read_to_string(ptx()).unwrap();
    assert!(code.contains(".entry put_and_signal("));
    // UCX's headers leave cuda_ipc out without a word, if they miss one of the toolkit's.
    assert!(code.contains("atom.add"), "the counter's addition is missing");
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_kernel_puts_through_a_list_and_signals_a_counter() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let remote = target.attach(&rig.worker, Link::Address);
        let list = rig.list(&remote).remote(&remote, LEN, Counter::SIZE).build().unwrap();
        target.tell("count");
        launch(&rig.gpu, "put_and_signal", &list, LEN as u64);
        assert_eq!(target.process.channel.recv(), 1u64.to_le_bytes());
        assert!(target.contents() == pattern(1, LEN));
    });
}
