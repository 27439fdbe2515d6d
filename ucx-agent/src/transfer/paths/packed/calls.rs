//! The initiator's requests, and their replies.
//!
//! Replies come on a connection of the target's, which can fail while the initiator's lives on. The
//! target answers in order, so a reply is lost once a later one has come. Then the request is repeated.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::pieces::{Piece, pieces, scatter};
use super::{Packing, REQUEST_ID};
use crate::descriptor::XferOp;
use crate::error::Result;
use crate::sync::{Lock, Watched, race};
use crate::transfer::job::{Job, deregistered};
use crate::transfer::plan::Segment;
use crate::wire::packed::{Reply, Request, SPAN_BYTES, Span};

/// How long a reply may take before an empty request follows. Each further one waits twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(super) struct Calls {
    last_id: AtomicU64,
    open: Lock<HashMap<u64, Arc<Answer>>>,
}

struct Answer {
    /// For a read, where the reply's bytes go.
    destinations: Vec<Piece>,
    /// Whether the target accepted the request.
    is_accepted: Watched<Option<bool>>,
}

impl Calls {
    pub fn on_reply(&self, bytes: &[u8]) -> Result<()> {
        let reply = Reply::decode(bytes)?;
        let Some(answer) = self.open.lock().remove(&reply.call) else { return Ok(()) };
        let applied = reply.data.map(|data| scatter(data, &answer.destinations));
        answer.is_accepted.update(|it| *it = Some(matches!(applied, Some(Ok(())))));
        applied.unwrap_or(Ok(()))
    }
}

/// A request that awaits its reply.
struct Call<'a> {
    calls: &'a Calls,
    id: u64,
    answer: Arc<Answer>,
    sent: ucx::Result<()>,
}

impl<'a> Call<'a> {
    fn start(packing: &'a Packing, job: &Job, batch: &[Segment]) -> Call<'a> {
        let (calls, native_address) = (&packing.calls, &packing.regions.identity.native_address);
        let id = calls.last_id.fetch_add(1, Ordering::Relaxed);
        let span = |segment: &Segment| Span {
            region: job.remote[segment.remote.region].id.expect("the path is packed"),
            offset: segment.remote.offset,
            len: segment.len as u32,
        };
        let mut head = Vec::with_capacity(native_address.len() + (batch.len() + 1) * SPAN_BYTES);
        Request::encode_head(&mut head, id, job.op, native_address, batch.iter().map(span));
        let local =
            batch.iter().map(|segment| (segment.local.region, segment.local.offset, segment.len));
        let local =
            pieces(local, |index| Some(job.local[index].clone())).expect("the plan is in bounds");
        let (sources, destinations) =
            if job.op == XferOp::Write { (local, Vec::new()) } else { (Vec::new(), local) };

        let answer = Arc::new(Answer { destinations, is_accepted: Watched::default() });
        calls.open.lock().insert(id, answer.clone());
        let sent = packing.send(job.peer.for_messages(), REQUEST_ID, head, &sources);
        Call { calls, id, answer, sent }
    }

    async fn is_accepted(&self) -> bool {
        self.answer.is_accepted.until(|it| *it).await
    }

    /// Returns false if it is too late: the reply is being applied, or has been.
    fn withdraw(&self) -> bool {
        let answer = self.calls.open.lock().remove(&self.id);
        answer.is_some()
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// Sends one batch, and gives the future of its reply.
pub(super) fn move_batch<'a>(
    packing: &'a Packing,
    job: &'a Job,
    batch: Vec<Segment>,
) -> impl Future<Output = ucx::Result<()>> + use<'a> {
    let mut call = Call::start(packing, job, &batch);
    async move {
        loop {
            let answered = async {
                call.sent.clone()?;
                call.is_accepted().await;
                Ok(())
            };
            let closed = async { Err(job.peer.for_messages().closed().await) };
            let ended = race(answered, race(closed, a_later_reply(packing, job))).await;
            if !call.withdraw() {
                if !call.is_accepted().await {
                    job.fail(deregistered(job.peer.name()));
                }
                return Ok(());
            }
            ended?;
            if !job.is_wanted() {
                return Ok(());
            }
            call = Call::start(packing, job, &batch);
        }
    }
}

/// After a pause, sends empty requests until the target has answered one.
async fn a_later_reply(packing: &Packing, job: &Job) -> ucx::Result<()> {
    let (worker, mut pause) = (job.peer.for_messages().worker(), FIRST_PAUSE);
    worker.sleep(pause).await;
    loop {
        let probe = Call::start(packing, job, &[]);
        probe.sent.clone()?;
        pause = LONGEST_PAUSE.min(2 * pause);
        let unanswered = async {
            worker.sleep(pause).await;
            false
        };
        if race(probe.is_accepted(), unanswered).await {
            return Ok(());
        }
    }
}
