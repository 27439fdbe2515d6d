//! One posting of a request, whatever its path: its deadline, its cancelling and its end.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tracing::Span;
use tracing::field::{Empty, debug};
use ucx::SharedBytes;

use super::choice::{Settings, choose};
use super::handle::Progress;
use super::ledger::OpenTransfer;
use super::plan::{Batches, Plan, Segment};
use super::{Transfers, XferPath, XferRequest, XferTelemetry};
use crate::descriptor::XferOp;
use crate::error::{Error, ErrorKind, Result};
use crate::fallback::Fallback;
use crate::notifications::{Notifications, check_message};
use crate::peers::{Peer, RemoteRegion};
use crate::regions::LocalRegion;
use crate::sync::{Lock, Watched};

/// A job holds all that the transfer touches, and each task or copy that works on the transfer
/// holds the job. So when the job is dropped, nothing can move its bytes any more. That is when the
/// transfer ends: see `Drop` below, and `Progress` for the states that the caller sees.
pub(super) struct Job {
    pub op: XferOp,
    pub plan: Arc<Plan<Weak<LocalRegion>, Weak<RemoteRegion>>>,
    pub local: Vec<Arc<LocalRegion>>,
    pub remote: Vec<Arc<RemoteRegion>>,
    /// If the peer is in this process and its memory is copied directly: the peer's own entries for the
    /// regions in `remote`. Such memory is not mapped, so only these keep it from being freed.
    remote_in_process: Vec<Arc<LocalRegion>>,
    pub peer: Arc<Peer>,
    pub progress: Arc<Watched<Progress>>,
    notification: Option<Arc<[u8]>>,
    notifications: Arc<Notifications>,
    timeout: Option<Duration>,
    started: Instant,
    telemetry: Lock<XferTelemetry>,
    declined: Lock<Vec<(XferPath, Fallback)>>,
    /// The result of the last path that it took.
    moved: OnceLock<Result<()>>,
    /// Open from the post until the transfer settles. It is never entered, since the work moves between
    /// threads, so events name it as their parent.
    span: Span,
}

/// A region at either end of a job.
#[derive(Clone, Copy)]
pub(super) enum Memory<'a> {
    /// A region of this process.
    Own(&'a Arc<LocalRegion>),
    /// A peer's region, as its metadata describes it.
    Peers(&'a RemoteRegion),
}

impl<'a> Memory<'a> {
    /// Its bytes, if they are in this process's address space.
    pub fn bytes(self) -> Option<&'a SharedBytes> {
        match self {
            Memory::Own(own) => Some(&own.region),
            Memory::Peers(remote) => remote.mapping.as_deref(),
        }
    }

    pub fn is_on_host(&self) -> bool {
        match self {
            Memory::Own(own) => own.is_on_host(),
            Memory::Peers(remote) => remote.is_on_host(),
        }
    }
}

/// Why a path did not move all of a job's bytes. None of them are under way any more.
#[derive(Clone)]
pub(super) enum Stop {
    Failed(Error),
    /// This path cannot serve the job, but another may.
    Declined(Fallback),
}

/// How a path, or one of its batches, ended. `Ok` does not mean that the transfer succeeded: a path
/// also ends with it when it stops early for a cancel or a deadline, which `Progress` records.
pub(super) type Moved = Result<(), Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

