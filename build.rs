//! Sets the rpath and the cfgs of the examples, tests and benchmarks, and extracts the manual's GPU
//! snippets for the tests.

use std::path::Path;
use std::{env, fs};

/// The manual's snippets that need a GPU and a peer are not run as doctests. This writes each to a
/// file such as `gpu-0.rs`, hidden lines included, for the tests that run them.
fn extract_snippets(page: &str, fence: &str, extension: &str) {
    println!("cargo::rerun-if-changed=docs/{page}.md");
    let text = fs::read_to_string(format!("docs/{page}.md")).unwrap();
    for (number, rest) in text.split(&format!("```{fence}")).skip(1).enumerate() {
        let snippet = rest.split("```").next().unwrap();
        let snippet = snippet.replace("\n# ", "\n").replace("\nfn run", "\npub fn run");
        let name = format!("{page}-{number}.{extension}");
        fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join(name), snippet).unwrap();
    }
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    extract_snippets("gpu", "rust,no_run", "rs");
    extract_snippets("gpu", "cuda", "cu");
    extract_snippets("agent", "rust,no_run", "rs");
    let ucx = |name: &str| env::var(format!("DEP_UCX_{name}")).unwrap_or_default();
    println!("cargo::rustc-check-cfg=cfg(ucx_vendored,{})", ucx("KNOWN_CFGS"));
    for cfg in ucx("CFGS").split_terminator(',') {
        println!("cargo::rustc-cfg={cfg}");
    }
    // What the tests cannot have on this host, as `scripts/setup.d/host.sh` finds it.
    println!("cargo::rerun-if-env-changed=TEST_HOST_LACKS");
    println!(
        r#"cargo::rustc-check-cfg=cfg(host_lacks, values("users", "plain_devices", "ipc_limits"))"#
    );
    for lack in env::var("TEST_HOST_LACKS").unwrap_or_default().split_whitespace() {
        println!(r#"cargo::rustc-cfg=host_lacks="{lack}""#);
    }
    println!("cargo::rerun-if-env-changed=TEST_RDMA_DEVICE");
    println!("cargo::rustc-check-cfg=cfg(over_rdma)");
    if env::var_os("TEST_RDMA_DEVICE").is_some() {
        println!("cargo::rustc-cfg=over_rdma");
    }
    // The only UCX 1.23 to be had comes without headers, so its version is not among the cfgs above.
    println!("cargo::rerun-if-env-changed=TEST_UCX_VERSION");
    println!("cargo::rustc-check-cfg=cfg(ucx_loaded_1_23)");
    if env::var("TEST_UCX_VERSION").is_ok_and(|version| version.starts_with("1.23")) {
        println!("cargo::rustc-cfg=ucx_loaded_1_23");
    }
    match ucx("VENDORED").as_str() {
        "true" => println!("cargo::rustc-cfg=ucx_vendored"),
        "false" => println!("cargo::rustc-link-arg=-Wl,-rpath,{}", ucx("LIB")),
        _ => {}
    }
}
