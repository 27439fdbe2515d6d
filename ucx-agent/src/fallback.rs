//! Why a transfer did not take a faster path.

use std::fmt;

/// Why a transfer did not take a faster path; see
/// [`XferTelemetry::fallback`](crate::XferTelemetry::fallback).
///
/// It displays as a cause and, where there is one, a cure. The driver's or the system's own error is
/// logged through `tracing` when it first occurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fallback {
    /// [`AgentConfig::force_ucx`](crate::AgentConfig::force_ucx) is set.
    Forced,
    /// Host memory is not a pool from [`Agent::allocate`](crate::Agent::allocate) on this host.
    NotAPool,
    /// UCX has no way to the peer's memory within this host. That is normal for a peer on another
    /// host. Otherwise it is in another container, or the settings leave out `cma` or `cuda_ipc`.
    NoLocalTransport,
    /// The system forbids `process_vm_readv`, `process_vm_writev` or `pidfd_open`.
    CmaDenied,
    /// GPU memory cannot be mapped for the GPU that would copy it.
    Unmappable,
    /// Host memory cannot be pinned.
    Unpinnable,
    /// The copy kernel does not load or run, here or at the peer.
    NoKernel,
    /// The memory is not CUDA's, or `ucx-agent` was built without its `cuda` feature.
    NoCuda,
    /// The peer is NIXL, or an agent of ours that does not pack this memory.
    PeerCannotPack,
    /// It writes one small block between GPUs, which UCX starts sooner than a kernel would.
    SingleBlock,
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Fallback::Forced => "the agent's settings force UCX's path",
            Fallback::NotAPool => "the host memory is not a pool from Agent::allocate on this host",
            Fallback::NoLocalTransport => {
                "UCX has no way to the peer's memory within this host, as is normal over RDMA or TCP; \
                 if the peer is on this host, allow shm and cuda_ipc in UCX_TLS, and share the IPC \
                 and pid namespaces"
            }
            Fallback::CmaDenied => {
                "the system forbids copying to or from the peer's process; allow process_vm_readv, \
                 process_vm_writev and pidfd_open in seccomp and Yama"
            }
            Fallback::Unmappable => {
                "the GPU memory cannot be mapped; allocate it with cuMemAlloc, on GPUs with peer access"
            }
            Fallback::Unpinnable => "host memory cannot be pinned; free some, or use smaller pools",
            Fallback::NoKernel => {
                "the copy kernel does not run here or at the peer; it needs a CUDA 12 driver and a \
                 Volta or later GPU"
            }
            Fallback::NoCuda => "the memory is not CUDA's, or ucx-agent lacks its `cuda` feature",
            Fallback::PeerCannotPack => "the peer is NIXL, or does not pack this memory",
            Fallback::SingleBlock => "UCX starts one small block sooner than a kernel would",
        })
    }
}
