//! The other programs: the C baseline, NIXL and `ucx_perftest`. Each is set up on first use.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::cases::Contender;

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

/// The vendored build has no tools, so there it is the same release's from NVIDIA's wheel.
pub fn perftest() -> Option<&'static Path> {
    static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let library = match ucx_sys::VENDORED {
            true => install("use_ucx 1.22.0; echo $UCX_DIR/lib"),
            false => ucx_sys::LIB_DIR?.into(),
        };
        library.ancestors().map(|prefix| prefix.join("bin/ucx_perftest")).find(|path| path.exists())
    });
    PROGRAM.as_deref()
}

pub fn valgrind() -> Command {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        install("command -v valgrind || { need_packages valgrind; command -v valgrind; }")
    });
    Command::new(&*PROGRAM)
}
