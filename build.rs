//! Sets the rpath and the version cfgs of the examples, tests and benchmarks.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let ucx = |name: &str| env::var(format!("DEP_UCX_{name}")).unwrap_or_default();
    println!("cargo::rustc-check-cfg=cfg(ucx_vendored,{})", ucx("KNOWN_CFGS"));
    for cfg in ucx("CFGS").split_terminator(',') {
        println!("cargo::rustc-cfg={cfg}");
    }
    match ucx("VENDORED").as_str() {
        "true" => println!("cargo::rustc-cfg=ucx_vendored"),
        "false" => println!("cargo::rustc-link-arg=-Wl,-rpath,{}", ucx("LIB")),
        _ => {}
    }
}
