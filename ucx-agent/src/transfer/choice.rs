//! Which path a job takes, and why not a faster one.

use std::sync::atomic::Ordering;

use super::XferPath::{self, Cma, Direct, Kernel, Packed, Rma, Staged};
use super::job::{Job, Memory};
use crate::config::AgentConfig;
use crate::descriptor::XferOp;
use crate::fallback::Fallback;
use crate::regions::Kind;

/// Up to this size, UCX writes one block in less time than the hop to the GPU copier's thread and
/// back.
const SMALL_BLOCK_BYTES: usize = 64 << 10;

/// What the agent's own settings allow.
pub(super) struct Settings {
    force_ucx: bool,
    has_cuda_ipc: bool,
}

impl Settings {
    pub fn new(config: &AgentConfig, context: &ucx::Context) -> Settings {
        let has_cuda_ipc = context.transports().iter().any(|it| it.name() == "cuda_ipc");
        Settings { force_ucx: config.force_ucx, has_cuda_ipc }
    }
}

/// The fastest path with no known obstacle, and why the job does not take a faster one.
///
/// `declined` has the paths that this job has tried already. The reason is why the first of those
/// declined, which says the most; without one, it is the obstacle of the last path passed over.
pub(super) fn choose(
    job: &Job,
    settings: &Settings,
    declined: &[(XferPath, Fallback)],
) -> (XferPath, Option<Fallback>) {
    if settings.force_ucx {
        return (Rma, Some(Fallback::Forced));
    }
    let all_on_host_here = job.local.iter().all(|local| local.is_on_host());
    let on_host_there = job.remote.iter().filter(|remote| remote.is_on_host()).count();
    let fastest_first: &[XferPath] = match (all_on_host_here, on_host_there) {
        (true, count) if count == job.remote.len() => &[Direct, Cma, Packed],
        (false, 0) => &[Kernel, Packed],
        (_, count) if count == 0 || count == job.remote.len() => &[Kernel, Staged, Packed],
        // NIXL lets one list have both kinds of memory.
        _ => &[],
    };
    let mut obstacle = None;
    let mut open =
        fastest_first.iter().filter(|&path| !declined.iter().any(|(tried, _)| tried == path));
    let found = open.find(|&&path| {
        let checked = match path {
            Direct => can_map(job),
            Cma => can_use_cma(job),
            Kernel | Staged => can_use_kernel(job, settings, path),
            _ if !is_worth_packing(job) => return false,
            _ => can_pack(job),
        };
        checked.inspect_err(|&why| obstacle = Some(why)).is_ok()
    });
    (found.copied().unwrap_or(Rma), declined.first().map(|&(_, why)| why).or(obstacle))
}

fn require(holds: bool, otherwise: Fallback) -> Result<(), Fallback> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn can_map(job: &Job) -> Result<(), Fallback> {
    // An agent whose settings allow only TCP uses it for transfers to itself too, as UCX would.
    let is_own = job.is_within_process() && !job.peer.lanes.lacks_rma;
    require(is_own || job.remote.iter().all(|remote| remote.mapping.is_some()), Fallback::NotAPool)
}

fn can_use_cma(job: &Job) -> Result<(), Fallback> {
    require(job.peer.lanes.has_cma, Fallback::NoLocalTransport)?;
    let process = job.peer.process.as_ref();
    require(process.is_some_and(|it| !it.is_denied.load(Ordering::Relaxed)), Fallback::CmaDenied)
}

/// For [`Kernel`], every end must be within the GPU's reach. For [`Staged`], the CPU's will do.
fn can_use_kernel(job: &Job, settings: &Settings, path: XferPath) -> Result<(), Fallback> {
    require(cfg!(feature = "cuda"), Fallback::NoCuda)?;
    require(!job.is_within_process() || settings.has_cuda_ipc, Fallback::NoLocalTransport)?;
    for memory in job.all_memory() {
        match memory {
            Memory::Own(own) if own.is_on_host() => {
                require(path == Staged || own.kind == Kind::Pool, Fallback::NotAPool)?
            }
            Memory::Own(own) => require(own.gpu.is_some(), Fallback::NoCuda)?,
            Memory::Peers(remote) if !remote.is_on_host() => {
                require(job.peer.lanes.has_cuda_ipc, Fallback::NoLocalTransport)?
            }
            Memory::Peers(remote) if remote.mapping.is_some() => {}
            Memory::Peers(_) if path == Staged => can_use_cma(job)?,
            Memory::Peers(_) => return Err(Fallback::NotAPool),
        }
    }
    let is_one_small_write = job.op == XferOp::Write
        && job.plan.segments.len() == 1
        && job.plan.bytes <= SMALL_BLOCK_BYTES;
    let is_over_cuda_ipc = !job.is_within_process() && job.all_memory().all(|it| !it.is_on_host());
    require(!(is_one_small_write && is_over_cuda_ipc), Fallback::SingleBlock)
}

/// Whether UCX's own path would send a message for each block, or fail.
fn is_worth_packing(job: &Job) -> bool {
    let lanes = &job.peer.lanes;
    if job.all_memory().all(|memory| memory.is_on_host()) {
        let is_denied =
            job.peer.process.as_ref().is_some_and(|it| it.is_denied.load(Ordering::Relaxed));
        return lanes.lacks_rma || is_denied;
    }
    lanes.lacks_rma && !(lanes.has_cuda_ipc && job.remote.iter().any(|remote| !remote.is_on_host()))
}

fn can_pack(job: &Job) -> Result<(), Fallback> {
    require(job.remote.iter().all(|remote| remote.id.is_some()), Fallback::PeerCannotPack)?;
    let is_on_hosts = job.all_memory().all(|memory| memory.is_on_host());
    require(is_on_hosts || job.peer.serves_bulk.load(Ordering::Relaxed), Fallback::PeerCannotPack)?;
    require(
        job.local.iter().all(|local| local.is_on_host() || local.gpu.is_some()),
        Fallback::NoCuda,
    )
}
