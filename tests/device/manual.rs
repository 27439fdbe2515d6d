//! The snippets of `docs/gpu.md`, each against a peer. `build.rs` extracts them.

use std::thread;

use ucx::Descriptor;
use ucx_test_support::{ANY_PORT, loopback, pattern};

use crate::kernel;
use crate::rig::{LEN, Link, Rig, SHM, Target, on_gpu};

/// The function `run` of the snippet with this number.
macro_rules! snippet {
    ($number:literal) => {{
        #[allow(unsafe_code, unused_variables, reason = "a snippet shows more than it uses")]
        mod snippet {
            include!(concat!(env!("OUT_DIR"), "/gpu-", $number, ".rs"));
        }
        snippet::run
    }};
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn the_snippet_on_buffers_sends_and_receives() {
    on_gpu(|| {
        let Rig { context, .. } = Rig::new(SHM);
        let listener = context.shared_worker().unwrap().listen(ANY_PORT).unwrap();
        let address = listener.local_addr();
        let server = thread::spawn(move || {
            let client = listener.accept().wait().unwrap();
            let receive = |tag| client.tag_recv(tag, Vec::with_capacity(1024)).wait().unwrap();
            let first = receive(1).buffer;
            client.tag_send(2, first.clone()).wait().unwrap();
            let third = receive(3).buffer;
            client.closed().wait();
            (first, third)
        });
        snippet!(0)(address).unwrap();
        let (floats, numbers) = server.join().unwrap();
        assert_eq!(floats, 1.0f32.to_ne_bytes().repeat(256));
        assert_eq!(numbers, [1u32, 2, 3].map(u32::to_ne_bytes).concat());
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn the_snippet_on_regions_puts() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let peer = target.connect(&rig.worker, Link::Address);
        snippet!(1)(rig.gpu.clone(), peer, target.gpu_memory.clone()).unwrap();
        assert!(target.contents().starts_with(b"from the host"));
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn the_snippet_on_the_copier_copies_its_blocks() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let remote = target.attach(&rig.worker, Link::Address);
        snippet!(2)(rig.gpu.clone(), rig.source.clone(), remote).unwrap();
        let (arrived, source) = (target.contents(), pattern(1, LEN));
        let blocks = arrived.chunks(4096).zip(source.chunks(4096)).enumerate();
        let copied = blocks.filter_map(|(number, (to, from))| (to == from).then_some(number));
        assert_eq!(Vec::from_iter(copied), [2, 7, 40]);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn the_snippet_on_lists_launches_the_manuals_kernel() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let remote = target.attach(&rig.worker, Link::Address);
        let kernel = kernel::load(&rig.gpu, "from_the_manual");
        snippet!(3)(rig.gpu.clone(), rig.worker.clone(), rig.source.clone(), remote, kernel)
            .unwrap();
        let data_and_counter = [&pattern(1, LEN)[..4096], &1u64.to_le_bytes()].concat();
        assert!(target.contents().starts_with(&data_and_counter));
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn the_snippet_on_counters_sees_a_peers_signal() {
    on_gpu(|| {
        let rig = Rig::new(SHM);
        let signaller = loopback().transports(SHM).build().unwrap().shared_worker().unwrap();
        let peer = signaller.connect_worker(&rig.worker.address().unwrap()).unwrap();
        let signal = |descriptor: Descriptor| {
            drop(peer.attach(&descriptor).unwrap().put(4096, 1u64.to_le_bytes().to_vec()));
        };
        snippet!(4)(rig.gpu.clone(), rig.worker.clone(), signal).unwrap();
    });
}
