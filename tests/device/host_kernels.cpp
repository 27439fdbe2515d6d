// Kernels compiled for the host, which the simulated driver runs as one thread. UCX's device code
// is the real one: at thread level it needs only memcpy and an atomic addition.
#include <atomic>
#include <cstring>

#include <vector_types.h>

#undef __global__
#define __global__
static const struct { unsigned x; } threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};
static void __syncwarp() {}
static void __syncthreads() {}
static void __threadfence_system() { std::atomic_thread_fence(std::memory_order_seq_cst); }

#include "kernels.cu"

template <typename T> static T get(void **arguments, int index) { return *(T *)arguments[index]; }

extern "C" void host_put_and_signal(void **arguments)
{
    put_and_signal(get<ucx_list>(arguments, 0), get<size_t>(arguments, 1), get<int *>(arguments, 2));
}

extern "C" void host_put(void **arguments)
{
    put(get<ucx_list>(arguments, 0), get<size_t *>(arguments, 1), get<int *>(arguments, 2));
}

extern "C" void host_from_the_manual(void **arguments)
{
    from_the_manual(get<ucx_list>(arguments, 0), get<size_t>(arguments, 1));
}
