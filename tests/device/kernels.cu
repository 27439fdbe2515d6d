// The kernels of the tests: the example's, the manual's, and one that takes its indices as arguments.
#include "../../examples/device_kernel/put_and_signal.cu"

// build.rs extracts this from the manual, where it has the same name as the example's.
#define put_and_signal from_the_manual
#include "gpu-0.cu"
#undef put_and_signal

// `where` is a local index and offset, a remote index and offset, and a length.
extern "C" __global__ void put(ucx_list list, const size_t *where, int *result)
{
    *result = ucx_put(list, where[0], where[1], where[2], where[3], where[4]);
}
