//! UCX's own benchmark with the C baseline's settings, to show that the baseline is a fair one.

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use ucx_test_support::{Hosts, Peer};

use crate::cases::{Case, Unit};
use crate::pair::pinned;
use crate::tools;

/// One run's figure in the case's unit, if it has such a test and this UCX has the tool.
pub fn run(case: &Case) -> Option<f64> {
    let (test, program, size) = (case.perftest?, tools::perftest()?, case.baseline.size);
    // Its server listens on every address, so both ends run on a host that has only loopback.
    let hosts = Hosts::new(0);
    let perftest = |core| {
        let mut command = pinned(core);
        case.baseline.set_variables(hosts.a.enter(command.arg(program)));
        command
    };
    let mut server = Peer::start(perftest(1).stdout(Stdio::null()));
    let count = ((1 << 30) / size).min(1_000_000);
    let warm_up = (count / 10).max(2);
    let arguments = format!("127.0.0.1 -t {test} -s {size} -n {count} -w {warm_up} -e");
    let text = loop {
        let output = perftest(0).args(arguments.split(' ')).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if !text.contains("Connection refused") || server.has_exited() {
            break text;
        }
        thread::sleep(Duration::from_millis(20));
    };
    // The last column is the overall rate. In a latency test it counts each way.
    let summary = text.lines().find_map(|line| line.strip_prefix("Final:")).expect(&text);
    let per_second: f64 = summary.split_whitespace().last().unwrap().parse().unwrap();
    let ways = if matches!(case.unit, Unit::MicrosecondsOneWay) { 2.0 } else { 1.0 };
    Some(case.unit.of(ways / per_second))
}
