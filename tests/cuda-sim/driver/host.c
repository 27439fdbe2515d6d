/* Pinned host memory, the only host memory that the copy kernel may touch. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

typedef struct Pin {
    struct Pin *next;
    CUdeviceptr base;
    size_t size;
    bool allocated; /* By the driver, as opposed to registered */
} Pin;

static Pin *pins;
static bool registering_denied, allocating_denied;

static Pin *overlapping(CUdeviceptr base, size_t size)
{
    Pin *pin = pins;
    while (pin && !(pin->base < base + size && base < pin->base + pin->size)) pin = pin->next;
    return pin;
}

bool sim_pinned_range(CUdeviceptr address, CUdeviceptr *base, size_t *size)
{
    Pin *pin = overlapping(address, 1);
    if (pin) *base = pin->base, *size = pin->size;
    return pin;
}

static CUresult add(void *start, size_t size, bool allocated)
{
    Pin *pin = malloc(sizeof *pin);
    *pin = (Pin){pins, (CUdeviceptr)start, size, allocated};
    pins = pin;
    return SUCCESS;
}

static CUresult take_out(void *start, bool allocated)
{
    Pin **link = &pins;
    while (*link && (*link)->base != (CUdeviceptr)start) link = &(*link)->next;
    Pin *pin = *link;
    if (!pin || pin->allocated != allocated) return INVALID_VALUE;
    sim_finish_copies(pin->base, pin->size);
    *link = pin->next;
    free(pin);
    return SUCCESS;
}

CUresult cuMemHostRegister_v2(void *start, size_t size, unsigned flags)
{
    ENTER();
    NEED_CONTEXT();
    if (registering_denied) return OUT_OF_MEMORY;
    return overlapping((CUdeviceptr)start, size) ? ALREADY_REGISTERED : add(start, size, false);
}

CUresult cuMemHostUnregister(void *start)
{
    ENTER();
    return take_out(start, false);
}

static CUresult may_allocate(void)
{
    ENTER();
    NEED_CONTEXT();
    return allocating_denied ? OUT_OF_MEMORY : SUCCESS;
}

/* Large blocks come and go outside the lock, because UCX hooks libc's mmap and munmap. */
CUresult cuMemHostAlloc(void **start, size_t size, unsigned flags)
{
    CUresult result = may_allocate();
    if (result != SUCCESS) return result;
    if (posix_memalign(start, 4096, size)) return OUT_OF_MEMORY;
    memset(*start, 0xA5, size);
    ENTER();
    return add(*start, size, true);
}

static CUresult forget_allocation(void *start)
{
    ENTER();
    return take_out(start, true);
}

CUresult cuMemFreeHost(void *start)
{
    CUresult result = forget_allocation(start);
    if (result == SUCCESS) free(start);
    return result;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *start, unsigned flags)
{
    ENTER();
    NEED_CONTEXT();
    *address = (CUdeviceptr)start;
    return overlapping(*address, 1) ? SUCCESS : INVALID_VALUE;
}

void cuda_sim_deny_pinning(void)
{
    ENTER();
    registering_denied = true;
}

void cuda_sim_deny_pinned_allocations(void)
{
    ENTER();
    allocating_denied = true;
}

size_t cuda_sim_pins(void)
{
    ENTER();
    size_t count = 0;
    for (Pin *each = pins; each; each = each->next) count++;
    return count;
}
