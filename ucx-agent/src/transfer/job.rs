//! One posting of a request, whatever its path: its deadline, its cancelling and its end.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::handle::Progress;
use super::plan::{Batches, Plan, Segment};
use super::{Transfers, XferPath, XferRequest, XferTelemetry};
use crate::descriptor::{MemType, XferOp};
use crate::error::{Error, ErrorKind, Result};
use crate::notifications::{Notifications, check_message};
use crate::peers::{Peer, RemoteRegion};
use crate::regions::LocalRegion;
use crate::sync::Watched;

/// One posting of a request. It holds all that the transfer touches.
pub(super) struct Job {
    pub op: XferOp,
    pub plan: Arc<Plan<Weak<LocalRegion>, Weak<RemoteRegion>>>,
    pub local: Vec<Arc<LocalRegion>>,
    pub remote: Vec<Arc<RemoteRegion>>,
    pub peer: Arc<Peer>,
    notification: Option<Arc<[u8]>>,
    pub timeout: Option<Duration>,
    pub started: Instant,
    pub telemetry: XferTelemetry,
    pub progress: Arc<Watched<Progress>>,
    notifications: Arc<Notifications>,
}

/// How much a path has under way for one transfer, and so how much can land after a cancel.
pub(super) struct Window {
    pub batches: usize,
    pub segments_each: usize,
    pub bytes_each: usize,
}

/// The regions of a plan, if agent `owner` still has them all.
fn hold<R>(regions: &[Weak<R>], owner: &str, is_gone: fn(&R) -> bool) -> Result<Vec<Arc<R>>> {
    let held = regions.iter().map(|region| region.upgrade().filter(|region| !is_gone(region)));
    held.collect::<Option<_>>().ok_or_else(|| deregistered(owner))
}

pub(super) fn deregistered(owner: &str) -> Error {
    let message =
        format!("agent {owner:?} has deregistered a region of this request: prepare it again");
    Error::new(ErrorKind::Deregistered, message)
}

impl Job {
    pub fn new(transfers: &Transfers, request: &XferRequest) -> Result<Job> {
        let (started, start_time) = (Instant::now(), SystemTime::now());
        transfers.check_own(&request.agent)?;
        request.notification.as_deref().map_or(Ok(()), check_message)?;
        let (peer, plan) = (request.peer.get(&transfers.peers)?, request.plan.clone());
        let local = hold(&plan.local, &transfers.regions.identity.name, |r| {
            r.is_deregistered.load(Ordering::Acquire)
        })?;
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
            notifications: transfers.notifications.clone(),
        })
    }

    /// Starts batches while the window has room and the transfer is wanted, and waits for every
    /// one that it started. Returns the first error, which has failed the transfer by then.
    pub async fn pump<F: Future<Output = ucx::Result<()>>>(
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

    pub fn is_wanted(&self) -> bool {
        self.check_deadline();
        self.progress.quietly(|progress| progress.is_open())
    }

    pub fn fail(&self, error: Error) {
        self.progress.update(|progress| progress.fail(error));
    }

    pub fn check_deadline(&self) {
        if let Some(timeout) = self.timeout.filter(|&timeout| self.started.elapsed() >= timeout) {
            let name = self.peer.name();
            let message =
                format!("the transfer with agent {name:?} did not end within {timeout:?}");
            self.fail(Error::new(ErrorKind::TimedOut, message));
        }
    }

    /// Sends the notification if all went well, lets go of the memory, and gives the result.
    pub fn end(self, moved: Result<()>, settled: Result<()>) {
        let outcome = self.progress.quietly(Progress::commit).then(|| {
            moved?;
            if let Some(message) = &self.notification {
                self.notifications.send(&self.peer, message)?;
            }
            Ok(XferTelemetry { total_duration: self.started.elapsed(), ..self.telemetry })
        });
        drop((self.local, self.remote));
        self.progress.update(|progress| progress.end(outcome, settled));
    }
}
