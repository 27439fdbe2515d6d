//! The names of the paths. `transfer/paths` implements them.

/// How a transfer's bytes travelled. The agent picks the fastest that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum XferPath {
    /// Copied by the CPU, between host memory and a pool that one of our agents on the same host
    /// allocated, or within one agent's host memory.
    Direct,
    /// Gathered into large messages, between two of our agents where UCX would send one for each block.
    Packed,
    /// One UCX put or get for each block, as NIXL does it.
    Rma,
    /// Many blocks to each system call, between the host memory of two processes on one host.
    Cma,
    /// Copied by the GPU on one host, between GPU memory and GPU memory or a host pool.
    Kernel,
    /// Copied by the GPU and the CPU through pinned buffers, between GPU memory and any other host
    /// memory on one host.
    Staged,
}

impl XferPath {
    /// In the order of their declaration, so that `path as usize` is an index.
    pub(crate) const ALL: [XferPath; 6] =
        [Self::Direct, Self::Packed, Self::Rma, Self::Cma, Self::Kernel, Self::Staged];
}
