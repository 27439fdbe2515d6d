//! The loops that `baseline.c` mirrors.

use std::array;
use std::sync::Arc;

use ucx::{
    Address, Context, Descriptor, Endpoint, Inbox, RemoteRegion, Shared, Slice, Threading, Worker,
};

use super::{Harness, Result, Task, counting, timed};

const DATA: u64 = 1;
const MEETING: u64 = 2;
/// How many receives are posted ahead of small messages, and how many large transfers overlap.
const SMALL_WINDOW: usize = 32;
const LARGE_WINDOW: usize = 2;

type Word = Box<[u8; 8]>;

struct Side<M: Threading> {
    is_initiator: bool,
    worker: Worker<M>,
    peer: Endpoint<M>,
    inbox: Inbox<M>,
    remote: RemoteRegion<M>,
}

pub fn serve<M: Threading>(
    task: &Task,
    make_worker: fn(&Context) -> ucx::Result<Worker<M>>,
) -> Result {
    let (operation, size, is_initiator) = (&*task.operation, task.size, task.is_initiator);
    let context = Context::new()?;
    let worker = make_worker(&context)?;
    let region = context.expose(size)?;
    let expected = counting(size);
    let source = Arc::new(page_aligned(&expected)?);
    if operation == "get" {
        region.write(0, &expected)?;
    }
    let hello = serde_json::to_vec(&(worker.address()?, region.descriptor()))?;
    let (mut harness, theirs) = Harness::exchange(&hello);
    let (address, descriptor): (Address, Descriptor) = serde_json::from_slice(&theirs)?;
    let peer = worker.connect_worker(&address)?;
    let (inbox, remote) = (worker.am_inbox(1)?, peer.attach(&descriptor)?);
    let side = Arc::new(Side { is_initiator, worker, peer, inbox, remote });
    side.meet()?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut sinks = array::from_fn(|_| page_aligned(&vec![0; size]).ok());
    let mut last_word = 0;
    harness.obey(side.peer.transports()?[0].name(), |count| {
        last_word = count;
        side.meet()?;
        timed(|| {
            match (operation, is_initiator) {
                ("tag_lat", _) => side.tag_latency(count)?,
                ("am_lat", _) => side.am_latency(count)?,
                ("tokio_lat", _) => {
                    let local = (&side.worker as &dyn std::any::Any).downcast_ref::<Worker>();
                    runtime.block_on(local.unwrap().run_until(side.async_latency(count)))??
                }
                ("shared_lat", _) => {
                    let shared = (&side as &dyn std::any::Any).downcast_ref::<Arc<Side<Shared>>>();
                    let side = shared.unwrap().clone();
                    let task =
                        async move { side.async_latency(count).await.map_err(|it| it.to_string()) };
                    runtime.block_on(runtime.spawn(task))??
                }
                ("tag_rate" | "shared_rate", true) => side.send_words(count)?,
                ("tag_rate" | "shared_rate", false) => side.receive_words(count)?,
                ("put_rate", true) => side.put_words(count)?,
                ("tag", true) => overlap(
                    count,
                    || side.peer.tag_send(DATA, source.clone()),
                    |send| Ok(send.wait().map(drop)?),
                )?,
                ("put", true) => {
                    overlap(
                        count,
                        || side.remote.put(0, source.clone()),
                        |put| Ok(put.wait().map(drop)?),
                    )?;
                    side.peer.flush().wait()?
                }
                ("tag", false) => refill(
                    count,
                    &mut sinks,
                    |sink| side.worker.tag_recv(DATA, sink),
                    |recv| Ok(recv.wait()?.buffer),
                )?,
                ("get", true) => refill(
                    count,
                    &mut sinks,
                    |sink| side.remote.get(0, size, sink),
                    |get| Ok(get.wait()?),
                )?,
                _ => {}
            }
            side.meet()
        })
    })?;
    harness.finish(match (operation, is_initiator) {
        ("tag", false) | ("get", true) => {
            sinks.iter().all(|sink| sink.as_ref().is_some_and(|sink| sink.as_ref() == expected))
        }
        ("put", false) => region.read_vec(0, size)? == expected,
        ("put_rate", false) => region.read_vec(0, 8)? == last_word.to_ne_bytes(),
        // The loops check each word as it comes.
        _ => true,
    })
}

