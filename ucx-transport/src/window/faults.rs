//! Link errors on demand.

use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::LinkError;

/// The link errors that [`inject`] causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Faults {
    /// The link works.
    None,
    /// Writes are garbled or lost, and windows, flushes and doorbells report retriable errors,
    /// sometimes after they have in fact worked.
    Retriable {
        /// The chance for each operation. 100 takes the link down until the next call.
        percent: u8,
    },
    /// Every flush reports a fatal error.
    Fatal,
}

/// The percentage of writes that fail, or `FATAL`.
static SETTING: AtomicU32 = AtomicU32::new(0);
const FATAL: u32 = u32::MAX;

/// Sets the errors that every `window` link of this process suffers from now on.
pub fn inject(faults: Faults) {
    let setting = match faults {
        Faults::None => 0,
        Faults::Retriable { percent } => percent.into(),
        Faults::Fatal => FATAL,
    };
    SETTING.store(setting, Relaxed);
}

/// Whether a retriable error hits this operation.
#[inline(always)]
pub fn strikes() -> bool {
    let setting = SETTING.load(Relaxed);
    setting != 0 && roll(setting)
}

/// What a flush reports.
#[inline(always)]
pub fn verdict(damaged: bool) -> Result<(), LinkError> {
    if SETTING.load(Relaxed) == 0 && !damaged { Ok(()) } else { faulty_verdict(damaged) }
}

#[cold]
fn faulty_verdict(damaged: bool) -> Result<(), LinkError> {
    if SETTING.load(Relaxed) == FATAL {
        return Err(io::Error::other("an injected fatal link error").into());
    }
    if damaged || strikes() { Err(LinkError::Retry) } else { Ok(()) }
}

/// Draws from a fixed sequence that looks random.
#[cold]
fn roll(setting: u32) -> bool {
    const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
    static STATE: AtomicU64 = AtomicU64::new(0);
    let state = STATE.fetch_add(GOLDEN, Relaxed);
    setting != FATAL && ((state ^ state >> 31).wrapping_mul(GOLDEN) >> 32) as u32 % 100 < setting
}
