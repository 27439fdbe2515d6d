//! The memory behind exposed GPU regions.
//!
//! A peer's write can land after a region is dropped. So the memory serves only later regions of
//! the same UCX context, and goes back to CUDA when that context is gone.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::result;
use ucx::{Context, Result};

use crate::gpu::Gpu;

/// The unused blocks of one context.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<Block>>);

struct Block {
    address: u64,
    size: usize,
    /// Its latest user, on whose stream work may still be queued.
    gpu: Gpu,
}

/// A block in use. Dropping it hands the block back.
pub(crate) struct Lease {
    /// Present until the drop.
    block: Option<Block>,
    pool: Arc<Pool>,
}

impl Pool {
    pub(crate) fn of(context: &Context) -> Arc<Pool> {
        ucx::raw::context_data(context, Pool::default)
    }

    /// The address of at least `len` uninitialised bytes on `gpu`, valid while the lease lives.
    pub(crate) fn take(self: &Arc<Self>, gpu: &Gpu, len: usize) -> Result<(u64, Lease)> {
        // With this, small regions of any size can reuse each other's blocks.
        const MIN_BLOCK_BYTES: usize = 4096;
        let size = len.max(MIN_BLOCK_BYTES);
        let fits = |block: &Block| {
            block.gpu.stream().context() == gpu.stream().context()
                && (size..=size.saturating_mul(2)).contains(&block.size)
        };
        let mut free = self.lock();
        let reused = free.iter().position(fits).map(|index| free.swap_remove(index));
        drop(free);
        let (block, last_user) = match reused {
            Some(mut block) => {
                let last_user = std::mem::replace(&mut block.gpu, gpu.clone());
                (block, Some(last_user))
            }
            None => (Block { address: gpu.allocate(size)?, size, gpu: gpu.clone() }, None),
        };
        // The lease comes first, so that a failure hands the block back instead of freeing it.
        let taken = (block.address, Lease { block: Some(block), pool: self.clone() });
        last_user.iter().try_for_each(Gpu::synchronize).map(|()| taken)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Block>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.lock().extend(self.block.take());
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.gpu.bind().is_ok() {
            // SAFETY: the block owns its allocation, and no region has it.
            _ = unsafe { result::free_sync(self.address) };
        }
    }
}
