//! Transfers. A `request` is a checked `plan` of copies. Each post of it makes a `job`, `choice`
//! picks one of the `paths` for that, and the caller watches it through a `handle`. The `ledger`
//! counts them. Read `Transfers::post` here first, then `job.rs`. The methods of `Transfers` that
//! make requests are in `request.rs`.
//!
//! A transfer between GPUs on one host, for example, goes like this:
//!
//! - `Transfers::post` makes the job, and spawns `run_on_worker` as a task on a worker.
//! - That waits for the work that was on the pools' CUDA streams, and runs `paths/kernel.rs`.
//! - The path has `Job::run_batches` cut the plan into batches, and gives each to `Gpus::copy`.
//! - That queues it with `ucx_device::Copier`, whose thread runs the copy and wakes the task.
//! - After the last batch, `conclude` ends the job, or starts it again on a slower path.
//! - Dropping the job sends the notification, and wakes the caller through its `Progress`.

mod choice;
mod handle;
mod job;
mod ledger;
mod paths;
mod plan;
mod request;
mod telemetry;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use ucx::{Shared, Worker};

pub use self::handle::{Settled, Transfer, XferStatus};
use self::job::{Job, Moved, Stop};
use self::ledger::{Ledger, OpenTransfer};
use self::paths::packed::Packing;
use self::paths::stage::Stages;
use self::paths::{cma, host, kernel, mapped, packed, rma, staged};
pub use self::request::{XferDlistHandle, XferRequest};
pub use self::telemetry::XferTelemetry;
use crate::config::AgentConfig;
use crate::copiers::Copiers;
use crate::error::Result;
use crate::gpus::QueuedWork;
use crate::notifications::Notifications;
use crate::peers::Peers;
use crate::regions::{LocalRegions, queued_work};
use crate::stats::PathStats;
use crate::sync::race;
use crate::workers::Workers;
use crate::xfer_path::XferPath;

/// Makes an agent's requests and carries them out.
pub(crate) struct Transfers {
    workers: Workers,
    regions: Arc<LocalRegions>,
    peers: Arc<Peers>,
    notifications: Arc<Notifications>,
    copiers: Arc<Copiers>,
    stages: Arc<Stages>,
    packing: Arc<Packing>,
    settings: choice::Settings,
    ledger: Arc<Ledger>,
}

impl Transfers {
    /// Also starts to serve peers' packed transfers.
    pub fn start(
        workers: &Workers,
        regions: &Arc<LocalRegions>,
        peers: &Arc<Peers>,
        notifications: &Arc<Notifications>,
        copiers: Arc<Copiers>,
        config: &AgentConfig,
    ) -> Result<Arc<Transfers>> {
        let stages = Stages::new(regions.clone(), copiers.clone());
        Ok(Arc::new(Transfers {
            packing: Packing::start(workers, regions, &stages)?,
            settings: choice::Settings::new(config, workers.stock.context()),
            ledger: Ledger::new(workers.events.errors.clone()),
            workers: workers.clone(),
            regions: regions.clone(),
            peers: peers.clone(),
            notifications: notifications.clone(),
            copiers,
            stages,
        }))
    }

    /// Starts a job for `request`. An error here means that nothing was started.
    pub fn post(self: &Arc<Self>, request: &XferRequest) -> Result<Transfer> {
        let mut job = Job::new(self, request)?;
        let queued = queued_work(job.own_regions())?;
        let path = job.begin(self);
        let job = Arc::new(job);
        let transfer =
            Transfer::new(request, self.worker_for(path), &self.copiers, job.progress.clone());
        self.start_on(path, job.clone(), queued);
        job.mark_posted();
        Ok(transfer)
    }

    /// The totals of each path, and the transfers that have not settled.
    pub fn stats(&self) -> (Vec<PathStats>, Vec<OpenTransfer>) {
        self.ledger.snapshot()
    }

    fn worker_for(&self, path: XferPath) -> &Worker<Shared> {
        if path == XferPath::Packed { &self.workers.native } else { &self.workers.stock }
    }

    /// Starts `job` on `path`, once the GPU has done the `queued` work.
    fn start_on(self: &Arc<Self>, path: XferPath, job: Arc<Job>, queued: Vec<QueuedWork>) {
        let (this, worker) = (self.clone(), self.worker_for(path));
        // Host copies need no worker, and are spared the hops to its thread and back.
        let copy: host::Copy = match path {
            XferPath::Direct => mapped::copy,
            XferPath::Cma if cma::is_confirmed(&job) => cma::copy,
            _ => return self.workers.tasks.spawn(worker, this.run_on_worker(path, job, queued)),
        };
        host::start(&self.copiers, job, copy, move |job, moved| this.conclude(path, job, moved));
    }

    /// Runs a path as a task, with a timer for the job's deadline beside it.
    async fn run_on_worker(
        self: Arc<Self>,
        path: XferPath,
        job: Arc<Job>,
        queued: Vec<QueuedWork>,
    ) {
        let worker = self.worker_for(path);
        let moving = async {
            await_queued_work(&job, worker, queued).await?;
            match path {
                // `Direct` never gets here. `Cma` does only to confirm the peer's pid, and then
                // starts again below, on the copier threads.
                XferPath::Direct | XferPath::Cma => cma::confirm(&job).await,
                XferPath::Kernel => kernel::run(&job, &self.regions.gpus).await,
                XferPath::Staged => staged::run(&job, &self.stages).await,
                XferPath::Packed => packed::run(&job, &self.packing).await,
                XferPath::Rma => rma::run(&job).await,
            }
        };
        // At the deadline this fails the job, which wakes the caller. It never wins the race, since
        // the path must still wait for its batches under way.
        let timing = async {
            if let Some(left) = job.time_left() {
                worker.sleep(left).await;
                job.check_deadline();
            }
            pending().await
        };
        match race(moving, timing).await {
            Ok(()) if path == XferPath::Cma => self.start_on(path, job, Vec::new()),
            moved => self.conclude(path, job, moved),
        }
    }

    /// Ends `job`, or begins it again on the next best path. Copying a block twice does no harm.
    fn conclude(self: &Arc<Self>, path: XferPath, job: Arc<Job>, moved: Moved) {
        match moved {
            Err(Stop::Declined(why)) if job.is_wanted() => {
                self.start_on(job.fall_back(path, why, &self.settings), job, Vec::new());
            }
            // It has failed already, by its deadline or a cancel.
            Err(Stop::Declined(_)) => job.end(Ok(())),
            Err(Stop::Failed(error)) => job.end(Err(error)),
            Ok(()) => job.end(Ok(())),
        }
    }
}

/// Waits until the GPU has done `queued`, or the job has failed. Nothing wakes a task when a CUDA
/// event is reached, so this polls.
async fn await_queued_work(
    job: &Job,
    worker: &Worker<Shared>,
    queued: Vec<QueuedWork>,
) -> Result<()> {
    const LONGEST_PAUSE: Duration = Duration::from_millis(1);
    let mut pause = Duration::from_micros(10);
    for work in queued {
        while job.is_wanted() && !work.has_ended()? {
            worker.sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
    Ok(())
}
