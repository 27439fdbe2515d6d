//! The `window` transport as a plug-in for stock UCX 1.22.
//!
//! ```sh
//! UCX_DIR=/opt/ucx-1.22 cargo build --release --no-default-features --example uct_window
//! install -D target/release/examples/libuct_window.so plugins/libuct_window.so.0
//! UCX_PLUGIN_PATH=$PWD/plugins ucx_info -d
//! ```

#![cfg_attr(not(ucx_vendored), forbid(unsafe_code))]

#[cfg(not(ucx_vendored))]
ucx_transport::plugin!(ucx_transport::window::WindowFabric);

/// A plug-in must not carry its own UCX, so a vendored build links none, and says what to do.
#[cfg(ucx_vendored)]
#[unsafe(no_mangle)]
extern "C" fn ucs_module_global_init() -> i8 {
    const UCS_ERR_UNSUPPORTED: i8 = -22;
    eprintln!(
        "window: this plug-in was built for the vendored UCX and has no transport: \
         set UCX_DIR to an installed UCX 1.22 and rebuild with --no-default-features"
    );
    UCS_ERR_UNSUPPORTED
}
