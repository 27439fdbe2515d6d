//! Packing where either end is GPU memory. A message is a whole stage, which one launch of the kernel
//! gathers or scatters while other stages are on the wire.

use std::sync::Arc;

use futures_channel::mpsc::UnboundedReceiver;
use futures_util::StreamExt;
use ucx::{AmEnvelope, AmMessage, Endpoint, Protocol, Shared, Slice};

use super::calls::{Call, Format, spans_of};
use super::pieces::{self, Piece, total_bytes};
use super::{BULK_REPLY_ID, BULK_REQUEST_ID, Packing, started};
use crate::descriptor::XferOp;
use crate::error::{Error, ErrorKind, Result};
use crate::fallback::Fallback;
use crate::sync::race;
use crate::transfer::job::{Job, Memory, Moved, Stop, deregistered};
use crate::transfer::paths::gpu_side::reach;
use crate::transfer::paths::stage::{Stage, StagePermit, Stages, WINDOW};
use crate::transfer::plan::Segment;
use crate::wire::bulk::{MAX_DATA_BYTES, ReplyHead, RequestHead, Verdict};
use crate::wire::packed::{SPAN_BYTES, Span};

/// Copies `pieces` into `stage` if `is_gather`, and else out of it: by the kernel or by a copier
/// thread.
async fn gather_or_scatter(
    stages: &Stages,
    mut stage: Stage,
    is_gather: bool,
    pieces: Vec<Piece>,
) -> Result<Stage, Stop> {
    if pieces.iter().all(|piece| piece.local.is_on_host()) {
        let copy = move || {
            let data = &mut stage[..total_bytes(&pieces)];
            let copied = if is_gather {
                Ok(pieces::gather(&pieces, data)?)
            } else {
                pieces::scatter(data, &pieces)
            };
            copied.map(|()| stage)
        };
        return Ok(stages.copiers.run(copy).await??);
    }
    let mut spans = Vec::new();
    for Piece { local, .. } in &pieces {
        let gpu = local.gpu.ok_or(Fallback::NoCuda)?;
        spans.push((gpu, reach(&stages.regions.gpus, gpu, Memory::Own(local)).await?));
    }
    let mut blocks = Vec::new();
    for (piece, (gpu, span)) in pieces.iter().zip(&spans) {
        blocks.extend(piece.blocks.iter().map(|&(offset, len)| (*gpu, span, offset, len)));
    }
    Ok(stage.gather_or_scatter(stages, is_gather, blocks).await?)
}

/// Sends the first `len` bytes of `stage`. A failure shows as the end of the endpoint.
fn send_stage(
    endpoint: &Endpoint<Shared>,
    id: u16,
    head: &[u8],
    stage: Stage,
    len: usize,
) -> ucx::Result<()> {
    // Beyond what one eager message holds, UCX would reassemble the data in a buffer of its own.
    const MAX_EAGER_BYTES: usize = 4096;
    let protocol = if len > MAX_EAGER_BYTES { Protocol::Rendezvous } else { Protocol::Eager };
    let envelope = AmEnvelope::new(id).header(head).protocol(protocol);
    started(endpoint.am_send(envelope, Slice::new(stage, ..len)?))
}

/// Starts a request for `batch`. For a write, `stage` holds the batch's bytes.
pub(super) fn call<'a>(
    packing: &'a Packing,
    job: &Job,
    batch: &[Segment],
    stage: Option<Stage>,
) -> Call<'a> {
    Call::start(packing, Vec::new(), |call| {
        let reply_to = &packing.regions.identity.native_address;
        let head = RequestHead { call, op: job.op, spans: batch.len() as u32, reply_to }.encode();
        let spans = Vec::from_iter(spans_of(job, batch).flat_map(|span| span.encode()));
        let endpoint = job.peer.for_messages();
        let Some(mut stage) = stage else {
            let envelope = AmEnvelope::new(BULK_REQUEST_ID).header(&head).protocol(Protocol::Eager);
            return started(endpoint.am_send(envelope, spans));
        };
        let data: usize = batch.iter().map(|segment| segment.len).sum();
        stage[data..][..spans.len()].copy_from_slice(&spans);
        send_stage(endpoint, BULK_REQUEST_ID, &head, stage, data + spans.len())
    })
}