/// A copy of `bytes` that starts on a page, as the C side's buffers do.
fn page_aligned(bytes: &[u8]) -> Result<Slice<Vec<u8>>> {
    let mut room = vec![0; bytes.len() + 4096];
    let start = room.as_ptr().align_offset(4096);
    room[start..][..bytes.len()].copy_from_slice(bytes);
    Ok(Slice::new(room, start..start + bytes.len())?)
}

/// Runs `count` operations, of which a window's worth are under way at a time.
fn overlap<R>(count: u64, start: impl Fn() -> R, end: impl Fn(R) -> Result) -> Result {
    refill(count, &mut [Some(()); LARGE_WINDOW], |()| start(), end)
}

/// As [`overlap`], where each operation borrows one of `buffers`.
fn refill<B, R>(
    count: u64,
    buffers: &mut [Option<B>; LARGE_WINDOW],
    start: impl Fn(B) -> R,
    end: impl Fn(R) -> Result<B>,
) -> Result {
    let mut pending: [Option<R>; LARGE_WINDOW] = array::from_fn(|_| None);
    for index in 0..count as usize + LARGE_WINDOW {
        let place = index % LARGE_WINDOW;
        if let Some(request) = pending[place].take() {
            buffers[place] = Some(end(request)?);
        }
        if index < count as usize {
            pending[place] = Some(start(buffers[place].take().ok_or("no buffer")?));
        }
    }
    Ok(())
}

#[inline(always)]
fn check(word: &[u8], expected: u64) {
    assert!(word == expected.to_ne_bytes(), "wrong data");
}

impl<M: Threading> Side<M> {
    /// Returns at the initiator once both sides have come this far.
    fn meet(&self) -> Result {
        if self.is_initiator {
            self.peer.tag_send_blocking(MEETING, &[0])?;
        }
        self.worker.tag_recv_blocking(MEETING, &mut [0])?;
        if !self.is_initiator {
            self.peer.tag_send_blocking(MEETING, &[0])?;
        }
        // Over TCP a message can be queued behind wireup, and the next wait is not on this worker.
        while self.worker.progress() {}
        Ok(())
    }

    #[inline(never)]
    fn tag_latency(&self, count: u64) -> Result {
        let mut word = Word::default();
        for number in 1..=count {
            if self.is_initiator {
                *word = number.to_ne_bytes();
                word = self.peer.tag_send(DATA, word).wait()?;
                *word = [0; 8];
            }
            word = self.worker.tag_recv(DATA, word).wait()?.buffer;
            check(&*word, number);
            if !self.is_initiator {
                word = self.peer.tag_send(DATA, word).wait()?;
            }
        }
        Ok(())
    }

    async fn async_latency(&self, count: u64) -> Result {
        let mut word = Word::default();
        for number in 1..=count {
            if self.is_initiator {
                *word = number.to_ne_bytes();
                word = self.peer.tag_send(DATA, word).await?;
                *word = [0; 8];
            }
            word = self.worker.tag_recv(DATA, word).await?.buffer;
            check(&*word, number);
            if !self.is_initiator {
                word = self.peer.tag_send(DATA, word).await?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn am_latency(&self, count: u64) -> Result {
        let mut word = Word::default();
        for number in 1..=count {
            *word = number.to_ne_bytes();
            if self.is_initiator {
                word = self.peer.am_send(1, word).wait()?;
            }
            let message = self.inbox.recv().wait()?;
            check(message.data().unwrap_or_default(), number);
            if !self.is_initiator {
                word = self.peer.am_send(1, word).wait()?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn send_words(&self, count: u64) -> Result {
        let mut word = Word::default();
        for number in 1..count + 1 {
            *word = number.to_ne_bytes();
            word = self.peer.tag_send(DATA, word).wait()?;
        }
        Ok(())
    }

    #[inline(never)]
    fn receive_words(&self, count: u64) -> Result {
        let post = |number, word| (number <= count).then(|| self.worker.tag_recv(DATA, word));
        let mut pending: [_; SMALL_WINDOW] =
            array::from_fn(|index| post(index as u64 + 1, Word::default()));
        for number in 1..count + 1 {
            let place = &mut pending[(number - 1) as usize % SMALL_WINDOW];
            let word = place.take().unwrap().wait()?.buffer;
            check(&*word, number);
            *place = post(number + SMALL_WINDOW as u64, word);
        }
        Ok(())
    }

    #[inline(never)]
    fn put_words(&self, count: u64) -> Result {
        let mut word = Word::default();
        for number in 1..count + 1 {
            *word = number.to_ne_bytes();
            word = self.remote.put(0, word).wait()?;
        }
        Ok(self.peer.flush().wait()?)
    }
}
