//! GPU memory, under the simulated driver unless `TEST_REAL_GPU` is set. `rig` has the routes.

mod fallbacks;
mod faults;
mod memory;
mod rig;
mod routes;
mod stats;
