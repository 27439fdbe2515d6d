//! What the caller holds of a transfer.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use ucx::{Shared, Worker};

use super::ledger::Entry;
use super::{XferRequest, XferTelemetry};
use crate::copiers::{Copiers, Work};
use crate::descriptor::XferOp;
use crate::error::{Error, ErrorKind, Result};
use crate::identity::KeepAlive;
use crate::peers::PeerRef;
use crate::sync::{Deadline, Ticket, Watched};

/// The state that a job shares with its [`Transfer`].
///
/// ```text
/// open ---commit---> committed ---end---> settled, with the job's outcome
///   `-----fail-----> failed ------end---> settled
/// ```
///
/// A cancel, a deadline or an error *fails* an open transfer, and the caller learns of that at
/// once, while batches may still be under way. Dropping the job calls `commit` and `end`. The
/// transfer has then *settled*: its regions are released, and no batch is under way.
#[derive(Default)]
pub(super) struct Progress {
    /// The job is being dropped and may be sending the notification, so it is too late to cancel.
    is_committed: bool,
    outcome: Option<Result<XferTelemetry>>,
    settled: Option<Result<()>>,
    /// Its work on the copier threads, which a blocked caller can help with.
    pub copying: Option<Weak<dyn Work>>,
    /// Updated under the same lock as `outcome`, so whoever sees a result finds it counted.
    pub entry: Option<Entry>,
}

impl Progress {
    pub fn is_open(&self) -> bool {
        !self.is_committed && self.outcome.is_none()
    }

    pub fn error(&self) -> Option<Error> {
        self.outcome.clone()?.err()
    }

    pub fn fail(&mut self, error: Error) {
        if self.is_open() {
            self.set_outcome(Err(error));
        }
    }

    /// Rules out a later cancel or timeout. Returns false if the transfer has failed already.
    pub fn commit(&mut self) -> bool {
        self.is_committed = self.is_open();
        self.is_committed
    }

    pub fn end(&mut self, outcome: Option<Result<XferTelemetry>>, settled: Result<()>) {
        if let Some(outcome) = outcome.filter(|_| self.outcome.is_none()) {
            self.set_outcome(outcome);
        }
        self.settled = Some(settled);
        if let Some(entry) = self.entry.take() {
            entry.close();
        }
    }

    fn set_outcome(&mut self, outcome: Result<XferTelemetry>) {
        if let (Some(entry), Err(error)) = (&self.entry, &outcome) {
            entry.fail(error);
        }
        self.outcome = Some(outcome);
    }
}

/// Whether a transfer has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum XferStatus {
    /// All data has arrived, and any notification is on its way.
    Success,
    /// It is under way.
    InProgress,
}

impl XferStatus {
    /// Whether this is [`Success`](Self::Success).
    pub fn is_success(self) -> bool {
        self == XferStatus::Success
    }
}

/// One wait for something in a transfer's progress.
struct Watch {
    progress: Arc<Watched<Progress>>,
    ticket: Ticket,
    worker: Worker<Shared>,
    copiers: Arc<Copiers>,
    peer: PeerRef,
    op: XferOp,
    bytes: usize,
    agent: KeepAlive,
}

type Check<T> = fn(&mut Progress) -> Option<Result<T>>;

