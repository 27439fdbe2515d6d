//! Registering the same memory again, read-only memory, and regions that come and go for ever.

use std::sync::Arc;

use ucx_agent::wire::{EXTENSION_BACKEND, Metadata, RegionExtension};
use ucx_agent::{Agent, ErrorKind, MemType, RegistrationHandle, XferDescriptor, XferOp};
use ucx_test_support::{Usage, deadline, isolated, pattern};

use crate::common::*;
use crate::metadata::listed;

/// Registers a part of `arena`, which must outlive the handle.
#[allow(unsafe_code)]
fn view(
    agent: &Agent,
    arena: &RegistrationHandle,
    offset: usize,
    len: usize,
    owner: impl Send + Sync + 'static,
) -> RegistrationHandle {
    // SAFETY: each test keeps its arena to the end, and holds no reference into it.
    unsafe { agent.register_memory(MemType::Dram, arena.block(offset, len).unwrap(), owner) }
        .unwrap()
}

#[test]
fn a_range_that_is_registered_twice_lasts_until_both_are_dropped() {
    let _deadline = deadline(60);
    for setup in Setup::ALL {
        let [near, far] = ["near", "far"].map(|name| setup.agent(name));
        let (arena, local) = (register(&near, pattern(1, 4096), ()), near.allocate(64).unwrap());
        for goes_first in [0, 1] {
            let witnesses = [Arc::new(()), Arc::new(())];
            let mut handles = witnesses.clone().map(|it| Some(view(&far, &arena, 0, 64, it)));
            near.reload_remote_md(&setup.metadata(&far)).unwrap();
            let request = whole(&near, XferOp::Read, &local, "far", arena.addr()).unwrap();
            handles[goes_first] = None;
            assert_eq!(Arc::strong_count(&witnesses[1]), 2 - goes_first);
            near.reload_remote_md(&setup.metadata(&far)).unwrap();
            local.write(0, &[0; 64]).unwrap();
            run(&near, &request).unwrap();
            assert_eq!(contents(&local), pattern(1, 4096)[..64]);

            drop(handles);
            eventually("their release", || witnesses.iter().all(|it| Arc::strong_count(it) == 1));
            near.reload_remote_md(&setup.metadata(&far)).unwrap();
            assert_fails(run(&near, &request), ErrorKind::Deregistered, "\"far\"");
        }
    }
}

#[test]
#[cfg_attr(over_rdma, ignore = "only shared memory gives a pool another key")]
fn a_published_range_can_come_back_under_another_key() {
    let _deadline = deadline(60);
    let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
    let (local, pool) = (near.allocate(MIB).unwrap(), Setup::Pools.memory(&far, pattern(1, MIB)));
    let key = || {
        let sections = Metadata::decode(&far.get_local_md()).unwrap().sections;
        let ours = sections.iter().find(|it| it.backend == EXTENSION_BACKEND).unwrap();
        let record = RegionExtension::decode(&ours.regions[0].metadata).unwrap().unwrap();
        ucx::Descriptor::from_bytes(record.descriptor).unwrap().raw_key().to_vec()
    };
    let (range, first_key) = (pool.desc(), key());
    near.load_remote_md(&far.get_local_md()).unwrap();
    // A dropped pool's pages stay with the agent. As plain memory they have another key than as a pool.
    drop(pool);
    #[allow(unsafe_code)]
    // SAFETY: `far` keeps the pages, and allocates no other pool.
    let again = unsafe { far.register_memory(MemType::Dram, range, ()) }.unwrap();
    assert_ne!(key(), first_key);
    again.write(0, &pattern(2, MIB)).unwrap();
    near.load_remote_md(&far.get_local_partial_md(&listed(&again), false).unwrap()).unwrap();
    run(&near, &whole(&near, XferOp::Read, &local, "far", range.addr).unwrap()).unwrap();
    assert!(contents(&local) == pattern(2, MIB));
}

