//! Random programs over the safe API of `ucx`, checked against a model: each buffer is released
//! once and untouched afterwards, each operation ends, and each byte is right.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `MISUSE_PROGRAMS` | 400 | How many programs to run |
//! | `MISUSE_SEED` | 0 | The first world's seed. The next world has the next number |
//! | `MISUSE_PATIENCE` | 30 | The seconds after which something overdue counts as a hang |
//! | `MISUSE_TRACE` | | If set, each step is printed |
//!
//! A seed fixes the random choices, but not the timing, so a failure can take a few runs to repeat.

mod buffer;
mod connections;
mod counters;
mod messages;
mod operation;
mod program;
mod rma;
mod streams;
mod temper;
mod world;

use std::io::{self, Write};

use ucx::{Local, Shared};
use ucx_test_support::{Channel, Peer, deadline, is_brief, role, setting};

/// Workers are slow to make, so the programs of one world share theirs.
const PROGRAMS_PER_WORLD: u64 = 25;

/// What programs forget is gone for good, so a process runs only so many worlds.
const WORLDS_PER_PROCESS: u64 = 40;

fn run_worlds(test: &mut Channel) {
    while let Ok(seed) = test.recv().try_into().map(u64::from_le_bytes) {
        let _deadline = deadline(4 * world::PATIENCE.as_secs());
        let operations = match seed % 2 {
            0 => world::run::<Local>(seed, PROGRAMS_PER_WORLD),
            _ => world::run::<Shared>(seed, PROGRAMS_PER_WORLD),
        };
        test.send(&operations.to_le_bytes());
    }
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "older UCX can crash or stall when a connection is aborted")]
fn random_programs_keep_every_promise() {
    if let Some((_, mut test)) = role() {
        return run_worlds(&mut test);
    }
    let worlds =
        setting("MISUSE_PROGRAMS", if is_brief() { 200 } else { 400 }).div_ceil(PROGRAMS_PER_WORLD);
    let first = setting("MISUSE_SEED", 0);
    let (mut seeds, mut failed, mut operations) = (first..first + worlds, Vec::new(), 0);
    while !seeds.is_empty() {
        let (mut runner, taken) = (Peer::spawn("runner"), seeds.start);
        let crashed = seeds.by_ref().take(WORLDS_PER_PROCESS as usize).find(|seed| {
            runner.channel.send(&seed.to_le_bytes());
            let count = runner.channel.recv_unless_gone();
            count.map(|count| operations += u64::from_le_bytes(count.try_into().unwrap())).is_none()
        });
        if crashed.is_none() {
            runner.channel.send(b"");
        }
        // Valgrind fails a process only as it ends.
        let status = runner.wait();
        if !status.success() {
            let seed = crashed.unwrap_or(taken);
            let programs = (seeds.start - seed) * PROGRAMS_PER_WORLD;
            let rerun = format!("MISUSE_SEED={seed} MISUSE_PROGRAMS={programs}");
            _ = writeln!(io::stderr(), "FAILED with {status}: {rerun}");
            failed.push(rerun);
        }
    }
    assert!(failed.is_empty(), "{} runs failed: {failed:#?}", failed.len());
    println!("{} programs with {operations} operations ran clean", worlds * PROGRAMS_PER_WORLD);
    assert!(operations > worlds * PROGRAMS_PER_WORLD, "the programs did next to nothing");
}
