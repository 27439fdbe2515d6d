//! Write a new [UCX](https://openucx.org) transport in Rust.
//!
//! Implement [`Fabric`] for an interconnect that can write into a peer's memory, such as a PCIe
//! non-transparent bridge. This crate adds rings, credits, the pending queue, flush, wake-up and
//! peer-failure reporting. UCX then carries tag messages, active messages, streams and remote
//! memory access over it.
//!
//! | To | Use |
//! |---|---|
//! | Check a fabric | [`conformance::run`] |
//! | Add it to any program on plain UCX | [`plugin!`] |
//! | Add it to your own program | [`register_before_main!`] or [`register`] |
//! | Read a complete fabric | [`window`] |
//!
//! ```no_run
//! ucx_transport::register_before_main!(ucx_transport::window::WindowFabric);
//!
//! fn main() {
//!     // Every UCX context of this process now has the transport `window`.
//! }
//! ```
//!
//! A transport uses UCX's private structs, so it runs on UCX 1.22 only. The crate compiles with
//! any UCX, and [`check_ucx`] says why another cannot be used.

// Reading order: `fabric.rs` first, for what a vendor implements and the words used everywhere else
// (segment, window, doorbell, note). Then upwards: `ring_format.rs` and `ring.rs` (one direction of
// a connection), `note.rs` (setting one up and waking a peer), `node/` (all connections of an
// interface), and `iface.rs` with `endpoint.rs` (UCT's table of functions). `private/` has all use
// of UCX's private structs.

pub mod conformance;
pub mod window;

mod alarm;
mod endpoint;
mod fabric;
mod guard;
mod iface;
mod node;
mod note;
mod private;
mod ring;
mod ring_format;

use std::io;

pub use fabric::{Address, Device, Fabric, LinkError, Note, Segment, Window};
pub use private::check_ucx;

/// Adds the transport [`F::NAME`](Fabric::NAME) to this process's UCX, for contexts made from now
/// on. Registering a fabric again does nothing.
///
/// [`register_before_main!`] is the safe form.
///
/// # Errors
///
/// | Kind | Cause |
/// |---|---|
/// | `Unsupported` | See [`check_ucx`] |
/// | `InvalidInput` | UCX cannot use the name |
/// | `AlreadyExists` | Another transport has the name |
///
/// # Safety
///
/// No other thread may be making a UCX context or worker, reading UCX's settings or listing its
/// components meanwhile: UCX keeps them in lists that have no lock.
pub unsafe fn register<F: Fabric>() -> io::Result<()> {
    // SAFETY: the caller keeps other threads away from UCX's lists.
    unsafe { private::register::<iface::Iface<F>>() }
}

/// Registers a fabric when the program starts. A failure is one error line in UCX's log, and UCX
/// runs without the transport.
///
/// It is for programs and the libraries linked into them. A library that is loaded with `dlopen`
/// would run it beside the program's threads, so that calls [`register`] when its conditions hold.
#[macro_export]
macro_rules! register_before_main {
    ($fabric:ty) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = ".init_array")]
            static REGISTER: extern "C" fn() = {
                extern "C" fn register() {
                    // SAFETY: the program has started no thread yet.
                    unsafe { $crate::__macro::register_or_log::<$fabric>() };
                }
                register
            };
        };
    };
}

/// Makes a `cdylib` crate a plug-in for plain UCX.
///
/// Install the library as `libuct_NAME.so.0` in a directory that `UCX_PLUGIN_PATH` names. A UCX
/// that cannot use it logs why and runs without the transport.
///
/// A plug-in must share the program's UCX, so this does not compile with the `vendored` feature.
#[macro_export]
macro_rules! plugin {
    ($fabric:ty) => {
        const _: () = {
            assert!(
                !$crate::__macro::VENDORED,
                "a plug-in must not carry its own UCX: turn the `vendored` feature off, \
                 and set UCX_DIR to an installed UCX 1.22"
            );
            #[unsafe(no_mangle)]
            extern "C" fn ucs_module_global_init() -> $crate::__macro::Status {
                // SAFETY: UCX loads modules under a lock, before it first lists its components.
                unsafe { $crate::__macro::register_or_log::<$fabric>() }
            }
        };
    };
}

#[doc(hidden)]
pub mod __macro {
    pub use ucx_sys::{VENDORED, ucs_status_t as Status};

    /// # Safety
    ///
    /// As for [`register`](crate::register).
    pub unsafe fn register_or_log<F: crate::Fabric>() -> Status {
        // SAFETY: the caller's contract is the same.
        match unsafe { crate::register::<F>() } {
            Ok(()) => ucx_sys::UCS_OK,
            Err(error) => {
                crate::private::log(
                    ucx_sys::UCS_LOG_LEVEL_ERROR,
                    F::NAME,
                    format_args!("the transport is not available: {error}"),
                );
                ucx_sys::UCS_ERR_UNSUPPORTED
            }
        }
    }
}
