//! Compares the workers' snapshots with what the program knows that it has done.

use ucx::stats::{Count, Traffic};

use crate::connections::State;
use crate::program::Program;
use crate::world::{Kind, World};

/// One field of a snapshot.
pub type Counter = fn(&Traffic) -> Count;

const STARTED_BY_THE_PROGRAM: [(&str, Counter); 7] = [
    ("tag_sends", |traffic| traffic.tag_sends),
    ("am_sends", |traffic| traffic.am_sends),
    ("stream_sends", |traffic| traffic.stream_sends),
    ("stream_receives", |traffic| traffic.stream_receives),
    ("puts", |traffic| traffic.puts),
    ("gets", |traffic| traffic.gets),
    ("atomics", |traffic| traffic.atomics),
];

pub struct Tally {
    at_start: [Traffic; 2],
    /// Each operation's side, counter and bytes.
    operations: Vec<(usize, &'static str, u64)>,
}

impl Tally {
    pub fn new<M: Kind>(world: &World<M>) -> Tally {
        let at_start = world.sides.each_ref().map(|side| side.worker.stats().traffic);
        Tally { at_start, operations: Vec::new() }
    }

    pub fn add(&mut self, side: usize, counter: &'static str, bytes: usize) {
        self.operations.push((side, counter, bytes as u64));
    }

    /// The operations and bytes that `side` should have added to the counter of that name.
    fn sum(&self, side: usize, name: &str) -> (u64, u64) {
        let own = self.operations.iter().filter(|it| (it.0, it.1) == (side, name));
        own.fold((0, 0), |(count, bytes), it| (count + 1, bytes + it.2))
    }
}

impl<M: Kind> Program<M> {
    /// Notes an operation that is posted on `end`, unless that must refuse it.
    pub fn count(&mut self, end: usize, counter: &'static str, bytes: usize) {
        let is_receive = counter.ends_with("receives");
        let is_empty_on_stream = counter.starts_with("stream") && bytes == 0;
        if (is_receive || self.ends[end].state == State::Open) && !is_empty_on_stream {
            self.tally.add(end % 2, counter, bytes);
        }
    }

    /// Call it when all that is due has happened. An end that has failed refuses operations that
    /// the model cannot know of, so then the model is only an upper bound.
    pub fn check_counters(&self) {
        let now = self.world.sides.each_ref().map(|side| side.worker.stats().traffic);
        for side in 0..2 {
            let added = |counter: Counter| {
                let (now, then) = (counter(&now[side]), counter(&self.tally.at_start[side]));
                (now.operations - then.operations, now.bytes - then.bytes)
            };
            for (name, counter) in STARTED_BY_THE_PROGRAM {
                let (found, expected) = (added(counter), self.tally.sum(side, name));
                assert!(
                    found.0 <= expected.0 && found.1 <= expected.1,
                    "{name}: {found:?}, {expected:?}"
                );
                assert!(
                    found == expected || !self.is_all_sound(),
                    "{name}: {found:?}, {expected:?}"
                );
            }
            // Messages also go to receives that were given up, even by earlier programs.
            let receives: [(&str, Counter, Count); 2] = [
                ("tag_receives", |traffic| traffic.tag_receives, now[side ^ 1].tag_sends),
                ("am_receives", |traffic| traffic.am_receives, now[side ^ 1].am_sends),
            ];
            for (name, counter, sent) in receives {
                let (found, seen) = (added(counter), self.tally.sum(side, name));
                assert!(found.0 >= seen.0 && found.1 >= seen.1, "{name}: {found:?}, {seen:?}");
                assert!(counter(&now[side]).bytes <= sent.bytes, "{name}: more than was sent");
            }
        }
    }
}
