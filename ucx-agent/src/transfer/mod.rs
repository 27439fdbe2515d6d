//! Posting a request, and carrying it out by the best path.

mod direct;
mod handle;
pub(crate) mod packed;
mod rma;
mod telemetry;

use std::collections::VecDeque;
use std::future::pending;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

pub use handle::{Settled, Transfer, XferStatus};
pub use telemetry::{XferPath, XferTelemetry};

use self::handle::Progress;
use crate::agent::{Agent, WeakAgent};
use crate::descriptor::MemType;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::LocalRegion;
use crate::notification::check_message;
use crate::peer::{Peer, RemoteRegion};
use crate::plan::{Batches, Plan, Segment};
use crate::request::{XferOp, XferRequest};
use crate::sync::{Watched, race};

/// One posting of a request. It holds all that the transfer touches.
struct Job {
    op: XferOp,
    plan: Arc<Plan<Weak<LocalRegion>, Weak<RemoteRegion>>>,
    local: Vec<Arc<LocalRegion>>,
    remote: Vec<Arc<RemoteRegion>>,
    peer: Arc<Peer>,
    notification: Option<Arc<[u8]>>,
    timeout: Option<Duration>,
    started: Instant,
    telemetry: XferTelemetry,
    progress: Arc<Watched<Progress>>,
    agent: WeakAgent,
}

/// How much a path has under way for one transfer, and so how much can land after a cancel.
struct Window {
    batches: usize,
    segments_each: usize,
    bytes_each: usize,
}

impl Agent {
    /// Starts a transfer. It goes on by itself, also if the [`Transfer`] is dropped.
    ///
    /// On the [direct path](XferPath::Direct) this call does the copying, and returns a transfer
    /// that has ended.
    pub fn post_xfer_req(&self, request: &XferRequest) -> Result<Transfer> {
        let mut job = Job::new(self, request)?;
        let path = job.telemetry.path;
        let worker = if path == XferPath::Packed { &self.0.native } else { &self.0.stock };
        let transfer = Transfer::new(self, worker, request.peer.clone(), job.progress.clone());
        if path == XferPath::Direct {
            let copied = direct::run(&job);
            job.telemetry.post_duration = job.started.elapsed();
            job.end(copied, Ok(()));
            return Ok(transfer);
        }
        let timer = job.timeout.map(|timeout| worker.sleep(timeout));
        let packing = self.0.packing.clone();
        job.telemetry.post_duration = job.started.elapsed();
        self.0.tasks.spawn(worker, async move {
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

/// The regions of a plan, if agent `owner` still has them all.
fn hold<R>(regions: &[Weak<R>], owner: &str, is_gone: fn(&R) -> bool) -> Result<Vec<Arc<R>>> {
    let held = regions.iter().map(|region| region.upgrade().filter(|region| !is_gone(region)));
    held.collect::<Option<_>>().ok_or_else(|| deregistered(owner))
}

fn deregistered(owner: &str) -> Error {
    let message =
        format!("agent {owner:?} has deregistered a region of this request: prepare it again");
    Error::new(ErrorKind::Deregistered, message)
}

impl Job {
    fn new(agent: &Agent, request: &XferRequest) -> Result<Job> {
        let (started, start_time) = (Instant::now(), SystemTime::now());
        agent.check_own(&request.agent)?;
        request.notification.as_deref().map_or(Ok(()), check_message)?;
        let (peer, plan) = (request.peer.get(agent)?, request.plan.clone());
        let local = hold(&plan.local, agent.name(), |r| r.is_deregistered.load(Ordering::Acquire))?;
        let remote =
            hold(&plan.remote, peer.name(), |r| r.is_deregistered.load(Ordering::Acquire))?;

        local.iter().try_for_each(|local| local.region.prepare())?;

        let is_host_here = local.iter().all(|local| local.extent.mem_type == MemType::Dram);
        let is_packable = |remote: &Arc<RemoteRegion>| {
            remote.id.is_some() && remote.region.descriptor().memory_type() == ucx::MemoryType::Host
        };
        let path = if is_host_here && remote.iter().all(|remote| remote.mapping.is_some()) {
            XferPath::Direct
        } else if is_host_here && peer.lacks_rma && remote.iter().all(is_packable) {
            XferPath::Packed
        } else {
            XferPath::Rma
        };
        let telemetry = XferTelemetry {
            start_time,
            post_duration: Duration::ZERO,
            total_duration: Duration::ZERO,
            total_bytes: plan.bytes,
            desc_count: plan.blocks,
            merged_count: plan.segments.len(),
            path,
        };
        Ok(Job {
            op: request.op,
            plan,
            local,
            remote,
            peer,
            notification: request.notification.clone(),
            timeout: request.timeout,
            started,
            telemetry,
            progress: Arc::default(),
            agent: agent.downgrade(),
        })
    }

    /// Starts batches while the window has room and the transfer is wanted, and waits for every
    /// one that it started. Returns the first error, which has failed the transfer by then.
    async fn pump<F: Future<Output = ucx::Result<()>>>(
        &self,
        window: Window,
        mut start: impl FnMut(Vec<Segment>) -> F,
    ) -> Result<()> {
        let mut batches = Batches::new(&self.plan.segments);
        let (mut under_way, mut outcome) = (VecDeque::new(), Ok(()));
        loop {
            while under_way.len() < window.batches
                && self.is_wanted()
                && let Some(batch) = batches.next(window.segments_each, window.bytes_each)
            {
                under_way.push_back(start(batch));
            }
            let Some(oldest) = under_way.pop_front() else { return outcome };
            if let Err(error) = oldest.await {
                let error = self.peer.explain(error);
                self.fail(error.clone());
                outcome = outcome.and(Err(error));
            }
        }
    }

    fn is_wanted(&self) -> bool {
        self.check_deadline();
        self.progress.quietly(|progress| progress.is_open())
    }

    fn fail(&self, error: Error) {
        self.progress.update(|progress| progress.fail(error));
    }

    fn check_deadline(&self) {
        if let Some(timeout) = self.timeout.filter(|&timeout| self.started.elapsed() >= timeout) {
            let name = self.peer.name();
            let message =
                format!("the transfer with agent {name:?} did not end within {timeout:?}");
            self.fail(Error::new(ErrorKind::TimedOut, message));
        }
    }

    /// Sends the notification if all went well, lets go of the memory, and gives the result.
    fn end(self, moved: Result<()>, settled: Result<()>) {
        let outcome = self.progress.quietly(Progress::commit).then(|| {
            moved?;
            if let (Some(message), Some(agent)) = (&self.notification, self.agent.upgrade()) {
                agent.notify(&self.peer, message)?;
            }
            Ok(XferTelemetry { total_duration: self.started.elapsed(), ..self.telemetry })
        });
        drop((self.local, self.remote));
        self.progress.update(|progress| progress.end(outcome, settled));
    }
}
