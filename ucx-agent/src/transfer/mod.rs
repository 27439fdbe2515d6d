//! Posting a request, and carrying it out by the best path.

mod handle;
mod job;
mod paths;
mod plan;
mod request;
mod telemetry;

use std::future::pending;
use std::sync::Arc;

pub use self::handle::{Settled, Transfer, XferStatus};
use self::job::Job;
use self::paths::packed::{self, Packing};
use self::paths::{mapped, rma};
pub use self::request::{XferDlistHandle, XferRequest};
pub use self::telemetry::{XferPath, XferTelemetry};
use crate::descriptor::XferOp;
use crate::error::Result;
use crate::notifications::Notifications;
use crate::peers::Peers;
use crate::regions::LocalRegions;
use crate::sync::race;
use crate::workers::Workers;

/// Makes an agent's requests and carries them out.
pub(crate) struct Transfers {
    workers: Workers,
    regions: Arc<LocalRegions>,
    peers: Arc<Peers>,
    notifications: Arc<Notifications>,
    packing: Arc<Packing>,
}

impl Transfers {
    /// Also starts to serve peers' packed transfers.
    pub fn start(
        workers: Workers,
        regions: Arc<LocalRegions>,
        peers: Arc<Peers>,
        notifications: Arc<Notifications>,
    ) -> Result<Transfers> {
        let packing = Packing::start(&workers, &regions)?;
        Ok(Transfers { workers, regions, peers, notifications, packing })
    }

    pub fn post(&self, request: &XferRequest) -> Result<Transfer> {
        let mut job = Job::new(self, request)?;
        let path = job.telemetry.path;
        let worker =
            if path == XferPath::Packed { &self.workers.native } else { &self.workers.stock };
        let transfer =
            Transfer::new(&request.agent, worker, request.peer.clone(), job.progress.clone());
        if path == XferPath::Direct {
            let copied = mapped::run(&job);
            job.telemetry.post_duration = job.started.elapsed();
            job.end(copied, Ok(()));
            return Ok(transfer);
        }
        let timer = job.timeout.map(|timeout| worker.sleep(timeout));
        let packing = self.packing.clone();
        job.telemetry.post_duration = job.started.elapsed();
        self.workers.tasks.spawn(worker, async move {
            let moving = async {
                if path == XferPath::Packed {
                    packed::run(&job, &packing).await
                } else {
                    rma::run(&job).await
                }
            };
            let timing = async {
                if let Some(timer) = timer {
                    timer.await;
                    job.check_deadline();
                }
                pending().await
            };
            let confirmed = race(moving, timing).await;
            job.check_deadline();
            // Bytes land here only while a request is open, but at the peer until it confirms.
            let settled = if job.op == XferOp::Write { confirmed.clone() } else { Ok(()) };
            job.end(confirmed, settled);
        });
        Ok(transfer)
    }
}
