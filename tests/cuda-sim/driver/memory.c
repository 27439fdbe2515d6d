/* Device memory. An allocation is a memfd that is mapped twice: without access at its device
 * address, so that a host dereference faults, and writable somewhere else, for copies. */
#include "sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef enum { PLAIN, POOLED, VIRTUAL, IMPORTED } Origin;

typedef struct Allocation {
    struct Allocation *next;
    CUdeviceptr base;
    char *bytes;
    size_t size;
    int fd;
    Origin origin;
    Context *context;
    unsigned long long id;
    ino_t inode;
    unsigned opened; /* How often an imported allocation is open */
    pid_t owner; /* Whose an imported allocation is, and its address there */
    CUdeviceptr owners_base;
} Allocation;

/* A CUipcMemHandle. The inode tells the allocation from a later one with the same descriptor. */
typedef union {
    struct {
        pid_t pid;
        int fd;
        ino_t inode;
        CUdeviceptr base;
        size_t length;
    };
    char size[64];
} IpcHandle;

/* Virtual memory has a handle for each part of this size. */
enum { HANDLE_BYTES = 2 << 20 };

static Allocation *allocations;
static unsigned long long last_id;
static bool peer_access_denied;
/* As the real driver does, the next allocation takes this address again if it fits there. */
static CUdeviceptr last_freed;

static Allocation *find(CUdeviceptr address)
{
    Allocation *allocation = allocations;
    while (allocation && address - allocation->base >= allocation->size) allocation = allocation->next;
    return allocation;
}

/* A system call, because UCX hooks libc's mmap and takes its own locks there. */
static void *map(CUdeviceptr hint, size_t size, int protection, int fd)
{
    void *address = (void *)syscall(SYS_mmap, hint, size, protection, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED) sim_fault("the host has no address space left", 0);
    return address;
}

static Allocation *add(int fd, size_t size, Origin origin)
{
    struct stat file;
    fstat(fd, &file);
    Allocation *allocation = malloc(sizeof *allocation);
    CUdeviceptr base = (CUdeviceptr)map(last_freed, size, PROT_NONE, fd);
    *allocation = (Allocation){
        .next = allocations,
        .base = base,
        .bytes = map(0, size, PROT_READ | PROT_WRITE, fd),
        .size = size,
        .fd = fd,
        .origin = origin,
        .context = sim_current_context(),
        .id = ++last_id,
        .inode = file.st_ino,
    };
    return allocations = allocation;
}

static CUresult allocate(CUdeviceptr *address, size_t size, Origin origin)
{
    NEED_CONTEXT();
    if (!size) return INVALID_VALUE;
    if (size > DEVICE_MEMORY) return OUT_OF_MEMORY;
    int fd = memfd_create("simulated-gpu", MFD_CLOEXEC);
    if (fd < 0) return OUT_OF_MEMORY;
    if (ftruncate(fd, size)) {
        close(fd);
        return OUT_OF_MEMORY;
    }
    Allocation *allocation = add(fd, size, origin);
    /* New GPU memory is not zeroed. One page of junk shows who relies on it. */
    memset(allocation->bytes, 0xA5, size < 4096 ? size : 4096);
    *address = allocation->base;
    return SUCCESS;
}

static CUresult release(CUdeviceptr address, bool imported)
{
    Allocation **link = &allocations;
    while (*link && (*link)->base != address) link = &(*link)->next;
    Allocation *allocation = *link;
    if (!allocation || (allocation->origin == IMPORTED) != imported) return INVALID_VALUE;
    if (imported && --allocation->opened) return SUCCESS;
    /* Only a pool takes memory back without waiting for the device. */
    if (sim_finish_copies(address, allocation->size) && allocation->origin == POOLED)
        sim_fault("pool memory was freed during a copy on another stream", address);
    *link = allocation->next;
    last_freed = address;
    syscall(SYS_munmap, allocation->base, allocation->size);
    syscall(SYS_munmap, allocation->bytes, allocation->size);
    close(allocation->fd);
    free(allocation);
    return SUCCESS;
}

