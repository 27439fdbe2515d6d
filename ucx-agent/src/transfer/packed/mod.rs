//! The path between our agents where UCX would emulate RMA, at a system call or more for each
//! block: blocks travel in large active messages, which the target checks, applies and answers.
//!
//! The target need not have loaded the initiator, so each request has the address to answer to.

mod calls;
mod pieces;

use std::collections::HashMap;
use std::sync::Arc;

use ucx::{Address, AmEnvelope, Endpoint, Protocol, Shared, Slice};

use self::calls::Calls;
use self::pieces::{Piece, blocks, pieces, scatter, total_bytes};
use super::{Job, Window};
use crate::agent::Agent;
use crate::descriptor::MemType;
use crate::error::Result;
use crate::request::XferOp;
use crate::sync::Lock;
use crate::wire::packed::{Reply, Request, SPAN_BYTES};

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
    calls: Calls,
    /// The endpoints that answer initiators, by the address in their requests.
    initiators: Lock<HashMap<Vec<u8>, Endpoint<Shared>>>,
    /// Buffers to gather into. One that is shared is still being sent.
    buffers: Lock<Vec<Arc<Vec<u8>>>>,
}

impl Packing {
    pub fn new(native_address: Vec<u8>) -> Packing {
        let (calls, initiators, buffers) = Default::default();
        Packing { native_address, calls, initiators, buffers }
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
    agent.on_messages(worker, REPLY_ID, |agent, bytes| agent.0.packing.calls.on_reply(bytes))
}

pub(super) async fn run(job: &Job, packing: &Packing) -> Result<()> {
    job.pump(WINDOW, |batch| calls::move_batch(packing, job, batch)).await
}
