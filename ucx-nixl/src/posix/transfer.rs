//! Reading and writing a request's blocks on a background thread.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, ptr};

use super::file::{Block, Posted};
use super::{Blocks, Posix};
use crate::XferOp;
use crate::error::{Error, Result, Status};
use crate::list::MemType;
use crate::sync::{Background, lock};

/// A cancel takes effect between system calls, so each moves at most this much.
const MAX_BYTES_PER_CALL: usize = 8 << 20;

/// A request: pairs of a block in memory and one in a file.
#[derive(Clone)]
pub(crate) struct Plan {
    op: XferOp,
    pairs: Arc<[(Block, Block)]>,
    threads: Arc<Background>,
}

#[derive(Default)]
pub(crate) struct Transfer {
    is_cancelled: AtomicBool,
    /// The time from the post to the end.
    outcome: Mutex<Option<Result<Duration>>>,
    has_ended: Condvar,
}

impl Posix {
    /// The indices must be within their lists, and as many on each side.
    pub fn plan(
        &self,
        op: XferOp,
        (memory, in_memory): (&Blocks, &[usize]),
        (files, in_files): (&Blocks, &[usize]),
    ) -> Result<Plan> {
        if (memory.mem_type, files.mem_type) != (MemType::Dram, MemType::File) {
            let message = "POSIX needs DRAM on the local side and FILE on the remote one";
            return Err(Status::InvalidParam.because(message));
        }
        let pair = |(&here, &there): (&usize, &usize)| {
            let (here, there) = (memory.blocks[here].clone(), files.blocks[there].clone());
            if here.len != there.len {
                let message = format!("a block of {} bytes is paired with {}", here.len, there.len);
                return Err(Status::InvalidParam.because(message));
            }
            Ok((here, there))
        };
        let pairs = in_memory.iter().zip(in_files).map(pair).collect::<Result<_>>()?;
        Ok(Plan { op, pairs, threads: self.threads.clone() })
    }
}

impl Plan {
    pub fn total_bytes(&self) -> usize {
        self.pairs.iter().fold(0, |sum, (block, _)| sum.saturating_add(block.len))
    }

    pub fn count(&self) -> usize {
        self.pairs.len()
    }

    pub fn post(&self) -> Result<Arc<Transfer>> {
        let gone = || Status::NotFound.because("a range of this request has been deregistered");
        if self.pairs.iter().any(|(memory, _)| memory.registration.strong_count() == 0) {
            return Err(gone());
        }
        let files = self.by_file().map(|pairs| {
            let (_, first) = &pairs[0];
            Posted::new(first.registration.upgrade().ok_or_else(gone)?)
                .map_err(|it| self.failed(first, it))
        });
        let files = files.collect::<Result<Vec<_>>>()?;
        let (start, transfer) = (Instant::now(), Arc::new(Transfer::default()));
        let (plan, running) = (self.clone(), transfer.clone());
        self.threads.run(move || {
            let outcome = plan.run(&files, &running.is_cancelled);
            *lock(&running.outcome) = Some(outcome.map(|()| start.elapsed()));
            running.has_ended.notify_all();
        })?;
        Ok(transfer)
    }

    /// The pairs, in runs that have one file each.
    fn by_file(&self) -> impl Iterator<Item = &[(Block, Block)]> {
        self.pairs.chunk_by(|(_, one), (_, next)| one.registration.ptr_eq(&next.registration))
    }

    fn run(&self, files: &[Posted], is_cancelled: &AtomicBool) -> Result<()> {
        for (pairs, file) in self.by_file().zip(files) {
            let file = file.open().map_err(|error| self.failed(&pairs[0].1, error))?;
            pairs.iter().try_for_each(|pair| self.move_pair(pair, &file, is_cancelled))?;
        }
        Ok(())
    }

    fn move_pair(
        &self,
        (memory, in_file): &(Block, Block),
        file: &File,
        is_cancelled: &AtomicBool,
    ) -> Result<()> {
        let mut done = 0;
        while done < memory.len {
            if is_cancelled.load(Ordering::Relaxed) {
                return Err(Status::Cancelled.because("the transfer was cancelled"));
            }
            let (offset, len) = (in_file.start.saturating_add(done), memory.len - done);
            // SAFETY: the block is in registered memory, which lasts until its transfers have ended.
            match unsafe { copy(self.op, file, offset, memory.start + done, len) } {
                Ok(moved) => done += moved,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failed(in_file, error)),
            }
        }
        Ok(())
    }

    fn failed(&self, in_file: &Block, error: io::Error) -> Error {
        let (op, len, offset) = (self.op, in_file.len, in_file.start);
        Status::Backend
            .because(format_args!("{op:?} of {len} bytes at offset {offset} of a file: {error}"))
    }
}

/// Moves some of `len` bytes. It makes no slice, since other threads may use the memory meanwhile.
///
/// # Safety
///
/// A read must be allowed to overwrite the bytes at `address`.
unsafe fn copy(
    op: XferOp,
    file: &File,
    offset: usize,
    address: usize,
    len: usize,
) -> io::Result<usize> {
    let (fd, memory) = (file.as_raw_fd(), ptr::with_exposed_provenance_mut(address));
    let (offset, len) = (offset.try_into().map_err(io::Error::other)?, len.min(MAX_BYTES_PER_CALL));
    // SAFETY: the caller's promise, and the fd is open.
    let moved = unsafe {
        match op {
            XferOp::Read => libc::pread(fd, memory, len, offset),
            XferOp::Write => libc::pwrite(fd, memory, len, offset),
        }
    };
    match moved {
        ..0 => Err(io::Error::last_os_error()),
        0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file ends before that")),
        _ => Ok(moved as usize),
    }
}

impl Transfer {
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// The outcome, if there is one within `timeout`. Nothing moves after it.
    pub fn wait(&self, timeout: Duration) -> Option<Result<Duration>> {
        let waited =
            self.has_ended.wait_timeout_while(lock(&self.outcome), timeout, |it| it.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }
}
