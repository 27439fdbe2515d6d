//! The life of a transfer's handle.
//!
//! ```text
//! not posted ──post──▶ active ──▶ done or failed ──post──▶ active …
//!                        │ release
//!                        ▼
//!                    cancelled ──▶ settled: no more bytes can land, so the handle may go
//! ```

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use ucx_agent::XferRequest;

use crate::backend::Backend;
use crate::error::{Result, Status};
use crate::posix;
use crate::sync::{OwningProcess, lock};

/// How long the first [`Request::release`] waits for the blocks that are under way.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a drop waits for them before it gives up on the peer.
const DROP_TIMEOUT: Duration = Duration::from_secs(10);

/// How a transfer stands, unless it has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// All data has arrived.
    Done,
    /// It is under way.
    InProgress,
}

/// The figures of a finished transfer, as NIXL defines them. Times are in microseconds, rounded up.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Telemetry {
    /// When it was posted, on the monotonic clock.
    pub start_time: u64,
    /// How long the post took.
    pub post_duration: u64,
    /// The time from the start of the post to the end of the transfer.
    pub xfer_duration: u64,
    /// The bytes moved.
    pub total_bytes: u64,
    /// The number of block pairs, after any merging.
    pub desc_count: u64,
}

pub(crate) enum Work {
    Ucx { agent: ucx_agent::Agent, peer: String, request: XferRequest, counts_merged: bool },
    Posix(posix::Plan),
}

enum Transfer {
    Ucx(ucx_agent::Transfer),
    Posix(Arc<posix::Transfer>),
}

struct Post {
    transfer: Transfer,
    start_time: Duration,
    post_duration: Duration,
}

/// What an agent's requests share.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    pub has_telemetry: bool,
    /// The rate of the last transfer that was seen to end, or 0.
    pub bytes_per_second: AtomicU64,
    pub process: OwningProcess,
}

/// A transfer that can be posted again whenever it has ended.
///
/// Dropping it cancels a transfer under way, and blocks until no more bytes can land. With a peer
/// that does not answer, that takes 20 s and drops the peer.
pub struct Request {
    work: Work,
    meter: Arc<Meter>,
    posts: Mutex<PostState>,
}

struct PostState {
    notification: Option<Vec<u8>>,
    /// It is shared so that no lock is held while a release waits.
    last_post: Option<Arc<Post>>,
    has_waited_to_release: bool,
}

impl Request {
    pub(crate) fn new(
        work: Work,
        notification: Option<Vec<u8>>,
        meter: Arc<Meter>,
    ) -> Result<Request> {
        work.check_notification(notification.as_deref())?;
        let posts = PostState { notification, last_post: None, has_waited_to_release: false };
        Ok(Request { work, meter, posts: Mutex::new(posts) })
    }

    /// The backend that carries it.
    pub fn backend(&self) -> Backend {
        match self.work {
            Work::Ucx { .. } => Backend::Ucx,
            Work::Posix(_) => Backend::Posix,
        }
    }

    /// Starts a transfer. `Some` replaces the notification, for later posts too, or takes it away.
    pub fn post(&self, notification: Option<Option<&[u8]>>) -> Result<State> {
        let mut posts = lock(&self.posts);
        if posts.last_post.as_ref().is_some_and(|post| !post.transfer.settles(Duration::ZERO)) {
            return Err(
                Status::RepostActive.because("the request's last transfer is still under way")
            );
        }
        if let Some(notification) = notification {
            self.work.check_notification(notification)?;
            posts.notification = notification.map(<[u8]>::to_vec);
        }
        let start_time = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        let start = Instant::now();
        let transfer = self.work.post(posts.notification.as_deref())?;
        posts.last_post =
            Some(Arc::new(Post { transfer, start_time, post_duration: start.elapsed() }));
        posts.has_waited_to_release = false;
        drop(posts);
        self.state()
    }

    /// How the last transfer stands. It does not wait.
    pub fn state(&self) -> Result<State> {
        Ok(if self.figures()?.is_some() { State::Done } else { State::InProgress })
    }

    /// The figures of the last transfer, or `None` while it is under way.
    pub fn telemetry(&self) -> Result<Option<Telemetry>> {
        if !self.meter.has_telemetry {
            return Err(Status::NoTelemetry.because(
                "telemetry is off: turn on capture_telemetry, and do not set NIXL_TELEMETRY_ENABLE=n",
            ));
        }
        self.figures()
    }

    /// The time that a transfer takes at the rate of the agent's last one, or at 1 GB/s before that.
    pub fn estimate(&self) -> Result<Duration> {
        if self.backend() == Backend::Posix {
            return Err(Status::NotSupported.because("the POSIX backend estimates nothing"));
        }
        let rate =
            Some(self.meter.bytes_per_second.load(Ordering::Relaxed)).filter(|&rate| rate > 0);
        let micros = self.work.total_bytes() as f64 * 1e6 / rate.unwrap_or(1_000_000_000) as f64;
        Ok(Duration::from_micros(micros as u64 + 1))
    }

