//! Memory that UCX knows about: registered buffers, and regions that peers read and write.
//!
//! Read `region.rs` first: a region is this process's memory, open to peers. `descriptor.rs` is
//! what a peer is told of it, and `remote.rs` what the peer makes of that. Under a region are
//! `shared_bytes.rs` (copying in and out), `handle.rs` (UCX's registration), and `pool.rs` with
//! `pages.rs` (where the memory comes from, and why it is never freed). `registered.rs` is for
//! buffers that are registered but not open to peers.

pub(crate) mod descriptor;
pub(crate) mod handle;
pub(crate) mod pages;
pub(crate) mod pool;
pub(crate) mod region;
pub(crate) mod registered;
pub(crate) mod remote;
pub(crate) mod shared_bytes;
