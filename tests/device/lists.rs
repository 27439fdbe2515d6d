//! The shapes of lists, and what they keep alive.

use ucx::ErrorKind::{Closed, InvalidInput, OutOfBounds, PeerLost, Unsupported};
use ucx_device::Gpu;
use ucx_test_support::pattern;

use crate::rig::{LEN, LINKS, Link, Rig, SHM, Target, on_gpu, on_simulator};
use crate::{MOMENT, SOON, fails, kernel};

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn elements_start_at_their_offsets() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let remote = target.attach(&rig.worker, Link::Connect);
        let list = rig.list(&remote).local(&rig.source, 1000, 500).remote(&remote, 7000, 500);
        kernel::put(&rig.gpu, &list.build().unwrap(), (1, 10), (1, 20), 300);
        let mut expected = vec![0; LEN];
        expected[7020..7320].copy_from_slice(&pattern(1, LEN)[1010..1310]);
        assert!(target.contents() == expected);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn gaps_several_peers_and_one_sided_lists_need_ucx_1_21() {
    on_gpu(|| {
        let rig = Rig::new(SHM);
        let mut targets = [Target::spawn(SHM), Target::spawn(SHM)];
        let first = targets[0].attach(&rig.worker, Link::Address);
        let second = targets[1].attach(&rig.worker, Link::Connect);
        let local_only = rig.gpu.list(&rig.worker).local(&rig.source, 0, 8);
        let remote_only = rig.gpu.list(&rig.worker).remote(&first, 0, 8).build().unwrap();
        assert!(remote_only.remote_handle().is_some());
        if cfg!(not(ucx_1_21)) {
            fails(rig.list(&first).gap().build(), Unsupported, &["gaps", "1.21"]);
            fails(
                rig.list(&first).remote(&second, 0, 8).build(),
                Unsupported,
                &["several", "1.21"],
            );
            return fails(local_only.build(), Unsupported, &["more local", "1.21"]);
        }
        let local_only = local_only.build().unwrap();
        assert!(local_only.local_handle().is_some() && local_only.remote_handle().is_none());
        assert!(remote_only.local_handle().is_none());

        let list = rig.list(&first).gap().remote(&second, 0, LEN).build().unwrap();
        kernel::put(&rig.gpu, &list, (0, 0), (0, 0), 100);
        kernel::put(&rig.gpu, &list, (0, 100), (2, 0), 100);
        assert_eq!(targets[0].contents()[..100], pattern(1, 200)[..100]);
        assert_eq!(targets[1].contents()[..100], pattern(1, 200)[100..]);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_wrong_element_is_named() {
    on_simulator(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let remote = target.attach(&rig.worker, Link::Connect);
        let (empty, good) = (rig.gpu.list(&rig.worker), rig.list(&remote));
        fails(empty.clone().build(), InvalidInput, &["needs an element"]);
        fails(empty.gap().gap().build(), InvalidInput, &["gaps"]);
        for (offset, len) in [(1, LEN + 8), (usize::MAX, 2), (2, usize::MAX)] {
            let list = good.clone().remote(&remote, offset, len);
            fails(list.build(), OutOfBounds, &["remote element 1"]);
            let list = good.clone().local(&rig.source, offset, len);
            fails(list.build(), OutOfBounds, &["local element 1"]);
        }

        let other = Rig::new(SHM);
        let locals = [
            (rig.context.expose(8).unwrap(), "host memory"),
            (ucx::Region::clone(&other.source), "another context"),
            (ucx::Region::clone(&rig.gpu.expose(&rig.context, 0).unwrap()), "empty"),
            (ucx::Region::clone(&Gpu::new(1).unwrap().expose(&rig.context, 8).unwrap()), "GPU 1"),
        ];
        for (region, fault) in locals {
            fails(good.clone().local(&region, 0, 0).build(), InvalidInput, &["element 1", fault]);
        }
        let pooled = remote.endpoint().attach(&target.pool_memory).unwrap();
        fails(rig.list(&pooled).build(), InvalidInput, &["pooled", "Gpu::expose"]);
        fails(other.list(&remote).build(), InvalidInput, &["another worker"]);
        good.build().unwrap();
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_list_outlives_all_that_made_it_and_then_frees_it() {
    on_simulator(|| {
        for link in LINKS {
            let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
            let list = rig.list(&target.attach(&rig.worker, link)).build().unwrap();
            // A region of the same size would get the source's memory, if that were free.
            let Rig { gpu, context, worker, source } = rig;
            drop((worker, source));
            drop((gpu.expose(&context, LEN).unwrap(), context, gpu));
            list.check().unwrap();
            kernel::put(&Gpu::new(0).unwrap(), &list, (0, 0), (0, 0), LEN);
            assert!(target.contents() == pattern(1, LEN));
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn lists_leave_no_gpu_memory_behind() {
    on_simulator(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let remote = target.attach(&rig.worker, Link::Connect);
        let list = rig.list(&remote).remote(&remote, 0, 8);
        list.clone().build().unwrap();
        let before = cuda_sim::allocations();
        let lists = [(); 10].map(|()| list.clone().build().unwrap());
        assert!(cuda_sim::allocations() >= before + 10);
        drop(lists);
        (0..20).for_each(|_| drop(list.clone().build().unwrap()));
        // UCX 1.20's lists leave the pool a small block each.
        assert!(cuda_sim::allocations() <= before + if cfg!(ucx_1_21) { 0 } else { 9 });
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_list_says_when_its_peer_is_lost() {
    on_gpu(|| {
        for link in LINKS {
            let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
            let remote = target.attach(&rig.worker, link);
            let list = rig.list(&remote).build().unwrap();
            list.check().unwrap();
            target.process.kill();
            remote.endpoint().closed().wait_timeout(SOON).unwrap();
            fails(list.check(), PeerLost, &["no longer valid", &remote.endpoint().to_string()]);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn closing_an_endpoint_waits_for_its_lists() {
    on_gpu(|| {
        for link in LINKS {
            let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
            let remote = target.attach(&rig.worker, link);
            let list = rig.list(&remote).build().unwrap();
            let close = remote.endpoint().close().wait_timeout(MOMENT).unwrap_err().into_request();
            fails(list.check(), Closed, &["no longer valid"]);
            fails(rig.list(&remote).build(), Closed, &[]);
            // A kernel that was already running still has its memory.
            kernel::put(&rig.gpu, &list, (0, 0), (0, 0), LEN);
            assert!(target.contents() == pattern(1, LEN));
            drop(list);
            close.wait_timeout(SOON).unwrap().unwrap();
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn closing_another_endpoint_to_the_same_process_leaves_the_list_usable() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let list = rig.list(&target.attach(&rig.worker, Link::Connect)).build().unwrap();
        let other = Rig::new(SHM);
        target.connect(&other.worker, Link::Connect).close().wait().unwrap();
        drop(other);
        list.check().unwrap();
        kernel::put(&rig.gpu, &list, (0, 0), (0, 0), LEN);
        assert!(target.contents() == pattern(1, LEN));
    });
}
