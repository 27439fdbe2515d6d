//! The copy kernel, with its stream and its table of addresses.

use std::ffi::c_void;
use std::num::NonZeroU32;
use std::{ptr, slice};

use cudarc::driver::sys::{self as cuda, CUdevice_attribute, CUstream_flags};
use cudarc::driver::{DriverError, result};
use ucx::{Error, ErrorKind, Result};

use super::pin::PinnedBytes;
use crate::driver::failed;
use crate::gpu::Gpu;

/// `kernels/copy_blocks.cu`, in a PTX that every CUDA 12 driver compiles for its own GPU.
const PTX: &str = concat!(include_str!("../../kernels/copy_blocks.ptx"), "\0");
/// The most that the kernel allows. This "block" is CUDA's group of threads, not a block to copy.
const THREADS_PER_BLOCK: u32 = 512;
const WARPS_PER_BLOCK: usize = THREADS_PER_BLOCK as usize / 32;
/// A warp copies one piece at a time, so longer blocks are cut to spread them over the GPU.
const PIECE_BYTES: u64 = 16 << 10;
const PIECES_PER_LAUNCH: usize = 32 << 10;
/// A batch of at most this many blocks skips the kernel. `cuMemcpyAsync` gives them to the GPU's
/// own copy hardware, which needs no free multiprocessor.
const FEW_BLOCKS: usize = 4;

/// An entry of the kernel's table, laid out as `Piece` in `copy_blocks.cu`. A batch keeps whole
/// blocks in this form too, before they are cut.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Piece {
    pub(super) to: u64,
    pub(super) from: u64,
    pub(super) len: u64,
}

impl Piece {
    fn cut(&self) -> impl Iterator<Item = Piece> {
        let Piece { to, from, len } = *self;
        let piece_at =
            move |at| Piece { to: to + at, from: from + at, len: PIECE_BYTES.min(len - at) };
        (0..len).step_by(PIECE_BYTES as usize).map(piece_at)
    }
}

/// The loaded kernel and what a launch needs. Make, use and drop it with its GPU's context current.
pub(super) struct Engine {
    module: cuda::CUmodule,
    kernel: cuda::CUfunction,
    stream: cuda::CUstream,
    table: PinnedBytes,
    max_thread_blocks: u32,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Engine {}
// SAFETY: the one method that takes `&self` is unsafe, and asks for exclusive use.
unsafe impl Sync for Engine {}

impl Engine {
    pub(super) fn load(gpu: &Gpu, multiprocessors: Option<NonZeroU32>) -> Result<Engine> {
        let (context, ordinal) = (gpu.stream().context(), gpu.ordinal());
        let failed =
            |error| failed(format_args!("loading the copy kernel on GPU {ordinal}"))(error);
        let count = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        // SAFETY: the device is that of a live context.
        let all = unsafe { result::device::get_attribute(context.cu_device(), count) };
        let all = (all.map_err(failed)? as u32).max(1);
        let mut engine = Engine {
            module: ptr::null_mut(),
            kernel: ptr::null_mut(),
            stream: ptr::null_mut(),
            table: PinnedBytes::new(PIECES_PER_LAUNCH * size_of::<Piece>())?,
            max_thread_blocks: multiprocessors
                .map_or(all.div_ceil(4), |wanted| wanted.get().min(all)),
        };
        engine.open_handles().map_err(failed)?;
        engine.try_on_scratch()?;
        Ok(engine)
    }

    fn open_handles(&mut self) -> Result<(), DriverError> {
        let (mut lowest, mut highest) = (0, 0);
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the PTX and the name end in a zero, and each call writes only what it is lent.
        unsafe {
            cuda::cuModuleLoadData(&mut self.module, PTX.as_ptr().cast()).result()?;
            cuda::cuModuleGetFunction(&mut self.kernel, self.module, c"copy_blocks".as_ptr())
                .result()?;
            cuda::cuCtxGetStreamPriorityRange(&mut lowest, &mut highest).result()?;
            cuda::cuStreamCreateWithPriority(&mut self.stream, flags, highest).result()
        }
    }

