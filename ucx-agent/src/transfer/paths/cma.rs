//! The path to another process's own host memory: many blocks to each system call of cross-memory
//! attach.

use std::sync::atomic::Ordering;

use crate::error::{Error, ErrorKind};
use crate::fallback::Fallback;
use crate::peers::{CmaCopy, Process};
use crate::sync::race;
use crate::transfer::job::{Job, Moved, Stop};
use crate::transfer::plan::Segment;

fn process(job: &Job) -> Result<&Process, Fallback> {
    job.peer.process.as_deref().ok_or(Fallback::CmaDenied)
}

pub(in crate::transfer) fn is_confirmed(job: &Job) -> bool {
    process(job).is_ok_and(|process| process.is_confirmed.load(Ordering::Acquire))
}

/// Waits for the peer's first answer, which shows that the pid still belongs to it: see
/// [`Process`].
pub(in crate::transfer) async fn confirm(job: &Job) -> Moved {
    if !is_confirmed(job) {
        let answered =
            async { Ok(job.peer.stock.flush().await.map_err(|it| job.peer.explain(it))?) };
        // Nothing has been copied yet, so a stopped peer need not keep a failed job from settling.
        let failed = async {
            job.until_failed().await;
            Err(Stop::Declined(Fallback::CmaDenied))
        };
        race(answered, failed).await?;
        process(job)?.is_confirmed.store(true, Ordering::Release);
    }
    Ok(())
}

pub(in crate::transfer) fn copy(job: &Job, batch: &[Segment]) -> Moved {
    let copies = batch.iter().map(|&Segment { local, remote, len }| CmaCopy {
        here: job.local[local.region].region.as_ptr().wrapping_add(local.offset),
        there: job.remote[remote.region].address() + remote.offset as u64,
        len,
    });
    // SAFETY: the plan keeps each block within its region, which the job holds, and a request that
    // would write a read-only one is refused. Regions lend no reference to safe code.
    unsafe { copy_ranges(job, copies) }
}

/// Copies in the job's direction. The peer must be [confirmed](confirm).
///
/// # Safety
///
/// As for [`Process::copy`].
pub(super) unsafe fn copy_ranges(job: &Job, copies: impl Iterator<Item = CmaCopy>) -> Moved {
    let (process, name) = (process(job)?, job.peer.name());
    // SAFETY: the caller's promise.
    let Err(error) = (unsafe { process.copy(job.op, copies) }) else { return Ok(()) };
    Err(Stop::Failed(match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            if !process.is_denied.swap(true, Ordering::Relaxed) {
                tracing::warn!(%error, peer = name, "taking a slower path: {}", Fallback::CmaDenied);
            }
            return Err(Fallback::CmaDenied.into());
        }
        Some(libc::ESRCH) => Error::new(
            ErrorKind::PeerLost,
            format!("agent {name:?} is lost: its process has exited"),
        ),
        Some(libc::EFAULT) => Error::new(
            ErrorKind::Deregistered,
            format!(
                "a block is not mapped, here or in agent {name:?}, or is read-only: load the \
                 peer's current metadata, and keep memory for as long as it is registered"
            ),
        ),
        _ => Error::io(format_args!("copying with agent {name:?}"))(error),
    }))
}
