//! A watchdog, so that a hang is a failure.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

/// Holds a number of seconds to which every deadline is shortened.
pub(crate) const CAP_VARIABLE: &str = "TEST_DEADLINE_CAP";

/// Ends the process unless it is dropped in time.
#[derive(Debug)]
#[must_use = "the deadline holds until this is dropped"]
pub struct Deadline {
    _alive: mpsc::Sender<()>,
}

/// Gives the calling test `seconds` to finish, or more under emulation.
pub fn deadline(seconds: u64) -> Deadline {
    let seconds = env::var(CAP_VARIABLE).map_or(seconds, |cap| seconds.min(cap.parse().unwrap()));
    let seconds = seconds * crate::SLOWDOWN;
    let test = thread::current().name().unwrap_or("a test").to_owned();
    let (_alive, dropped) = mpsc::channel();
    thread::spawn(move || {
        if dropped.recv_timeout(Duration::from_secs(seconds)) == Err(RecvTimeoutError::Timeout) {
            // Not `eprintln!`, whose output the test harness would hold back.
            let _ =
                writeln!(std::io::stderr(), "FAILED: {test} passed its deadline of {seconds} s");
            std::process::abort();
        }
    });
    Deadline { _alive }
}