    /// Cancels a transfer under way. If this succeeds, its local memory may be reused. If blocks may
    /// still land, it fails, and can be called again. A peer whose connection has ended may yet apply
    /// what it had received of a write.
    pub fn release(&self) -> Result<()> {
        let mut posts = lock(&self.posts);
        let Some(post) = posts.last_post.clone() else { return Ok(()) };
        // vLLM tries again at each step of its engine, which must not wait each time.
        let has_waited = std::mem::replace(&mut posts.has_waited_to_release, true);
        drop(posts);
        post.transfer.cancel();
        if post.transfer.settles(if has_waited { Duration::ZERO } else { RELEASE_TIMEOUT }) {
            return Ok(());
        }
        Err(Status::RepostActive.because(
            "the transfer is cancelled, but blocks may still land: keep its memory and release it again",
        ))
    }

    fn figures(&self) -> Result<Option<Telemetry>> {
        let Some(post) = lock(&self.posts).last_post.clone() else {
            return Err(Status::NotPosted.because("the request has not been posted"));
        };
        let (duration, count) = match (&post.transfer, &self.work) {
            (Transfer::Ucx(transfer), Work::Ucx { counts_merged, .. }) => {
                if !transfer.status()?.is_success() {
                    return Ok(None);
                }
                let done = transfer.wait()?;
                self.meter
                    .bytes_per_second
                    .store(done.transfer_rate_bps() as u64, Ordering::Relaxed);
                (
                    done.total_duration(),
                    if *counts_merged { done.merged_count() } else { done.desc_count() },
                )
            }
            (Transfer::Posix(transfer), Work::Posix(plan)) => match transfer.wait(Duration::ZERO) {
                Some(outcome) => (outcome?, plan.count()),
                None => return Ok(None),
            },
            _ => unreachable!("a request's transfers are its own backend's"),
        };
        let micros = |time: Duration| time.as_nanos().div_ceil(1000) as u64;
        Ok(Some(Telemetry {
            start_time: micros(post.start_time),
            post_duration: micros(post.post_duration),
            xfer_duration: micros(duration.max(post.post_duration)),
            total_bytes: self.work.total_bytes() as u64,
            desc_count: count as u64,
        }))
    }
}

/// A destructor cannot tell its caller to keep the memory, so it must wait.
impl Drop for Request {
    fn drop(&mut self) {
        if !self.meter.process.is_this_process() {
            return;
        }
        let Some(post) = lock(&self.posts).last_post.take() else { return };
        post.transfer.cancel();
        if let Work::Ucx { agent, peer, .. } = &self.work
            && !post.transfer.settles(DROP_TIMEOUT)
        {
            tracing::error!(
                "dropping agent {peer:?}, which does not answer, to end a released transfer"
            );
            // This aborts the connection after the agent's timeout.
            let _ = agent.invalidate_remote_md(peer);
        }
        post.transfer.settles(Duration::MAX);
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Request").field("state", &self.state()).finish_non_exhaustive()
    }
}

impl Work {
    fn check_notification(&self, notification: Option<&[u8]>) -> Result<()> {
        if notification.is_some() && matches!(self, Work::Posix(_)) {
            return Err(Status::Backend.because("the POSIX backend has no notifications"));
        }
        Ok(())
    }

    fn total_bytes(&self) -> usize {
        match self {
            Work::Ucx { request, .. } => request.total_bytes(),
            Work::Posix(plan) => plan.total_bytes(),
        }
    }

    fn post(&self, notification: Option<&[u8]>) -> Result<Transfer> {
        Ok(match (self, notification) {
            (Work::Ucx { agent, request, .. }, Some(message)) => {
                Transfer::Ucx(agent.post_xfer_req(&request.clone().with_notification(message))?)
            }
            (Work::Ucx { agent, request, .. }, None) => {
                Transfer::Ucx(agent.post_xfer_req(request)?)
            }
            (Work::Posix(plan), _) => Transfer::Posix(plan.post()?),
        })
    }
}

impl Transfer {
    fn cancel(&self) {
        match self {
            Transfer::Ucx(transfer) => transfer.cancel(),
            Transfer::Posix(transfer) => transfer.cancel(),
        }
    }

    /// Whether this side stops touching the memory within `timeout`.
    fn settles(&self, timeout: Duration) -> bool {
        match self {
            Transfer::Ucx(transfer) => {
                let mut settled = transfer.settled();
                // An error is either this wait's timeout, or that of a write whose connection ended,
                // which may have timed out too. That write reads no more of our memory.
                settled.wait_timeout(timeout).is_ok()
                    || Pin::new(&mut settled)
                        .poll(&mut Context::from_waker(Waker::noop()))
                        .is_ready()
            }
            Transfer::Posix(transfer) => transfer.wait(timeout).is_some(),
        }
    }
}
