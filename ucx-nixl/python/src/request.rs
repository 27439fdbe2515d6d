//! A transfer's handle.

use pyo3::prelude::*;
use ucx_nixl::State;

use crate::convert::handle_of;
use crate::errors::{detached, raised};
use crate::unlocked::Unlocked;

#[derive(Debug)]
#[pyclass(frozen, module = "nixl._native")]
pub struct Request(pub Unlocked<ucx_nixl::Request>);

#[pymethods]
impl Request {
    fn post(&self, py: Python, notification: &[u8]) -> PyResult<bool> {
        let replacement = (!notification.is_empty()).then_some(Some(notification));
        Ok(detached(py, || self.0.post(replacement))? == State::Done)
    }

    /// Callers spin on this, so it releases the GIL, although it is quick, to let their other
    /// threads run.
    fn is_done(&self, py: Python) -> PyResult<bool> {
        Ok(detached(py, || self.0.state())? == State::Done)
    }

    fn telemetry(&self, py: Python) -> PyResult<(u64, u64, u64, u64, u64)> {
        let it = detached(py, || self.0.telemetry())?.unwrap_or_default();
        Ok((it.start_time, it.post_duration, it.xfer_duration, it.total_bytes, it.desc_count))
    }

    fn estimate(&self, py: Python) -> PyResult<u128> {
        Ok(self.0.estimate().map_err(|error| raised(py, error))?.as_micros())
    }

    fn backend(&self) -> usize {
        handle_of(self.0.backend())
    }

    fn release(&self, py: Python) -> PyResult<()> {
        detached(py, || self.0.release())
    }
}
