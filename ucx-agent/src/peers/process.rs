//! A peer's process on this host, to copy to and from by cross-memory attach (CMA).
//!
//! Those system calls name a process by its pid, which another process can get once the peer has
//! exited. So a pidfd is opened before the connection is made. If the peer then answers on that
//! connection, it was alive all along, so the pidfd refers to it. From then on the pidfd shows when
//! the peer has exited, and is checked before each call.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::descriptor::XferOp;
use crate::wire::cma_pid;

/// The kernel takes no more ranges in one call.
const MAX_RANGES: usize = libc::UIO_MAXIOV as usize;

pub(crate) struct Process {
    pid: Pid,
    handle: OwnedFd,
    /// Whether the peer has answered since `handle` was opened.
    pub is_confirmed: AtomicBool,
    pub is_denied: AtomicBool,
}

/// One copy between an address in this process and one in the peer's.
pub(crate) struct CmaCopy {
    pub here: *mut u8,
    pub there: u64,
    pub len: usize,
}

impl Process {
    /// The process that a worker's address names for CMA, if there is one of that pid here.
    pub fn open(worker_address: &[u8]) -> Option<Process> {
        let pid = Pid::from_raw(cma_pid(worker_address)?)?;
        let handle = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        let (is_confirmed, is_denied) = Default::default();
        Some(Process { pid, handle, is_confirmed, is_denied })
    }

    /// Copies with as few calls as the kernel allows. The error is `ESRCH` if the peer has exited,
    /// and `EFAULT` if one of the ranges is not mapped.
    ///
    /// # Safety
    ///
    /// Each `here` must be valid for its length, and for a read writable, with no Rust reference
    /// to it alive.
    pub unsafe fn copy(&self, op: XferOp, copies: impl Iterator<Item = CmaCopy>) -> io::Result<()> {
        let range = |start: *mut u8, len| libc::iovec { iov_base: start.cast(), iov_len: len };
        let (mut ours, mut theirs): (Vec<_>, Vec<_>) = copies
            .map(|it| {
                (
                    range(it.here, it.len),
                    range(std::ptr::without_provenance_mut(it.there as usize), it.len),
                )
            })
            .unzip();
        let call = match op {
            XferOp::Read => libc::process_vm_readv,
            XferOp::Write => libc::process_vm_writev,
        };
        let mut next = 0;
        while next < ours.len() {
            self.check_alive()?;
            let (pid, count) = (self.pid.as_raw_pid(), MAX_RANGES.min(ours.len() - next) as _);
            // SAFETY: both lists have `count` entries from `next` on, and ours are the caller's promise.
            let copied = unsafe {
                call(pid, ours[next..].as_ptr(), count, theirs[next..].as_ptr(), count, 0)
            };
            let mut left = usize::try_from(copied).map_err(|_| io::Error::last_os_error())?;
            // A call stops short at a page that it cannot reach. The next one then gives the error.
            while ours.get(next).is_some_and(|range| range.iov_len <= left) {
                left -= ours[next].iov_len;
                next += 1;
            }
            for range in ours.get_mut(next).into_iter().chain(theirs.get_mut(next)) {
                range.iov_base = range.iov_base.wrapping_byte_add(left);
                range.iov_len -= left;
            }
        }
        Ok(())
    }

    fn check_alive(&self) -> io::Result<()> {
        debug_assert!(self.is_confirmed.load(Ordering::Acquire));
        let mut exit = [PollFd::new(&self.handle, PollFlags::IN)];
        match rustix::io::retry_on_intr(|| poll(&mut exit, Some(&Timespec::default())))? {
            0 => Ok(()),
            _ => Err(io::Error::from_raw_os_error(libc::ESRCH)),
        }
    }
}
