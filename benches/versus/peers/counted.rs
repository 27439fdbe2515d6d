//! The functions whose instructions callgrind counts. A worker talks to itself, so nothing spins.

use ucx::{Context, Endpoint, Worker};

use super::{Result, Task};
use crate::instructions::PER_CALL;

type Word = Box<[u8; 8]>;

pub fn run(task: &Task) -> Result {
    let worker = Context::new()?.worker()?;
    let peer = worker.connect_worker(&worker.address()?)?;
    peer.require_transport("shm")?;
    let (mut source, mut sink) = (Box::new([7; 8]), Word::default());
    for _ in 0..task.size {
        (source, sink) = counted_rounds(&worker, &peer, source, sink)?;
        source = counted_sends(&peer, source)?;
        for _ in 0..PER_CALL {
            sink = worker.tag_recv(1, sink).wait()?.buffer;
        }
    }
    assert_eq!(source, sink);
    Ok(())
}

#[unsafe(no_mangle)]
#[inline(never)]
fn counted_sends(peer: &Endpoint, mut source: Word) -> ucx::Result<Word> {
    for _ in 0..PER_CALL {
        source = peer.tag_send(1, source).wait()?;
    }
    Ok(source)
}

#[unsafe(no_mangle)]
#[inline(never)]
fn counted_rounds(
    worker: &Worker,
    peer: &Endpoint,
    mut source: Word,
    mut sink: Word,
) -> ucx::Result<(Word, Word)> {
    for _ in 0..PER_CALL {
        let receive = worker.tag_recv(1, sink);
        source = peer.tag_send(1, source).wait()?;
        sink = receive.wait()?.buffer;
    }
    Ok((source, sink))
}
