// The copy kernel of `ucx-device`, compiled for the host. It has no barrier and no shared memory, so
// running its threads one after another is faithful.

#include <stddef.h>

#define __device__
#define __global__
#define __launch_bounds__(threads)

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

// The driver's lock lets one launch run at a time.
static struct {
    unsigned x;
} gridDim, blockDim, blockIdx, threadIdx;

#include "../../../ucx-device/kernels/copy_blocks.cu"

extern "C" void run_grid(unsigned blocks, unsigned threads, const Piece *pieces, size_t count)
{
    gridDim.x = blocks;
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) copy_blocks(pieces, count);
}
