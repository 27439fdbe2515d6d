//! The `shuffle` example, and what it claims.

#[allow(dead_code, reason = "the example uses the rest")]
#[path = "../../examples/shuffle/batch.rs"]
mod batch;

use std::fs;
use std::process::Output;

use ucx_test_support::{HOST, IS_EMULATED, deadline, example, isolated, quick_start};

use self::batch::{Batch, Header, Job};
use crate::*;

fn shuffle(arguments: &[&str]) -> (bool, String, String) {
    let mut command = example("shuffle");
    quick_start(&mut command).args(["--address", HOST]).args(arguments);
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.success(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

#[test]
fn the_shuffle_verifies_with_one_message_for_each_batch() {
    let _deadline = deadline(120);
    let (succeeded, printed, complaints) = shuffle(&["--batches", "12"]);
    assert!(succeeded, "{complaints}");
    // Of the 16 directions, the kill breaks the three from a survivor to the victim. A busy machine
    // may break others, but not those from each node to itself.
    let ending = |count| format!(" batches={count} messages={count}\nverified\n");
    assert!((4..=13).any(|unbroken| printed.ends_with(&ending(12 * unbroken))), "{printed}");
    assert_eq!(printed.matches("waiting for").count(), 4, "{printed}");
    assert!(printed.contains("last error with 4: "), "{printed}");
}

#[test]
fn the_shuffle_ends_with_the_error_of_a_peer_that_stays_dead() {
    let _deadline = deadline(120);
    let patience = (3 * SLOWDOWN.pow(2)).to_string();
    let (succeeded, printed, complaints) =
        shuffle(&["--no-restart", "--rows", "100", "--patience", &patience]);
    assert!(!succeeded && !printed.contains("verified"), "{printed}");
    assert!(complaints.contains("no connection to node 4"), "{complaints}");
}

/// How far the process's resident memory rises while `work` runs.
fn peak_growth(work: impl FnOnce()) -> usize {
    let peak = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    };
    // This resets the peak to what is resident now.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = peak();
    work();
    peak().saturating_sub(before)
}

/// A copy of any column, by either node, would add a quarter of the batch or more to the memory.
#[test]
fn the_shuffles_columns_are_copied_only_into_the_readers() {
    const SIZE: usize = if IS_EMULATED { 64 << 20 } else { 128 << 20 };
    let _deadline = deadline(120);
    isolated(&[], || {
        ucx_test_support::refuse_huge_pages();
        let (one, two) = pair(&Mesh::builder().hold_time(PATIENCE).send_timeout(2 * PATIENCE));
        let transfer = |sender: &Mesh<Shared>, buffers, header: Header| {
            let next = two.incoming();
            let room = sender.send_when_room(2, &header.to_bytes(), buffers);
            let mut message = next.wait().unwrap();
            let received =
                two.worker().block_on(Batch::receive(&mut message, header.rows)).unwrap();
            (two.worker().block_on(room).wait().unwrap(), received)
        };
        // UCX makes its pools of buffers on first use.
        let first = Job { nodes: 1, rows: 1 << 19 }.batch(1, 0, 1);
        let header = first.header(0);
        transfer(&one, first.into_buffers(), header);

        let batch = Job { nodes: 1, rows: SIZE as u32 / 16 }.batch(1, 0, 1);
        let (header, checksum) = (batch.header(0), batch.checksum());
        let mut buffers = batch.into_buffers();
        for sender in [&one, &two] {
            let growth = peak_growth(|| {
                let received;
                (buffers, received) = transfer(sender, std::mem::take(&mut buffers), header);
                assert_eq!(received.checksum(), checksum);
            });
            assert!(growth.abs_diff(SIZE) < SIZE / 5, "{growth} bytes for a batch of {SIZE}");
        }
    });
}
