//! `ucx::uct` on UCX's own transports, and `ucx-transport` with its `window` fabric.

#![deny(unsafe_code)]

mod conformance;
mod discovery;
mod flush;
mod gpu;
mod operations;
mod plugin;
mod support;
mod window;

#[cfg(ucx_1_22)]
ucx_transport::register_before_main!(ucx_transport::window::WindowFabric);
