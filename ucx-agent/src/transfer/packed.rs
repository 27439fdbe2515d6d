//! The path between our agents where UCX would emulate RMA, at a system call or more for each
//! block: blocks travel in large active messages, which the target checks, applies and answers.
//!
//! The target need not have loaded the initiator, so each request has the address to answer to.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ucx::{Address, AmEnvelope, Endpoint, Protocol, Region, Shared, Slice};

use super::{Job, Window, deregistered};
use crate::agent::Agent;
use crate::descriptor::MemType;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::LocalRegion;
use crate::plan::Segment;
use crate::ranges::fits;
use crate::request::XferOp;
use crate::sync::{Lock, Watched, race};
use crate::wire::packed::{Reply, Request, SPAN_BYTES, Span};

const REQUEST_ID: u16 = 1;
const REPLY_ID: u16 = 2;

/// A batch is large enough to make a system call cheap, and small enough to stay in the cache.
const WINDOW: Window = Window { batches: 8, segments_each: 1024, bytes_each: 256 << 10 };
/// A TCP segment that holds a whole request, which then needs no reassembly.
pub(crate) const SEGMENT_BYTES: usize =
    WINDOW.bytes_each + WINDOW.segments_each * SPAN_BYTES + (4 << 10);
const SPARE_BUFFERS: usize = 2 * WINDOW.batches;

/// An agent's state for this path, in both roles.
pub(crate) struct Packing {
    native_address: Vec<u8>,
    last_call: AtomicU64,
    calls: Lock<HashMap<u64, Arc<Call>>>,
    /// The endpoints that answer initiators, by the address in their requests.
    initiators: Lock<HashMap<Vec<u8>, Endpoint<Shared>>>,
    /// Buffers to gather into. One that is shared is still being sent.
    buffers: Lock<Vec<Arc<Vec<u8>>>>,
}

/// A request that awaits its reply.
struct Call {
    /// For a read, where the reply's bytes go.
    destinations: Vec<Piece>,
    /// Whether the target accepted the request.
    answer: Watched<Option<bool>>,
}

/// Consecutive blocks in one region, each an offset and a length.
struct Piece {
    local: Arc<LocalRegion>,
    blocks: Vec<(usize, usize)>,
}

/// Groups blocks by region. `None` if `find` lacks a region, or a block does not fit its own.
fn pieces<K: PartialEq + Copy>(
    blocks: impl Iterator<Item = (K, usize, usize)>,
    find: impl Fn(K) -> Option<Arc<LocalRegion>>,
) -> Option<Vec<Piece>> {
    let (mut pieces, mut last) = (Vec::<Piece>::new(), None);
    for (key, offset, len) in blocks {
        if last.replace(key) != Some(key) {
            pieces.push(Piece { local: find(key)?, blocks: Vec::new() });
        }
        let piece = pieces.last_mut().filter(|piece| fits(offset, len, piece.local.extent.len))?;
        piece.blocks.push((offset, len));
    }
    Some(pieces)
}

fn blocks(pieces: &[Piece]) -> impl Iterator<Item = (&Region, usize, usize)> {
    pieces.iter().flat_map(|Piece { local, blocks }| {
        blocks.iter().map(|&(offset, len)| (&*local.region, offset, len))
    })
}

fn total_bytes(pieces: &[Piece]) -> usize {
    blocks(pieces).map(|(.., len)| len).sum()
}

fn scatter(mut data: &[u8], into: &[Piece]) -> Result<()> {
    if data.len() != total_bytes(into) {
        return Err(Error::new(ErrorKind::InvalidData, "a packed message has the wrong size"));
    }
    for (region, offset, len) in blocks(into) {
        region.write(offset, &data[..len])?;
        data = &data[len..];
    }
    Ok(())
}

impl Packing {
    pub fn new(native_address: Vec<u8>) -> Packing {
        let (calls, initiators, buffers) = Default::default();
        Packing { native_address, last_call: AtomicU64::new(0), calls, initiators, buffers }
    }