void *sim_bytes(CUdeviceptr address, size_t size)
{
    Allocation *allocation = find(address);
    if (!allocation) return (void *)address;
    size_t offset = address - allocation->base;
    return size <= allocation->size - offset ? allocation->bytes + offset : NULL;
}

void *sim_kernel_bytes(Context *context, CUdeviceptr address, size_t size)
{
    Allocation *allocation = find(address);
    CUdeviceptr base;
    size_t pinned;
    if (!allocation) {
        if (!sim_pinned_range(address, &base, &pinned) || size > base + pinned - address)
            sim_fault("a kernel used memory that is neither mapped nor pinned", address);
        return (void *)address;
    }
    if (allocation->context != context && !(allocation->origin == PLAIN && context->reaches_the_other))
        sim_fault("a kernel used another GPU's memory without peer access", address);
    void *bytes = sim_bytes(address, size);
    if (!bytes) sim_fault("a kernel overran an allocation", address);
    return bytes;
}

void sim_set_host_access(bool allowed)
{
    for (Allocation *each = allocations; each; each = each->next)
        mprotect((void *)each->base, each->size, allowed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    ENTER();
    return allocate(address, size, PLAIN);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    ENTER();
    return address ? release(address, false) : SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, Stream *stream)
{
    ENTER();
    *address = 0;
    return size ? allocate(address, size, POOLED) : SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, Stream *stream)
{
    ENTER();
    /* The default stream is the current context's. */
    if (!stream) NEED_CONTEXT();
    sim_finish_stream(stream);
    return address ? release(address, false) : SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ENTER();
    NEED_CONTEXT();
    Allocation *allocation = find(address);
    if (!allocation) return NOT_FOUND;
    size_t part = allocation->origin == VIRTUAL ? HANDLE_BYTES : allocation->size;
    if (base) *base = address - (address - allocation->base) % part;
    if (size) *size = part;
    return SUCCESS;
}

CUresult cuMemRetainAllocationHandle(uint64_t *handle, CUdeviceptr address)
{
    ENTER();
    Allocation *allocation = find(address);
    if (!allocation || allocation->origin != VIRTUAL) return INVALID_VALUE;
    *handle = allocation->context->device;
    return SUCCESS;
}

CUresult cuMemRelease(uint64_t handle) { return SUCCESS; }

/* A CUmemAllocationProp begins with its type, how it can be shared, and its location. */
CUresult cuMemGetAllocationPropertiesFromHandle(int properties[4], uint64_t handle)
{
    enum { PINNED = 1, UNSHARED = 0, ON_A_DEVICE = 1 };
    memcpy(properties, (int[4]){PINNED, UNSHARED, ON_A_DEVICE, handle}, sizeof(int[4]));
    return SUCCESS;
}

CUresult cuCtxEnablePeerAccess(Context *peer, unsigned flags)
{
    ENTER();
    NEED_CONTEXT();
    Context *context = sim_current_context();
    if (peer_access_denied || peer == context) return PEER_ACCESS_UNSUPPORTED;
    if (context->reaches_the_other) return PEER_ACCESS_ALREADY_ENABLED;
    context->reaches_the_other = true;
    return SUCCESS;
}

static CUresult describe_pinned(int attribute, void *value, CUdeviceptr address)
{
    enum { TYPE = 2, RANGE_START = 11, RANGE_SIZE, HOST_TYPE = 1 };
    CUdeviceptr base;
    size_t size;
    if (!sim_pinned_range(address, &base, &size)) return INVALID_VALUE;
    switch (attribute) {
    case TYPE: *(int *)value = HOST_TYPE; break;
    case RANGE_START: *(CUdeviceptr *)value = base; break;
    case RANGE_SIZE: *(size_t *)value = size; break;
    default: return NOT_SUPPORTED;
    }
    return SUCCESS;
}

/* Memory that the driver does not know, with `found` NULL, has zero for every attribute. */
static CUresult describe(const Allocation *found, int attribute, void *value)
{
    enum { CONTEXT = 1, TYPE, BUFFER_ID = 7, MANAGED, ORDINAL, IPC_CAPABLE, HANDLE_TYPES = 14, POOL = 17 };
    enum { DEVICE_TYPE = 2 };
    switch (attribute) {
    /* Pool memory and virtual memory belong to no context. UCX classes the first as managed. */
    case CONTEXT:
        *(Context **)value = found && found->origin != POOLED && found->origin != VIRTUAL ? found->context : NULL;
        break;
    case TYPE: *(int *)value = found ? DEVICE_TYPE : 0; break;
    case BUFFER_ID: *(unsigned long long *)value = found ? found->id : 0; break;
    case MANAGED: *(int *)value = 0; break;
    case ORDINAL: *(int *)value = found ? found->context->device : 0; break;
    case IPC_CAPABLE: *(int *)value = found && found->origin == PLAIN; break;
    case HANDLE_TYPES: *(uint64_t *)value = 0; break;
    case POOL: *(void **)value = NULL; break;
    default: return NOT_SUPPORTED;
    }
    return SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address)
{
    ENTER();
    Allocation *allocation = find(address);
    return allocation ? describe(allocation, attribute, value) : describe_pinned(attribute, value, address);
}

CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values, CUdeviceptr address)
{
    ENTER();
    CUresult result = SUCCESS;
    for (unsigned i = 0; i < count && result == SUCCESS; i++)
        result = describe(find(address), attributes[i], values[i]);
    return result;
}

