//! All use of UCX's private structs.
//!
//! They change between releases and between builds, and a wrong layout can pass a smoke test. So
//! nothing is handed to UCX before [`check_ucx`] has passed, and a test compares `layout` with the
//! headers.
//!
//! Read `check_ucx` here first. `layout.rs` mirrors the structs, `component.rs` registers a
//! transport with UCX, and `base.rs` wraps the base class of interfaces.

mod base;
mod component;
mod layout;
#[cfg(test)]
mod tests;

use std::ffi::CString;
use std::{fmt, io};

use ucx_sys::*;

use crate::Device;
pub use base::{Base, Opening};
pub use component::{component, register};
use layout::*;

const SUPPORTED: (u32, u32) = (1, 22);

/// What UCX's private tables need from a transport.
pub trait Transport: 'static {
    const NAME: &'static str;

    fn devices() -> io::Result<Vec<Device>>;

    /// Makes an interface that starts with a [`Base`], which `opening` has initialised.
    fn open(device: Device, opening: Opening<'_>) -> io::Result<uct_iface_h>;

    /// # Safety
    ///
    /// `iface` is a live interface of this transport, and `address` null or such an interface's.
    unsafe fn can_reach(iface: uct_iface_h, address: *const uct_iface_addr_t) -> bool;

    /// # Safety
    ///
    /// `ep` is a live endpoint of this transport, and `address` null or one of its interfaces'.
    unsafe fn is_connected(ep: uct_ep_h, address: *const uct_iface_addr_t) -> bool;
}

/// Checks that transports of this crate can run on the loaded UCX.
///
/// # Errors
///
/// `Unsupported`, with the reason, unless both the loaded UCX and the headers that this was built
/// with are 1.22, and UCX's private structs have their usual size. A UCX built with statistics has
/// larger ones.
pub fn check_ucx() -> io::Result<()> {
    let (mut major, mut minor, mut release) = (0, 0, 0);
    // SAFETY: the call writes only the three numbers. Every UCX starts a class with its name and
    // size, and never changes them.
    let sizes = unsafe {
        ucp_get_version(&mut major, &mut minor, &mut release);
        (uct_base_iface_t_class.size, uct_base_ep_t_class.size)
    };
    check_build((major, minor), (UCP_API_MAJOR, UCP_API_MINOR), sizes)
}

fn check_build(loaded: (u32, u32), headers: (u32, u32), sizes: (usize, usize)) -> io::Result<()> {
    let version = |(major, minor)| format!("UCX {major}.{minor}");
    let (needed, expected) =
        (version(SUPPORTED), (size_of::<BaseIface>(), size_of::<BaseEndpoint>()));
    let reason = if loaded != SUPPORTED {
        format!("{} is loaded: run on {needed}", version(loaded))
    } else if headers != SUPPORTED {
        format!("it was built for {}: set UCX_DIR to a {needed} and rebuild", version(headers))
    } else if sizes != expected {
        format!(
            "this build has another layout (interface and endpoint sizes {sizes:?}, not \
             {expected:?}): use one configured without --enable-stats"
        )
    } else {
        return Ok(());
    };
    let message = format!("ucx-transport works with stock {needed} only, but {reason}");
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}

/// Writes a line to UCX's log. It works on every UCX.
#[cold]
pub fn log(level: ucs_log_level_t, transport: &str, text: fmt::Arguments<'_>) {
    let component = &raw mut ucs_global_opts;
    // SAFETY: every UCX starts its global options with its log settings.
    if level > unsafe { (*component).log_level } {
        return;
    }
    // The text can include a fabric's error, whose `Display` is the fabric's code.
    let Ok(text) = crate::guard::guard(|| io::Result::Ok(format!("{transport}: {text}"))) else {
        return;
    };
    let text = CString::new(text.replace('\0', " ")).unwrap_or_default();
    let place = c"ucx-transport".as_ptr();
    // SAFETY: all strings are C strings, and the format takes one of them.
    unsafe { ucs_log_dispatch(place, 0, place, level, component, c"%s".as_ptr(), text.as_ptr()) };
}

extern "C" fn unsupported() -> ucs_status_t {
    UCS_ERR_UNSUPPORTED
}

extern "C" fn nothing() -> ucs_status_t {
    UCS_OK
}
