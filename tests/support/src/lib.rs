//! Peer processes, deadlines and data patterns for the workspace's tests.

mod c_program;
mod data;
mod deadline;
mod effort;
mod hosts;
mod needed;
mod network;
mod pair;
mod process;
mod recorders;
mod setting;
mod silent_port;
mod usage;
mod verbs_log;

pub use c_program::{c_library, c_program};
pub use data::pattern;
pub use deadline::{Deadline, deadline};
pub use effort::{IDLE_SHARE, SLOWDOWN, is_brief, is_under_valgrind, repeats, scaled};
pub use hosts::{Host, Hosts};
pub use needed::assert_fails_without;
pub use network::{ANY_PORT, DEVICE, HOST, IS_EMULATED, NETWORK, OVER_RDMA, SHM_AND_NETWORK};
pub use pair::{Build, Link, Setup, Side, loopback, pairs, self_connected};
pub use process::{Channel, Peer, example, isolated, quick_start, role, without_ucx_settings};
pub use recorders::{Metrics, Spans};
pub use setting::setting;
pub use silent_port::SilentPort;
pub use usage::{Usage, cpu_share, refuse_huge_pages};
pub use verbs_log::{Posted, assert_read_back, with_verbs_log};
