//! The path to host memory that this process has in its own address space: the agent's own, or a
//! mapping of the pool of another on this host.

use std::sync::atomic::{self, Ordering};

use ucx::SharedBytes;

use crate::error::Error;
use crate::fallback::Fallback;
use crate::transfer::job::{Job, Moved};
use crate::transfer::plan::Segment;

/// A transfer this large would only evict everything else from the CPU's caches, so its stores
/// bypass them.
const UNCACHED_BYTES: usize = 32 << 20;

pub(in crate::transfer) fn copy(job: &Job, batch: &[Segment]) -> Moved {
    let is_uncached = job.plan.bytes >= UNCACHED_BYTES;
    for &Segment { local, remote, len } in batch {
        let here: &SharedBytes = &job.local[local.region].region;
        let there = job.there(remote.region).bytes().ok_or(Fallback::NotAPool)?;
        let ((to, to_offset), (from, from_offset)) =
            job.to_and_from((here, local.offset), (there, remote.offset));
        let done = if is_uncached { stream(to, to_offset, from, from_offset, len) } else { 0 };
        to.copy_from(to_offset + done, from, from_offset + done, len - done)
            .map_err(Error::from)?;
    }
    // The notification, which another thread may send, must not overtake the data.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this fence, which streamed stores need.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
    atomic::fence(Ordering::SeqCst);
    Ok(())
}

/// Copies whole cache lines with stores that bypass the cache, and returns how many bytes that was.
#[cfg(target_arch = "x86_64")]
fn stream(
    to: &SharedBytes,
    to_offset: usize,
    from: &SharedBytes,
    from_offset: usize,
    len: usize,
) -> usize {
    const LINE: usize = 64;
    let holds = |bytes: &SharedBytes, offset| {
        bytes.memory_type() == ucx::MemoryType::Host
            && crate::ranges::fits(offset, len, bytes.len())
    };
    let (target, lines) = (to.as_ptr().wrapping_add(to_offset), len / LINE);
    if lines == 0 || target.addr() % LINE != 0 || !holds(to, to_offset) || !holds(from, from_offset)
    {
        return 0;
    }
    // SAFETY: both ranges lie in host memory that may be raced on, the target is aligned, and a
    // prefetch cannot fault.
    unsafe {
        std::arch::asm!(
            "2:",
            "prefetcht0 [{from} + 4096]",
            ".irp at, 0, 16, 32, 48",
            "movdqu {word}, [{from} + \\at]",
            "movntdq [{to} + \\at], {word}",
            ".endr",
            "add {from}, 64",
            "add {to}, 64",
            "dec {lines}",
            "jnz 2b",
            from = inout(reg) from.as_ptr().add(from_offset) => _,
            to = inout(reg) target => _,
            lines = inout(reg) lines => _,
            word = out(xmm_reg) _,
            options(nostack),
        );
    }
    lines * LINE
}

#[cfg(not(target_arch = "x86_64"))]
fn stream(_: &SharedBytes, _: usize, _: &SharedBytes, _: usize, _: usize) -> usize {
    0
}
