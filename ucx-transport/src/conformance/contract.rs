//! Checks of the traits' promises, without UCX.

use std::collections::HashSet;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{TIMEOUT, ensure, pattern, wait_for, wait_until};
use crate::alarm::is_readable;
use crate::guard::{Guarded, guard};
use crate::ring::Local;
use crate::ring_format::{CREDIT_SEGMENT_LEN, MAX_PAYLOAD, RING_SEGMENT_LEN};
use crate::{Fabric, LinkError, Note, Window};

type Check<F> = fn(&mut F, F) -> io::Result<()>;

pub fn checks<F: Fabric>() -> [(&'static str, Check<F>); 7] {
    [
        ("addresses", addresses),
        ("segments", segments),
        ("writes", writes),
        ("ordering", ordering),
        ("dropped segments", dropped_segments),
        ("doorbell", doorbell),
        ("liveness", liveness),
    ]
}

fn persist<T>(what: &str, mut call: impl FnMut() -> Result<T, LinkError>) -> io::Result<T> {
    wait_for(what, || match call() {
        Ok(value) => Ok(Some(value)),
        Err(LinkError::Retry) => Ok(None),
        Err(LinkError::Fatal(cause)) => Err(cause),
    })
}

fn flushed<W: Window>(window: &mut W, write: impl Fn(&mut W)) -> io::Result<()> {
    persist("a flush", || {
        write(window);
        window.flush()
    })
}

fn contents<F: Fabric>(segment: &Local<F>, len: usize) -> Vec<u8> {
    (0..len).step_by(8).flat_map(|offset| segment.word(offset).to_ne_bytes()).collect()
}

/// Makes a ring's segment at `owner`, and opens it from `writer`.
fn share<F: Fabric>(writer: &mut F, owner: &mut Guarded<F>) -> io::Result<(Local<F>, F::Window)> {
    let (segment, address) = (Local::create(owner, RING_SEGMENT_LEN)?, owner.get().address());
    let window =
        persist("a window", || writer.open_window(&address, segment.id, RING_SEGMENT_LEN))?;
    Ok((segment, window))
}

fn addresses<F: Fabric>(a: &mut F, b: F) -> io::Result<()> {
    ensure(a.address() != b.address(), "two attachments have one address")?;
    ensure(a.can_reach(&a.address()), "an attachment cannot reach itself")?;
    let mutual = a.can_reach(&b.address()) && b.can_reach(&a.address());
    ensure(mutual, "two attachments to one device cannot reach each other")
}

fn segments<F: Fabric>(writer: &mut F, owner: F) -> io::Result<()> {
    let (mut owner, mut ids) = (Guarded::new(owner), HashSet::new());
    for len in [CREDIT_SEGMENT_LEN, RING_SEGMENT_LEN].repeat(4) {
        // Dirty memory that is then freed shows a fabric that recycles without clearing.
        let (used, mut window) = share(writer, &mut owner)?;
        flushed(&mut window, |window| window.write(0, &[0xFF; CREDIT_SEGMENT_LEN]))?;
        let fresh_id = ids.insert(used.id);
        drop((window, used));
        let segment = Local::create(&mut owner, len)?;
        ensure(fresh_id && ids.insert(segment.id), "a segment id was used twice")?;
        ensure(contents(&segment, len) == vec![0; len], "a new segment is not all zeros")?;
    }
    Ok(())
}

fn writes<F: Fabric>(writer: &mut F, owner: F) -> io::Result<()> {
    let mut owner = Guarded::new(owner);
    let (segment, mut window) = share(writer, &mut owner)?;
    let (mut expected, mut offset) = (vec![0; RING_SEGMENT_LEN], 8);
    for len in (0..=130).chain([4095, 4096, 4097, MAX_PAYLOAD]) {
        let bytes = pattern(len, len);
        flushed(&mut window, |window| window.write(offset, &bytes))?;
        expected[offset..][..len].copy_from_slice(&bytes);
        offset = (offset + len + 8).next_multiple_of(8);
    }
    for offset in [0, RING_SEGMENT_LEN - 8] {
        let word = 0x0102_0304_0506_0708;
        flushed(&mut window, |window| window.write_word(offset, word))?;
        expected[offset..][..8].copy_from_slice(&u64::to_ne_bytes(word));
    }
    let intact = contents(&segment, RING_SEGMENT_LEN) == expected;
    ensure(intact, "after a flush, the segment does not hold exactly what was written")
}

/// One thread writes a block and then its number, as a sender does, while this one watches.
fn ordering<F: Fabric>(writer: &mut F, owner: F) -> io::Result<()> {
    const BLOCK: usize = 256;
    const ROUNDS: u64 = (RING_SEGMENT_LEN / BLOCK) as u64 - 1;
    let doubled = |round: u64| round << 32 | round;
    let mut owner = Guarded::new(owner);
    let (segment, mut window) = share(writer, &mut owner)?;
    let (seen, done) = (&AtomicU64::new(0), &AtomicBool::new(false));
    thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let start = Instant::now();
            let written = guard(|| {
                (1..=ROUNDS).try_for_each(|round| {
                    let block = doubled(round).to_ne_bytes().repeat(BLOCK / 8);
                    flushed(&mut window, |window| window.write(round as usize * BLOCK, &block))?;
                    flushed(&mut window, |window| window.write_word(0, doubled(round)))?;
                    // Keep in step with the watcher for a while, so that it sees most rounds.
                    while seen.load(Ordering::Relaxed) < round && start.elapsed().as_millis() < 200
                    {
                        thread::yield_now();
                    }
                    Ok(())
                })
            });
            done.store(true, Ordering::Release);
            written
        });
        let watched = wait_for("the writes", || {
            let (finished, word) = (done.load(Ordering::Acquire), segment.word(0));
            let round = word >> 32;
            ensure(word == doubled(round) && round <= ROUNDS, "a word was torn")?;
            let start = round as usize * BLOCK;
            let landed = (start..start + BLOCK).step_by(8).all(|at| segment.word(at) == word);
            ensure(round == 0 || landed, "a write overtook one from before a flush")?;
            seen.store(round, Ordering::Relaxed);
            Ok(finished.then_some(()))
        });
        watched.and(writer.join().unwrap_or_else(|_| ensure(false, "dropping a window panicked")))
    })
}

