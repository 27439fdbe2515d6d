//! Compares the host's GPUs and RDMA cards with what the loaded UCX can use.

use std::fs;
use std::path::Path;
use std::sync::Once;

use ucx_agent::ucx::{Transport, Version};
use ucx_agent::ucx_device::Gpu;

const CURE: &str = "For a UCX with CUDA and RDMA, run `micromamba create -p PREFIX -c conda-forge \
    ucx=1.22.0 cuda-cudart cuda-version=12`, and install ucx-nixl again with UCX_DIR=PREFIX";

fn has_transport(is_wanted: impl Fn(&Transport) -> bool) -> bool {
    Transport::available().is_ok_and(|all| all.iter().any(is_wanted))
}

/// Logs the hardware that the loaded UCX cannot use. Otherwise swapping NIXL for this package could
/// turn RDMA into TCP with no other sign than the speed. These are errors, so that no log level
/// hides them.
pub(super) fn report_what_ucx_cannot_use() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let version = Version::loaded();
        let has_gpu = ["/dev/nvidiactl", "/dev/kfd"].iter().any(|node| Path::new(node).exists());
        if has_gpu && !has_transport(|it| matches!(it.name(), "cuda_copy" | "rocm_copy")) {
            tracing::error!(
                "this host has a GPU that ucx-nixl's UCX {version} cannot use, so registering GPU \
                 memory will fail. {CURE}"
            );
        }
        let has_card = ["/dev/infiniband", "/sys/class/infiniband"]
            .iter()
            .any(|folder| fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()));
        if has_card && !has_transport(Transport::is_rdma) {
            tracing::error!(
                "this host has an RDMA card that ucx-nixl's UCX {version} cannot use, so transfers \
                 between hosts will go over TCP. {CURE}. A container also needs /dev/infiniband"
            );
        }
    });
}

/// As in NIXL, views are for the GPU that is current when the backend is made.
pub(super) fn gpu_for_views() -> Option<Gpu> {
    has_transport(|it| it.name() == "cuda_ipc").then(Gpu::current)?
}