impl Watch {
    fn wait<T>(&self, check: Check<T>, timeout: Duration, verb: &str) -> Result<T> {
        let deadline = Deadline::after(timeout);
        if let Some(work) =
            self.progress.quietly(|it| it.copying.clone().filter(|_| check(it).is_none()))
        {
            self.copiers.help(&work, deadline);
        }
        if let Some(found) = self.progress.quietly(check) {
            return found;
        }
        let left = deadline.left().unwrap_or(Duration::MAX);
        self.worker.block_on_timeout(self.progress.until(check), left).unwrap_or_else(|_| {
            let name = self.peer.name();
            let message =
                format!("the transfer with agent {name:?} has yet to {verb} after {timeout:?}");
            Err(Error::new(ErrorKind::TimedOut, message))
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.progress.withdraw(self.ticket);
    }
}

/// A transfer under way. Await it, [`wait`](Self::wait) for it, or poll its [`status`](Self::status).
///
/// It is cancel-safe: dropping it loses only the result. The transfer goes on, keeps its memory
/// alive and sends its notification.
#[must_use = "a transfer reports its failure only if you ask"]
pub struct Transfer(Watch);

impl Transfer {
    const OUTCOME: Check<XferTelemetry> = |progress| progress.outcome.clone();

    pub(super) fn new(
        request: &XferRequest,
        worker: &Worker<Shared>,
        copiers: &Arc<Copiers>,
        progress: Arc<Watched<Progress>>,
    ) -> Transfer {
        let (peer, agent) = (request.peer.clone(), request.agent.clone());
        let (worker, copiers) = (worker.clone(), copiers.clone());
        let (op, bytes) = (request.op, request.plan.bytes);
        Transfer(Watch { progress, ticket: Ticket::new(), worker, copiers, peer, op, bytes, agent })
    }

    /// Whether the transfer has ended, or its error. It does not wait.
    pub fn status(&self) -> Result<XferStatus> {
        let outcome = self.0.progress.quietly(Self::OUTCOME).transpose()?;
        Ok(outcome.map_or(XferStatus::InProgress, |_| XferStatus::Success))
    }

    /// Blocks until the transfer ends. It helps with a copy of host memory; otherwise it spins
    /// briefly, then sleeps.
    pub fn wait(&self) -> Result<XferTelemetry> {
        self.wait_timeout(Duration::MAX)
    }

    /// As [`wait`](Self::wait), for at most `timeout`. The transfer goes on after that; for a
    /// deadline that stops it, see [`XferRequest::with_timeout`](crate::XferRequest::with_timeout).
    pub fn wait_timeout(&self, timeout: Duration) -> Result<XferTelemetry> {
        self.0.wait(Self::OUTCOME, timeout, "end")
    }

    /// Fails the transfer as [`Cancelled`](ErrorKind::Cancelled), unless it has ended.
    ///
    /// No more blocks are started and no notification is sent. Blocks under way can still land, so
    /// wait for [`settled`](Self::settled) before using their memory for something else.
    pub fn cancel(&self) {
        let message = format!("the transfer with agent {:?} was cancelled", self.0.peer.name());
        self.0.progress.update(|progress| progress.fail(Error::new(ErrorKind::Cancelled, message)));
    }

    /// Ends when no more of this transfer's bytes can land, however the transfer itself ended.
    ///
    /// It is an error only for a write whose connection ended first: then nothing more is sent,
    /// but a peer that is still alive may yet apply what it had received.
    pub fn settled(&self) -> Settled {
        Settled(Watch {
            ticket: Ticket::new(),
            progress: self.0.progress.clone(),
            worker: self.0.worker.clone(),
            copiers: self.0.copiers.clone(),
            peer: self.0.peer.clone(),
            op: self.0.op,
            bytes: self.0.bytes,
            agent: self.0.agent.clone(),
        })
    }
}

impl Future for Transfer {
    type Output = Result<XferTelemetry>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        self.0.progress.poll(self.0.ticket, cx.waker(), Self::OUTCOME)
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Transfer")
            .field("op", &self.0.op)
            .field("peer", &self.0.peer.name())
            .field("bytes", &self.0.bytes)
            .field("status", &self.status())
            .field("is_settled", &self.0.progress.quietly(Settled::SETTLED).is_some())
            .finish()
    }
}

/// The future of [`Transfer::settled`]. Cancel-safe.
#[must_use = "await it or wait for it"]
pub struct Settled(Watch);

impl Settled {
    const SETTLED: Check<()> = |progress| progress.settled.clone();

    /// Blocks until the transfer has settled.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX)
    }

    /// As [`wait`](Self::wait), for at most `timeout`. A zero timeout polls.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.0.wait(Self::SETTLED, timeout, "settle")
    }
}

impl Future for Settled {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        self.0.progress.poll(self.0.ticket, cx.waker(), Self::SETTLED)
    }
}

impl fmt::Debug for Settled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Settled")
            .field("op", &self.0.op)
            .field("peer", &self.0.peer.name())
            .field("bytes", &self.0.bytes)
            .field("result", &self.0.progress.quietly(Self::SETTLED))
            .finish()
    }
}
