//! `libnixl_capi.so`: the C functions that `nixl-sys` 0.10.1 to 1.5.2 load, on top of `ucx-nixl`.
//!
//! Start with `boundary`, whose `export!` checks pointers and catches panics, so that the bodies in
//! the other files are safe Rust. Each function is NIXL's of the same name after `nixl_capi_`.

mod agent;
mod boundary;
mod collections;
mod lists;
mod options;
mod peers;
mod transfers;

/// `nixl-sys` asks this to learn whether a library was found.
#[unsafe(no_mangle)]
extern "C" fn nixl_capi_is_stub() -> bool {
    false
}
