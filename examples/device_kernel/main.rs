//! A CUDA kernel puts into another process's GPU memory, and signals a counter there.

#![deny(unsafe_code)]

#[path = "../device_common/mod.rs"]
mod common;

use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode};
use std::{env, fs};

use clap::Parser;
use common::{Channel, LEN, PATIENCE, Peer, Result};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use ucx_device::{Counter, Gpu};

/// Starts a peer process. A CUDA kernel then puts into the peer's GPU memory, and signals a counter
/// there. Needs a GPU, UCX 1.20 or later with CUDA support, and nvcc (from NVCC, or the PATH).
#[derive(Parser)]
struct Arguments {
    /// Load put_and_signal.cu from this compiled file instead of running nvcc
    #[arg(long, value_name = "FILE")]
    module: Option<String>,
    #[arg(long, hide = true)]
    peer: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    common::report(if arguments.peer { target() } else { initiator(arguments.module) })
}

fn initiator(module: Option<String>) -> Result {
    let (gpu, context) = common::open()?;
    let module = module.map_or_else(|| compile(&gpu), |path| Ok(Ptx::from_file(path)))?;
    let module = gpu.stream().context().load_module(module);
    let module = module.map_err(|error| format!("loading the kernel: {error}"))?;
    let kernel = module.load_function("put_and_signal")?;

    let worker = context.worker()?;
    let source = gpu.expose(&context, LEN)?;
    source.write(0, &common::data())?;
    let (mut peer, remote) = Peer::connect(&worker)?;
    let list = gpu
        .list(&worker)
        .local(&source, 0, LEN)
        .remote(&remote, 0, LEN)
        .remote(&remote, LEN, Counter::SIZE)
        .build()?;

    let mut status = gpu.upload(&[i32::MIN])?;
    let one_thread =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    #[allow(unsafe_code, reason = "nothing can check a kernel")]
    // SAFETY: the arguments are the kernel's, and it stays within the list's elements. Reading the
    // status waits for it, so the list outlives it.
    unsafe {
        let (mut launch, mut status) = (gpu.stream().launch_builder(&kernel), status.as_view_mut());
        launch.arg(&list).arg(&LEN).arg(&mut status).launch(one_thread)?;
    }
    match status.to_vec()?[0] {
        0 => peer.verify(),
        status => Err(ucx::Error::from_status(status, "the kernel's put").into()),
    }
}

fn target() -> Result {
    let (gpu, context) = common::open()?;
    let worker = context.worker()?;
    let region = gpu.expose(&context, LEN + Counter::SIZE)?;
    let counter = gpu.counter(&worker, &region, LEN)?;
    let mut parent = Channel::publish(&worker, &region)?;
    // Waiting drives the worker, so it also answers the handshake.
    counter.wait_timeout(1, PATIENCE)?;
    let received = region.read_vec(0, LEN)?;
    parent.recv()?;
    parent.send(&received)
}

/// A list's layout differs between UCX releases, so the kernel is built with this one's headers.
fn compile(gpu: &Gpu) -> Result<Ptx> {
    let directory = env::temp_dir().join(format!("device_kernel-{}", process::id()));
    fs::create_dir(&directory)?;
    let ptx = compile_in(&directory, gpu);
    fs::remove_dir_all(&directory)?;
    ptx
}

fn compile_in(directory: &Path, gpu: &Gpu) -> Result<Ptx> {
    fs::write(directory.join("ucx_device.cuh"), ucx_device::KERNEL_HEADER)?;
    fs::write(directory.join("kernel.cu"), include_str!("put_and_signal.cu"))?;
    let (major, minor) = gpu.stream().context().compute_capability()?;
    let nvcc = PathBuf::from(env::var_os("NVCC").unwrap_or("nvcc".into()));
    let status = Command::new(&nvcc)
        .args(["-ptx", &format!("-arch=sm_{major}{minor}")])
        .args(["-I", ucx_sys::INCLUDE_DIR.unwrap_or("."), "-I"])
        .args([directory, &directory.join("kernel.cu")])
        .arg("-o")
        .arg(directory.join("kernel.ptx"))
        .status()
        .map_err(|error| format!("cannot run {}: {error}; set NVCC to it", nvcc.display()))?;
    if !status.success() {
        return Err(format!("nvcc ended with {status}").into());
    }
    Ok(Ptx::from_src(fs::read_to_string(directory.join("kernel.ptx"))?))
}
