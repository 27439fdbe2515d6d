//! The `ucx-device` crate, on real UCX and the simulated CUDA driver. With `TEST_REAL_GPU=1`, all
//! tests that need no control over the driver run on the machine's GPU.

#![deny(unsafe_code)]

mod copier;
mod counters;
mod crashes;
mod examples;
mod flush;
mod kernel;
mod lists;
mod manual;
mod mesh;
mod missing;
mod regions;
mod rig;
mod transfers;
mod wireup;

use std::fmt::Debug;
use std::time::Duration;

/// Long enough for anything that is going to happen.
const SOON: Duration = Duration::from_secs(30);

/// Long enough to show that something is not happening.
const MOMENT: Duration = Duration::from_millis(100);

/// Checks the kind of `result`'s error, and that its message has each of `texts`.
#[track_caller]
fn fails(result: Result<impl Debug, impl Into<ucx::Error>>, kind: ucx::ErrorKind, texts: &[&str]) {
    let error: ucx::Error = result.map_err(Into::into).unwrap_err();
    let has_all = texts.iter().all(|text| error.to_string().contains(text));
    assert!(error.kind() == kind && has_all, "{error:?} is not {kind:?} with {texts:?}");
}
