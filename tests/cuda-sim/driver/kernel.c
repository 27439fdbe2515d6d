/* No GPU code runs here. A module is a shared library for the host, and its function
 * `void host_NAME(void **arguments)` stands for one thread of the kernel NAME.
 *
 * The one PTX that loads is the copy kernel's, for which copy_blocks.cpp runs a whole grid. */
#include "sim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void Kernel(void **arguments);

typedef struct {
    CUdeviceptr to, from;
    size_t size;
} Piece;

typedef void Grid(unsigned blocks, unsigned threads, const Piece *pieces, size_t count);

static Grid *copy_kernel;
static bool refused, spoiled;
static unsigned widest_grid;

CUresult cuModuleLoad(void **module, const char *path)
{
    *module = dlopen(path, RTLD_NOW);
    return *module ? SUCCESS : NO_BINARY_FOR_GPU;
}

CUresult cuModuleLoadData(void **module, const char *image)
{
    const char *path = getenv("CUDA_SIM_COPY_KERNEL");
    if (refused || !path || !strstr(image, ".entry copy_blocks(")) return NO_BINARY_FOR_GPU;
    *module = dlopen(path, RTLD_NOW | RTLD_NODELETE);
    if (!*module) return NO_BINARY_FOR_GPU;
    copy_kernel = (Grid *)dlsym(*module, "run_grid");
    return SUCCESS;
}

/* The table is read only now, so that memory which went while the launch was held is a fault. */
void sim_run_launch(Launch launch)
{
    const Piece *table = sim_kernel_bytes(launch.context, launch.table, launch.count * sizeof *table);
    static Piece for_the_host[1 << 16];
    if (launch.count > 1 << 16) sim_fault("a table is too long to simulate", launch.table);
    for (size_t i = 0; i < launch.count; i++)
        for_the_host[i] = (Piece){
            (CUdeviceptr)sim_kernel_bytes(launch.context, table[i].to, table[i].size),
            (CUdeviceptr)sim_kernel_bytes(launch.context, table[i].from, table[i].size),
            table[i].size - spoiled,
        };
    copy_kernel(launch.blocks, launch.threads, for_the_host, launch.count);
}

CUresult cuModuleUnload(void *module) { return dlclose(module) ? INVALID_VALUE : SUCCESS; }

CUresult cuModuleGetFunction(Kernel **kernel, void *module, const char *name)
{
    char symbol[256];
    snprintf(symbol, sizeof symbol, "host_%s", name);
    *kernel = (Kernel *)dlsym(module, strcmp(name, "copy_blocks") ? symbol : "run_grid");
    return *kernel ? SUCCESS : NOT_FOUND;
}

CUresult cuLaunchKernel(Kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        Stream *stream, void **arguments, void **extra)
{
    ENTER();
    NEED_CONTEXT();
    if (kernel == (Kernel *)copy_kernel) {
        if (!grid_x || !block_x || block_x % 32 || block_x > 512) return INVALID_VALUE;
        if (grid_x > widest_grid) widest_grid = grid_x;
        CUdeviceptr table = *(CUdeviceptr *)arguments[0];
        size_t count = *(size_t *)arguments[1];
        return sim_queue_launch(stream, (Launch){sim_current_context(), grid_x, block_x, table, count});
    }
    if (grid_x * grid_y * grid_z * block_x * block_y * block_z != 1) return NOT_SUPPORTED;
    sim_finish_stream(stream);
    sim_set_host_access(true);
    kernel(arguments);
    sim_set_host_access(false);
    return SUCCESS;
}

void cuda_sim_refuse_the_copy_kernel(void) { refused = true; }

void cuda_sim_spoil_the_copy_kernel(void) { spoiled = true; }

size_t cuda_sim_widest_grid(void)
{
    ENTER();
    return widest_grid;
}
