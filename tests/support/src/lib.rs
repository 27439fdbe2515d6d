//! Peer processes, deadlines and data patterns for the workspace's tests.

mod c_program;
mod data;
mod deadline;
mod effort;
mod hosts;
mod needed;
mod pair;
mod process;
mod setting;
mod usage;

pub use c_program::c_program;
pub use data::pattern;
pub use deadline::{Deadline, deadline};
pub use effort::{is_brief, is_under_valgrind, repeats};
pub use hosts::{Host, Hosts};
pub use needed::assert_fails_without;
pub use pair::{Build, Link, Setup, Side, loopback, pairs, self_connected};
pub use process::{Channel, Peer, example, isolated, quick_start, role, without_ucx_settings};
pub use setting::setting;
pub use usage::{Usage, cpu_share};
