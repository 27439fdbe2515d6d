//! The build script of both front ends. A library that another program loads must find its UCX by
//! itself, so this records where it is.

fn main() {
    println!("cargo::rerun-if-env-changed=UCX_DIR");
    if let Ok(prefix) = std::env::var("UCX_DIR") {
        // Unlike the newer kind of entry, this one also serves UCX's own dependencies, and comes
        // before another UCX in LD_LIBRARY_PATH.
        println!(
            "cargo::rustc-link-arg=-Wl,--disable-new-dtags,-rpath,{prefix}/lib:{prefix}/lib64"
        );
    }
}
