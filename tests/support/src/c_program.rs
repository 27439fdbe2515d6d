//! Builds C programs against the UCX that the Rust code was built with.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, process, thread};

/// Compiles `source`, relative to the workspace root, with optimisation. Returns the executable.
pub fn c_program(source: &str) -> PathBuf {
    compile(source, false)
}

/// As [`c_program`], for a library to preload. A peer process gets the one that its test has built.
pub fn c_library(source: &str) -> PathBuf {
    compile(source, true)
}

fn compile(source: &str, is_library: bool) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(source);
    let program = env::current_exe().unwrap().with_file_name(source.file_stem().unwrap());
    if is_library && crate::role().is_some() {
        return program;
    }
    // Tests run in parallel, so each builds under a name of its own and then renames.
    let draft = program.with_extension(format!("{}-{:?}", process::id(), thread::current().id()));
    let (include, lib) = (ucx_sys::INCLUDE_DIR.unwrap(), ucx_sys::LIB_DIR.unwrap());

    let mut cc = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    cc.args(["-O2", "-Wall", "-Werror", "-I", include, "-L", lib, "-o"]).arg(&draft).arg(&source);
    if is_library {
        cc.args(["-shared", "-fPIC", "-ldl"]);
    } else if ucx_sys::VENDORED {
        cc.args(
            ["ucs_init", "uct_init", "ucp_global_init", "uct_cma_init"]
                .map(|start| format!("-Wl,--undefined={start}")),
        );
        cc.args([
            &format!("-L{lib}/ucx"),
            "-luct_cma",
            "-lucp",
            "-luct",
            "-lucs",
            "-lucm",
            "-lm",
            "-ldl",
            "-lrt",
            "-lpthread",
        ]);
    } else {
        cc.args([&format!("-Wl,-rpath,{lib}"), "-lucp", "-luct", "-lucs"]);
    }
    assert!(cc.status().expect("a C compiler").success(), "{} does not compile", source.display());
    fs::rename(draft, &program).unwrap();
    program
}
