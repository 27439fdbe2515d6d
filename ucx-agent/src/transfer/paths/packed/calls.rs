//! The initiator's requests, and their replies.
//!
//! Replies come on a connection of the target's, which can fail while the initiator's lives on. The
//! target answers in order, so a reply is lost once a later one has come. Then the request is repeated.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ucx::{AmMessage, Shared};

use super::pieces::{Piece, scatter};
use super::{Packing, bulk, small};
use crate::error::Result;
use crate::sync::{Lock, Watched, race};
use crate::transfer::job::Job;
use crate::transfer::plan::Segment;
use crate::wire::bulk::{ReplyHead, Verdict};
use crate::wire::packed::{self, Span};

/// How long a reply may take before an empty request follows. Each further one waits twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The two kinds of message. Replies keep their order only within one kind.
#[derive(Clone, Copy)]
pub(super) enum Format {
    Small,
    Bulk,
}

#[derive(Default)]
pub(super) struct Calls {
    last_id: AtomicU64,
    open: Lock<HashMap<u64, Arc<Answer>>>,
}

struct Answer {
    /// For a small read, where the reply's bytes go as soon as it comes.
    destinations: Vec<Piece>,
    reply: Watched<Option<Reply>>,
}

pub(super) struct Reply {
    pub verdict: Verdict,
    /// A bulk reply, whose data is still to be fetched.
    pub data: Option<AmMessage<Shared>>,
}

impl Calls {
    pub fn on_small_reply(&self, bytes: &[u8]) -> Result<()> {
        let reply = packed::Reply::decode(bytes)?;
        let Some(answer) = self.open.lock().remove(&reply.call) else { return Ok(()) };
        let applied = reply.data.map(|data| scatter(data, &answer.destinations));
        let verdict =
            if matches!(applied, Some(Ok(()))) { Verdict::Done } else { Verdict::Refused };
        answer.reply.update(|it| *it = Some(Reply { verdict, data: None }));
        applied.unwrap_or(Ok(()))
    }

    pub fn on_bulk_reply(&self, message: AmMessage<Shared>) -> Result<()> {
        let ReplyHead { call, verdict } = ReplyHead::decode(message.header())?;
        let Some(answer) = self.open.lock().remove(&call) else { return Ok(()) };
        answer.reply.update(|it| *it = Some(Reply { verdict, data: Some(message) }));
        Ok(())
    }
}

/// The remote ends of `batch`, as a request names them.
pub(super) fn spans_of<'a>(
    job: &'a Job,
    batch: &'a [Segment],
) -> impl ExactSizeIterator<Item = Span> + use<'a> {
    batch.iter().map(|segment| Span {
        region: job.remote[segment.remote.region].id.expect("the path is packed"),
        offset: segment.remote.offset,
        len: segment.len as u32,
    })
}

/// A request that awaits its reply.
pub(super) struct Call<'a> {
    packing: &'a Packing,
    id: u64,
    answer: Arc<Answer>,
    sent: ucx::Result<()>,
}

impl<'a> Call<'a> {
    /// Opens a call, and has `send` send its request under the call's number.
    pub fn start(
        packing: &'a Packing,
        destinations: Vec<Piece>,
        send: impl FnOnce(u64) -> ucx::Result<()>,
    ) -> Call<'a> {
        let id = packing.calls.last_id.fetch_add(1, Ordering::Relaxed);
        let answer = Arc::new(Answer { destinations, reply: Watched::default() });
        packing.calls.open.lock().insert(id, answer.clone());
        Call { packing, id, answer, sent: send(id) }
    }

    /// Waits for the reply. `None` if that has been lost.
    pub async fn reply(self, job: &Job, format: Format) -> Result<Option<Reply>> {
        let answered = async {
            self.sent.clone()?;
            self.is_answered().await;
            Ok(())
        };
        let closed = async { Err(job.peer.for_messages().closed().await) };
        let ended =
            race(answered, race(closed, probe_until_answered(self.packing, job, format))).await;
        if !self.withdraw() {
            return Ok(Some(self.answer.reply.until(Option::take).await));
        }
        ended.map(|()| None).map_err(|error| job.peer.explain(error))
    }

    async fn is_answered(&self) -> bool {
        self.answer.reply.until(|reply| reply.is_some().then_some(true)).await
    }

    /// Returns false if it is too late: the reply is being applied, or has been.
    fn withdraw(&self) -> bool {
        let answer = self.packing.calls.open.lock().remove(&self.id);
        answer.is_some()
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// After a pause, sends empty requests until the target has answered one. It answers in order, so
/// an earlier reply that is still missing then has been lost.
async fn probe_until_answered(packing: &Packing, job: &Job, format: Format) -> ucx::Result<()> {
    let (worker, mut pause) = (job.peer.for_messages().worker(), FIRST_PAUSE);
    worker.sleep(pause).await;
    loop {
        let probe = match format {
            Format::Small => small::call(packing, job, &[]),
            Format::Bulk => bulk::call(packing, job, &[], None),
        };
        probe.sent.clone()?;
        pause = LONGEST_PAUSE.min(2 * pause);
        let unanswered = async {
            worker.sleep(pause).await;
            false
        };
        if race(probe.is_answered(), unanswered).await {
            return Ok(());
        }
    }
}
