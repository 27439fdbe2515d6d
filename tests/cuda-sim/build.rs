//! Builds the simulated driver's shared libraries into `OUT_DIR`.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=driver");
    let out = PathBuf::from(env::var("OUT_DIR").unwrap());
    link(&out, "libcuda.so.1", &["context", "host", "kernel", "memory", "stream", "unsupported"]);
    link(&out, "libnvidia-ml.so.1", &["nvml"]);
    // cudarc tries this name first, and must not find a real driver under it.
    let _ = fs::remove_file(out.join("libcuda.so"));
    std::os::unix::fs::symlink("libcuda.so.1", out.join("libcuda.so")).unwrap();
    // `with-simulated-gpu` links UCX through the tests' support crate, and is run without Cargo.
    println!("cargo::rerun-if-env-changed=UCX_DIR");
    if let Ok(prefix) = env::var("UCX_DIR") {
        println!("cargo::rustc-link-arg-bins=-Wl,-rpath,{prefix}/lib");
    }
}

fn link(out: &Path, name: &str, sources: &[&str]) {
    let status = std::process::Command::new(cc::Build::new().get_compiler().path())
        // Unoptimised, and without landing pads, so that UCX can hook it: see `HOOKABLE`.
        .args(["-O0", "-g"])
        .args(cfg!(target_arch = "x86_64").then_some("-fcf-protection=none"))
        .args(["-Wall", "-Werror", "-shared", "-fPIC", "-pthread"])
        // Like the real driver, it keeps its state when cudarc closes and reopens it.
        .arg(format!("-Wl,-soname,{name},-Bsymbolic,-z,nodelete"))
        .args(sources.iter().map(|source| format!("driver/{source}.c")))
        .args(["-ldl", "-o"])
        .arg(out.join(name))
        .status()
        .expect("the C compiler starts");
    assert!(status.success(), "{name} does not compile");
}
