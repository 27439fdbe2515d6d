//! UCX's device calls. Each generation of them has a module with the same functions.
//!
//! The build picks one: `split.rs` for UCX 1.21 and later (read this one first), `paired.rs` for
//! 1.20, and `none.rs` before that. `common.rs` has what the first two share.

#[cfg(ucx_1_20)]
mod common;
#[cfg_attr(not(ucx_1_20), path = "none.rs")]
#[cfg_attr(all(ucx_1_20, not(ucx_1_21)), path = "paired.rs")]
#[cfg_attr(ucx_1_21, path = "split.rs")]
mod generation;

#[cfg(ucx_1_20)]
pub(crate) use common::{read_counter, release, reset_counter};
pub(crate) use generation::{create, is_connected};
#[cfg(not(ucx_1_20))]
pub(crate) use generation::{read_counter, release, reset_counter};
use ucx::{Error, ErrorKind, Result, Version};
use ucx_sys as sys;

/// Whether a list is one array of pairs for one peer, as in UCX 1.20.
pub(crate) const IS_PAIRED: bool = cfg!(not(ucx_1_21));

/// A list's GPU addresses, or 0 for a side that it lacks. This is `ucx_list` of the kernel header.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Handles {
    pub(crate) local: u64,
    pub(crate) remote: u64,
}

// SAFETY: it is plain data with C's layout.
unsafe impl cudarc::driver::DeviceRepr for Handles {}

/// A range of registered memory on the current GPU.
#[cfg_attr(not(ucx_1_20), expect(dead_code, reason = "this UCX has no lists"))]
pub(crate) struct Source {
    pub(crate) handle: sys::ucp_mem_h,
    pub(crate) address: u64,
    pub(crate) len: usize,
}

/// A range of a peer's GPU memory, with a key that was unpacked after the endpoint's wireup.
#[cfg_attr(not(ucx_1_20), expect(dead_code, reason = "this UCX has no lists"))]
pub(crate) struct Target {
    pub(crate) endpoint: sys::ucp_ep_h,
    pub(crate) key: sys::ucp_rkey_h,
    pub(crate) address: u64,
    pub(crate) len: usize,
}

/// Fails if UCX has no device API.
pub(crate) fn require() -> Result<()> {
    if cfg!(ucx_1_20) { Ok(()) } else { Err(too_old("a device memory list or counter", 20)) }
}

pub(crate) fn too_old(what: &str, minor: u32) -> Error {
    let built = Version::headers();
    Error::new(
        ErrorKind::Unsupported,
        format!(
            "{what} needs UCX 1.{minor} or later, but this program was built for UCX {}.{}",
            built.major(),
            built.minor()
        ),
    )
}
