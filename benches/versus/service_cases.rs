//! A service on tokio, over our streams and over the kernel's sockets.

use crate::cases::{Case, Contender, MIB, Method, Target, Unit, rust};

/// Enough calls for a 99th percentile to mean something.
const CALLS_FOR_A_PERCENTILE: u64 = 8000;

pub fn http() -> Vec<Case> {
    let mut cases = Vec::new();
    // Connecting takes TCP, and UCX then moves to shared memory if it may.
    for (over, transports, socket, socket_name, least) in
        [("shm", "shm,tcp", "unix", "Unix socket", 1.5), ("tcp", "tcp", "tcp", "TcpStream", 0.85)]
    {
        for (size, size_name, connections) in [(64, "64 B", 1), (64, "64 B", 16), (MIB, "1 MiB", 1)]
        {
            let case = |figure, unit, target| {
                let echo = |stream| Contender {
                    is_pinned: false,
                    // Long enough to include the stalls that the kernel's scheduler causes.
                    round_seconds: 0.1,
                    ..rust(format!("http_{stream}_{connections}_{figure}").leak(), size)
                };
                let name = format!("http {figure} {size_name} × {connections} {over}");
                Case::new(
                    name,
                    echo("ucx").over(transports),
                    (socket_name, echo(socket)),
                    unit,
                    target,
                )
            };
            let unit =
                if size == MIB { Unit::GigabytesPerSecond(size) } else { Unit::ThousandsPerSecond };
            cases.push(case("rate", unit, Target::AtLeast(least)));
            if size < MIB {
                let target = if over == "shm" { Target::AtMost(1.0) } else { Target::None };
                let method = Method::Percentile(CALLS_FOR_A_PERCENTILE);
                cases.push(case("p99", Unit::Microseconds, target).by(method));
            }
        }
    }
    cases
}
