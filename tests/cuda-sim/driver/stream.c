/* Streams, events and copies. Work runs in the call that queues it, unless copies are held. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

/* A place in a stream, reached once that many of its steps have run. */
typedef struct {
    Stream *stream;
    uint64_t position;
} Event;

typedef void Callback(Stream *stream, CUresult result, void *argument);

typedef struct Step {
    struct Step *next;
    enum { COPY, FILL, WAIT, CALL, LAUNCH } kind;
    CUdeviceptr to, from;
    size_t size;
    unsigned char value;
    void *staged; /* The source, if it was copied aside */
    Event awaited;
    Callback *callback;
    void *argument;
    Launch launch;
} Step;

/* Streams are never freed, so that events can outlive them. */
struct Stream {
    Stream *next;
    Step *first, *last;
    uint64_t queued, finished;
    bool has_priority; /* Only a copier makes such a stream */
};

static Stream default_stream;
static Stream *streams = &default_stream;
static bool held;

/* The handles 0, 1 and 2 are CUDA's names for default streams. */
static Stream *resolve(Stream *stream) { return (uintptr_t)stream <= 2 ? &default_stream : stream; }

static void run_until(Stream *stream, uint64_t position)
{
    while (stream && stream->finished < position) {
        Step *step = stream->first;
        stream->first = step->next;
        void *to = sim_bytes(step->to, step->size);
        switch (step->kind) {
        case COPY: memmove(to, sim_bytes(step->from, step->size), step->size); break;
        case FILL: memset(to, step->value, step->size); break;
        case WAIT: run_until(step->awaited.stream, step->awaited.position); break;
        case CALL: step->callback(stream, SUCCESS, step->argument); break;
        case LAUNCH: sim_run_launch(step->launch); break;
        }
        stream->finished++;
        free(step->staged);
        free(step);
    }
}

void sim_finish_stream(Stream *stream) { run_until(resolve(stream), resolve(stream)->queued); }

/* The newest stream goes first: nothing may rely on an order between streams. */
static void finish_all(void)
{
    for (Stream *stream = streams; stream; stream = stream->next) sim_finish_stream(stream);
}

bool sim_finish_copies(CUdeviceptr base, size_t size)
{
    bool any = false;
    for (Stream *stream = streams; stream; stream = stream->next) {
        Step *step = stream->first;
        while (step && step->to - base >= size && step->from - base >= size) step = step->next;
        if (step && stream->has_priority) sim_fault("memory was freed under a copier's copy", base);
        if (step) {
            sim_finish_stream(stream);
            any = true;
        }
    }
    return any;
}

static CUresult enqueue(Stream *stream, Step step)
{
    if (stream != resolve(stream)) NEED_CONTEXT();
    if (step.size && !sim_bytes(step.to, step.size)) return INVALID_VALUE;
    if (step.size && step.kind == COPY && !sim_bytes(step.from, step.size)) return INVALID_VALUE;
    stream = resolve(stream);
    Step *queued = malloc(sizeof step);
    *queued = step;
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    stream->queued++;
    if (!held) sim_finish_stream(stream);
    return SUCCESS;
}

CUresult sim_queue_launch(Stream *stream, Launch launch)
{
    return enqueue(stream, (Step){.kind = LAUNCH, .launch = launch});
}

CUresult cuCtxGetStreamPriorityRange(int *lowest, int *highest)
{
    *lowest = 0;
    *highest = -5;
    return SUCCESS;
}

CUresult cuStreamCreateWithPriority(Stream **stream, unsigned flags, int priority)
{
    ENTER();
    NEED_CONTEXT();
    *stream = calloc(1, sizeof **stream);
    (*stream)->next = streams;
    (*stream)->has_priority = priority < 0;
    streams = *stream;
    return SUCCESS;
}

CUresult cuStreamCreate(Stream **stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }

CUresult cuStreamQuery(Stream *stream)
{
    ENTER();
    return resolve(stream)->first ? NOT_READY : SUCCESS;
}

/* Nothing is ever captured. */
CUresult cuStreamIsCapturing(Stream *stream, int *status)
{
    ENTER();
    *status = 0;
    return SUCCESS;
}

/* Its queue still runs, as on a real device. */
CUresult cuStreamDestroy_v2(Stream *stream) { return SUCCESS; }

CUresult cuStreamSynchronize(Stream *stream)
{
    ENTER();
    if (stream != resolve(stream)) NEED_CONTEXT();
    while (held && resolve(stream)->has_priority && stream->first) sim_await_release();
    sim_finish_stream(stream);
    return SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    ENTER();
    NEED_CONTEXT();
    finish_all();
    return SUCCESS;
}

CUresult cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags)
{
    ENTER();
    return enqueue(stream, (Step){.kind = WAIT, .awaited = *event});
}

CUresult cuStreamAddCallback(Stream *stream, Callback *callback, void *argument, unsigned flags)
{
    ENTER();
    return enqueue(stream, (Step){.kind = CALL, .callback = callback, .argument = argument});
}

CUresult cuEventCreate(Event **event, unsigned flags)
{
    ENTER();
    NEED_CONTEXT();
    *event = calloc(1, sizeof **event);
    return SUCCESS;
}

CUresult cuEventDestroy_v2(Event *event)
{
    free(event);
    return SUCCESS;
}

CUresult cuEventRecord(Event *event, Stream *stream)
{
    ENTER();
    *event = (Event){resolve(stream), resolve(stream)->queued};
    return SUCCESS;
}

CUresult cuEventQuery(Event *event)
{
    ENTER();
    return event->stream && event->stream->finished < event->position ? NOT_READY : SUCCESS;
}

CUresult cuEventSynchronize(Event *event)
{
    ENTER();
    run_until(event->stream, event->position);
    return SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, Stream *stream)
{
    ENTER();
    return enqueue(stream, (Step){.kind = COPY, .to = to, .from = from, .size = size});
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, Stream *stream)
{
    return cuMemcpyAsync(to, from, size, stream);
}

/* The caller may reuse pageable memory at once, so the source is copied aside. */
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, Stream *stream)
{
    ENTER();
    void *staged = memcpy(malloc(size + 1), from, size);
    Step step = {.kind = COPY, .to = to, .from = (CUdeviceptr)staged, .size = size, .staged = staged};
    CUresult result = enqueue(stream, step);
    if (result != SUCCESS) free(staged);
    return result;
}

/* A copy to pageable memory has finished when the call returns. */
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, Stream *stream)
{
    CUresult result = cuMemcpyAsync((CUdeviceptr)to, from, size, stream);
    return result == SUCCESS ? cuStreamSynchronize(stream) : result;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
    return cuMemcpyDtoHAsync_v2(to, from, size, NULL);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
    CUresult result = cuMemcpyAsync(to, (CUdeviceptr)from, size, NULL);
    return result == SUCCESS ? cuStreamSynchronize(NULL) : result;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, Stream *stream)
{
    ENTER();
    return enqueue(stream, (Step){.kind = FILL, .to = to, .value = value, .size = size});
}

void cuda_sim_hold(void)
{
    ENTER();
    held = true;
}

void cuda_sim_release(void)
{
    ENTER();
    held = false;
    finish_all();
    sim_announce_release();
}

size_t cuda_sim_held_copies(void)
{
    ENTER();
    size_t count = 0;
    for (Stream *stream = streams; stream; stream = stream->next)
        for (Step *step = stream->first; step; step = step->next)
            count += step->kind == COPY || step->kind == LAUNCH;
    return count;
}