CUresult cuIpcGetMemHandle(IpcHandle *handle, CUdeviceptr address)
{
    ENTER();
    NEED_CONTEXT();
    Allocation *allocation = find(address);
    if (!allocation || allocation->origin != PLAIN) return INVALID_VALUE;
    memset(handle, 0, sizeof *handle);
    handle->pid = getpid();
    handle->fd = allocation->fd;
    handle->inode = allocation->inode;
    handle->base = allocation->base;
    handle->length = allocation->size;
    return SUCCESS;
}

static Allocation *import(IpcHandle handle)
{
    for (Allocation *each = allocations; each; each = each->next)
        if (each->inode == handle.inode && each->context == sim_current_context()) return each;
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    if (stat(path, &file) || file.st_ino != handle.inode) return NULL;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd < 0 ? NULL : add(fd, file.st_size, IMPORTED);
}

/* As CUDA documents, opening a handle again gives the same address and counts a reference. */
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, IpcHandle handle, unsigned flags)
{
    ENTER();
    NEED_CONTEXT();
    if (handle.pid == getpid()) return INVALID_CONTEXT;
    if (peer_access_denied) return PEER_ACCESS_UNSUPPORTED;
    /* Memory that its owner has freed must be closed before whatever took its place is opened. */
    for (Allocation *each = allocations; each; each = each->next)
        if (each->owner == handle.pid && each->inode != handle.inode &&
            each->owners_base < handle.base + handle.length && handle.base < each->owners_base + each->size)
            return ALREADY_MAPPED;
    Allocation *allocation = import(handle);
    if (!allocation) return INVALID_VALUE;
    allocation->owner = handle.pid;
    allocation->owners_base = handle.base;
    allocation->opened++;
    *address = allocation->base;
    return SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    ENTER();
    return release(address, true);
}

void cuda_sim_deny_peer_access(void)
{
    ENTER();
    peer_access_denied = true;
}

/* Through a call that UCX hooks, as it hooks the real cuMemMap. Else it may take this for host memory. */
CUdeviceptr cuda_sim_allocate_virtual(void)
{
    CUdeviceptr address;
    if (cuMemAlloc_v2(&address, 3 * HANDLE_BYTES) != SUCCESS) return 0;
    ENTER();
    find(address)->origin = VIRTUAL;
    return address;
}

size_t cuda_sim_allocations(void)
{
    ENTER();
    size_t count = 0;
    for (Allocation *each = allocations; each; each = each->next) count++;
    return count;
}