impl From<Fallback> for Stop {
    fn from(why: Fallback) -> Stop {
        Stop::Declined(why)
    }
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

fn hold_in_process(peer: &Peer, remote: &[Arc<RemoteRegion>]) -> Result<Vec<Arc<LocalRegion>>> {
    let owner = peer.in_this_process.as_ref().and_then(Weak::upgrade);
    let ids: Option<Vec<u64>> = remote.iter().map(|remote| remote.id).collect();
    let (Some(owner), Some(ids)) = (owner, ids) else { return Ok(Vec::new()) };
    let held = Vec::from_iter(ids.into_iter().map(|id| owner.by_id(id)));
    held.into_iter().collect::<Option<_>>().ok_or_else(|| deregistered(peer.name()))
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
        let name = &transfers.regions.identity.name;
        let local = hold(&plan.local, name, |r| r.is_deregistered.load(Ordering::Acquire))?;
        let remote =
            hold(&plan.remote, peer.name(), |r| r.is_deregistered.load(Ordering::Acquire))?;
        // Another agent's host memory is reached as if it were another process's.
        let is_on_hosts =
            local.iter().all(|it| it.is_on_host()) && remote.iter().all(|it| it.is_on_host());
        let remote_in_process = if is_on_hosts && peer.name() != name {
            Vec::new()
        } else {
            hold_in_process(&peer, &remote)?
        };
        let telemetry = Lock::new(XferTelemetry {
            start_time,
            post_duration: Duration::ZERO,
            total_duration: Duration::ZERO,
            total_bytes: plan.bytes,
            desc_count: plan.blocks,
            merged_count: plan.segments.len(),
            path: XferPath::Rma,
            fallback: None,
        });
        Ok(Job {
            op: request.op,
            plan,
            local,
            remote,
            remote_in_process,
            peer,
            progress: Arc::default(),
            notification: request.notification.clone(),
            notifications: transfers.notifications.clone(),
            timeout: request.timeout,
            started,
            telemetry,
            declined: Lock::default(),
            moved: OnceLock::new(),
            span: Span::none(),
        })
    }

    pub fn is_within_process(&self) -> bool {
        !self.remote_in_process.is_empty()
    }

    /// The job's regions that are this process's, at either end.
    pub fn own_regions(&self) -> impl Iterator<Item = &Arc<LocalRegion>> {
        self.local.iter().chain(&self.remote_in_process)
    }

    /// The remote region of that index in the plan.
    pub fn there(&self, index: usize) -> Memory<'_> {
        self.remote_in_process.get(index).map_or(Memory::Peers(&self.remote[index]), Memory::Own)
    }

    pub fn all_memory(&self) -> impl Iterator<Item = Memory<'_>> {
        self.local
            .iter()
            .map(Memory::Own)
            .chain((0..self.remote.len()).map(|index| self.there(index)))
    }

    /// The destination and the source, given the local end and the remote one.
    pub fn to_and_from<T>(&self, here: T, there: T) -> (T, T) {
        match self.op {
            XferOp::Read => (here, there),
            XferOp::Write => (there, here),
        }
    }

    /// Picks the first path, opens the span and enters the job in the ledger. The post cannot be
    /// refused after this.
    pub fn begin(&mut self, transfers: &Transfers) -> XferPath {
        let (peer, bytes) = (self.peer.status.clone(), self.plan.bytes as u64);
        self.span = tracing::debug_span!(
            "transfer",
            agent = transfers.regions.identity.name,
            peer = peer.name,
            op = ?self.op,
            bytes,
            blocks = self.plan.blocks,
            path = Empty,
        );
        let choice = self.choose_path(&transfers.settings);
        let open = OpenTransfer { peer, bytes, posted: self.started, has_failed: false };
        let entry = transfers.ledger.open(open, choice);
        self.progress.quietly(|progress| progress.entry = Some(entry));
        choice.0
    }

    /// Picks the next best path, after `declined` has turned out not to serve.
    pub fn fall_back(&self, declined: XferPath, why: Fallback, settings: &Settings) -> XferPath {
        self.declined.lock().push((declined, why));
        let choice = self.choose_path(settings);
        self.progress.quietly(|progress| progress.entry.as_mut().map(|it| it.choice = choice));
        choice.0
    }

    /// Picks the path, and notes it in the span and the telemetry.
    fn choose_path(&self, settings: &Settings) -> (XferPath, Option<Fallback>) {
        let (path, fallback) = choose(self, settings, &self.declined.lock());
        self.span.record("path", debug(path));
        if let Some(fallback) = fallback {
            tracing::debug!(parent: &self.span, ?path, ?fallback, "falling back");
        }
        let mut telemetry = self.telemetry.lock();
        (telemetry.path, telemetry.fallback) = (path, fallback);
        (path, fallback)
    }

    pub fn mark_posted(&self) {
        self.telemetry.lock().post_duration = self.started.elapsed();
    }

    /// Starts batches while the window has room and the transfer is wanted, and waits for every one
    /// that it started. If any stopped, this returns why, as [`combine`](Self::combine) ranks them.
    pub async fn run_batches<F: Future<Output = Moved>>(
        &self,
        window: Window,
        mut start: impl FnMut(Vec<Segment>) -> F,
    ) -> Moved {
        let (mut batches, mut under_way, mut outcome) =
            (Batches::default(), FuturesUnordered::new(), Ok(()));
        loop {
            while under_way.len() < window.batches
                && outcome.is_ok()
                && self.is_wanted()
                && let Some(batch) =
                    batches.next(&self.plan.segments, window.segments_each, window.bytes_each)
            {
                under_way.push(start(batch));
            }
            let Some(ended) = under_way.next().await else { return outcome };
            outcome = self.combine(outcome, ended);
        }
    }

    /// Adds one more batch's result to those so far. The first failure wins, and fails the transfer
    /// at once; without one, the first decline does.
    pub fn combine(&self, so_far: Moved, ended: Moved) -> Moved {
        match (so_far, ended) {
            (failed @ Err(Stop::Failed(_)), _) => failed,
            (_, Err(Stop::Failed(error))) => {
                self.fail(error.clone());
                Err(error.into())
            }
            (so_far, ended) => so_far.and(ended),
        }
    }

    /// Whether more batches may start: the transfer has not failed, been cancelled or timed out.
    pub fn is_wanted(&self) -> bool {
        self.check_deadline();
        self.progress.quietly(|progress| progress.is_open())
    }

    /// Ends once the transfer has failed, by a cancel or its deadline too.
    pub async fn until_failed(&self) {
        self.progress.until(|progress| (!progress.is_open()).then_some(())).await
    }

    pub fn fail(&self, error: Error) {
        self.progress.update(|progress| progress.fail(error));
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout.saturating_sub(self.started.elapsed()))
    }

    pub fn check_deadline(&self) {
        if let Some(timeout) = self.timeout.filter(|&timeout| self.started.elapsed() >= timeout) {
            let name = self.peer.name();
            let message =
                format!("the transfer with agent {name:?} did not end within {timeout:?}");
            self.fail(Error::new(ErrorKind::TimedOut, message));
        }
    }

    /// Records the last path's result. The caller gets it when the last holder drops the job.
    pub fn end(self: Arc<Self>, moved: Result<()>) {
        self.check_deadline();
        _ = self.moved.set(moved);
    }

    /// `outcome` is `None` if the transfer failed earlier, which `progress` then tells of.
    fn log_end(&self, outcome: Option<&Result<XferTelemetry>>) {
        if self.span.is_disabled() {
            return;
        }
        let error = match outcome {
            Some(outcome) => outcome.as_ref().err().cloned(),
            None => self.progress.quietly(|progress| progress.error()),
        };
        let elapsed = self.started.elapsed();
        match error {
            Some(error) => tracing::debug!(parent: &self.span, ?elapsed, %error, "transfer failed"),
            None => tracing::debug!(parent: &self.span, ?elapsed, "transfer finished"),
        }
    }
}

