//! Device memory lists, through which a GPU kernel puts to peers.
//!
//! Read `builder.rs` first: it collects and checks the elements. `wireup.rs` then waits for each
//! endpoint's *wireup*, which is UCX's handshake, with `handshake.rs` to start that and
//! `timeout.rs` for the deadline. `create.rs` makes the list, and `mapping.rs` keeps the peers'
//! memory mapped.

pub(crate) mod builder;
mod create;
mod handshake;
mod mapping;
mod timeout;
mod wireup;

use std::{fmt, process};

use cudarc::driver::{LaunchArgs, PushKernelArg};
use ucx::raw::EndpointHold;
use ucx::{Endpoint, Error, Local, Region, RemoteRegion, Result, Threading, Worker};

use self::mapping::Mapping;
use crate::calls::{self, Handles};
use crate::gpu::Gpu;

/// Local and remote ranges of GPU memory, between which a kernel can put. See [`Gpu::list`].
///
/// Pass `&list` to cudarc's launch builder. The kernel receives it as the `ucx_list` of
/// [`KERNEL_HEADER`](crate::KERNEL_HEADER). Keep the list until its kernels have finished.
///
/// It keeps alive its regions, keys, endpoints and worker, and the mappings of its peers' memory.
/// So closing one of its endpoints ends only once the list is dropped.
pub struct MemoryList<M: Threading = Local> {
    handles: Handles,
    retries: u64,
    process: u32,
    // The rest is what the handles point at. It is dropped in this order, after they are released.
    mappings: Vec<Mapping>,
    _keys: Vec<RemoteRegion<M>>,
    _regions: Vec<Region>,
    peers: Vec<(Endpoint<M>, EndpointHold<M>)>,
    worker: Worker<M>,
    gpu: Gpu,
}

impl<M: Threading> MemoryList<M> {
    /// How often UCX said that wireup had not ended, before it made the list.
    pub fn retries(&self) -> u64 {
        self.retries
    }

    /// Succeeds while kernels may use the list. Once a peer is lost or its endpoint closed, this
    /// gives that error, and the list must not be launched with again.
    ///
    /// It drives the worker once. A loss is seen no sooner than the endpoint sees it.
    pub fn check(&self) -> Result<()> {
        self.worker.progress();
        if let Some(error) = self.peers.iter().find_map(|(endpoint, _)| endpoint.error()) {
            let message = format!("the device memory list is no longer valid: {error}");
            return Err(Error::new(error.kind(), message));
        }
        self.mappings.iter().try_for_each(Mapping::check)
    }

    /// The GPU address of UCX's `ucp_device_local_mem_list_h`, unless there are no local elements.
    /// On UCX 1.20 it is that of the one `ucp_device_mem_list_handle_h`.
    pub fn local_handle(&self) -> Option<u64> {
        Some(self.handles.local).filter(|&handle| handle != 0)
    }

    /// As [`local_handle`](Self::local_handle), for the `ucp_device_remote_mem_list_h`.
    pub fn remote_handle(&self) -> Option<u64> {
        Some(self.handles.remote).filter(|&handle| handle != 0)
    }
}

// SAFETY: the argument is plain data, stored in a list that outlives the launch call.
unsafe impl<'a, 'b: 'a, M: Threading> PushKernelArg<&'b MemoryList<M>> for LaunchArgs<'a> {
    fn arg(&mut self, list: &'b MemoryList<M>) -> &mut Self {
        self.arg(&list.handles)
    }
}

impl<M: Threading> Drop for MemoryList<M> {
    fn drop(&mut self) {
        // After a fork, the GPU's memory is the parent's.
        if self.process != process::id() {
            return std::mem::forget(std::mem::take(&mut self.mappings));
        }
        _ = self.gpu.bind();
        let (local, remote) = (self.local_handle(), self.remote_handle());
        for handle in local.into_iter().chain(remote.filter(|_| remote != local)) {
            // SAFETY: each handle is released once, while the worker keeps the context alive.
            unsafe { calls::release(handle) };
        }
    }
}

impl<M: Threading> fmt::Debug for MemoryList<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryList")
            .field("peers", &Vec::from_iter(self.peers.iter().map(|(endpoint, _)| endpoint)))
            .field("retries", &self.retries)
            .finish_non_exhaustive()
    }
}
