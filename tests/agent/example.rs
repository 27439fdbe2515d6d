//! The `kv_cache` example.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use ucx_agent::{MemType, Via, XferOp};
use ucx_test_support::{Peer, deadline, example};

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

#[test]
fn without_arguments_it_verifies_its_blocks() {
    let _deadline = deadline(120);
    for (transports, path) in [("all", "Direct"), ("tcp", "Packed")] {
        let output = example("kv_cache").env("UCX_TLS", transports).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{output:?}");
        assert!(text.contains(path) && text.ends_with("GB/s\nverified\n"), "{text}");
    }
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
