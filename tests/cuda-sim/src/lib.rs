#![doc = include_str!("../README.md")]

use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::LazyLock;
use std::{env, fs};

use ucx_test_support::{Peer, role};

/// Set this variable to run [`with_gpu`] tests on the machine's own driver.
const REAL_GPU: &str = "TEST_REAL_GPU";
/// Marks the process that runs a test's body, and its peers.
const INSIDE: &str = "TEST_CUDA_DRIVER_CHOSEN";
/// That process's exit code once the body has returned. Zero could mean that no test ran.
const RAN: i32 = 42;

/// Whether [`with_gpu`] and [`give_gpu`] use the machine's own driver.
pub fn is_real_gpu() -> bool {
    env::var_os(REAL_GPU).is_some_and(|value| !value.is_empty())
}

/// Makes `command` load the simulated driver.
pub fn simulate(command: &mut Command) -> &mut Command {
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let rest = env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
    let paths = env::join_paths([env!("OUT_DIR").into()].into_iter().chain(rest)).unwrap();
    command.env("LD_LIBRARY_PATH", paths).env("CUDA_SIM_COPY_KERNEL", &*COPY_KERNEL)
}

/// The copy kernel as a library for the host. The build script could make it too, but then every
/// example would need a C++ compiler.
static COPY_KERNEL: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut sources = DefaultHasher::new();
    include_str!("../driver/copy_blocks.cpp").hash(&mut sources);
    include_str!("../../../ucx-device/kernels/copy_blocks.cu").hash(&mut sources);
    let library = Path::new(env!("OUT_DIR")).join(format!("copy_blocks-{:x}.so", sources.finish()));
    if !library.exists() {
        // Other test processes may be at it too, and none may load half a file.
        let partial = library.with_extension(process::id().to_string());
        let status = Command::new("c++")
            .args(["-O2", "-fno-strict-aliasing", "-shared", "-fPIC", "-o"])
            .arg(&partial)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/driver/copy_blocks.cpp"))
            .status();
        assert!(status.expect("a C++ compiler starts").success(), "the kernel does not compile");
        fs::rename(partial, &library).unwrap();
    }
    library
});

/// Gives `command` a GPU: the simulated one, or the machine's if `TEST_REAL_GPU` is set.
pub fn give_gpu(command: &mut Command) -> &mut Command {
    if is_real_gpu() { command } else { simulate(command) }
}

/// Runs `test` in a process of its own that has a GPU, as [`give_gpu`] chooses it.
///
/// Make it the whole body of a test. Peers spawned inside have the GPU too, and enter `test`
/// with their role.
pub fn with_gpu(test: impl FnOnce()) {
    run_again(give_gpu, test);
}

/// Like [`with_gpu`], but always simulated: for tests that hold copies or inject faults.
pub fn with_simulator(test: impl FnOnce()) {
    run_again(simulate, test);
}

/// The loader reads its search path at start-up, and UCX looks for its CUDA module only once.
fn run_again(choose_driver: fn(&mut Command) -> &mut Command, test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        test();
        if role().is_none() {
            process::exit(RAN);
        }
        return;
    }
    let mut command = Peer::command("");
    command.env_remove("TEST_PEER_ROLE").env(INSIDE, "1");
    let status = Peer::start(choose_driver(&mut command)).wait();
    assert_eq!(status.code(), Some(RAN), "the test's process ended with {status}");
}

/// Keeps this process's asynchronous copies queued, until it is dropped.
#[derive(Debug)]
#[must_use = "dropping it releases the copies"]
pub struct Hold(());

/// Holds every asynchronous copy that this process queues from now on.
///
/// Synchronising a stream still runs that stream's copies, as waiting long enough would. The
/// exception is a copier's stream, on which it blocks until the release.
pub fn hold() -> Hold {
    call::<()>(c"cuda_sim_hold");
    Hold(())
}

impl Hold {
    /// How many copies and launches of the copy kernel are waiting.
    pub fn copies(&self) -> usize {
        call(c"cuda_sim_held_copies")
    }

    /// Runs the waiting copies, on this thread, and holds no more.
    pub fn release(self) {}
}

impl Drop for Hold {
    fn drop(&mut self) {
        call::<()>(c"cuda_sim_release");
    }
}

/// From now on this process cannot open another's GPU memory, nor one GPU use the other's.
pub fn deny_peer_access() {
    call::<()>(c"cuda_sim_deny_peer_access");
}

/// How many device allocations this process has, counting those it has opened from peers.
pub fn allocations() -> usize {
    call(c"cuda_sim_allocations")
}

/// From now on this process cannot pin memory that it has allocated itself.
pub fn deny_pinning() {
    call::<()>(c"cuda_sim_deny_pinning");
}

/// From now on this process cannot allocate pinned memory.
pub fn deny_pinned_allocations() {
    call::<()>(c"cuda_sim_deny_pinned_allocations");
}

/// How many ranges of host memory are pinned.
pub fn pins() -> usize {
    call(c"cuda_sim_pins")
}

/// From now on the copy kernel does not load.
pub fn refuse_the_copy_kernel() {
    call::<()>(c"cuda_sim_refuse_the_copy_kernel");
}

/// From now on the copy kernel leaves out each piece's last byte.
pub fn spoil_the_copy_kernel() {
    call::<()>(c"cuda_sim_spoil_the_copy_kernel");
}

/// The most thread blocks in any launch of the copy kernel. Each GPU has 12 multiprocessors.
pub fn widest_grid() -> usize {
    call(c"cuda_sim_widest_grid")
}

/// How many calls this process has made on the driver's contexts, memory, streams and events.
pub fn calls() -> usize {
    call(c"cuda_sim_calls")
}

/// The address of 6 MiB of virtual memory on the current GPU, in three handles. It is never freed.
pub fn allocate_virtual() -> usize {
    call(c"cuda_sim_allocate_virtual")
}

/// Calls one of the driver's controls. They take no arguments; `T` is the C return type.
fn call<T>(name: &CStr) -> T {
    // SAFETY: both names are C strings, and a null handle searches the global scope.
    let control = unsafe {
        libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr())
    };
    assert!(!control.is_null(), "this process has no simulated driver: use `with_simulator`");
    // SAFETY: each caller in this file names the signature that the driver defines.
    unsafe { std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> T>(control)() }
}