fn dropped_segments<F: Fabric>(writer: &mut F, owner: F) -> io::Result<()> {
    let mut owner = Guarded::new(owner);
    let (gone, address) =
        (Local::create(&mut owner, CREDIT_SEGMENT_LEN)?.id, owner.get().address());
    let opened = wait_for("an answer about a dropped segment", || {
        Ok(match writer.open_window(&address, gone, CREDIT_SEGMENT_LEN) {
            Err(LinkError::Retry) => None,
            outcome => Some(outcome.is_ok()),
        })
    })?;
    ensure(!opened, "a dropped segment could be opened")?;

    let (_, mut window) = share(writer, &mut owner)?;
    let next = Local::create(&mut owner, RING_SEGMENT_LEN)?;
    window.write(0, &pattern(0, MAX_PAYLOAD));
    _ = window.flush();
    let untouched = contents(&next, MAX_PAYLOAD) == vec![0; MAX_PAYLOAD];
    ensure(untouched, "a write to a dropped segment reached a later one")
}

fn doorbell<F: Fabric>(ringer: &mut F, mut owner: F) -> io::Result<()> {
    let (address, fd) = (owner.address(), owner.doorbell().as_raw_fd());
    let note = |number: usize| {
        let mut note: Note = [0; size_of::<Note>()];
        note.copy_from_slice(&pattern(number, size_of::<Note>()));
        note[..2].copy_from_slice(&(number as u16).to_le_bytes());
        note
    };
    let quiet = |owner: &mut F| {
        let empty = owner.next_note()?.is_none();
        io::Result::Ok((empty && !is_readable(fd, Duration::ZERO)).then_some(()))
    };
    ensure(quiet(&mut owner)?.is_some(), "a new doorbell is readable or has a note")?;
    persist("the doorbell", || ringer.ring(&address, &note(0)))?;
    ensure(is_readable(fd, TIMEOUT), "a note did not make the descriptor readable")?;
    ensure(owner.next_note()? == Some(note(0)), "a note did not arrive intact")?;
    wait_for("the descriptor to stop being readable", || quiet(&mut owner))?;

    // More than a queue is likely to hold, so a fabric that drops the excess is found out.
    let burst: HashSet<Note> = (0..2000).map(note).collect();
    let mut arrived = HashSet::new();
    let mut collect = || {
        while let Some(note) = owner.next_note()? {
            ensure(burst.contains(&note), "a note did not arrive intact")?;
            arrived.insert(note);
        }
        io::Result::Ok((arrived.len() == burst.len()).then_some(()))
    };
    for note in &burst {
        persist("room in the doorbell", || {
            ringer.ring(&address, note).or_else(|error| {
                collect()?;
                Err(error)
            })
        })?;
    }
    wait_for("every note of a burst", collect)
}

fn liveness<F: Fabric>(watcher: &mut F, peer: F) -> io::Result<()> {
    let (own, address) = (watcher.address(), peer.address());
    ensure(watcher.is_alive(&own) && watcher.is_alive(&address), "an attachment is not alive")?;
    drop(peer);
    wait_until("a dropped attachment to stop being alive", || !watcher.is_alive(&address))?;
    ensure(watcher.can_reach(&address), "`can_reach` changed when the peer was dropped")
}
