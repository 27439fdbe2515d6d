//! Memory that UCX knows about: registered buffers, and regions that peers read and write.

pub(crate) mod descriptor;
pub(crate) mod handle;
pub(crate) mod pages;
pub(crate) mod pool;
pub(crate) mod region;
pub(crate) mod registered;
pub(crate) mod remote;
pub(crate) mod shared_bytes;
