//! A peer's GPU memory, as cuda_ipc maps it into this process.
//!
//! UCX 1.22 crashes on a key that it cannot map. It also unmaps all of a process's memory when any
//! endpoint to that process ends, even under a running kernel. CUDA counts how often a handle is
//! open, so opening it once more keeps the mapping.

use std::ptr;

use ucx::raw::Access;
use ucx::{Error, ErrorKind, RemoteRegion, Result, Threading, Transport, Version};
use ucx_sys as sys;

use crate::driver::Place;
use crate::gpu::Gpu;
use crate::ipc::Reference;
use crate::ipc::key::ipc_handles;

pub(super) struct Mapping {
    address: u64,
    place: Place,
    peer: String,
    _reference: Option<Reference>,
}

impl Mapping {
    /// Maps `region` on the current GPU. `None` if a network card reaches it instead.
    pub(super) fn of<M: Threading>(gpu: &Gpu, region: &RemoteRegion<M>) -> Result<Option<Mapping>> {
        let (endpoint, descriptor) = (region.endpoint(), region.descriptor());
        let mut start = ptr::null_mut();
        let access = Access::new(endpoint.worker());
        let key = access.key(region)?;
        // SAFETY: the key is that of a region that is not empty, and its worker is locked.
        let mapped = access.call("mapping a peer's memory", || unsafe {
            sys::ucp_rkey_ptr(key, descriptor.address(), &mut start)
        });
        drop(access);
        let (address, peer) = (start.addr() as u64, endpoint.to_string());
        // Shared host memory can be mapped too, whatever its descriptor says.
        if let Some(place) = mapped.ok().and_then(|()| Place::of(address)) {
            let unmaps_on_close = Version::loaded() >= Version::new(1, 22, 0);
            let handles = ipc_handles(descriptor.raw_key()).filter(|_| unmaps_on_close);
            let _reference = handles
                .filter_map(|handle| Reference::open(gpu, handle).ok())
                .find(|reference| Place::of(reference.base) == Some(place));
            return Ok(Some(Mapping { address, place, peer, _reference }));
        }
        let lanes = endpoint.transports()?;
        if reaches_unmapped_memory(lanes.iter().map(Transport::name)) {
            return Ok(None);
        }
        Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "GPU {} cannot open the memory of {peer}, which is reached over {lanes:?}: a list \
                 needs separate processes joined by cuda_ipc with peer access (see nvidia-smi topo \
                 -p2p w), or by rc_gda, and memory from Gpu::expose",
                gpu.ordinal()
            ),
        ))
    }

    /// Fails if the memory is no longer mapped, which can happen where no reference could be taken.
    pub(super) fn check(&self) -> Result<()> {
        if Place::of(self.address) == Some(self.place) {
            return Ok(());
        }
        let message = format!(
            "the device memory list is no longer valid: UCX unmapped the memory of {} when another \
             endpoint to its process ended; build the list again",
            self.peer
        );
        Err(Error::new(ErrorKind::Closed, message))
    }
}

/// Whether one of the lanes is a network card that a GPU drives. Its keys cannot be mapped.
fn reaches_unmapped_memory<'a>(mut lanes: impl Iterator<Item = &'a str>) -> bool {
    lanes.any(|name| name.ends_with("_gda"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gpu_driven_card_excuses_a_key_that_cannot_be_mapped() {
        assert!(reaches_unmapped_memory(["rc_mlx5", "cuda_ipc", "rc_gda"].into_iter()));
        assert!(!reaches_unmapped_memory(["rc_mlx5", "cuda_ipc", "tcp"].into_iter()));
    }
}
