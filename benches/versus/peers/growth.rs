//! What many descriptors, endpoints and pending receives cost in a new process.

use std::time::Instant;

use ucx::{Address, Context, Endpoint, TagFilter};
use ucx_agent::XferOp;
use ucx_test_support::Usage;

use super::{Harness, Result, Task, agent, counting};

/// Measures the time until it is read, or the memory at the peak.
struct Meter {
    is_for_memory: bool,
    resident_before: usize,
    grown: usize,
    start: Instant,
}

impl Meter {
    fn start(task: &Task) -> Meter {
        let (is_for_memory, resident_before) =
            (task.operation.ends_with("_memory"), Usage::now().resident_bytes);
        Meter { is_for_memory, resident_before, grown: 0, start: Instant::now() }
    }

    fn at_peak(&mut self) {
        if self.is_for_memory {
            self.grown = Usage::now().resident_bytes.saturating_sub(self.resident_before);
        }
    }

    fn read(&self) -> Result<f64> {
        Ok(if self.is_for_memory { self.grown as f64 } else { self.start.elapsed().as_secs_f64() })
    }
}

pub fn serve(task: &Task) -> Result {
    match task.operation.split('_').next() {
        Some("descriptors") => descriptors(task),
        Some("receives") => receives(task),
        Some("endpoints") => endpoints(task, 8),
        // Large messages, so that each connection uses its send segments.
        _ => endpoints(task, 1 << 20),
    }
}

/// Builds two lists, makes a request that nothing merges in, and carries it out.
fn descriptors(task: &Task) -> Result {
    const LEN: usize = 256;
    let (count, mut expected) = (task.size, counting(task.size * LEN));
    let pool = if task.is_initiator { vec![0; count * LEN] } else { expected.clone() };
    let (mut harness, agent, memory, their_addr) = agent::join(task, &pool)?;
    let backwards = Vec::from_iter((0..count).rev());
    let forwards = Vec::from_iter(0..count);
    harness.obey("Direct path", |_| {
        let mut meter = Meter::start(task);
        if task.is_initiator {
            let ours = agent.prepare_xfer_dlist("", &agent::blocks(memory.addr(), LEN, count))?;
            let theirs =
                agent.prepare_xfer_dlist("target", &agent::blocks(their_addr, LEN, count))?;
            let request =
                agent.make_xfer_req(XferOp::Read, &ours, &forwards, &theirs, &backwards)?;
            meter.at_peak();
            assert_eq!(agent.post_xfer_req(&request)?.wait()?.path(), ucx_agent::XferPath::Direct);
        }
        meter.read()
    })?;
    if task.is_initiator {
        expected = expected.rchunks(LEN).flatten().copied().collect();
    }
    let mut found = pool;
    memory.read(0, &mut found)?;
    harness.finish(found == expected)
}

fn connect() -> Result<(Harness, Endpoint, Address)> {
    let worker = Context::new()?.worker()?;
    let (harness, theirs) = Harness::exchange(&worker.address()?.to_bytes());
    let address = Address::from_bytes(&theirs)?;
    Ok((harness, worker.connect_worker(&address)?, address))
}

/// Posts receives with a tag each, and has them filled.
fn receives(task: &Task) -> Result {
    let (mut harness, peer, _) = connect()?;
    let (tags, mut is_right) = (0..task.size as u64, true);
    harness.obey(peer.transports()?[0].name(), |_| {
        let mut meter = Meter::start(task);
        if task.is_initiator {
            let pending = Vec::from_iter(
                tags.clone().map(|tag| peer.worker().tag_recv(tag, Box::new([0; 8]))),
            );
            meter.at_peak();
            peer.tag_send_blocking(0, &[])?;
            for (tag, receive) in tags.clone().zip(pending) {
                is_right &= *receive.wait()?.buffer == tag.to_ne_bytes();
            }
        } else {
            peer.worker().tag_recv_blocking(0, &mut [])?;
            tags.clone().try_for_each(|tag| peer.tag_send_blocking(tag, &tag.to_ne_bytes()))?;
        }
        meter.read()
    })?;
    harness.finish(is_right)
}

/// Makes endpoints, sends `len` bytes on each, and closes them.
fn endpoints(task: &Task, len: usize) -> Result {
    let (mut harness, peer, address) = connect()?;
    let (worker, message) = (peer.worker(), std::sync::Arc::new(counting(len)));
    let mut is_right = true;
    harness.obey(peer.transports()?[0].name(), |_| {
        let mut meter = Meter::start(task);
        if task.is_initiator {
            let many = (0..task.size)
                .map(|_| worker.connect_worker(&address))
                .collect::<ucx::Result<Vec<_>>>()?;
            for send in Vec::from_iter(many.iter().map(|one| one.tag_send(1, message.clone()))) {
                send.wait()?;
            }
            meter.at_peak();
            Vec::from_iter(many.iter().map(Endpoint::close))
                .into_iter()
                .try_for_each(|close| close.wait())?;
            peer.tag_send_blocking(2, &[])?;
        } else {
            for receive in
                Vec::from_iter((0..task.size).map(|_| worker.tag_recv(1, Vec::with_capacity(len))))
            {
                is_right &= receive.wait()?.buffer == *message;
            }
            worker.tag_recv_blocking(TagFilter::ANY, &mut [])?;
        }
        meter.read()
    })?;
    harness.finish(is_right)
}
