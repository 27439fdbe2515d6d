//! What an agent holds after many peers, or many connections to one, have come and gone.

use std::thread;

use serde_json::json;
use ucx_agent::XferOp;
use ucx_test_support::{IS_EMULATED, OVER_RDMA, Usage, deadline};

use crate::common::*;
use crate::remote::{Remote, serve};

#[test]
fn loading_a_live_peer_again_and_again_takes_no_more_sockets() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    let agent = Setup::Network.agent("near");
    let local = agent.allocate(4096).unwrap();
    let (mut far, addr) = Remote::join(&agent, "far", Setup::Network, 4096);
    let (blob, before) = (far.metadata(), Usage::of(far.process.pid()).descriptors);
    for _ in 0..40 {
        run(&agent, &whole(&agent, XferOp::Read, &local, "far", addr).unwrap()).unwrap();
        // A transfer lets go of its peer just after it has ended.
        thread::sleep(MOMENT / 30);
        agent.invalidate_remote_md("far").unwrap();
        agent.load_remote_md(&blob).unwrap();
    }
    let after = Usage::of(far.process.pid()).descriptors;
    assert!(after < before + 30, "the peer had {before} descriptors, and has {after}");
}

/// Peers connect both ways, transfer and leave. Every other one is killed, and the rest leave a
/// process that lives on.
fn churn(cycles: usize) {
    const LEN: usize = 64 << 10;
    ucx_test_support::refuse_huge_pages();
    let agent = Setup::Pools.agent("near");
    let local = agent.allocate(LEN).unwrap();
    let blob = agent.get_local_md();
    let identity = |cycle: usize| (format!("far-{cycle}"), Setup::ALL[cycle / 2 % 4]);
    let spawn = |(name, setup): (String, Setup)| Remote::spawn(&name, setup);
    // Each starts up while the other one is in use.
    let mut peers = [0, 1].map(identity).map(spawn);
    let mut halfway = Usage::now();
    for cycle in 0..cycles {
        let (far, name) = (&mut peers[cycle % 2], identity(cycle).0);
        let addr = far.register(LEN);
        agent.load_remote_md(&far.metadata()).unwrap();
        far.load(&blob);
        run(&agent, &whole(&agent, XferOp::Read, &local, &name, addr).unwrap()).unwrap();
        far.call(json!(["notify", "near", ""]));
        assert_eq!(agent.notifications().recv().wait_timeout(PATIENCE).unwrap().sender(), name);
        let (next_name, next_setup) = identity(cycle + 2);
        if cycle % 2 == 0 {
            *far = spawn((next_name, next_setup));
        } else {
            far.begin(json!(["become", format!("{next_setup:?} {next_name}")]));
        }
        assert_eq!(next_loss(&agent), name);
        if cycle + 1 == cycles / 2 {
            halfway = Usage::now();
        }
    }
    eprintln!("halfway {halfway:?}\nat the end {:?}", Usage::now());
    eventually("the levelling of resources", || {
        let now = Usage::now();
        now.descriptors <= halfway.descriptors + 4
            && now.mappings <= halfway.mappings + 8
            && now.pinned_bytes <= halfway.pinned_bytes + 4 * MIB
            && now.threads <= halfway.threads
            && now.resident_bytes <= halfway.resident_bytes + 4 * MIB
    });
}

#[test]
fn resources_level_off_as_peers_come_and_go() {
    if serve() {
        return;
    }
    let _deadline = deadline(900);
    let cycles = match (IS_EMULATED, ucx_test_support::is_brief() || OVER_RDMA) {
        (true, _) => 32,
        (false, true) => 64,
        (false, false) => 2000,
    };
    ucx_test_support::isolated(&[], || churn(cycles));
}
