//! The `kv_cache` example.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use ucx_agent::{MemType, Via, XferOp, XferPath};
use ucx_test_support::{DEVICE, IS_EMULATED, NETWORK, OVER_RDMA, Peer, deadline, example};

use crate::common::*;

/// Starts `kv_cache serve` as the agent `server`.
pub fn start_server(bytes: usize) -> (Peer, SocketAddr) {
    let (output, theirs) = UnixStream::pair().unwrap();
    let mut command = example("kv_cache");
    command.args(["serve", "--name", "server", "--listen", "127.0.0.1:0", "--bytes"]);
    let server = Peer::start(command.arg(bytes.to_string()).stdout(OwnedFd::from(theirs)));
    drop(command);
    let line = BufReader::new(output).lines().next().unwrap().unwrap();
    (server, line.strip_prefix("listening on ").unwrap().parse().unwrap())
}

#[track_caller]
pub fn assert_verifies(command: &mut Command, path: XferPath) {
    let rounds = if IS_EMULATED { "1" } else { "50" };
    let output = command.args(["--device", DEVICE, "--rounds", rounds]).output().unwrap();
    let (path, text) = (or_rma(path), String::from_utf8_lossy(&output.stdout));
    assert!(!OVER_RDMA || text.contains("transports: [rc_"), "{output:?}");
    assert!(output.status.success(), "{output:?}");
    assert!(
        text.contains(&format!("{path:?} path")) && text.ends_with("GB/s\nverified\n"),
        "{text}"
    );
}

#[test]
fn it_verifies_its_blocks_in_pools_and_in_its_own_memory() {
    let _deadline = deadline(120);
    assert_verifies(&mut example("kv_cache"), XferPath::Direct);
    assert_verifies(example("kv_cache").env("UCX_TLS", NETWORK), XferPath::Packed);
    assert_verifies(example("kv_cache").arg("--owned"), HEAP_PATH);
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs a UCX with its CUDA module")]
fn it_verifies_its_blocks_on_a_gpu() {
    let _deadline = deadline(120);
    for flags in [&["--gpu"][..], &["--gpu", "--owned"]] {
        let mut command = example("kv_cache");
        command.envs(OVER_RDMA.then_some(("UCX_TLS", "rc,cuda_copy")));
        assert_verifies(cuda_sim::give_gpu(command.args(flags)), XferPath::Kernel);
    }
}

#[test]
fn it_runs_with_ucxs_log_turned_on() {
    let _deadline = deadline(120);
    let mut command = example("kv_cache");
    let output = command.args(["--rounds", "1"]).env("UCX_LOG_LEVEL", "info").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[cfg_attr(not(over_rdma), ignore = "only a UCX with a card applies these settings")]
fn over_rdma_it_has_nixls_settings_and_batches_for_throughput() {
    let _deadline = deadline(120);
    let mut command = example("kv_cache");
    command.args(["--rounds", "1"]).env("UCX_LOG_LEVEL", "debug").env("UCX_PROTO_INFO", "y");
    let log = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let has = |words: [&str; 2]| log.lines().any(|line| words.iter().all(|it| line.contains(it)));
    assert!(has(["apply", "PCI_RELAXED_ORDERING=try"]) && has(["apply", "FENCE=none"]));
    // UCX prints a table of protocols for each kind of get that is used, and for no other.
    assert!(has(["ucp_get", "(multi)"]) && !has(["ucp_get", "(fast-completion)"]));
}

#[test]
fn the_server_exposes_its_region_and_answers_notifications() {
    let _deadline = deadline(60);
    let (_server, listener) = start_server(3 * MIB + 1);
    let agent = Setup::Pools.agent("client");
    agent.fetch_remote_md("server", Via::Socket(listener)).unwrap();
    let region = agent.remote_regions("server", MemType::Dram).unwrap()[0].range();
    let local = agent.allocate(region.len).unwrap();
    let request = whole(&agent, XferOp::Read, &local, "server", region.addr).unwrap();
    run(&agent, &request.with_notification(b"early")).unwrap();
    assert!(contents(&local) == counting(3 * MIB + 1));

    std::thread::sleep(MOMENT);
    agent.send_local_md(Via::Socket(listener)).unwrap();
    agent.send_notification("server", b"\xff\0").unwrap();
    for expected in [&b"early"[..], b"\xff\0"] {
        let echo = agent.notifications().recv().wait_timeout(PATIENCE).unwrap();
        assert_eq!((echo.sender(), echo.message()), ("server", expected));
    }
}
