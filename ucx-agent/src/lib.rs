//! A transfer agent that an unmodified [NIXL](https://github.com/ai-dynamo/nixl) process takes for
//! one of its own. It moves lists of host or GPU blocks, such as a KV cache's, between processes.
//!
//! ```
//! use ucx_agent::{Agent, AgentConfig, MemType, XferDescList, XferOp, ucx};
//!
//! let config = AgentConfig::default().context(ucx::Context::builder().net_devices("lo"));
//! let prefill = Agent::new_configured("prefill", &config)?;
//! let theirs = prefill.allocate(1 << 20)?;
//! theirs.write(4096, b"keys and values")?;
//! let metadata = prefill.get_local_md(); // Bytes, for another process or host.
//!
//! let decode = Agent::new_configured("decode", &config)?;
//! let ours = decode.allocate(1 << 20)?;
//! decode.load_remote_md(&metadata)?;
//! let local = XferDescList::from_descs(MemType::Dram, [ours.block(0, 15)?]);
//! let remote = XferDescList::from_descs(MemType::Dram, [theirs.block(4096, 15)?]);
//! let request = decode.create_xfer_req(XferOp::Read, &local, &remote, "prefill")?;
//! decode.post_xfer_req(&request.with_notification(b"read"))?.wait()?; // Or `.await`.
//!
//! let mut bytes = [0; 15];
//! ours.read(0, &mut bytes)?;
//! assert_eq!(&bytes, b"keys and values");
//! assert_eq!(prefill.notifications().recv().wait().message(), b"read");
//! # Ok::<(), ucx_agent::Error>(())
//! ```
//!
//! Peers and the network are trusted: UCX lets a connected peer write anywhere in this process.
//! The checks on bytes from peers catch accidents, not attacks.
//!
//! | Cargo feature | Effect |
//! |---|---|
//! | `vendored`, `vendored-rdma` | Builds UCX from source, as in [`ucx`] |
//! | `cuda` | GPU pools, memory views and the copy kernel, through `ucx-device` |
//! | `etcd` | Metadata exchange through etcd |
//! | `metrics` | `AgentStats::report_metrics`, for the `metrics` crate |

// Reading order: `agent/mod.rs` first. It builds the agent from its parts, and each public method
// hands its work to one of them. Then `workers.rs` (the two UCX workers), `regions/` (this agent's
// memory), `peers/` (other agents and theirs), and `transfer/`, whose `mod.rs` follows one transfer
// from its post to its end. `exchange/` carries metadata, and `wire/` has the byte formats.
// `docs/internals/architecture.md` has the layers.
//
// "Our agents" are those built on this crate, as opposed to NIXL's own.

mod agent;
mod config;
mod copiers;
mod descriptor;
mod error;
mod events;
mod exchange;
mod fallback;
mod gpus;
mod identity;
mod inbox;
mod limits;
mod notifications;
mod peers;
mod ranges;
mod regions;
mod stats;
mod sync;
mod tasks;
mod transfer;
#[cfg(not(feature = "unstable-wire"))]
mod wire;
#[cfg(feature = "unstable-wire")]
#[doc(hidden)]
pub mod wire;
mod workers;
mod xfer_path;

#[doc(no_inline)]
pub use ucx;
#[cfg(feature = "cuda")]
#[doc(no_inline)]
pub use ucx_device;

pub use agent::Agent;
#[cfg(feature = "cuda")]
pub use agent::gpu::{MemView, RemoteDescList, RemoteDescriptor};
pub use config::AgentConfig;
pub use descriptor::{
    DescList, MemType, RegDescList, RegDescriptor, StridedDescList, StridedDescriptor,
    XferDescList, XferDescriptor, XferOp,
};
pub use error::{Error, ErrorKind, Result};
pub use events::Event;
pub use exchange::Via;
pub use fallback::Fallback;
pub use inbox::{Inbox, Recv};
pub use limits::{MAX_BLOB_BYTES, MAX_NAME_BYTES, MAX_NOTIFICATION_BYTES};
pub use notifications::Notification;
pub use regions::RegistrationHandle;
pub use stats::{AgentStats, NotificationStats, PathStats, PeerStats, PendingStats, RegionStats};
pub use transfer::{Settled, Transfer, XferDlistHandle, XferRequest, XferStatus, XferTelemetry};
pub use xfer_path::XferPath;
