//! The loop that waits for wireup.

use std::time::{Duration, Instant};
use std::{process, thread};

use ucx::{Address, Context, Descriptor, ErrorKind, MemoryType};
use ucx_test_support::{cpu_share, pattern};

use crate::rig::{LEN, LINKS, Link, NO_IPC, Rig, SHM, TCP, Target, on_gpu};
use crate::{MOMENT, SOON, fails, kernel};

const VARIABLE: &str = "RUST_UCX_WIREUP_TIMEOUT";

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_list_made_right_after_connecting_works() {
    on_gpu(|| {
        for transports in [SHM, TCP] {
            for link in LINKS {
                let (rig, mut target) = (Rig::new(transports), Target::spawn(transports));
                let remote = target.attach(&rig.worker, link);
                let list = rig.list(&remote).timeout(SOON).build().unwrap();
                println!("{transports} {link:?}: {} retries", list.retries());
                assert!(list.retries() > 0 || link != Link::Address);
                assert_eq!(rig.list(&remote).build().unwrap().retries(), 0);
                kernel::put(&rig.gpu, &list, (0, 0), (0, 0), LEN);
                assert!(target.contents() == pattern(1, LEN));
            }
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn an_idle_peer_times_out_without_holding_a_core_and_succeeds_once_it_progresses() {
    on_gpu(|| {
        for transports in [SHM, TCP] {
            let (rig, mut target) = (Rig::new(transports), Target::spawn(transports));
            target.freeze();
            let remote = target.attach(&rig.worker, Link::Address);
            let peer = format!("process {}", target.process.pid());
            let start = Instant::now();
            let share = cpu_share(process::id(), || {
                let result = rig.list(&remote).timeout(Duration::from_secs(1)).build();
                fails(result, ErrorKind::TimedOut, &[&peer, "within 1.", "not making progress"]);
            });
            println!("{transports}: {:.1}% of a core", share * 100.0);
            assert!(start.elapsed() >= Duration::from_secs(1) && share < 0.2);
            target.tell("thaw");
            rig.list(&remote).timeout(SOON).build().unwrap();
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn wireup_that_ends_in_the_last_progress_succeeds() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        target.freeze();
        let remote = target.attach(&rig.worker, Link::Address);
        fails(rig.list(&remote).timeout(MOMENT).build(), ErrorKind::TimedOut, &[]);
        // Each command after the thaw follows at least one round of the target's progress.
        target.tell("thaw");
        for _ in 0..5 {
            thread::sleep(MOMENT / 2);
            target.contents();
        }
        // The peer's answer now waits in this worker's queue, and the deadline has passed at once.
        let list = rig.list(&remote).timeout(Duration::ZERO).build().unwrap();
        assert_eq!(list.retries(), 1);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_killed_peer_ends_the_wait_with_its_failure() {
    on_gpu(|| {
        for transports in [SHM, TCP] {
            let (rig, mut target) = (Rig::new(transports), Target::spawn(transports));
            target.freeze();
            let remote = target.attach(&rig.worker, Link::Address);
            let killer = thread::spawn(move || {
                thread::sleep(MOMENT);
                target.process.kill();
            });
            let start = Instant::now();
            let error = rig.list(&remote).timeout(2 * SOON).build().unwrap_err();
            println!("{transports}: {error} after {:?}", start.elapsed());
            assert_eq!(error.kind(), ErrorKind::PeerLost, "{error}");
            assert_eq!(error.to_string(), remote.endpoint().error().unwrap().to_string());
            killer.join().unwrap();
            // UCX 1.21 crashes if it is asked again.
            fails(rig.list(&remote).timeout(2 * SOON).build(), ErrorKind::PeerLost, &[]);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn wireup_that_needs_a_second_worker_succeeds_when_that_is_named() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let second = rig.context.worker().unwrap();
        let _awaited = second.tag_recv(1, vec![0; 8]);
        target.tell("wait-for");
        target.process.channel.send(&second.address().unwrap().to_bytes());
        target.process.channel.recv();
        let remote = target.attach(&rig.worker, Link::Address);
        let list = rig.list(&remote);
        fails(list.clone().timeout(3 * MOMENT).build(), ErrorKind::TimedOut, &["progress_workers"]);
        assert!(list.progress_workers([&second]).timeout(SOON).build().unwrap().retries() > 0);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn another_status_is_returned_and_not_retried() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(NO_IPC), Target::spawn(NO_IPC));
        let remote = target.attach(&rig.worker, Link::Address);
        fails(rig.list(&remote).timeout(SOON).build(), ErrorKind::Unsupported, &["cuda_ipc"]);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
#[allow(unsafe_code, reason = "it changes the environment")]
fn the_deadline_is_the_argument_or_else_the_variable_or_else_five_seconds() {
    on_gpu(|| {
        // SAFETY: this process runs only this test, and its other threads read no variables.
        let set = |value| unsafe { std::env::set_var(VARIABLE, value) };
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        target.freeze();
        let list = rig.list(&target.attach(&rig.worker, Link::Address));
        let waited = |list: ucx_device::ListBuilder| {
            let start = Instant::now();
            fails(list.build(), ErrorKind::TimedOut, &[VARIABLE]);
            start.elapsed().as_secs_f64()
        };
        assert!((5.0..8.0).contains(&waited(list.clone())));
        set("200ms");
        assert!((0.2..4.0).contains(&waited(list.clone())));
        set("1000s");
        assert!((0.1..4.0).contains(&waited(list.clone().timeout(MOMENT))));
        set("soon");
        fails(list.build(), ErrorKind::Config, &[VARIABLE, "soon", "500ms"]);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn the_async_form_runs_on_any_executor_and_can_be_cancelled() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        target.freeze();
        let list = rig.list(&target.attach(&rig.worker, Link::Address)).timeout(SOON);
        assert!(futures::FutureExt::now_or_never(list.clone().build_async()).is_none());
        let share = cpu_share(process::id(), || {
            let attempt = list.clone().timeout(10 * MOMENT).build_async();
            fails(futures::executor::block_on(attempt), ErrorKind::TimedOut, &[]);
        });
        assert!(share < 0.2, "waiting took {share} of a core");
        target.tell("thaw");
        futures::executor::block_on(list.build_async()).unwrap();

        // These threads have never had a CUDA context.
        let rig = Rig::with(|builder| builder.transports(SHM), Context::shared_worker);
        let list = rig.list(&target.attach(&rig.worker, Link::Address)).timeout(SOON);
        let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
        let list = runtime.block_on(runtime.spawn(list.build_async())).unwrap().unwrap();
        assert!(list.retries() > 0);
        kernel::put(&rig.gpu, &list, (0, 0), (0, 0), LEN);
        assert!(target.contents() == pattern(1, LEN));
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
#[allow(unsafe_code, reason = "importing raw bytes is unsafe")]
fn a_raw_address_and_a_raw_key_work_on_a_shared_worker() {
    on_gpu(|| {
        let mut target = Target::spawn(TCP);
        let rig = Rig::with(|it| it.transports(TCP).stock_peers(true), Context::shared_worker);
        // SAFETY: the bytes are UCX's own. The host memory's type is wrong, but it is never used.
        let import = |of: &Descriptor| unsafe {
            Descriptor::from_raw(of.address(), LEN, MemoryType::Cuda, of.raw_key())
        };
        // SAFETY: the bytes are UCX's own.
        let address = unsafe { Address::from_raw(target.address.as_raw()) };
        let endpoint = rig.worker.connect_worker(&address).unwrap();
        let remote = endpoint.attach(&import(&target.gpu_memory)).unwrap();
        let list = rig.list(&remote).timeout(SOON).build().unwrap();
        kernel::put(&rig.gpu, &list, (0, 0), (0, 0), LEN);
        assert!(target.contents() == pattern(1, LEN));

        let mislabelled = endpoint.attach(&import(&target.host_memory)).unwrap();
        fails(rig.list(&mislabelled).build(), ErrorKind::Unsupported, &[]);
    });
}
