/* What the parts of the simulated CUDA driver share. ../README.md describes its behaviour. */
#pragma once
#define _GNU_SOURCE

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The driver's ABI, as far as it is simulated. Tests must build without a CUDA toolkit. */
typedef enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    ALREADY_MAPPED = 208,
    NO_BINARY_FOR_GPU = 209,
    PEER_ACCESS_UNSUPPORTED = 217,
    NOT_FOUND = 500,
    NOT_READY = 600,
    PEER_ACCESS_ALREADY_ENABLED = 704,
    ALREADY_REGISTERED = 712,
    NOT_SUPPORTED = 801,
} CUresult;
typedef uintptr_t CUdeviceptr;

/* The largest allocation. Pages that are never touched cost nothing. */
#define DEVICE_MEMORY ((size_t)16 << 30)

/* The primary context of a device. There are no others. */
typedef struct {
    int device;
    unsigned references;
    bool reaches_the_other; /* Peer access is enabled */
} Context;

typedef struct Stream Stream;

/* A launch of the copy kernel. */
typedef struct {
    Context *context;
    unsigned blocks, threads;
    CUdeviceptr table;
    size_t count;
} Launch;

/* Starts every exported function, and holds the driver's one lock until that returns. */
#define ENTER() \
    HOOKABLE(); \
    __attribute__((cleanup(sim_unlock))) int locked = sim_lock()

/* UCX learns of allocations by patching the driver's code, and can move only simple instructions
 * out of a function's first bytes. Saving these registers makes the prologue long enough. */
#ifdef __x86_64__
#define HOOKABLE() __asm__ volatile("" ::: "rbx", "r12", "r13", "r14", "r15")
#else
#define HOOKABLE() (void)0
#endif

#define NEED_CONTEXT() \
    if (!sim_current_context()) return INVALID_CONTEXT

#pragma GCC visibility push(hidden)

/* context.c */
int sim_lock(void);
void sim_unlock(int *locked);
/* Gives up the lock until copies are next released. */
void sim_await_release(void);
void sim_announce_release(void);
Context *sim_current_context(void);
/* Ends the process over a mistake that a real GPU would answer with a fault or corrupt data. */
_Noreturn void sim_fault(const char *what, CUdeviceptr address);

/* host.c */
/* The pinned range that holds `address`, if there is one. */
bool sim_pinned_range(CUdeviceptr address, CUdeviceptr *base, size_t *size);

/* kernel.c */
void sim_run_launch(Launch launch);

/* memory.c */
/* As sim_bytes, but a fault unless a kernel of `context` could use all of the range. */
void *sim_kernel_bytes(Context *context, CUdeviceptr address, size_t size);
/* Where the host reaches the bytes at `address`. NULL if they overrun a device allocation. */
void *sim_bytes(CUdeviceptr address, size_t size);
/* Lets the host dereference device addresses, or stops it again. */
void sim_set_host_access(bool allowed);

/* stream.c */
CUresult sim_queue_launch(Stream *stream, Launch launch);
/* Runs a stream's queue, held or not. NULL is the default stream. */
void sim_finish_stream(Stream *stream);
/* Runs every queue that has a copy from or to the range. Returns whether there was one. */
bool sim_finish_copies(CUdeviceptr base, size_t size);

#pragma GCC visibility pop
