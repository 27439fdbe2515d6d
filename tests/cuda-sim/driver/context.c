/* Devices, their primary contexts, and each thread's stack of contexts. */
#include "sim.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICES = 2, MAX_DEPTH = 32 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static size_t calls;
static Context contexts[DEVICES] = {{.device = 0}, {.device = 1}};
static _Thread_local Context *stack[MAX_DEPTH];
static _Thread_local int depth;

#define NEED_DEVICE(device) \
    if ((device) < 0 || (device) >= device_count()) return INVALID_DEVICE

int sim_lock(void)
{
    pthread_mutex_lock(&lock);
    calls++;
    return 0;
}

size_t cuda_sim_calls(void)
{
    ENTER();
    return --calls;
}

void sim_await_release(void) { pthread_cond_wait(&released, &lock); }

void sim_announce_release(void) { pthread_cond_broadcast(&released); }

void sim_unlock(int *locked) { pthread_mutex_unlock(&lock); }

Context *sim_current_context(void)
{
    return depth && stack[depth - 1]->references ? stack[depth - 1] : NULL;
}

void sim_fault(const char *what, CUdeviceptr address)
{
    fprintf(stderr, "simulated CUDA driver: %s, at %p\n", what, (void *)address);
    abort();
}

/* As with the real driver, an empty CUDA_VISIBLE_DEVICES hides every GPU. */
static int device_count(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && !*visible ? 0 : DEVICES;
}

CUresult cuInit(unsigned flags) { return device_count() ? SUCCESS : NO_DEVICE; }

CUresult cuDeviceGetCount(int *count)
{
    *count = device_count();
    return *count ? SUCCESS : NO_DEVICE;
}

CUresult cuDeviceGet(int *device, int ordinal)
{
    NEED_DEVICE(ordinal);
    *device = ordinal;
    return SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, int device)
{
    NEED_DEVICE(device);
    snprintf(name, size, "Simulated GPU %d", device);
    return SUCCESS;
}

CUresult cuDeviceGetUuid(char uuid[16], int device)
{
    NEED_DEVICE(device);
    memset(uuid, 'A' + device, 16);
    return SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    NEED_DEVICE(device);
    *bytes = DEVICE_MEMORY;
    return SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, int device)
{
    enum { MULTIPROCESSORS = 16, PCI_BUS = 33 };
    enum { UNIFIED_ADDRESSING = 41, CAPABILITY_MAJOR = 75, MEMORY_POOLS = 115 };
    NEED_DEVICE(device);
    switch (attribute) {
    case MULTIPROCESSORS: *value = 12; break;
    case PCI_BUS: *value = 0xe0 + device; break;
    case CAPABILITY_MAJOR: *value = 8; break;
    case UNIFIED_ADDRESSING:
    case MEMORY_POOLS: *value = 1; break;
    default: *value = 0;
    }
    return SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(Context **context, int device)
{
    ENTER();
    NEED_DEVICE(device);
    *context = &contexts[device];
    contexts[device].references++;
    return SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(int device)
{
    ENTER();
    NEED_DEVICE(device);
    if (!contexts[device].references) return INVALID_CONTEXT;
    contexts[device].references--;
    return SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    ENTER();
    NEED_DEVICE(device);
    *flags = 0;
    *active = contexts[device].references > 0;
    return SUCCESS;
}

CUresult cuCtxGetCurrent(Context **context)
{
    ENTER();
    *context = depth ? stack[depth - 1] : NULL;
    return SUCCESS;
}

CUresult cuCtxPushCurrent_v2(Context *context)
{
    ENTER();
    if (!context) return INVALID_VALUE;
    if (depth == MAX_DEPTH) sim_fault("contexts are pushed and never popped", (CUdeviceptr)context);
    stack[depth++] = context;
    return SUCCESS;
}

CUresult cuCtxPopCurrent_v2(Context **context)
{
    ENTER();
    if (!depth) return INVALID_CONTEXT;
    depth--;
    if (context) *context = stack[depth];
    return SUCCESS;
}

CUresult cuCtxSetCurrent(Context *context)
{
    ENTER();
    if (depth) depth--;
    if (context) stack[depth++] = context;
    return SUCCESS;
}

CUresult cuCtxGetDevice(int *device)
{
    ENTER();
    NEED_CONTEXT();
    *device = sim_current_context()->device;
    return SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    ENTER();
    NEED_CONTEXT();
    *flags = 0;
    return SUCCESS;
}

CUresult cuCtxGetId(Context *context, unsigned long long *id)
{
    ENTER();
    if (!context) context = sim_current_context();
    if (!context) return INVALID_CONTEXT;
    *id = 1 + context->device;
    return SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
    switch (result) {
    case SUCCESS: *text = "no error"; break;
    case INVALID_VALUE: *text = "invalid argument"; break;
    case OUT_OF_MEMORY: *text = "out of memory"; break;
    case NO_DEVICE: *text = "no CUDA-capable device is detected"; break;
    case INVALID_DEVICE: *text = "invalid device ordinal"; break;
    case INVALID_CONTEXT: *text = "invalid device context"; break;
    case ALREADY_MAPPED: *text = "resource already mapped"; break;
    case NO_BINARY_FOR_GPU: *text = "the simulated driver cannot run GPU code"; break;
    case PEER_ACCESS_UNSUPPORTED: *text = "peer access is not supported"; break;
    case NOT_FOUND: *text = "named symbol not found"; break;
    case NOT_READY: *text = "device not ready"; break;
    case ALREADY_REGISTERED: *text = "part or all of the range is already mapped"; break;
    case NOT_SUPPORTED: *text = "operation not supported"; break;
    default: return INVALID_VALUE;
    }
    return SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **name) { return cuGetErrorString(result, name); }
