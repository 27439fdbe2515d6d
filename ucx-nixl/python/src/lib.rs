//! `nixl._native`, the compiled part of the Python package in `../nixl`, whose `_native.pyi` describes it.
//!
//! It gives `ucx-nixl` to Python with plain types, and releases the GIL around whatever can be slow.
//! Descriptors arrive as bytes, so that a numpy array is read in one piece.
//!
//! Read `agent.rs` first, and then `convert.rs` for the forms in which Python passes its arguments.

mod agent;
mod convert;
mod errors;
mod request;
mod unlocked;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::agent::{Agent, PreparedList, View, plugin, plugins};
    #[pymodule_export]
    use crate::convert::{deserialize, pack, serialize};
    #[pymodule_export]
    use crate::request::Request;

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
        module.add("UCX_VERSION", ucx_nixl::Version::loaded().to_string())
    }
}
