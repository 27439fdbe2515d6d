//! Raw bindings to [UCX](https://openucx.org): libucp, libuct and the parts of libucs they need.
//!
//! Names and meanings are those of UCX's headers, so the items differ between UCX versions. Inline
//! functions are ordinary functions here, and enum members are plain constants. For a safe API,
//! use the `ucx` crate.
//!
//! UCX is taken from `UCX_DIR`, else built by the `vendored` feature, else found by pkg-config.
//! The build script of a direct dependent can read these variables:
//!
//! | Variable | Value |
//! |---|---|
//! | `DEP_UCX_VERSION` | The headers' version, such as `1.22` |
//! | `DEP_UCX_INCLUDE`, `DEP_UCX_LIB` | The directories; unset when there is no UCX |
//! | `DEP_UCX_VENDORED` | `true` or `false` |
//! | `DEP_UCX_CFGS` | The cfgs that hold, separated by commas: `ucx_1_20` means 1.20 or later |
//! | `DEP_UCX_KNOWN_CFGS` | All such cfgs, for `rustc-check-cfg` |

// Read `build/main.rs` first: it finds UCX, and makes the bindings or copies those in `generated/`.
// `flags.rs` and `macros.rs` add what bindgen cannot translate, and `c/shim.c` what needs C.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

// Naming the crate is what links its static UCX.
#[cfg(feature = "vendored")]
use ucx_rs as _;

#[allow(
    missing_debug_implementations,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
mod flags;
mod macros;

pub use bindings::*;
pub use flags::*;
pub use macros::*;

// Only code generation assembles this, so `cargo doc` and `cargo check` work without UCX.
#[cfg(ucx_missing)]
std::arch::global_asm!(
    r#".error "UCX was not found. Set UCX_DIR to an installation, enable the `vendored` feature, or install UCX where pkg-config finds it (Debian: libucx-dev).""#
);

/// Whether UCX was built from source and linked statically.
pub const VENDORED: bool = cfg!(ucx_vendored);

/// The directory of the headers that this crate was built with.
pub const INCLUDE_DIR: Option<&str> = option_env!("UCX_SYS_INCLUDE_DIR");

/// The directory of the libraries that this crate was linked with.
pub const LIB_DIR: Option<&str> = option_env!("UCX_SYS_LIB_DIR");

/// Looks a function up in the loaded shared libraries. It finds nothing in a vendored UCX.
///
/// Use it for functions newer than UCX 1.13. Calling one by name makes the loader end the program
/// on an older UCX, before any version check can explain why.
pub fn resolve(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` is a C string, and `dlsym` only reads it.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}
