//! The loops that `nixl_baseline.py` mirrors, and `memcpy` of the same blocks.

use std::hint::black_box;

use ucx_agent::{Agent, MemType, XferDescList, XferDescriptor, XferOp, XferTelemetry};

use super::{Harness, Result, Task, counting, timed};

pub const BLOCKS: usize = 1024;
pub const POOL_BYTES: usize = 128 << 20;

/// The indices of the blocks at the initiator and at the target. None follows its neighbour.
fn scattered(size: usize) -> [Vec<usize>; 2] {
    let count = std::env::var("VERSUS_BLOCKS").map_or(BLOCKS, |count| count.parse().unwrap());
    [2731, 1237].map(|step| (0..count).map(|index| index * step % (POOL_BYTES / size)).collect())
}

pub(super) fn has_arrived(sink: &[u8], to: &[usize], from: &[usize], size: usize) -> bool {
    let expected = counting(size + 251);
    to.iter()
        .zip(from)
        .all(|(to, from)| sink[to * size..][..size] == expected[from * size % 251..][..size])
}

/// Every block of a pool.
pub fn blocks(addr: usize, len: usize, count: usize) -> XferDescList {
    let block = |index| XferDescriptor { addr: addr + index * len, len, dev_id: 0 };
    XferDescList::from_descs(MemType::Dram, (0..count).map(block))
}

/// Makes an agent with a pool, and loads the other side's. Gives that pool's address too.
pub(super) fn join(
    task: &Task,
    pool: &[u8],
) -> Result<(Harness, Agent, ucx_agent::RegistrationHandle, usize)> {
    let agent = Agent::new(if task.is_initiator { "initiator" } else { "target" })?;
    let memory = agent.allocate(pool.len())?;
    memory.write(0, pool)?;
    let hello = [&memory.addr().to_le_bytes()[..], &agent.get_local_md()].concat();
    let (harness, theirs) = Harness::exchange(&hello);
    let (addr, metadata) = theirs.split_first_chunk().ok_or("a short hello")?;
    agent.load_remote_md(metadata)?;
    Ok((harness, agent, memory, usize::from_le_bytes(*addr)))
}

pub fn serve(task: &Task) -> Result {
    if task.operation == "agent_notify" {
        return notify(task);
    }
    let op = if task.operation == "agent_read" { XferOp::Read } else { XferOp::Write };
    let (size, is_source) = (task.size, task.is_initiator == (op == XferOp::Write));
    let mut pool = if is_source { counting(POOL_BYTES) } else { vec![0; POOL_BYTES] };
    let (mut harness, agent, memory, their_addr) = join(task, &pool)?;
    let [here, there] = scattered(size);
    if task.is_initiator {
        let prepare =
            |name, addr| agent.prepare_xfer_dlist(name, &blocks(addr, size, POOL_BYTES / size));
        let (ours, theirs) = (prepare("", memory.addr())?, prepare("target", their_addr)?);
        let request = agent.make_xfer_req(op, &ours, &here, &theirs, &there)?;
        initiate(&agent, &mut harness, || agent.post_xfer_req(&request)?.wait())?;
    } else {
        follow(&agent, &mut harness)?;
    }
    let (to, from) = if task.is_initiator { (here, there) } else { (there, here) };
    memory.read(0, &mut pool)?;
    harness.finish(is_source || has_arrived(&pool, &to, &from, size))
}

/// Times each count of transfers, and then tells the target.
pub(super) fn initiate(
    agent: &Agent,
    harness: &mut Harness,
    transfer: impl Fn() -> ucx_agent::Result<XferTelemetry>,
) -> Result {
    let path = transfer()?.path();
    agent.send_notification("target", b"done")?;
    harness.obey(&format!("{path:?} path"), |count| {
        let seconds = timed(|| (0..count).try_for_each(|_| Ok(transfer().map(drop)?)));
        agent.send_notification("target", b"done")?;
        seconds
    })
}

/// The target's side of [`initiate`].
pub(super) fn follow(agent: &Agent, harness: &mut Harness) -> Result {
    let notifications = agent.notifications();
    notifications.recv().wait();
    harness.obey("", |_| {
        notifications.recv().wait();
        Ok(0.0)
    })
}

fn notify(task: &Task) -> Result {
    let (mut harness, agent, ..) = join(task, &[0; 8])?;
    let (other, notifications) =
        (if task.is_initiator { "target" } else { "initiator" }, agent.notifications());
    let mut is_right = true;
    harness.obey(agent.notification_transports(other)?[0].name(), |count| {
        timed(|| {
            for number in (0..count).map(u64::to_le_bytes) {
                if task.is_initiator {
                    agent.send_notification(other, &number)?;
                }
                is_right &= notifications.recv().wait().message() == number;
                if !task.is_initiator {
                    agent.send_notification(other, &number)?;
                }
            }
            Ok(())
        })
    })?;
    harness.finish(is_right)
}

pub fn memcpy(task: &Task) -> Result {
    let (mut harness, _) = Harness::exchange(&[]);
    if !task.is_initiator {
        harness.obey("", |_| Ok(0.0))?;
        return harness.finish(true);
    }
    let (source, mut sink, size) = (counting(POOL_BYTES), vec![1; POOL_BYTES], task.size);
    let [here, there] = scattered(size);
    harness.obey("one process", |count| {
        timed(|| {
            for _ in 0..count {
                for (to, from) in here.iter().zip(&there) {
                    sink[to * size..][..size].copy_from_slice(&source[from * size..][..size]);
                }
                black_box(&mut sink);
            }
            Ok(())
        })
    })?;
    harness.finish(has_arrived(&sink, &here, &there, size))
}
