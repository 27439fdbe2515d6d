//! Counters.

use std::{process, thread};

use ucx::ErrorKind::{InvalidInput, OutOfBounds, TimedOut};
use ucx_test_support::{cpu_share, pattern};

use crate::rig::{LEN, Rig, SHM, on_gpu};
use crate::{MOMENT, SOON, fails};

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_counter_starts_at_zero_and_has_eight_bytes() {
    on_gpu(|| {
        let Rig { gpu, worker, source, .. } = Rig::new(SHM);
        let counter = gpu.counter(&worker, &source, 8).unwrap();
        let mut expected = pattern(1, 24);
        expected[8..16].fill(0);
        assert_eq!((counter.read().unwrap(), source.read_vec(0, 24).unwrap()), (0, expected));
        source.write(8, &(1u64 << 40).to_ne_bytes()).unwrap();
        assert_eq!(counter.read().unwrap(), 1 << 40);
        counter.reset().unwrap();
        assert_eq!(counter.read().unwrap(), 0);

        fails(gpu.counter(&worker, &source, 4), InvalidInput, &["aligned"]);
        fails(gpu.counter(&worker, &source, LEN), OutOfBounds, &["the counter"]);
        fails(gpu.counter(&Rig::new(SHM).worker, &source, 0), InvalidInput, &["another context"]);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn waiting_ends_at_the_target_or_the_deadline_and_holds_no_core() {
    on_gpu(|| {
        let Rig { gpu, worker, source, .. } = Rig::new(SHM);
        let counter = gpu.counter(&worker, &source, 0).unwrap();
        let share = cpu_share(process::id(), || {
            fails(counter.wait_timeout(3, 5 * MOMENT), TimedOut, &["at 0, not 3", "500ms"]);
        });
        println!("{:.1}% of a core", share * 100.0);
        assert!(share < 0.25);
        let writer = thread::spawn(move || {
            for value in [2u64, 5, 9] {
                thread::sleep(MOMENT);
                source.write(0, &value.to_ne_bytes()).unwrap();
            }
        });
        assert!(counter.wait(3).unwrap() >= 5);
        assert_eq!(futures::executor::block_on(counter.reached(9, SOON)).unwrap(), 9);
        writer.join().unwrap();
    });
}
