//! Finds UCX, generates the bindings, and links.
//!
//! `find.rs` locates UCX, `version.rs` tells dependents its version, and `generate.rs` runs
//! bindgen.

mod find;
mod generate;
mod version;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use find::Installation;

fn main() {
    if let Err(error) = build() {
        println!("cargo::error={error}");
    }
}

fn build() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-changed=generated");
    println!("cargo::rustc-check-cfg=cfg(ucx_missing, ucx_vendored)");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let Some(ucx) = find::find()? else {
        // A build script cannot tell `cargo doc` from a build, so the crate itself fails, later.
        println!("cargo::rustc-cfg=ucx_missing");
        // A path that does not exist makes the next build look again.
        println!("cargo::rerun-if-changed={}", out.join("ucx-is-missing").display());
        version::export(version::NEWEST);
        return use_committed_bindings(&out);
    };

    version::export(version::read(&ucx.include)?);
    println!("cargo::metadata=include={}", ucx.include.display());
    println!("cargo::metadata=lib={}", ucx.lib.display());
    println!("cargo::metadata=vendored={}", ucx.vendored);
    println!("cargo::rustc-env=UCX_SYS_INCLUDE_DIR={}", ucx.include.display());
    println!("cargo::rustc-env=UCX_SYS_LIB_DIR={}", ucx.lib.display());

    if ucx.vendored {
        println!("cargo::rustc-cfg=ucx_vendored");
        use_committed_bindings(&out)?;
    } else {
        std::panic::catch_unwind(|| generate::generate(std::slice::from_ref(&ucx.include), &out))
            .map_err(|_| {
                "bindgen could not run: install libclang (Debian: libclang-dev), \
             or enable the `vendored` feature and unset UCX_DIR"
            })??;
    }
    cc::Build::new()
        .warnings(false)
        .include("c")
        .include(&ucx.include)
        .file("c/shim.c")
        .file(out.join("inline.c"))
        .try_compile("ucx_sys_shim")?;
    if !ucx.vendored {
        link_shared(&ucx, &out)?;
    }
    Ok(())
}

fn use_committed_bindings(out: &Path) -> Result<(), Box<dyn Error>> {
    for file in ["bindings.rs", "inline.c"] {
        fs::write(out.join(file), fs::read(Path::new("generated").join(file))?)?;
    }
    Ok(())
}

/// An rpath does not reach dependents, but `cargo run` and `cargo test` put every search path
/// inside the target directory on `LD_LIBRARY_PATH`. So search through a link in `OUT_DIR`.
fn link_shared(ucx: &Installation, out: &Path) -> std::io::Result<()> {
    let links = out.join("lib");
    if links.exists() {
        fs::remove_dir_all(&links)?;
    }
    fs::create_dir(&links)?;
    // Only UCX's own files: its directory may hold older copies of unrelated libraries.
    for entry in fs::read_dir(&ucx.lib)? {
        let name = entry?.file_name();
        let text = name.to_string_lossy();
        if text == "ucx"
            || ["libucp.so", "libuct.so", "libucs.so", "libucm.so"]
                .iter()
                .any(|lib| text.starts_with(lib))
        {
            std::os::unix::fs::symlink(ucx.lib.join(&name), links.join(&name))?;
        }
    }
    println!("cargo::rustc-link-search=native={}", links.display());
    for library in find::LIBRARIES {
        println!("cargo::rustc-link-lib=dylib={library}");
    }
    Ok(())
}
