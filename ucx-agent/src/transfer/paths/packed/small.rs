//! Packing between host memory. A message is small enough to stay in the cache, and the worker's own
//! thread gathers and scatters it.

use std::sync::Arc;

use ucx::{AmEnvelope, Endpoint, Protocol, Shared, Slice};

use super::calls::{Call, Format, spans_of};
use super::pieces::{self, Piece, total_bytes};
use super::{Packing, REPLY_ID, REQUEST_ID, started};
use crate::descriptor::XferOp;
use crate::error::Result;
use crate::sync::Lock;
use crate::transfer::job::{Job, Moved, Window, deregistered};
use crate::transfer::plan::Segment;
use crate::wire::bulk::Verdict;
use crate::wire::packed::{MAX_DATA_BYTES, MAX_SPANS, Reply, Request, SPAN_BYTES};

pub(super) const WINDOW: Window =
    Window { batches: 8, segments_each: MAX_SPANS, bytes_each: MAX_DATA_BYTES };
const SPARE_BUFFERS: usize = 2 * WINDOW.batches;

/// Buffers to gather into. One that is shared is still being sent.
#[derive(Default)]
pub(super) struct Buffers(Lock<Vec<Arc<Vec<u8>>>>);

impl Buffers {
    /// Sends `head` and then the bytes of `from`. A failure shows as the end of the endpoint.
    fn send(
        &self,
        endpoint: &Endpoint<Shared>,
        id: u16,
        head: Vec<u8>,
        from: &[Piece],
    ) -> ucx::Result<()> {
        let envelope = AmEnvelope::new(id).protocol(Protocol::Eager);
        if from.is_empty() {
            return started(endpoint.am_send(envelope, head));
        }
        let mut buffer = {
            let mut buffers = self.0.lock();
            let free = buffers.iter_mut().rposition(|buffer| Arc::get_mut(buffer).is_some());
            free.map(|index| buffers.remove(index)).unwrap_or_default()
        };
        let (bytes, end) = (Arc::make_mut(&mut buffer), head.len() + total_bytes(from));
        bytes.resize(bytes.len().max(end), 0);
        bytes[..head.len()].copy_from_slice(&head);
        pieces::gather(from, &mut bytes[head.len()..end])?;
        let sent = started(endpoint.am_send(envelope, Slice::new(buffer.clone(), ..end)?));
        let mut buffers = self.0.lock();
        if buffers.len() < SPARE_BUFFERS {
            buffers.push(buffer);
        }
        sent
    }
}

/// Starts a request for `batch`.
pub(super) fn call<'a>(packing: &'a Packing, job: &Job, batch: &[Segment]) -> Call<'a> {
    let (destinations, sources) = job.to_and_from(pieces::local(job, batch), Vec::new());
    Call::start(packing, destinations, |id| {
        let reply_to = &packing.regions.identity.native_address;
        let mut head = Vec::with_capacity(reply_to.len() + (batch.len() + 1) * SPAN_BYTES);
        Request::encode_head(&mut head, id, job.op, reply_to, spans_of(job, batch));
        packing.buffers.send(job.peer.for_messages(), REQUEST_ID, head, &sources)
    })
}

/// The initiator's side of one batch.
pub(super) async fn move_batch(packing: &Packing, job: &Job, batch: Vec<Segment>) -> Moved {
    while job.is_wanted() {
        if let Some(reply) = call(packing, job, &batch).reply(job, Format::Small).await? {
            if reply.verdict != Verdict::Done {
                job.fail(deregistered(job.peer.name()));
            }
            break;
        }
    }
    Ok(())
}

/// The target's side.
pub(super) fn serve(packing: &Arc<Packing>, bytes: &[u8]) -> Result<()> {
    let request = Request::decode(bytes)?;
    let endpoint = packing.initiator(request.reply_to)?.endpoint;
    let found = pieces::requested(&packing.regions, request.op, request.spans(), MAX_DATA_BYTES);
    let found = found.filter(|found| found.iter().all(|piece| piece.local.is_on_host()));
    let mut head = Vec::new();
    Reply::encode_head(&mut head, request.call, found.is_some());
    let mut found = found.unwrap_or_default();
    if request.op == XferOp::Write && !found.is_empty() {
        pieces::scatter(request.data, &std::mem::take(&mut found))?;
    }
    Ok(packing.buffers.send(&endpoint, REPLY_ID, head, &found)?)
}