#[test]
#[allow(unsafe_code)]
fn read_only_memory_is_a_source_and_never_a_destination() {
    // The loader maps this without write access.
    static WEIGHTS: [u8; 2 * MIB] = [7; 2 * MIB];
    let _deadline = deadline(60);
    let range =
        XferDescriptor { addr: WEIGHTS.as_ptr().expose_provenance(), len: 2 * MIB, dev_id: 0 };
    for setup in Setup::ALL {
        let [owner, other] = ["owner", "other"].map(|name| setup.agent(name));
        // SAFETY: the bytes are static, and the one peer that is not told so only reads.
        let weights = unsafe { owner.register_read_only(MemType::Dram, range, ()) }.unwrap();
        let [pushed, pulled] = [0, 1].map(|_| setup.memory(&other, vec![0; 2 * MIB]));
        owner.load_remote_md(&setup.metadata(&other)).unwrap();
        other.load_remote_md(&setup.metadata(&owner)).unwrap();
        run(&owner, &whole(&owner, XferOp::Write, &weights, "other", pushed.addr()).unwrap())
            .unwrap();
        run(&other, &whole(&other, XferOp::Read, &pulled, "owner", range.addr).unwrap()).unwrap();
        assert!(contents(&pushed) == WEIGHTS && contents(&pulled) == WEIGHTS);

        assert_fails(weights.write(0, &[1]), ErrorKind::InvalidInput, "read-only");
        assert_fails(
            whole(&owner, XferOp::Read, &weights, "other", pushed.addr()),
            ErrorKind::InvalidInput,
            "read-only",
        );
        if setup != Setup::StockNetwork {
            assert_fails(
                whole(&other, XferOp::Write, &pulled, "owner", range.addr),
                ErrorKind::InvalidInput,
                "read-only",
            );
        }
        // SAFETY: it is refused.
        assert_fails(
            unsafe { owner.register_memory(MemType::Dram, range, ()) },
            ErrorKind::InUse,
            "read-only",
        );
    }
}

#[test]
fn views_of_an_arena_leave_nothing_behind() {
    isolated(&[], || {
        let _deadline = deadline(120);
        ucx_test_support::refuse_huge_pages();
        let agent = Setup::Heap.agent("far");
        let arena = register(&agent, vec![0; MIB], ());
        let churn = |cycles: std::ops::Range<usize>| {
            for cycle in cycles {
                let view = view(&agent, &arena, cycle, 64, ());
                agent.get_local_partial_md(&listed(&view), false).unwrap();
            }
            Usage::now().resident_bytes
        };
        let (early, late) = (churn(0..5000), churn(5000..55_000));
        assert!(late < early + 3 * MIB, "from {early} bytes to {late}");
    });
}

#[test]
fn a_reader_of_partial_metadata_forgets_the_pools_that_are_gone() {
    isolated(&[], || {
        let _deadline = deadline(120);
        let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
        let (local, lasting) = (near.allocate(64).unwrap(), far.allocate(64).unwrap());
        near.load_remote_md(&far.get_local_md()).unwrap();
        let churn = |requests: std::ops::Range<usize>| {
            for request in requests {
                let pool = Setup::Pools.memory(&far, pattern(request as u64, 64 + request));
                near.load_remote_md(&far.get_local_partial_md(&listed(&pool), false).unwrap())
                    .unwrap();
                run(&near, &whole(&near, XferOp::Read, &local, "far", pool.addr()).unwrap())
                    .unwrap();
                assert_eq!(contents(&local), contents(&pool)[..64]);
                assert_eq!(near.remote_regions("far", MemType::Dram).unwrap().len(), 2);
            }
            Usage::now().mappings
        };
        let (early, late) = (churn(0..200), churn(200..2000));
        assert!(late < early + 20, "from {early} mappings to {late}");
        run(&near, &whole(&near, XferOp::Read, &local, "far", lasting.addr()).unwrap()).unwrap();
    });
}
