//! What NIXL's calls mean, built on `ucx-agent`. The C library in `capi/` and the Python package in
//! `python/` only convert types. They are the products, and this crate's own API can change in any
//! release: a Rust program should use `ucx-agent`.
//!
//! Start with `agent/`, which has NIXL's calls and picks a backend for each. `ucx/` and `posix/` are
//! the two backends, and `request` is the life of a transfer's handle.

mod agent;
mod backend;
mod error;
mod list;
mod log;
mod posix;
mod registry;
mod request;
mod sync;
mod ucx;

pub use ucx_agent::ucx::Version;
pub use ucx_agent::{RegDescriptor, RemoteDescriptor, StridedDescriptor, XferDescriptor, XferOp};

pub use self::agent::{Agent, Config, Options, PreparedList};
pub use self::backend::{Backend, Params};
pub use self::error::{Error, Result, Status};
pub use self::list::{List, MemType};
pub use self::request::{Request, State, Telemetry};
pub use self::ucx::{Route, View};

/// The port of a metadata listener, unless one is given.
pub const DEFAULT_PORT: u16 = 8888;

/// The agent's name that leaves a gap in a view.
pub const NULL_AGENT: &str = "NULL_AGENT";
