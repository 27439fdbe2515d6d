//! Peer processes, deadlines and data patterns for the workspace's tests.

mod data;
mod deadline;
mod hosts;
mod process;
mod usage;

pub use data::pattern;
pub use deadline::{Deadline, deadline};
pub use hosts::{Host, Hosts};
pub use process::{Channel, Peer, example, isolated, role};
pub use usage::{Usage, cpu_share};
