//! Two agents on hosts made of network namespaces, with a real link between them.

use serde_json::{Value, json};
use ucx_agent::{Agent, ErrorKind, MemType, Via, XferOp, XferPath};
use ucx_test_support::{Channel, Hosts, deadline, pattern, role};

use crate::common::*;
use crate::remote::{Remote, obey};
use crate::transfers::{apply, scattered};

/// Runs on host `a`, and stops at each step that the test has a part in.
fn initiate(test: &mut Channel) {
    let listener = Via::Socket(String::from_utf8(test.recv()).unwrap().parse().unwrap());
    let agent = Agent::new("near").unwrap();
    agent.fetch_remote_md("far", listener).unwrap();
    let addr = agent.remote_regions("far", MemType::Dram).unwrap()[0].addr;
    let (local, pairs) = (agent.allocate(3 * MIB).unwrap(), scattered());
    let ours = blocks(local.addr(), pairs.iter().map(|&(at, _, len)| (at, len)));
    let theirs = blocks(addr, pairs.iter().map(|&(_, at, len)| (at, len)));
    let mut there = counting(3 * MIB);
    let mut transfer = |op, seed, test: &mut Channel| {
        let mut here = pattern(seed, 3 * MIB);
        local.write(0, &here).unwrap();
        let request = agent.create_xfer_req(op, &ours, &theirs, "far").unwrap();
        let request = request.with_notification(b"done");
        assert_eq!(run(&agent, &request).unwrap().path(), XferPath::Packed);
        apply(op, &pairs, &mut here, &mut there);
        assert!(contents(&local) == here);
        test.send(&there);
        test.recv();
        request
    };
    _ = transfer(XferOp::Read, 1, test);
    let write = transfer(XferOp::Write, 2, test);

    // The link is cut now.
    let late = agent.post_xfer_req(&write.with_timeout(MOMENT)).unwrap();
    assert_fails(late.wait(), ErrorKind::TimedOut, "\"far\"");
    test.send(b"restore it");
    late.settled().wait_timeout(PATIENCE).unwrap();
    _ = transfer(XferOp::Write, 3, test);
}

#[test]
#[cfg_attr(over_rdma, ignore = "its hosts are network namespaces, which have no card")]
fn two_agents_work_across_network_namespaces() {
    let _deadline = deadline(120);
    if let Some((role, mut test)) = role() {
        if role == "near" {
            return initiate(&mut test);
        }
        return drop(obey(&Agent::new("far").unwrap(), Setup::Pools, &mut test));
    }
    let hosts = Hosts::new(1);
    let (mut near, mut far) = (hosts.a.spawn("near"), Remote { process: hosts.b.spawn("far") });
    let addr = far.register(3 * MIB);
    let listener: Value = far.call(json!(["listen", format!("{}:0", hosts.b.address(0))]));
    near.channel.send(listener.as_str().unwrap().as_bytes());
    for step in 0..3 {
        let expected = near.channel.recv();
        far.assert_notified("near", b"done");
        far.assert_holds(addr, &expected);
        if step == 1 {
            hosts.cut(0);
        }
        near.channel.send(b"go on");
        if step == 1 {
            near.channel.recv();
            hosts.restore(0);
        }
    }
    near.join();
    far.assert_not_notified();
    assert!(hosts.a.bytes_sent(0) > 2 * MIB as u64 && hosts.b.bytes_sent(0) > MIB as u64);
}
