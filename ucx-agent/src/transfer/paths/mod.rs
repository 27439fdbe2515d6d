//! The ways in which bytes can travel, a module for each of [`XferPath`](super::XferPath).
//!
//! A path moves a job's segments in batches for as long as the job is wanted, and ends only once
//! none is under way. If it cannot serve the job after all, it declines, and the job takes the next
//! one. Read `rma` first, which is the simplest. `mapped` (the `Direct` path) and `cma` give `host`
//! a function that copies one batch; the others are futures for a worker. `gpu_side` and `stage`
//! have what the paths for GPU memory share.

pub(super) mod cma;
mod gpu_side;
pub(super) mod host;
pub(super) mod kernel;
pub(super) mod mapped;
pub(super) mod packed;
pub(super) mod rma;
pub(super) mod stage;
pub(super) mod staged;
