//! Other processes' GPU memory, opened through the CUDA handles in UCX's keys.
//!
//! Read `key.rs` first, which finds the handles. `Reference`, here, opens one.

pub(crate) mod key;

use std::ffi::c_char;

use cudarc::driver::sys as cuda;
use ucx::Result;

use crate::driver;
use crate::gpu::Gpu;

/// One opening of a peer's allocation.
pub(crate) struct Reference {
    pub(crate) base: u64,
    gpu: Gpu,
}

impl Reference {
    /// `gpu` must be the current one.
    pub(crate) fn open(gpu: &Gpu, handle: [u8; 64]) -> Result<Reference> {
        let handle = cuda::CUipcMemHandle { reserved: handle.map(|byte| byte as c_char) };
        let flags = cuda::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let mut base = 0;
        // SAFETY: the driver checks the handle, and writes only `base`.
        unsafe { cuda::cuIpcOpenMemHandle_v2(&mut base, handle, flags) }.result().map_err(
            driver::failed(format_args!("opening a peer's memory on GPU {}", gpu.ordinal())),
        )?;
        Ok(Reference { base, gpu: gpu.clone() })
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        if self.gpu.bind().is_ok() {
            // SAFETY: this gives up the one reference that `open` took.
            _ = unsafe { cuda::cuIpcCloseMemHandle(self.base) };
        }
    }
}