    pub fn native_address(&self) -> &[u8] {
        &self.native_address
    }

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
            let mut buffers = self.buffers.lock();
            let free = buffers.iter_mut().rposition(|buffer| Arc::get_mut(buffer).is_some());
            free.map(|index| buffers.remove(index)).unwrap_or_default()
        };
        let (bytes, mut end) = (Arc::make_mut(&mut buffer), head.len());
        bytes.resize(bytes.len().max(end + total_bytes(from)), 0);
        bytes[..end].copy_from_slice(&head);
        for (region, offset, len) in blocks(from) {
            region.read(offset, &mut bytes[end..end + len])?;
            end += len;
        }
        let sent = started(endpoint.am_send(envelope, Slice::new(buffer.clone(), ..end)?));
        let mut buffers = self.buffers.lock();
        if buffers.len() < SPARE_BUFFERS {
            buffers.push(buffer);
        }
        sent
    }

    /// Sends one batch, and gives the future of its reply.
    fn call<'a>(
        &'a self,
        job: &'a Job,
        batch: &[Segment],
    ) -> impl Future<Output = ucx::Result<()>> + use<'a> {
        let id = self.last_call.fetch_add(1, Ordering::Relaxed);
        let span = |segment: &Segment| Span {
            region: job.remote[segment.remote.region].id.expect("the path is packed"),
            offset: segment.remote.offset,
            len: segment.len as u32,
        };
        let mut head =
            Vec::with_capacity(self.native_address.len() + (batch.len() + 1) * SPAN_BYTES);
        Request::encode_head(&mut head, id, job.op, &self.native_address, batch.iter().map(span));
        let local =
            batch.iter().map(|segment| (segment.local.region, segment.local.offset, segment.len));
        let local =
            pieces(local, |index| Some(job.local[index].clone())).expect("the plan is in bounds");
        let (sources, destinations) =
            if job.op == XferOp::Write { (local, Vec::new()) } else { (Vec::new(), local) };

        let call = Arc::new(Call { destinations, answer: Watched::default() });
        self.calls.lock().insert(id, call.clone());
        let endpoint = job.peer.for_messages();
        let sent = self.send(endpoint, REQUEST_ID, head, &sources);
        async move {
            let answer = || call.answer.until(|answer| answer.map(Ok));
            let mut answered = match sent {
                Ok(()) => race(answer(), async { Err(endpoint.closed().await) }).await,
                Err(error) => Err(error),
            };
            // If the entry has gone, the reply is being applied, and its bytes are still landing.
            if answered.is_err() && self.calls.lock().remove(&id).is_none() {
                answered = answer().await;
            }
            if !answered? {
                job.fail(deregistered(job.peer.name()));
            }
            Ok(())
        }
    }

    fn on_reply(&self, bytes: &[u8]) -> Result<()> {
        let reply = Reply::decode(bytes)?;
        let Some(call) = self.calls.lock().remove(&reply.call) else { return Ok(()) };
        let applied = reply.data.map(|data| scatter(data, &call.destinations));
        call.answer.update(|answer| *answer = Some(matches!(applied, Some(Ok(())))));
        applied.unwrap_or(Ok(()))
    }

    fn on_request(&self, agent: &Agent, bytes: &[u8]) -> Result<()> {
        let request = Request::decode(bytes)?;
        let endpoint = self.endpoint_to(agent, request.reply_to)?;
        let spans = request.spans().map(|span| (span.region, span.offset, span.len as usize));
        let find = |id| {
            agent
                .0
                .regions
                .lock()
                .by_id
                .get(&id)
                .filter(|local| local.extent.mem_type == MemType::Dram)
                .cloned()
        };
        let found = pieces(spans, find).filter(|found| total_bytes(found) <= WINDOW.bytes_each);
        let mut head = Vec::new();
        Reply::encode_head(&mut head, request.call, found.is_some());
        let mut found = found.unwrap_or_default();
        if request.op == XferOp::Write && !found.is_empty() {
            scatter(request.data, &std::mem::take(&mut found))?;
        }
        Ok(self.send(&endpoint, REPLY_ID, head, &found)?)
    }

    fn endpoint_to(&self, agent: &Agent, address: &[u8]) -> Result<Endpoint<Shared>> {
        if let Some(known) = self.initiators.lock().get(address) {
            return Ok(known.clone());
        }
        let endpoint = agent.0.native.connect_worker(&Address::from_bytes(address)?)?;
        self.initiators.lock().insert(address.to_vec(), endpoint.clone());
        let (closed, packing, address) =
            (endpoint.closed(), agent.0.packing.clone(), address.to_vec());
        agent.0.tasks.spawn(&agent.0.native, async move {
            closed.await;
            let _ended = packing.initiators.lock().remove(&address);
        });
        Ok(endpoint)
    }
}

/// Lets a send go on unwatched, unless it has failed already.
fn started<B: ucx::Buffer>(
    mut send: ucx::Request<ucx::op::Transfer<B>, Shared>,
) -> ucx::Result<()> {
    if send.is_finished() {
        send.wait()?;
    }
    Ok(())
}

pub(crate) fn serve(agent: &Agent) -> Result<()> {
    let worker = &agent.0.native;
    agent.on_messages(worker, REQUEST_ID, |agent, bytes| {
        agent
            .0
            .packing
            .on_request(agent, bytes)
            .map_err(|error| error.within("serving a peer's transfer"))
    })?;
    agent.on_messages(worker, REPLY_ID, |agent, bytes| agent.0.packing.on_reply(bytes))
}

pub(super) async fn run(job: &Job, packing: &Packing) -> Result<()> {
    job.pump(WINDOW, |batch| packing.call(job, &batch)).await
}
