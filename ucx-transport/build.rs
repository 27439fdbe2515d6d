//! Tells the tests whether UCX's private headers are at hand. Only a vendored build has them.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(ucx_vendored)");
    if std::env::var("DEP_UCX_VENDORED").is_ok_and(|vendored| vendored == "true") {
        println!("cargo::rustc-cfg=ucx_vendored");
    }
}
