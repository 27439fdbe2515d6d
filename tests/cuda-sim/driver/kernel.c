/* No GPU code runs here. A module is a shared library for the host, and its function
 * `void host_NAME(void **arguments)` stands for one thread of the kernel NAME. */
#include "sim.h"

#include <dlfcn.h>
#include <stdio.h>

typedef void Kernel(void **arguments);

CUresult cuModuleLoad(void **module, const char *path)
{
    *module = dlopen(path, RTLD_NOW);
    return *module ? SUCCESS : NO_BINARY_FOR_GPU;
}

CUresult cuModuleLoadData(void **module, const void *image) { return NO_BINARY_FOR_GPU; }

CUresult cuModuleUnload(void *module) { return dlclose(module) ? INVALID_VALUE : SUCCESS; }

CUresult cuModuleGetFunction(Kernel **kernel, void *module, const char *name)
{
    char symbol[256];
    snprintf(symbol, sizeof symbol, "host_%s", name);
    *kernel = (Kernel *)dlsym(module, symbol);
    return *kernel ? SUCCESS : NOT_FOUND;
}

CUresult cuLaunchKernel(Kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        Stream *stream, void **arguments, void **extra)
{
    ENTER();
    NEED_CONTEXT();
    if (grid_x * grid_y * grid_z * block_x * block_y * block_z != 1) return NOT_SUPPORTED;
    sim_finish_stream(stream);
    sim_set_host_access(true);
    kernel(arguments);
    sim_set_host_access(false);
    return SUCCESS;
}
