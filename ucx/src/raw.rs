//! For crates that call UCX themselves, through [`sys`], on this crate's objects.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// The bindings that these handles belong to.
#[doc(no_inline)]
pub use ucx_sys as sys;

use crate::buffer::Buffer;
use crate::context::{Context, Features};
use crate::endpoint::Endpoint;
use crate::endpoint::state::Lease;
use crate::error::{Error, ErrorKind, Result};
pub use crate::memory::handle::Exposure;
use crate::memory::region::Region;
use crate::memory::remote::RemoteRegion;
#[doc(hidden)]
pub use crate::packed_key::PackedKey;
use crate::worker::Worker;
use crate::worker::bound::Bound;
use crate::worker::lock::Locked;
use crate::worker::threading::{Local, Threading};

/// UCX's context, valid while `context` lives. It may be used from any thread.
pub fn context_handle(context: &Context) -> sys::ucp_context_h {
    context.profile().handle
}

/// The memory handle of a region or registered buffer, if it is registered with `context`. It is
/// valid while `buffer` lives.
pub fn memory_handle(buffer: &impl Buffer, context: &Context) -> Option<sys::ucp_mem_h> {
    buffer
        .registration()
        .filter(|registration| registration.context == context_handle(context))
        .map(|registration| registration.handle)
}

/// As [`Context::expose_raw`], for memory that is read-only or whose type UCX is to find out.
///
/// # Safety
///
/// As for that call. If `exposure` is [read-only](Exposure::read_only), the memory need not be
/// writable. Then nothing may write through the region or its descriptor, though safe calls could.
pub unsafe fn expose(
    context: &Context,
    bytes: *mut [u8],
    exposure: Exposure,
    owner: impl Any + Send + Sync,
) -> Result<Region> {
    // SAFETY: the caller's promise.
    unsafe { context.expose_as(bytes, exposure, owner) }
}

/// The context's one value of type `T`, made on first use. The context keeps it until UCX has
/// cleaned up, so the value must not hold the context.
pub fn context_data<T: Any + Send + Sync>(context: &Context, make: impl FnOnce() -> T) -> Arc<T> {
    context.raw().extensions.get_or_insert(make)
}

/// Exclusive use of a worker's UCX objects.
///
/// The handles are valid until this is dropped. Until then, use nothing else of the worker, not
/// even to drop it: on a shared worker that deadlocks, and on a local one it may close endpoints.
/// Calls through the handles must not close them, replace their callbacks, or make progress.
pub struct Access<'a, M: Threading = Local> {
    core: Locked<'a>,
    worker: &'a Worker<M>,
}

impl<'a, M: Threading> Access<'a, M> {
    /// Locks `worker`.
    pub fn new(worker: &'a Worker<M>) -> Self {
        Access { core: worker.lock(), worker }
    }

    /// UCX's worker.
    pub fn worker(&self) -> sys::ucp_worker_h {
        self.core.handle()
    }

    /// UCX's endpoint, or the endpoint's error if nothing may be posted on it.
    pub fn endpoint(&self, endpoint: &Endpoint<M>) -> Result<sys::ucp_ep_h> {
        self.check_owner(endpoint)?;
        endpoint.inner.get(&self.core).ready_for(Features::empty())
    }

    /// A region's unpacked key, which is null for an empty region.
    pub fn key(&self, region: &RemoteRegion<M>) -> Result<sys::ucp_rkey_h> {
        self.check_owner(region.endpoint())?;
        Ok(region.key.get(&self.core).handle)
    }

    /// Runs a UCX call. If that fails, the error names `action` and has the reason that UCX logged.
    /// Use it also for calls that leave work for the worker, as it wakes a sleeping driver.
    pub fn call(&self, action: &str, call: impl FnOnce() -> sys::ucs_status_t) -> Result<()> {
        self.core.set_up(action, call)
    }

    fn check_owner(&self, endpoint: &Endpoint<M>) -> Result<()> {
        if endpoint.worker() == self.worker {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::InvalidInput, "the endpoint belongs to another worker"))
        }
    }
}

impl<M: Threading> fmt::Debug for Access<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

/// Keeps UCX's endpoint from being closed, for something that points into it.
///
/// A graceful close waits for the last hold, up to its deadline. An abort refuses new operations at
/// once, but ends the pending ones only after the last hold. Nothing holds off a peer's failure.
pub struct EndpointHold<M: Threading = Local>(
    #[allow(dead_code, reason = "held to be dropped")] Bound<Hold, M>,
);

impl<M: Threading> EndpointHold<M> {
    /// Holds `endpoint`, unless it has ended already.
    pub fn new(endpoint: &Endpoint<M>) -> Result<Self> {
        endpoint.inner.with(|state, _| {
            state.ready_for(Features::empty())?;
            state.holds().set(state.holds().get() + 1);
            Ok(EndpointHold(Bound::new(endpoint.worker(), Hold(state.clone()))))
        })
    }
}

impl<M: Threading> fmt::Debug for EndpointHold<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointHold").finish_non_exhaustive()
    }
}

struct Hold(Lease);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds().set(self.0.holds().get() - 1);
        self.0.advance();
    }
}

/// Whether the loaded UCX, with the modules that it has here, knows a setting of this name.
///
/// This is for the workspace's other crates, and may change in any release.
#[doc(hidden)]
pub fn has_setting(name: &str) -> bool {
    crate::workarounds::initialize().is_ok() && crate::context::settings::check_name(name).is_ok()
}
