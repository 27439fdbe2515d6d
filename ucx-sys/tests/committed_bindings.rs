//! The committed bindings are what bindgen makes of the vendored headers.
//!
//! `UPDATE_BINDINGS=1 cargo test -p ucx-sys --features vendored` rewrites them.

#[path = "../build/generate.rs"]
mod generate;

use std::fs;
use std::path::Path;

#[test]
#[cfg_attr(not(ucx_vendored), ignore = "only the vendored build uses the committed bindings")]
fn committed_bindings_are_current() {
    let fresh = Path::new(env!("CARGO_TARGET_TMPDIR"));
    generate::generate(&[ucx_sys::INCLUDE_DIR.unwrap().into()], fresh).unwrap();
    for file in ["bindings.rs", "inline.c"] {
        let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("generated").join(file);
        if std::env::var_os("UPDATE_BINDINGS").is_some() {
            fs::copy(fresh.join(file), &committed).unwrap();
        }
        // Layout follows the installed rustfmt, so compare without it.
        let tokens = |path: &Path| fs::read_to_string(path).unwrap().replace([' ', '\n', ','], "");
        assert!(
            tokens(&fresh.join(file)) == tokens(&committed),
            "{file} is stale; see the top of this test"
        );
    }
}
