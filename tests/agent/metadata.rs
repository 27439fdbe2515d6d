//! Loading, updating, checking and invalidating metadata.

use ucx_agent::wire::Metadata;
use ucx_agent::{
    Agent, ErrorKind, Event, MemType, RegDescList, RegistrationHandle, XferDescriptor, XferOp,
};
use ucx_test_support::{deadline, pattern};

use crate::common::*;

pub fn listed(memory: &RegistrationHandle) -> RegDescList {
    RegDescList::from_descs(memory.mem_type(), [memory.desc().into()])
}

fn knows(agent: &Agent, memory: &RegistrationHandle) -> bool {
    agent.check_remote_metadata("far", Some(&blocks(memory.addr(), [(0, memory.len())])))
}

#[test]
fn partial_metadata_adds_up_on_one_connection() {
    let _deadline = deadline(60);
    let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
    let local = near.allocate(64).unwrap();
    let [first, second] = [1, 2].map(|seed| Setup::Pools.memory(&far, pattern(seed, 64)));
    let partial = |memory, connection| far.get_local_partial_md(&listed(memory), connection);

    let bare = partial(&second, false).unwrap();
    assert_fails(near.load_remote_md(&bare), ErrorKind::UnknownPeer, "connection info");
    assert!(!near.check_remote_metadata("far", None));

    near.load_remote_md(&partial(&first, true).unwrap()).unwrap();
    assert!(knows(&near, &first) && !knows(&near, &second));
    let earlier = whole(&near, XferOp::Read, &local, "far", first.addr()).unwrap();
    near.load_remote_md(&bare).unwrap();
    let connection_only = far.get_local_partial_md(&RegDescList::new(MemType::Dram), false);
    near.load_remote_md(&connection_only.unwrap()).unwrap();
    near.load_remote_md(&far.get_local_md()).unwrap();
    near.make_connection("far").unwrap();
    assert_eq!(near.remote_regions("far", MemType::Dram).unwrap().len(), 2);

    run(&near, &whole(&near, XferOp::Read, &local, "far", second.addr()).unwrap()).unwrap();
    assert_eq!(contents(&local), pattern(2, 64));
    run(&near, &earlier).unwrap();
    assert_eq!(contents(&local), pattern(1, 64));

    near.invalidate_remote_md("far").unwrap();
    assert!(!near.check_remote_metadata("far", None));
    assert_fails(near.post_xfer_req(&earlier), ErrorKind::StalePeer, "\"far\"");
    assert_fails(near.invalidate_remote_md("far"), ErrorKind::UnknownPeer, "\"far\"");
    let events = Vec::from_iter(std::iter::from_fn(|| near.events().try_recv()));
    assert!(
        matches!(events[..], [Event::PeerLoaded { .. }, Event::PeerInvalidated { .. }]),
        "{events:?}"
    );
    near.load_remote_md(&far.get_local_md()).unwrap();
    near.invalidate_all_remotes();
    assert!(!near.check_remote_metadata("far", None));
}

#[test]
fn older_metadata_does_not_bring_a_region_back() {
    let _deadline = deadline(60);
    let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
    let gone = far.allocate(64).unwrap();
    let (older, gone_list) = (far.get_local_md(), blocks(gone.addr(), [(0, 64)]));
    let kept = far.allocate(64).unwrap();
    gone.deregister();
    near.load_remote_md(&far.get_local_md()).unwrap();
    near.load_remote_md(&older).unwrap();
    assert!(knows(&near, &kept) && !near.check_remote_metadata("far", Some(&gone_list)));
}

#[test]
fn bad_metadata_is_named_and_changes_nothing() {
    use ErrorKind::*;
    let _deadline = deadline(60);
    let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
    let known = far.allocate(64).unwrap();
    near.load_remote_md(&far.get_local_md()).unwrap();
    let new = [far.allocate(64).unwrap(), far.allocate(64).unwrap()];
    let good = far.get_local_md();
    let altered = |base: Metadata, alter: fn(&mut Metadata)| {
        let mut metadata = base;
        alter(&mut metadata);
        near.load_remote_md(&metadata.encode())
    };
    let ours = |alter| altered(Metadata::decode(&good).unwrap(), alter);
    let stock = |alter| altered(as_nixl_sees(&good), alter);

    for cut in (0..good.len()).step_by(7) {
        assert_fails(near.load_remote_md(&good[..cut]), InvalidData, "truncated");
    }
    assert_fails(near.load_remote_md(b"GET / HTTP/1.1"), InvalidData, "not in NIXL's format");
    assert_fails(near.load_remote_md(&near.get_local_md()), InvalidInput, "own name");
    assert_fails(stock(|m| m.connections[0].backend = "GDS".into()), Unsupported, "GDS");
    assert_fails(stock(|m| m.connections[0].info.truncate(30)), InvalidData, "worker address");
    assert_fails(stock(|m| m.sections[0].regions[2].metadata.truncate(8)), InvalidData, "key");
    assert_fails(
        stock(|m| m.sections[0].regions[2].len = usize::MAX),
        InvalidData,
        "address space",
    );
    assert_fails(stock(|m| m.sections[0].mem_type = 4), Unsupported, "memory type 4");
    assert_fails(ours(|m| m.sections[1].regions[2].metadata[40] ^= 1), InvalidData, "checksum");
    assert_fails(ours(|m| m.sections[1].regions[2].len += 1), InvalidData, "descriptor");

    assert!(knows(&near, &known) && !new.iter().any(|memory| knows(&near, memory)));
    let local = near.allocate(64).unwrap();
    run(&near, &whole(&near, XferOp::Read, &local, "far", known.addr()).unwrap()).unwrap();

    let mut part = listed(&known);
    part[0].len -= 1;
    assert_fails(far.get_local_partial_md(&part, true), OutOfBounds, "exactly");
    for name in ["", "a NIXLCOMM: b"] {
        assert_fails(Agent::new_configured(name, &Setup::Network.config()), InvalidInput, "name");
    }
}

#[test]
#[allow(unsafe_code)]
fn a_published_range_keeps_its_key() {
    let _deadline = deadline(60);
    let agent = Setup::Pools.agent("far");
    let mut heap = vec![0u8; MIB];
    let range = XferDescriptor { addr: heap.as_mut_ptr() as usize, len: MIB, dev_id: 0 };
    // SAFETY: `heap` outlives each registration, and no peer has the metadata.
    let register = || unsafe { agent.register_memory(MemType::Dram, range, ()) };
    assert_keys_last(&agent, || agent.allocate(MIB).unwrap());
    assert_keys_last(&agent, || register().unwrap());
    assert_eq!(as_nixl_sees(&agent.get_local_md()).sections, [], "NIXL refuses empty ones");
}
