//! Our side of each case, on the public API. `pair.rs` describes how it is commanded.

pub mod agent;
mod counted;
pub mod engine;
mod growth;
mod http;
mod ucp;

use std::env;
use std::time::Instant;

use ucx_test_support::Channel;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct Task {
    is_initiator: bool,
    operation: String,
    size: usize,
}

impl Task {
    pub fn from_arguments() -> Option<Task> {
        let [_, side, operation, size] = Vec::from_iter(env::args()).try_into().ok()?;
        let is_initiator = ["target", "initiator"].iter().position(|name| *name == side)? == 1;
        Some(Task { is_initiator, operation, size: size.parse().ok()? })
    }
}

pub fn serve(task: &Task) {
    let served = match task.operation.split('_').next() {
        Some("agent") => agent::serve(task),
        Some("engine") => engine::serve(task),
        Some("http") => http::serve(task),
        Some("memcpy") => agent::memcpy(task),
        Some("counted") => counted::run(task),
        Some("descriptors" | "endpoints" | "receives" | "connections") => growth::serve(task),
        Some("shared") => ucp::serve(task, ucx::Context::shared_worker),
        _ => ucp::serve(task, ucx::Context::worker),
    };
    served.unwrap_or_else(|error| panic!("{}: {error}", task.operation));
}

/// The line to the process that runs the benchmark.
struct Harness(Channel);

impl Harness {
    /// Gives the other side's `hello`.
    fn exchange(hello: &[u8]) -> (Harness, Vec<u8>) {
        let mut channel = Channel::from_stdin();
        channel.send(hello);
        let theirs = channel.recv();
        (Harness(channel), theirs)
    }

    /// Answers each count with what `run` makes of it, until it is time to check the data.
    fn obey(&mut self, transport: &str, mut run: impl FnMut(u64) -> Result<f64>) -> Result {
        self.0.send(transport.as_bytes());
        loop {
            match u64::from_le_bytes(self.0.recv()[..].try_into()?) {
                0 => return Ok(()),
                count => self.0.send(&run(count)?.to_le_bytes()),
            }
        }
    }

    /// Gives the verdict, and stays until it is killed, so that the other side loses no peer.
    fn finish(mut self, is_right: bool) -> Result {
        self.0.send(if is_right { b"verified" } else { b"wrong data" });
        self.0.recv();
        Ok(())
    }
}

fn timed(work: impl FnOnce() -> Result) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// What every source holds: byte i is i % 251.
fn counting(len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}
