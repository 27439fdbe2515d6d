//! Chooses the generation of UCX's device API that the headers have.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(ucx_1_20, ucx_1_21)");
    let cfgs = env::var("DEP_UCX_CFGS").unwrap_or_default();
    for cfg in cfgs.split(',').filter(|cfg| ["ucx_1_20", "ucx_1_21"].contains(cfg)) {
        println!("cargo::rustc-cfg={cfg}");
    }
}
