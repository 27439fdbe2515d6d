//! Counters, through which a peer's kernel announces its puts.

use std::fmt;
use std::time::Duration;

use ucx::raw::Access;
use ucx::{Error, ErrorKind, Local, Region, Result, Threading, Worker};

use crate::calls;
use crate::gpu::Gpu;
use crate::pause::Pauses;

const LONGEST_PAUSE: Duration = Duration::from_millis(2);

impl Gpu {
    /// Makes the [`Counter::SIZE`] bytes at `offset` of `region` a counter, and sets it to 0. Do
    /// that before a peer can add to it.
    ///
    /// The region must be on this GPU and of `worker`'s context, and the counter aligned to its size.
    pub fn counter<M: Threading>(
        &self,
        worker: &Worker<M>,
        region: &Region,
        offset: usize,
    ) -> Result<Counter<M>> {
        calls::require()?;
        self.join(worker.context())?;
        let address =
            self.locate(worker.context(), region, offset, Counter::SIZE, "the counter")?;
        if !address.is_multiple_of(Counter::SIZE as u64) {
            let message = format!("a counter must be aligned to 8 bytes; offset {offset} is not");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let counter =
            Counter { address, region: region.clone(), worker: worker.clone(), gpu: self.clone() };
        counter.reset().map(|()| counter)
    }
}

/// A number in GPU memory that peers' kernels add to through their [lists](crate::MemoryList).
///
/// No event announces an addition, so waiting polls, at most 2 ms apart. It drives the worker
/// meanwhile, which a peer's wireup needs.
#[derive(Clone)]
pub struct Counter<M: Threading = Local> {
    address: u64,
    region: Region,
    worker: Worker<M>,
    gpu: Gpu,
}

impl Counter {
    /// A counter's size in bytes, and its alignment.
    pub const SIZE: usize = 8;
}

impl<M: Threading> Counter<M> {
    /// Sets it to 0, after the work queued on the GPU's stream.
    pub fn reset(&self) -> Result<()> {
        self.gpu.synchronize()?;
        // SAFETY: `Gpu::counter` checked that the address lies in the region, which is GPU memory
        // that the worker's context can use.
        unsafe { calls::reset_counter(&Access::new(&self.worker), self.address) }
    }

    /// Its value now. This does not wait for running kernels.
    pub fn read(&self) -> Result<u64> {
        self.gpu.bind()?;
        // SAFETY: as for `reset`.
        unsafe { calls::read_counter(&Access::new(&self.worker), self.address) }
    }

    /// Blocks until it is at least `target`, and gives its value.
    pub fn wait(&self, target: u64) -> Result<u64> {
        self.wait_timeout(target, Duration::MAX)
    }

    /// As [`wait`](Self::wait), but gives [`TimedOut`](ErrorKind::TimedOut) after `timeout`.
    pub fn wait_timeout(&self, target: u64, timeout: Duration) -> Result<u64> {
        self.worker.block_on(self.reached(target, timeout))
    }

    /// The async form of [`wait_timeout`](Self::wait_timeout), for any executor. Cancel-safe.
    pub async fn reached(&self, target: u64, timeout: Duration) -> Result<u64> {
        let mut pauses = Pauses::new(timeout, LONGEST_PAUSE);
        loop {
            let is_last = pauses.is_over();
            let value = self.read()?;
            if value >= target {
                return Ok(value);
            }
            if is_last {
                let message = format!("the counter is at {value}, not {target}, after {timeout:?}");
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
            self.worker.sleep(pauses.next()).await;
        }
    }
}

impl<M: Threading> fmt::Debug for Counter<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offset = self.address as usize - self.region.as_ptr().addr();
        f.debug_struct("Counter").field("region", &self.region).field("offset", &offset).finish()
    }
}
