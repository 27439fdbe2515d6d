//! An agent of the first release and one of today, each as the other's initiator.

use std::env;
use std::process::Command;

use ucx_agent::{MemType, Via, XferOp, XferPath};
use ucx_test_support::{Peer, deadline, pattern};

use crate::common::*;

const LEN: usize = 2 * MIB;

#[test]
#[cfg_attr(
    any(ucx_vendored, not(ucx_1_22), ucx_loaded_1_23, over_rdma),
    ignore = "the release is built on the 1.22 wheel alone"
)]
fn a_released_agent_and_a_new_one_work_together_both_ways() {
    let _deadline = deadline(120);
    let program = env::var("TEST_RELEASED_PEERS").expect("scripts/test sets this") + "/agent_peer";
    for (setup, transports, path) in [
        (Setup::Pools, "all", XferPath::Direct),
        (Setup::Heap, "all", XferPath::Cma),
        (Setup::Network, "tcp", XferPath::Packed),
    ] {
        let agent = setup.agent("new");
        let ours = setup.memory(&agent, pattern(1, LEN));
        let listener = agent.listen("127.0.0.1:0").unwrap();
        let mut command = Command::new(&program);
        command.args([listener.to_string(), format!("{setup:?}")]).env("UCX_TLS", transports);
        let mut released = Peer::start(&mut command);
        // It copies our bytes into its own memory, writes them back reversed, and says where it listens.
        let note = agent.notifications().recv().wait_timeout(PATIENCE).unwrap();
        assert!(contents(&ours).into_iter().rev().eq(pattern(1, LEN)));

        let via = Via::Socket(str::from_utf8(note.message()).unwrap().parse().unwrap());
        agent.fetch_remote_md("released", via).unwrap();
        let addr = agent.remote_regions("released", MemType::Dram).unwrap()[0].addr;
        // Partial metadata has a summary too, which the release must skip.
        let sink = setup.memory(&agent, vec![0; LEN]);
        agent.send_local_partial_md(&crate::metadata::listed(&sink), false, via).unwrap();
        assert_eq!(
            run(&agent, &whole(&agent, XferOp::Read, &sink, "released", addr).unwrap())
                .unwrap()
                .path(),
            path
        );
        assert!(contents(&sink) == contents(&ours));
        sink.write(0, &vec![9; LEN]).unwrap();
        let write = whole(&agent, XferOp::Write, &sink, "released", addr).unwrap();
        assert_eq!(run(&agent, &write.with_notification(&[9])).unwrap().path(), path);
        released.join();
    }
}