/// The initiator's side of one batch.
pub(super) async fn move_batch(packing: &Packing, job: &Job, batch: Vec<Segment>) -> Moved {
    let (stages, _permit) = (&packing.stages, StagePermit::of(&job.peer).await);
    while job.is_wanted() {
        let local = pieces::local(job, &batch);
        let (stage, destinations) = match job.op {
            XferOp::Write => (
                Some(gather_or_scatter(stages, stages.take().await, true, local).await?),
                Vec::new(),
            ),
            XferOp::Read => (None, local),
        };
        let Some(reply) = call(packing, job, &batch, stage).reply(job, Format::Bulk).await? else {
            continue;
        };
        match (reply.verdict, reply.data) {
            (Verdict::Refused, _) => job.fail(deregistered(job.peer.name())),
            (Verdict::Unable, _) => return Err(Fallback::NoKernel.into()),
            (Verdict::Done, Some(data)) if job.op == XferOp::Read => {
                if data.len() != total_bytes(&destinations) {
                    return Err(pieces::wrong_size().into());
                }
                // The data comes on the target's connection too, and can be lost as a reply can.
                let Ok(stage) = receive(data, stages, job.peer.for_messages()).await else {
                    continue;
                };
                gather_or_scatter(stages, stage, false, destinations).await?;
            }
            (Verdict::Done, _) => {}
        }
        break;
    }
    Ok(())
}

/// Fetches a message's data into a stage, unless its `sender` is lost first.
async fn receive(
    message: AmMessage<Shared>,
    stages: &Arc<Stages>,
    sender: &Endpoint<Shared>,
) -> Result<Stage> {
    let stage = stages.take().await;
    let received = async { Ok(message.recv(stage).await.map_err(ucx::Error::from)?) };
    race(received, async { Err(sender.closed().await.into()) }).await
}

/// The target's side, for one initiator. It works on several requests at once, but answers in order,
/// by which the initiator tells a lost reply from a late one.
pub(super) async fn serve(
    packing: &Packing,
    initiator: &Endpoint<Shared>,
    requests: UnboundedReceiver<AmMessage<Shared>>,
) {
    let mut answers =
        requests.map(|request| carry_out(packing, initiator, request)).buffered(WINDOW.batches);
    while let Some(answer) = answers.next().await {
        let sent = answer.and_then(|(head, data)| {
            let head = head.encode();
            Ok(match data {
                Some((stage, len)) => send_stage(initiator, BULK_REPLY_ID, &head, stage, len),
                None => started(
                    initiator
                        .am_send(AmEnvelope::new(BULK_REPLY_ID).header(&head), Vec::<u8>::new()),
                ),
            }?)
        });
        if let Err(error) = sent {
            packing.workers.events.report(error.within("serving a peer's transfer"));
        }
    }
}

/// Gives the reply's head, and for a read the stage and the length of its data.
async fn carry_out(
    packing: &Packing,
    initiator: &Endpoint<Shared>,
    request: AmMessage<Shared>,
) -> Result<(ReplyHead, Option<(Stage, usize)>)> {
    let RequestHead { call, op, spans, .. } = RequestHead::decode(request.header())?;
    let answer = |verdict| Ok((ReplyHead { call, verdict }, None));
    if spans == 0 {
        return answer(Verdict::Done);
    }
    let (len, too_short) =
        (request.len(), || Error::new(ErrorKind::InvalidData, "a bulk request lacks its spans"));
    let data_len = len.checked_sub(spans as usize * SPAN_BYTES).ok_or_else(too_short)?;
    let stage = receive(request, &packing.stages, initiator).await?;
    let spans = stage[data_len..len].as_chunks().0.iter().map(Span::decode);
    let Some(found) = pieces::requested(&packing.regions, op, spans, MAX_DATA_BYTES) else {
        return answer(Verdict::Refused);
    };
    let total = total_bytes(&found);
    if data_len != if op == XferOp::Write { total } else { 0 } {
        return Err(pieces::wrong_size());
    }
    match gather_or_scatter(&packing.stages, stage, op == XferOp::Read, found).await {
        Ok(stage) if op == XferOp::Read => {
            Ok((ReplyHead { call, verdict: Verdict::Done }, Some((stage, total))))
        }
        Ok(_) => answer(Verdict::Done),
        Err(_) => answer(Verdict::Unable),
    }
}
