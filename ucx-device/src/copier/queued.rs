//! Finding out, without blocking, when the work now on a GPU region's CUDA stream has ended. These
//! calls run on the application's threads and on workers' threads, so they must not disturb a
//! thread's current context or a graph capture.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self as cuda, CUevent_flags, CUresult, CUstreamCaptureStatus};
use cudarc::driver::{CudaContext, CudaStream, DeviceSlice, result};
use ucx::{Error, ErrorKind, Result};

use crate::driver::{failed, with_context};
use crate::region::GpuRegion;

/// The end of the work that was queued on a region's stream at some moment.
#[derive(Debug)]
pub struct QueuedWork {
    /// The event's address. cudarc's own type would make its context current when dropped.
    event: usize,
    context: Arc<CudaContext>,
}

impl QueuedWork {
    /// What is queued for any of `regions` now. It does not wait.
    pub fn of<'a>(regions: impl Iterator<Item = &'a GpuRegion>) -> Result<Vec<QueuedWork>> {
        let (mut seen, mut queued) = (Vec::new(), Vec::new());
        for stream in regions.map(DeviceSlice::stream) {
            if !seen.contains(&stream) {
                seen.push(stream);
                queued.extend(with_context(stream.context(), || QueuedWork::on(stream))?);
            }
        }
        Ok(queued)
    }

    /// The stream's context must be current.
    fn on(stream: &CudaStream) -> Result<Option<QueuedWork>> {
        let (raw, not_capturing) =
            (stream.cu_stream(), CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
        let mut capture = not_capturing;
        // SAFETY: the stream is alive, and the driver writes only the local.
        let asked = unsafe { cuda::cuStreamIsCapturing(raw, &mut capture) };
        // Querying the stream would spoil the capture.
        if capture != not_capturing || asked == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT {
            let message = "a pool's CUDA stream is being captured: post after the capture ends";
            return Err(Error::new(ErrorKind::InUse, message));
        }
        // SAFETY: the stream is alive.
        if has_ended(unsafe { cuda::cuStreamQuery(raw) })? {
            return Ok(None);
        }
        let event = result::event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING)
            .map_err(failed("making a CUDA event"))?;
        let work =
            QueuedWork { event: event.expose_provenance(), context: stream.context().clone() };
        // SAFETY: the event and the stream are alive, and of the same context.
        unsafe { result::event::record(event, raw) }.map_err(failed("marking a CUDA stream"))?;
        Ok(Some(work))
    }

    fn event(&self) -> cuda::CUevent {
        ptr::with_exposed_provenance_mut(self.event)
    }

    /// Whether the GPU has done the work.
    pub fn has_ended(&self) -> Result<bool> {
        // SAFETY: the event lives until the drop.
        with_context(&self.context, || has_ended(unsafe { cuda::cuEventQuery(self.event()) }))
    }
}

impl Drop for QueuedWork {
    fn drop(&mut self) {
        // SAFETY: nothing else has the event. The driver frees a pending one once it is reached.
        _ = with_context(&self.context, || Ok(unsafe { result::event::destroy(self.event()) }));
    }
}

fn has_ended(status: CUresult) -> Result<bool> {
    match status {
        CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        _ => status.result().map(|()| true).map_err(failed("waiting for a CUDA stream")),
    }
}
