//! UCT, the transport layer under the rest of this crate.
//!
//! Use it to drive one transport on one device directly: there is no choice of protocol, no
//! fragmentation and no tag matching. Everything is found by query, so it works with any transport
//! that the loaded UCX has, including those made with the `ucx-transport` crate.
//!
//! ```
//! use ucx::uct::Worker;
//!
//! let worker = Worker::new()?;
//! let (ours, theirs) = (worker.open("tcp", "lo")?, worker.open("tcp", "lo")?);
//! let endpoint = ours.connect(&theirs.address())?; // An address travels as bytes.
//!
//! endpoint.am_bcopy(3, b"hello").wait()?;
//! assert_eq!(theirs.am_recv(3).wait()?, b"hello");
//!
//! let region = theirs.memory_domain().expose(4096)?; // So does its descriptor.
//! let remote = endpoint.attach(&region.descriptor())?;
//! remote.put_zcopy(0, vec![7; 4096]).wait()?;
//! endpoint.flush().wait()?;
//! # let mut byte = [0];
//! # region.read(4095, &mut byte)?;
//! # assert_eq!(byte, [7]);
//! # Ok::<(), ucx::Error>(())
//! ```
//!
//! | Type | Is |
//! |---|---|
//! | [`Component`] | A family of transports, which lists its memory domains |
//! | [`MemoryDomain`] | Lists transports and devices, and exposes [`Region`]s |
//! | [`Worker`] | Opens interfaces and makes progress on them |
//! | [`Interface`] | One transport on one device, with its [`Capabilities`]. It receives |
//! | [`Endpoint`] | Sends to one peer interface, and attaches [`RemoteRegion`]s |
//!
//! All but components stay on the thread that made them. Each keeps alive what it needs, so they
//! can be dropped in any order.
//!
//! # Operations
//!
//! Each comes in up to three forms: `short` for a few bytes, `bcopy` through the transport's
//! buffer, and `zcopy` straight from or to yours. One that the interface lacks, or that is outside
//! its limits, is an error, and nothing is posted.
//!
//! Every operation gives a [`Request`] that completes once, whichever answer UCT gives:
//!
//! | UCT says | [`Stage`] | What follows |
//! |---|---|---|
//! | OK | `Finished` | Nothing |
//! | In progress | `InFlight` | The worker keeps all that UCX may touch until UCX completes it |
//! | No resource | `Queued` | It is tried again from the endpoint's pending queue |
//!
//! Operations on one endpoint start in the order of their calls. The queue has no limit, so wait
//! for requests to bound it.
//!
//! # Limits
//!
//! * The loaded UCX must be the release that the program was built for, and so must the peer's.
//!   Both must also have the same sizes in the transport's settings, which UCT does not compare.
//! * Peers are trusted, as everywhere in UCX.
//! * `posix` uses named files here, so a process that exits without dropping its interfaces and
//!   regions leaves `ucx_shm_posix_*` in `/dev/shm`. `sysv` leaves nothing. Nor does
//!   `UCX_POSIX_USE_PROC_LINK=y`, but then a send to an interface that has closed can write to any
//!   file that its process has opened since.
//! * None of this has run on RDMA hardware or a real GPU. Where a transport needs registered memory,
//!   each `zcopy` operation registers its buffer anew.
//! * A domain that can neither allocate nor register the memory asked for cannot expose it. That
//!   rules out `cuda_ipc`.
//! * UCT's atomics, tag offload and connection managers are not offered. Nor is its fence, which
//!   orders nothing on `cuda_copy`: wait for a flush.

// Reading order: `worker.rs` first, for progress and sleep. Then follow a send: `endpoint.rs` fills
// a `slot.rs`, `link.rs` queues and starts it, and `request.rs` gives the result.
//
// A public handle can be dropped while UCT still works for it, so the worker keeps the state behind
// it: a `Port` (`port.rs`) for each `Interface`, and a `Link` for each `Endpoint`.
//
// Methods are beside what they make: `Worker::open` in `interface.rs`, `Interface::connect` and
// `pair` in `endpoint.rs`, `Endpoint::attach` in `remote.rs`, and `MemoryDomain::expose` in
// `region.rs`.

mod address;
mod capabilities;
mod domain;
mod endpoint;
mod inbox;
mod interface;
mod link;
mod port;
mod region;
mod remote;
mod request;
mod slot;
mod worker;

pub use address::{Address, Descriptor};
pub use capabilities::{Capabilities, OperationKind};
pub use domain::{Component, MemoryDomain};
pub use endpoint::{Endpoint, Pairing};
pub use interface::Interface;
pub use region::Region;
pub use remote::RemoteRegion;
pub use request::{Cancellation, Request};
pub use slot::Stage;
pub use worker::Worker;
