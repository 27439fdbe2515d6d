//! Pacing for loops that poll what no event announces.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_micros(50);

/// Pauses that double, up to a limit and never past the deadline.
pub(crate) struct Pauses {
    started: Instant,
    timeout: Duration,
    next: Duration,
    longest: Duration,
}

impl Pauses {
    pub(crate) fn new(timeout: Duration, longest: Duration) -> Pauses {
        Pauses { started: Instant::now(), timeout, next: SHORTEST, longest }
    }

    pub(crate) fn waited(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn is_over(&self) -> bool {
        self.waited() >= self.timeout
    }

    pub(crate) fn next(&mut self) -> Duration {
        let pause = self.next.min(self.timeout.saturating_sub(self.waited()));
        self.next = self.longest.min(self.next * 2);
        pause
    }

    /// Something has happened, so more may follow soon.
    pub(crate) fn restart(&mut self) {
        self.next = SHORTEST;
    }
}
