//! UCX's own benchmark with the C baseline's settings, to show that the baseline is a fair one.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use ucx_test_support::{Hosts, Peer};

use crate::cases::{Case, Unit};
use crate::pair::pinned;
use crate::tools;

/// A listening socket's peer and state, in the kernel's table of TCP sockets.
const LISTENING: &str = "00000000:0000 0A";

/// One run's figure in the case's unit, if it has such a test and this UCX has the tool.
pub fn run(case: &Case) -> Option<f64> {
    let (test, program, size) = (case.perftest?, tools::perftest()?, case.baseline.size);
    // Its server listens on every address, so both ends run on a host that has only loopback.
    let hosts = Hosts::new(0);
    let perftest = |core| {
        let mut command = pinned(core);
        case.baseline.set_variables(hosts.a.enter(command.arg(&program)));
        command.env("LD_LIBRARY_PATH", tools::shared_ucx());
        command
    };
    let mut server = Peer::start(perftest(1).stdout(Stdio::null()));
    // It listens once it has loaded its libraries, and the host has no other socket.
    let sockets = format!("/proc/{}/net/tcp", hosts.a.pid());
    while !fs::read_to_string(&sockets).unwrap().contains(LISTENING) {
        assert!(!server.has_exited(), "{} did not start", program.display());
        thread::sleep(Duration::from_millis(20));
    }
    tools::assert_loaded_from(server.pid(), Some(tools::shared_ucx()));

    let count = ((1 << 30) / size).min(1_000_000);
    let warm_up = (count / 10).max(2);
    let arguments = format!("127.0.0.1 -t {test} -s {size} -n {count} -w {warm_up} -e");
    let output = perftest(0).args(arguments.split(' ')).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    // The last column is the overall rate. In a latency test it counts each way.
    let summary = text.lines().find_map(|line| line.strip_prefix("Final:")).expect(&text);
    let per_second: f64 = summary.split_whitespace().last().unwrap().parse().unwrap();
    let ways = if matches!(case.unit, Unit::MicrosecondsOneWay) { 2.0 } else { 1.0 };
    Some(case.unit.of(ways / per_second))
}