impl Drop for Job {
    /// Sends the notification if all went well, lets go of the memory, and gives the result.
    fn drop(&mut self) {
        let abandoned = || Err(Error::new(ErrorKind::Cancelled, "the transfer was abandoned"));
        let (moved, telemetry) =
            (self.moved.take().unwrap_or_else(abandoned), *self.telemetry.lock());
        let is_by_connection = matches!(telemetry.path, XferPath::Packed | XferPath::Rma);
        // A read's bytes stop landing once our own requests end. A write's over a connection can
        // land until the peer confirms them, so if that failed, settling reports the error.
        let settled =
            if is_by_connection && self.op == XferOp::Write { moved.clone() } else { Ok(()) };
        let outcome = self.progress.quietly(Progress::commit).then(|| {
            moved?;
            // A mapping outlives its process, so copying through one does not show a loss.
            if let Some(error) = (!is_by_connection).then(|| self.peer.stock.error()).flatten() {
                return Err(self.peer.explain(error));
            }
            if let Some(message) = &self.notification {
                self.notifications.send(&self.peer, message)?;
            }
            Ok(XferTelemetry { total_duration: self.started.elapsed(), ..telemetry })
        });
        let held = (
            mem::take(&mut self.local),
            mem::take(&mut self.remote),
            mem::take(&mut self.remote_in_process),
        );
        // This can run the destructor of a user's memory. If that panics, waiters must still wake.
        _ = catch_unwind(AssertUnwindSafe(|| drop(held)));
        self.log_end(outcome.as_ref());
        self.progress.update(|progress| progress.end(outcome, settled));
    }
}
