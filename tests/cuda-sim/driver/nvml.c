/* libnvidia-ml.so.1. UCX's CUDA module loads only if this one function links. */
const char *nvmlErrorString(int result) { return "the simulated driver has no NVML"; }
