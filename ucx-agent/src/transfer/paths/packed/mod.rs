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
use crate::descriptor::MemType;
use crate::descriptor::XferOp;
use crate::error::Result;
use crate::regions::LocalRegions;
use crate::sync::Lock;
use crate::transfer::job::{Job, Window};
use crate::wire::packed::{MAX_DATA_BYTES, MAX_SPANS, Reply, Request};
use crate::workers::Workers;

const REQUEST_ID: u16 = 1;
const REPLY_ID: u16 = 2;

const WINDOW: Window = Window { batches: 8, segments_each: MAX_SPANS, bytes_each: MAX_DATA_BYTES };
const SPARE_BUFFERS: usize = 2 * WINDOW.batches;

/// An agent's state for this path, in both roles.
pub(crate) struct Packing {
    workers: Workers,
    regions: Arc<LocalRegions>,
    calls: Calls,
    /// The endpoints that answer initiators, by the address in their requests.
    initiators: Lock<HashMap<Vec<u8>, Endpoint<Shared>>>,
    /// Buffers to gather into. One that is shared is still being sent.
    buffers: Lock<Vec<Arc<Vec<u8>>>>,
}

impl Packing {
    pub fn start(workers: &Workers, regions: &Arc<LocalRegions>) -> Result<Arc<Packing>> {
        let (calls, initiators, buffers) = Default::default();
        let this = Arc::new(Packing {
            workers: workers.clone(),
            regions: regions.clone(),
            calls,
            initiators,
            buffers,
        });
        let (target, initiator) = (this.clone(), this.clone());
        workers.on_messages(&workers.native, REQUEST_ID, move |bytes| {
            target.on_request(bytes).map_err(|error| error.within("serving a peer's transfer"))
        })?;
        workers
            .on_messages(&workers.native, REPLY_ID, move |bytes| initiator.calls.on_reply(bytes))?;
        Ok(this)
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

    fn on_request(self: &Arc<Self>, bytes: &[u8]) -> Result<()> {
        let request = Request::decode(bytes)?;
        let endpoint = self.endpoint_to(request.reply_to)?;
        let spans = request.spans().map(|span| (span.region, span.offset, span.len as usize));
        let find = |id| {
            self.regions
                .table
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

    fn endpoint_to(self: &Arc<Self>, address: &[u8]) -> Result<Endpoint<Shared>> {
        if let Some(known) = self.initiators.lock().get(address) {
            return Ok(known.clone());
        }
        let endpoint = self.workers.native.connect_worker(&Address::from_bytes(address)?)?;
        self.initiators.lock().insert(address.to_vec(), endpoint.clone());
        let (closed, packing, address) = (endpoint.closed(), self.clone(), address.to_vec());
        self.workers.tasks.spawn(&self.workers.native, async move {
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

pub(in crate::transfer) async fn run(job: &Job, packing: &Packing) -> Result<()> {
    job.pump(WINDOW, |batch| calls::move_batch(packing, job, batch)).await
}
