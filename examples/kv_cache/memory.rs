//! The four kinds of memory that a cache can be in.

use std::error;
use std::sync::{Arc, Mutex};

use ucx::Buffer;
use ucx_agent::{Agent, MemType, RegistrationHandle, XferDescriptor};
use ucx_device::{Gpu, GpuBuffer};

type Result<T> = std::result::Result<T, Box<dyn error::Error>>;

/// A registered region on the host or on a GPU, which the agent or the program has allocated.
pub struct Memory {
    pub handle: RegistrationHandle,
    /// The agent copies nothing to or from GPU memory that is not its own.
    on_gpu: Option<Arc<Mutex<GpuBuffer>>>,
}

impl Memory {
    /// A pool of the agent's.
    pub fn pool(agent: &Agent, gpu: Option<&Gpu>, len: usize) -> Result<Memory> {
        let handle = match gpu {
            Some(gpu) => agent.allocate_gpu(gpu, len)?,
            None => agent.allocate(len)?,
        };
        Ok(Memory { handle, on_gpu: None })
    }

    /// Memory from the program's own allocator, as a framework's tensors are.
    ///
    /// # Safety
    ///
    /// Peers must have stopped using it when it is dropped.
    pub unsafe fn owned(agent: &Agent, gpu: Option<&Gpu>, len: usize) -> Result<Memory> {
        let Some(gpu) = gpu else {
            // Linux copies faster between processes if the blocks start on pages.
            const PAGE: usize = 4096;
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(len.saturating_add(PAGE))?;
            bytes.resize(len + PAGE, 0u8);
            let addr = bytes.as_mut_ptr().expose_provenance().next_multiple_of(PAGE);
            let range = XferDescriptor { addr, len, dev_id: 0 };
            // SAFETY: the range is within the vector, which only the agent has from here on.
            let handle = unsafe { agent.register_memory(MemType::Dram, range, bytes) }?;
            return Ok(Memory { handle, on_gpu: None });
        };
        let buffer = gpu.alloc::<u8>(len)?;
        let range =
            XferDescriptor { addr: buffer.contents().addr(), len, dev_id: gpu.ordinal() as u64 };
        let buffer = Arc::new(Mutex::new(buffer));
        // SAFETY: the range is the buffer's, which the agent keeps alive.
        let handle = unsafe { agent.register_memory(MemType::Vram, range, buffer.clone()) }?;
        Ok(Memory { handle, on_gpu: Some(buffer) })
    }

    /// Copies `bytes` to `offset`, and waits until they are there.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let Some(buffer) = &self.on_gpu else { return Ok(self.handle.write(offset, bytes)?) };
        let mut buffer = buffer.lock().unwrap();
        let stream = buffer.stream().clone();
        stream.memcpy_htod(bytes, &mut buffer.as_view_mut().slice_mut(offset..))?;
        Ok(stream.synchronize()?)
    }

    /// A copy of all the bytes.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        Ok(match &self.on_gpu {
            Some(buffer) => buffer.lock().unwrap().to_vec()?,
            None => self.handle.read_vec(0, self.handle.len())?,
        })
    }
}