    /// Has the kernel copy at each of its word sizes, and checks those bytes and the ones between.
    fn try_on_scratch(&mut self) -> Result<()> {
        const HALF: usize = 32 << 10;
        const BLOCKS: [(usize, usize, usize); 3] =
            [(3, 19, 9000), (10_001, 5, 9000), (20_000, 1, 9000)];
        let scratch = PinnedBytes::new(2 * HALF)?;
        let source = Vec::from_iter((1..=251).cycle().take(HALF));
        let mut expected = vec![0; HALF];
        let pieces = BLOCKS.map(|(to, from, len)| {
            expected[to..][..len].copy_from_slice(&source[from..][..len]);
            let start = scratch.address();
            Piece { to: start + (HALF + to) as u64, from: start + from as u64, len: len as u64 }
        });
        // SAFETY: the scratch memory is this call's alone, each piece lies within it, and the kernel
        // has ended when its half is read.
        let is_right = unsafe {
            ptr::copy_nonoverlapping(source.as_ptr(), scratch.as_ptr(), HALF);
            self.launch(pieces.into_iter())?;
            slice::from_raw_parts(scratch.as_ptr().add(HALF), HALF) == expected
        };
        let message = "the copy kernel gave wrong bytes on scratch memory: update the GPU's driver";
        if is_right { Ok(()) } else { Err(Error::new(ErrorKind::Unsupported, message)) }
    }

    /// Copies the blocks. Nothing touches them any more when this returns, even with an error.
    ///
    /// # Safety
    ///
    /// This GPU's kernels must be able to use each block, and no other thread may be in this call.
    pub(super) unsafe fn copy(&self, blocks: &[Piece]) -> Result<()> {
        if blocks.len() <= FEW_BLOCKS {
            // SAFETY: the caller's promise, and the copies end before this call does.
            return self.finish(blocks.iter().try_for_each(|block| unsafe {
                cuda::cuMemcpyAsync(block.to, block.from, block.len as usize, self.stream).result()
            }));
        }
        let mut pieces = blocks.iter().flat_map(Piece::cut).peekable();
        while pieces.peek().is_some() {
            // SAFETY: the caller's promise.
            unsafe { self.launch(&mut pieces) }?;
        }
        Ok(())
    }

    /// Runs the kernel on as many of `pieces` as its table holds, and waits for it.
    ///
    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    unsafe fn launch(&self, pieces: impl Iterator<Item = Piece>) -> Result<()> {
        let (mut table, mut count) = (self.table.address(), 0usize);
        for piece in pieces.take(PIECES_PER_LAUNCH) {
            // SAFETY: the table is aligned and has that many entries, and no kernel is reading it.
            unsafe { self.table.as_ptr().cast::<Piece>().add(count).write(piece) };
            count += 1;
        }
        let blocks = self.max_thread_blocks.min(count.div_ceil(WARPS_PER_BLOCK) as u32);
        let mut arguments: [*mut c_void; 2] = [(&raw mut table).cast(), (&raw mut count).cast()];
        let (grid, block) = ((blocks, 1, 1), (THREADS_PER_BLOCK, 1, 1));
        // SAFETY: the arguments have the kernel's types, and the pieces are the caller's promise.
        self.finish(unsafe {
            result::launch_kernel(self.kernel, grid, block, 0, self.stream, &mut arguments)
        })
    }

    /// Waits for the stream, also if only a part of the work could be `queued`.
    fn finish(&self, queued: Result<(), DriverError>) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        let ended = unsafe { result::stream::synchronize(self.stream) };
        queued.and(ended).map_err(failed("copying blocks on the GPU"))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // SAFETY: the handles are this engine's, and each copy has ended before its call returned.
        unsafe {
            if !self.stream.is_null() {
                _ = cuda::cuStreamDestroy_v2(self.stream);
            }
            if !self.module.is_null() {
                _ = cuda::cuModuleUnload(self.module);
            }
        }
    }
}
