//! The other programs: the C baseline, NIXL and `ucx_perftest`. Each is set up on first use.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::cases::{Contender, Program};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs `script` with the functions of `scripts/lib.sh`, and gives the path that it prints.
fn install(script: &str) -> PathBuf {
    let mut command = Command::new("bash");
    command.current_dir(ROOT).arg("-ec").arg(format!("source scripts/lib.sh; {script}"));
    let output = command.stderr(Stdio::inherit()).output().expect("bash starts");
    assert!(output.status.success(), "could not set up what the benchmark needs: {script}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn c_baseline() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> =
        LazyLock::new(|| ucx_test_support::c_program("benches/versus/peers/baseline.c"));
    &PROGRAM
}

/// NIXL and numpy.
static WHEELS: LazyLock<PathBuf> = LazyLock::new(|| install("need_nixl; echo $TEST_NIXL_DIR"));

pub fn append_our_python(command: &mut Command) -> &mut Command {
    static PACKAGE: LazyLock<PathBuf> = LazyLock::new(|| {
        install(
            "python3 -m pip install --quiet --root-user-action=ignore --upgrade --no-deps \
             --target target/versus-python ./ucx-nixl/python >&2; realpath target/versus-python",
        )
    });
    command.args(["python3", "-B"]).arg(format!("{ROOT}/benches/versus/peers/nixl_engine.py"));
    command.env("PYTHONPATH", std::env::join_paths([&*PACKAGE, &*WHEELS]).unwrap());
    command.env("VERSUS_PACKAGE", "nixl").env("NIXL_LOG_LEVEL", "WARN")
}

pub fn append_nixl<'a>(command: &'a mut Command, contender: &Contender) -> &'a mut Command {
    let script = if contender.operation.starts_with("engine") { "engine" } else { "baseline" };
    command.args(["python3", "-B"]).arg(format!("{ROOT}/benches/versus/peers/nixl_{script}.py"));
    // Without a GPU, NIXL crashes at exit if these modules are loaded.
    let modules = if contender.needs_gpu() { "^ib" } else { "^ib,cuda" };
    if contender.needs_gpu() {
        command.env("LD_PRELOAD", WHEELS.join("nvidia/cuda_runtime/lib/libcudart.so.12"));
    }
    command.env("PYTHONPATH", &*WHEELS).env("UCX_MODULES", modules).env("NIXL_LOG_LEVEL", "WARN")
}

/// The folder of the shared UCX that is the same release as ours. The vendored build has only a
/// static one and no tools, so there it is from NVIDIA's wheel.
pub fn shared_ucx() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| match ucx_sys::VENDORED {
        true => install(&format!("use_ucx {}; echo $UCX_DIR/lib", ucx::Version::loaded())),
        false => ucx_sys::LIB_DIR.expect("this was built with a UCX").into(),
    });
    &FOLDER
}

/// `ucx_perftest`, if that UCX has it. It must be run with [`shared_ucx`] as its library path.
pub fn perftest() -> Option<PathBuf> {
    shared_ucx().ancestors().map(|prefix| prefix.join("bin/ucx_perftest")).find(|it| it.exists())
}

/// Asserts that the process `pid`, which runs `program`, has the UCX that it is meant to have.
pub fn assert_has_its_ucx(program: Program, pid: u32) {
    match program {
        Program::Nixl => assert_loaded_from(pid, Some(&WHEELS)),
        // Our package always has the vendored UCX.
        Program::Python => assert_loaded_from(pid, None),
        Program::Rust | Program::C => {
            assert_loaded_from(pid, (!ucx_sys::VENDORED).then(shared_ucx))
        }
    }
}

/// Each folder holds one pinned release, so the library's path tells its version. `None` stands for
/// a UCX that is linked in. Without this, a distribution's older UCX could be measured unnoticed.
pub fn assert_loaded_from(pid: u32, folder: Option<&Path>) {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let files =
        maps.lines().filter_map(|line| line.find('/').map(|start| Path::new(&line[start..])));
    let is_ucp = |file: &&Path| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libucp"))
    };
    let loaded = BTreeSet::from_iter(files.filter(is_ucp));
    let is_right = match folder.map(|folder| folder.canonicalize().unwrap()) {
        Some(folder) => !loaded.is_empty() && loaded.iter().all(|file| file.starts_with(&folder)),
        None => loaded.is_empty(),
    };
    assert!(is_right, "process {pid} has loaded {loaded:?}, and not the UCX of {folder:?}");
}

pub fn valgrind() -> Command {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        install("command -v valgrind || { need_packages valgrind; command -v valgrind; }")
    });
    Command::new(&*PROGRAM)
}
