//! A flush waits for GPU copies, which UCX 1.20.1's own does not.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{self, Poll, Wake, Waker};
use std::thread;

use ucx::{Context, ErrorMode, RemoteRegion, Threading};
use ucx_test_support::pattern;

use crate::rig::{LEN, Link, Rig, SHM, Target, on_simulator};
use crate::{MOMENT, SOON};

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Puts with copies held, once keeping the request and once dropping it.
fn flush_waits<M: Threading>(
    rig: &Rig<M>,
    remote: &RemoteRegion<M>,
    mut contents: impl FnMut() -> Vec<u8>,
) {
    // Wireup alone would keep the first flush pending.
    remote.put(0, rig.source.clone()).wait().unwrap();
    remote.endpoint().flush().wait().unwrap();
    for (seed, keeps_request) in [(2, true), (3, false)] {
        let buffer = Arc::new(rig.gpu.upload(&pattern(seed, LEN)).unwrap());
        let held = cuda_sim::hold();
        let put = Some(remote.put(0, buffer.clone())).filter(|_| keeps_request);
        let flushes = [remote.endpoint().flush(), rig.worker.flush()];
        let flushes = flushes.map(|flush| flush.wait_timeout(MOMENT).unwrap_err().into_request());
        assert!(held.copies() > 0 && contents() == pattern(seed - 1, LEN));
        assert_eq!(Arc::strong_count(&buffer), 2, "the put keeps its buffer");

        let mut flushes = flushes.map(|flush| (flush, Arc::new(Wakes::default())));
        let mut poll_all = || {
            flushes.each_mut().map(|(flush, wakes)| {
                let waker = Waker::from(wakes.clone());
                Pin::new(flush).poll(&mut task::Context::from_waker(&waker)).map(Result::unwrap)
            })
        };
        assert_eq!(poll_all(), [Poll::Pending; 2]);
        held.release();
        for (flush, wakes) in &mut flushes {
            while !flush.is_finished() {
                rig.worker.sleep(MOMENT / 50).wait();
            }
            assert!(contents() == pattern(seed, LEN));
            rig.worker.sleep(MOMENT / 5).wait();
            assert!(wakes.0.load(SeqCst) > 0);
        }
        // A second completion would wake them again, or end a later flush that reuses their slots.
        let woken = flushes.each_ref().map(|(_, wakes)| wakes.0.load(SeqCst));
        rig.worker.sleep(MOMENT / 2).wait();
        for ((flush, wakes), woken) in flushes.into_iter().zip(woken) {
            flush.wait().unwrap();
            assert_eq!(wakes.0.load(SeqCst), woken);
        }
        drop(put.map(|put| put.wait().unwrap()));
        assert_eq!(Arc::strong_count(&buffer), 1, "the put has let go of its buffer");
    }
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_flush_waits_for_held_copies_to_another_process() {
    on_simulator(|| {
        for link in [Link::Address, Link::Connect] {
            let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
            flush_waits(&rig, &target.attach(&rig.worker, link), || target.contents());
        }
        let mut target = Target::spawn(SHM);
        let rig = Rig::with(|builder| builder.transports(SHM), Context::shared_worker);
        flush_waits(&rig, &target.attach(&rig.worker, Link::Address), || target.contents());
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_flush_waits_for_held_copies_within_a_process() {
    on_simulator(|| {
        // With failure detection UCX would not use cuda_copy as a lane, but stage synchronously.
        let rig = Rig::with(
            |builder| builder.transports("self,shm,cuda_copy").error_mode(ErrorMode::None),
            Context::worker,
        );
        let region = rig.gpu.expose(&rig.context, LEN).unwrap();
        let endpoint = rig.worker.connect_worker(&rig.worker.address().unwrap()).unwrap();
        let remote = endpoint.attach(&region.descriptor()).unwrap();
        flush_waits(&rig, &remote, || region.read_vec(0, LEN).unwrap());
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn the_end_of_a_copy_wakes_a_sleeping_flush() {
    on_simulator(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let remote = target.attach(&rig.worker, Link::Connect);
        let held = cuda_sim::hold();
        drop(remote.put(0, rig.source.clone()));
        let releaser = thread::spawn(|| {
            thread::sleep(MOMENT);
            held.release();
        });
        remote.endpoint().flush().wait_timeout(SOON).unwrap().unwrap();
        assert!(target.contents() == pattern(1, LEN));
        releaser.join().unwrap();
    });
}

/// UCX destroys its streams without waiting for them.
#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn neither_an_abort_nor_a_dropped_worker_frees_a_buffer_under_its_copy() {
    on_simulator(|| {
        for link in [Link::Address, Link::Connect] {
            let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
            let remote = target.attach(&rig.worker, link);
            remote.put(0, rig.source.clone()).wait().unwrap();
            remote.endpoint().flush().wait().unwrap();
            // Unmapping the peer's memory would wait for the copy, so another worker keeps it mapped.
            let other = Rig::new(SHM);
            let _list = other.list(&target.attach(&other.worker, link)).build().unwrap();
            let buffer = Arc::new(rig.gpu.upload(&pattern(2, LEN)).unwrap());
            let held = cuda_sim::hold();
            drop(remote.put(0, buffer.clone()));
            if link == Link::Connect {
                remote.endpoint().abort();
                rig.worker.sleep(MOMENT).wait();
            }
            assert_eq!((held.copies(), Arc::strong_count(&buffer)), (1, 2));
            if link == Link::Address {
                drop((remote, rig));
                assert_eq!((held.copies(), Arc::strong_count(&buffer)), (1, 2), "it is leaked");
                continue;
            }
            let releaser = thread::spawn(|| {
                thread::sleep(MOMENT);
                held.release();
            });
            drop((remote, rig));
            assert_eq!(Arc::strong_count(&buffer), 1, "the worker waits for a copy that ends");
            releaser.join().unwrap();
        }
    });
}
