//! Checks that a fabric keeps its contract, and that a transport on it works under UCX.
//!
//! ```no_run
//! # use ucx_transport::window::WindowFabric as MyFabric;
//! ucx_transport::conformance::run::<MyFabric>().unwrap();
//! ```

// Read `run` here first. `contract.rs` has the direct checks, and `traffic.rs` those through UCX,
// which use the small UCT client in `port.rs`.

mod contract;
mod port;
mod traffic;

use std::time::{Duration, Instant};
use std::{io, thread};

use crate::guard::guard;
use crate::iface::Iface;
use crate::{Fabric, private};

/// How long a check waits for anything. Losing a peer must take no longer.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Runs every check on every device of `F`, between attachments in this process.
///
/// | Checked directly | Checked through UCX |
/// |---|---|
/// | Addresses are distinct, and reach each other | Messages of every size arrive intact and in order |
/// | Segments are zeroed and aligned, with fresh ids | An interface can connect to itself |
/// | Writes land where they should, and nowhere else | A full ring pushes back, and loses nothing |
/// | A flush orders writes, and words are never torn | A message wakes a sleeping receiver |
/// | A dropped segment cannot be opened, and late writes do no harm | Room in a ring wakes a sleeping sender |
/// | Notes arrive intact, also in a burst, and make the fd readable | A closed connection is drained, then freed |
/// | A dropped attachment stops being alive | A lost peer fails the endpoint |
///
/// It registers nothing with UCX, so it can run beside other tests. It cannot kill a process or
/// pull a cable: try those on real hardware.
///
/// # Errors
///
/// The message names each failed check, its device and what went wrong. It is also an error if the
/// fabric has no device or a bad name, or if [`check_ucx`](crate::check_ucx) fails.
pub fn run<F: Fabric>() -> io::Result<()> {
    let component = private::component::<Iface<F>>()?;
    let devices = guard(F::devices)?;
    ensure(!devices.is_empty(), "the fabric lists no device, so nothing can be checked")?;
    let mut failures = Vec::new();
    for device in devices.iter().map(|device| device.name()) {
        let mut record = |check: &str, outcome: io::Result<()>| {
            failures.extend(outcome.err().map(|cause| format!("[{device}: {check}: {cause}]")));
            failures.is_empty()
        };
        let mut sound = true;
        for (name, check) in contract::checks::<F>() {
            sound = record(name, guard(|| check(&mut F::open(device)?, F::open(device)?)));
        }
        // On a fabric that breaks its contract, these would only add time-outs.
        for (name, check) in traffic::checks::<F>().into_iter().filter(|_| sound) {
            let open = || port::Port::<F>::open(component, device);
            record(name, guard(|| check(&open()?, open()?)));
        }
    }
    ensure(failures.is_empty(), &format!("`{}` does not conform: {}", F::NAME, failures.join(" ")))
}

fn ensure(holds: bool, complaint: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(complaint)) }
}

/// Polls until there is a value.
fn wait_for<T>(what: &str, mut poll: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = poll()? {
            return Ok(value);
        }
        match start.elapsed() {
            waited if waited < Duration::from_millis(5) => thread::yield_now(),
            waited if waited < TIMEOUT => thread::sleep(Duration::from_micros(200)),
            _ => return Err(io::Error::other(format!("waited {TIMEOUT:?} for {what}"))),
        }
    }
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) -> io::Result<()> {
    wait_for(what, || Ok(holds().then_some(())))
}

/// Bytes that are never zero, and differ between neighbouring seeds and positions.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| ((seed * 31 + index) % 251) as u8 + 1).collect()
}
