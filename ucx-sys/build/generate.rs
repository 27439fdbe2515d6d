//! Runs bindgen. The test of the committed bindings shares this file.

use std::fs;
use std::path::{Path, PathBuf};

/// Writes `bindings.rs`, and `inline.c` with a real function for each inline one, into `out`.
pub fn generate(include_dirs: &[PathBuf], out: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let header = Path::new(env!("CARGO_MANIFEST_DIR")).join("c/wrapper.h");
    let header = header.to_str().ok_or("the source path is not UTF-8")?;
    bindgen::builder()
        .header(header)
        .clang_args(include_dirs.iter().map(|dir| format!("-I{}", dir.display())))
        .allowlist_item("(ucp|uct|ucs|ucx_sys|UCP|UCT|UCS)_.*")
        // The system's types come from libc, so one set of bindings fits every 64-bit Linux.
        .blocklist_type("FILE|_IO_.*|__off(64)?_t|sockaddr(_storage)?|(__)?socklen_t|sa_family_t")
        .raw_line("use libc::{FILE, sockaddr, sockaddr_storage, socklen_t};")
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .merge_extern_blocks(true)
        // UCX's comments are under its own licence, and are not valid Markdown.
        .generate_comments(false)
        .disable_header_comment()
        .wrap_static_fns(true)
        .wrap_static_fns_suffix("__ucx_sys")
        .wrap_static_fns_path(out.join("inline"))
        .generate()?
        .write_to_file(out.join("bindings.rs"))?;

    let inline = out.join("inline.c");
    let portable = fs::read_to_string(&inline)?.replace(header, "wrapper.h");
    Ok(fs::write(inline, portable)?)
}
