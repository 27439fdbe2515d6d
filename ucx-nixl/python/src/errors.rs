//! From statuses to the exceptions that `nixl._errors` defines.

use pyo3::prelude::*;
use pyo3::types::PyType;
use ucx_nixl::Error;

/// Runs `call` without the GIL.
pub fn detached<T: Send>(
    py: Python,
    call: impl FnOnce() -> ucx_nixl::Result<T> + Send,
) -> PyResult<T> {
    py.detach(call).map_err(|error| raised(py, error))
}

/// Each exception is named after its status.
pub fn raised(py: Python, error: Error) -> PyErr {
    let class = || -> PyResult<Bound<PyType>> {
        Ok(py
            .import("nixl._errors")?
            .getattr(format!("nixl{:?}Error", error.status()))?
            .cast_into()?)
    };
    class().map_or_else(|failure| failure, |class| PyErr::from_type(class, error.to_string()))
}
