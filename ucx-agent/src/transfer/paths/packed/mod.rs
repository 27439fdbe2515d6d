//! The path between our agents where UCX would emulate RMA, at a system call or more for each
//! block: blocks travel in large active messages, which the target checks, applies and answers.
//! `small` has the messages for host memory, and `bulk` those for GPUs. Read `small` first. Both
//! use `calls` to match replies with requests, and `pieces` to find the blocks in this agent's
//! memory.
//!
//! The *initiator* is the agent that posted the transfer, and the *target* is its peer. The target
//! need not have loaded the initiator, so each request has the address to answer to.

mod bulk;
mod calls;
mod pieces;
mod small;

use std::collections::HashMap;
use std::sync::Arc;

use futures_channel::mpsc::{UnboundedSender, unbounded};
use futures_util::future::join;
use ucx::{Address, AmMessage, Endpoint, Shared};

use self::calls::Calls;
use super::stage::{self, Stages};
use crate::error::{Error, Result};
use crate::regions::LocalRegions;
use crate::sync::Lock;
use crate::transfer::job::{Job, Moved};
use crate::wire::bulk::RequestHead;
use crate::workers::Workers;

const REQUEST_ID: u16 = 1;
const REPLY_ID: u16 = 2;
const BULK_REQUEST_ID: u16 = 3;
const BULK_REPLY_ID: u16 = 4;

/// An agent's state for this path, in both roles.
pub(in crate::transfer) struct Packing {
    workers: Workers,
    regions: Arc<LocalRegions>,
    stages: Arc<Stages>,
    buffers: small::Buffers,
    calls: Calls,
    /// By the address in their requests.
    initiators: Lock<HashMap<Vec<u8>, Initiator>>,
}

/// An agent whose requests this one answers.
#[derive(Clone)]
struct Initiator {
    endpoint: Endpoint<Shared>,
    bulk_requests: UnboundedSender<AmMessage<Shared>>,
}

impl Packing {
    pub fn start(
        workers: &Workers,
        regions: &Arc<LocalRegions>,
        stages: &Arc<Stages>,
    ) -> Result<Arc<Packing>> {
        let (buffers, calls, initiators) = Default::default();
        let (regions, stages) = (regions.clone(), stages.clone());
        let this = Arc::new(Packing {
            workers: workers.clone(),
            regions,
            stages,
            buffers,
            calls,
            initiators,
        });
        let while_serving = |error: Error| error.within("serving a peer's transfer");
        let (native, packing) = (&workers.native, this.clone());
        workers.on_messages(native, REQUEST_ID, move |bytes| {
            small::serve(&packing, bytes).map_err(while_serving)
        })?;
        let packing = this.clone();
        workers.on_messages(native, REPLY_ID, move |bytes| packing.calls.on_small_reply(bytes))?;
        let packing = this.clone();
        workers.on_arrivals(native, BULK_REQUEST_ID, move |message| {
            packing.queue_bulk(message).map_err(while_serving)
        })?;
        let packing = this.clone();
        workers.on_arrivals(native, BULK_REPLY_ID, move |message| {
            packing.calls.on_bulk_reply(message)
        })?;
        Ok(this)
    }

    fn queue_bulk(self: &Arc<Self>, request: AmMessage<Shared>) -> Result<()> {
        let initiator = self.initiator(RequestHead::decode(request.header())?.reply_to)?;
        // If the connection for replies has just ended, the initiator will ask again.
        _ = initiator.bulk_requests.unbounded_send(request);
        Ok(())
    }

    fn initiator(self: &Arc<Self>, address: &[u8]) -> Result<Initiator> {
        if let Some(known) = self.initiators.lock().get(address) {
            return Ok(known.clone());
        }
        let endpoint = self.workers.native.connect_worker(&Address::from_bytes(address)?)?;
        let (bulk_requests, queued) = unbounded();
        let new = Initiator { endpoint: endpoint.clone(), bulk_requests };
        // The tasks for the two kinds of request can get here at once, on different threads.
        let listed =
            self.initiators.lock().entry(address.to_vec()).or_insert_with(|| new.clone()).clone();
        if listed.bulk_requests.same_receiver(&new.bulk_requests) {
            let (packing, address) = (self.clone(), address.to_vec());
            self.workers.tasks.spawn(&self.workers.native, async move {
                let stop_when_closed = async {
                    endpoint.closed().await;
                    new.bulk_requests.close_channel();
                };
                join(bulk::serve(&packing, &endpoint, queued), stop_when_closed).await;
                // Only now may a new connection answer. The initiator takes an answer to mean that
                // its earlier requests are over, and a write of these could still have been landing.
                let _ended = packing.initiators.lock().remove(&address);
            });
        }
        Ok(listed)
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

pub(in crate::transfer) async fn run(job: &Job, packing: &Packing) -> Moved {
    if job.all_memory().all(|memory| memory.is_on_host()) {
        job.run_batches(small::WINDOW, |batch| small::move_batch(packing, job, batch)).await
    } else {
        job.run_batches(stage::WINDOW, |batch| bulk::move_batch(packing, job, batch)).await
    }
}
