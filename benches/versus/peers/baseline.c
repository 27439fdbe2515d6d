/* The C side of each case, on plain UCX. pair.rs describes how it is commanded.
 *
 * It uses every saving that UCX offers: a single-threaded worker that never sleeps, a memory type on
 * each call, receives whose requests it allocates itself, and active messages read in the handler.
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <ucp/api/ucp.h>

enum { DATA = 1, MEETING = 2, SMALL_WINDOW = 32, LARGE_WINDOW = 2, PER_CALL = 16 };

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (__builtin_expect(!(condition), 0)) {                                                   \
            fprintf(stderr, "baseline.c:%d: failed: %s\n", __LINE__, #condition);                  \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

/* One operation at a time. UCX's request, if it is ours to allocate, lies before `request_end`. */
typedef struct {
    ucp_request_param_t params;
    bool is_pending;
    uint64_t word;
    _Alignas(64) char request[512];
    char request_end[];
} slot_t;

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h peer;
static ucp_rkey_h key;
static uint64_t remote;
static bool is_initiator;
static size_t size;
static unsigned char *source, *sinks[LARGE_WINDOW];
static slot_t *sends[LARGE_WINDOW], *receives[SMALL_WINDOW];
static uint64_t last_am;

static void on_sent(void *request, ucs_status_t status, void *slot)
{
    REQUIRE(status == UCS_OK);
    ((slot_t *)slot)->is_pending = false;
    ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *slot)
{
    REQUIRE(status == UCS_OK);
    ((slot_t *)slot)->is_pending = false;
}

static ucs_status_t on_am(void *unused, const void *header, size_t header_length, void *data,
                          size_t length, const ucp_am_recv_param_t *params)
{
    memcpy(&last_am, data, sizeof(last_am));
    return UCS_OK;
}

static void on_failure(void *unused, ucp_ep_h endpoint, ucs_status_t status)
{
    REQUIRE(status == UCS_OK);
}

static slot_t *new_slot(bool is_for_receives)
{
    slot_t *slot = memset(aligned_alloc(64, sizeof(slot_t)), 0, sizeof(slot_t));
    slot->params.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    slot->params.user_data = slot;
    slot->params.memory_type = UCS_MEMORY_TYPE_HOST;
    slot->params.cb.send = on_sent;
    if (is_for_receives) {
        slot->params.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
        slot->params.request = slot->request_end;
        slot->params.cb.recv = on_received;
    }
    return slot;
}

static inline slot_t *started(slot_t *slot, ucs_status_ptr_t returned)
{
    if (returned != NULL) {
        REQUIRE(!UCS_PTR_IS_ERR(returned));
        slot->is_pending = true;
    }
    return slot;
}

static inline void await(slot_t *slot)
{
    while (slot->is_pending)
        ucp_worker_progress(worker);
}

static inline slot_t *tag_send(slot_t *slot, ucp_tag_t tag, const void *from, size_t length)
{
    return started(slot, ucp_tag_send_nbx(peer, from, length, tag, &slot->params));
}

static inline slot_t *tag_recv(slot_t *slot, ucp_tag_t tag, void *into, size_t length)
{
    return started(slot, ucp_tag_recv_nbx(worker, into, length, tag, UINT64_MAX, &slot->params));
}

static inline slot_t *put(slot_t *slot, const void *from, size_t length)
{
    return started(slot, ucp_put_nbx(peer, from, length, remote, key, &slot->params));
}

static void flush(void)
{
    await(started(sends[0], ucp_ep_flush_nbx(peer, &sends[0]->params)));
}

static void meet(void)
{
    char byte = 0;
    if (is_initiator)
        await(tag_send(sends[0], MEETING, &byte, 1));
    await(tag_recv(receives[0], MEETING, &byte, 1));
    if (!is_initiator)
        await(tag_send(sends[0], MEETING, &byte, 1));
    while (ucp_worker_progress(worker))
        ;
}

static void tag_latency(uint64_t count)
{
    slot_t *send = sends[0], *receive = receives[0];
    for (uint64_t number = 1; number <= count; number++) {
        if (is_initiator)
            await(tag_send(send, DATA, &number, 8));
        await(tag_recv(receive, DATA, &receive->word, 8));
        REQUIRE(receive->word == number);
        if (!is_initiator)
            await(tag_send(send, DATA, &number, 8));
    }
}

static void am_latency(uint64_t count)
{
    slot_t *send = sends[0];
    for (uint64_t number = 1; number <= count; number++) {
        if (is_initiator)
            await(started(send, ucp_am_send_nbx(peer, 1, NULL, 0, &number, 8, &send->params)));
        while (last_am == 0)
            ucp_worker_progress(worker);
        REQUIRE(last_am == number);
        last_am = 0;
        if (!is_initiator)
            await(started(send, ucp_am_send_nbx(peer, 1, NULL, 0, &number, 8, &send->params)));
    }
}

static void send_words(uint64_t count)
{
    slot_t *send = sends[0];
    for (uint64_t number = 1; number <= count; number++) {
        send->word = number;
        await(tag_send(send, DATA, &send->word, 8));
    }
}

static void receive_words(uint64_t count)
{
    for (uint64_t index = 0; index < count + SMALL_WINDOW; index++) {
        slot_t *receive = receives[index % SMALL_WINDOW];
        if (index >= SMALL_WINDOW) {
            await(receive);
            REQUIRE(receive->word == index + 1 - SMALL_WINDOW);
        }
        if (index < count)
            tag_recv(receive, DATA, &receive->word, 8);
    }
}

static void put_words(uint64_t count)
{
    slot_t *send = sends[0];
    for (uint64_t number = 1; number <= count; number++) {
        send->word = number;
        await(put(send, &send->word, 8));
    }
    flush();
}

/* `kind` is s to send, r to receive, p to put or g to get. */
static void large_transfers(uint64_t count, char kind)
{
    for (uint64_t index = 0; index < count + LARGE_WINDOW; index++) {
        slot_t *slot = (kind == 'r' ? receives : sends)[index % LARGE_WINDOW];
        void *sink = sinks[index % LARGE_WINDOW];
        await(slot);
        if (index >= count)
            continue;
        if (kind == 's')
            tag_send(slot, DATA, source, size);
        else if (kind == 'r')
            tag_recv(slot, DATA, sink, size);
        else if (kind == 'p')
            put(slot, source, size);
        else
            started(slot, ucp_get_nbx(peer, sink, size, remote, key, &slot->params));
    }
    if (kind == 'p')
        flush();
}

static void run(const char *operation, uint64_t count)
{
    if (!strcmp(operation, "tag_lat"))
        tag_latency(count);
    else if (!strcmp(operation, "am_lat"))
        am_latency(count);
    else if (!strcmp(operation, "tag_rate"))
        (is_initiator ? send_words : receive_words)(count);
    else if (!strcmp(operation, "tag"))
        large_transfers(count, is_initiator ? 's' : 'r');
    else if (is_initiator && !strcmp(operation, "put_rate"))
        put_words(count);
    else if (is_initiator)
        large_transfers(count, operation[0]);
}

static bool is_right(const char *operation, const void *region, uint64_t last_count)
{
    if (!strcmp(operation, is_initiator ? "get" : "tag"))
        return !memcmp(sinks[0], source, size) && !memcmp(sinks[1], source, size);
    if (!is_initiator && !strcmp(operation, "put"))
        return !memcmp(region, source, size);
    if (!is_initiator && !strcmp(operation, "put_rate"))
        return !memcmp(region, &last_count, 8);
    return true; /* The loops check each word as it comes. */
}

__attribute__((noipa)) void counted_sends(slot_t *send)
{
    for (int index = 0; index < PER_CALL; index++)
        await(tag_send(send, DATA, &send->word, 8));
}

__attribute__((noipa)) void counted_rounds(slot_t *send, slot_t *receive)
{
    for (int index = 0; index < PER_CALL; index++) {
        tag_recv(receive, DATA, &receive->word, 8);
        await(tag_send(send, DATA, &send->word, 8));
        await(receive);
    }
}

static void run_counted(size_t calls)
{
    sends[0]->word = 7;
    while (calls-- > 0) {
        counted_rounds(sends[0], receives[0]);
        counted_sends(sends[0]);
        for (int index = 0; index < PER_CALL; index++)
            await(tag_recv(receives[0], DATA, &receives[0]->word, 8));
    }
    REQUIRE(receives[0]->word == 7);
}

static void tell(const void *message, uint64_t length)
{
    REQUIRE(send(0, &length, 8, 0) == 8 && send(0, message, length, 0) == length);
}

static void hear(void *message, uint64_t expected_length)
{
    uint64_t length;
    REQUIRE(recv(0, &length, 8, MSG_WAITALL) == 8 && length == expected_length);
    REQUIRE(recv(0, message, length, MSG_WAITALL) == length);
}

static void tell_transports(void)
{
    char *text, name[32];
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    ucp_ep_print_info(peer, stream);
    fclose(stream);
    char *lane = strstr(text, "lane[0]:");
    REQUIRE(lane != NULL && sscanf(lane, "lane[0]: %*d:%16[^/]", name) == 1);
    tell(name, strlen(name));
}

static void start_worker(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AM};
    REQUIRE(ucp_init(&params, NULL, &context) == UCS_OK);
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    REQUIRE(ucp_context_query(context, &attributes) == UCS_OK);
    REQUIRE(attributes.request_size <= sizeof(sends[0]->request));
    REQUIRE(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, .id = 1, .cb = on_am};
    REQUIRE(ucp_worker_set_am_recv_handler(worker, &handler) == UCS_OK);
    for (int index = 0; index < SMALL_WINDOW; index++)
        receives[index] = new_slot(true);
    for (int index = 0; index < LARGE_WINDOW; index++)
        sends[index] = new_slot(false);
}

static void connect_to(const void *address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    if (getenv("VERSUS_PEER_MODE")) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler.cb = on_failure;
    }
    REQUIRE(ucp_ep_create(worker, &params, &peer) == UCS_OK);
}

/* Exposes `size` bytes, connects to the other side and attaches its region. Returns ours. */
static void *join(const ucp_address_t *address, size_t address_length)
{
    static struct {
        uint64_t region;
        char address[4096], key[1024];
    } hello;
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = size,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t attributes = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucp_mem_h memory;
    void *packed;
    size_t packed_length;
    REQUIRE(ucp_mem_map(context, &params, &memory) == UCS_OK && ucp_mem_query(memory, &attributes) == UCS_OK);
    REQUIRE(ucp_rkey_pack(context, memory, &packed, &packed_length) == UCS_OK);
    REQUIRE(address_length <= sizeof(hello.address) && packed_length <= sizeof(hello.key));
    hello.region = (uintptr_t)attributes.address;
    memcpy(hello.address, address, address_length);
    memcpy(hello.key, packed, packed_length);
    tell(&hello, sizeof(hello));
    hear(&hello, sizeof(hello));
    connect_to(hello.address);
    REQUIRE(ucp_ep_rkey_unpack(peer, hello.key, &key) == UCS_OK);
    remote = hello.region;
    return attributes.address;
}

/* Some processors copy several times faster between addresses that are aligned alike. */
static unsigned char *page_aligned(size_t length)
{
    return memset(aligned_alloc(4096, (length + 4095) / 4096 * 4096), 0, length);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 4);
    const char *operation = argv[2];
    is_initiator = !strcmp(argv[1], "initiator");
    size = strtoul(argv[3], NULL, 10);
    start_worker();
    ucp_address_t *address;
    size_t address_length;
    REQUIRE(ucp_worker_get_address(worker, &address, &address_length) == UCS_OK);
    if (!strncmp(operation, "counted", 7)) {
        connect_to(address);
        run_counted(size);
        return 0;
    }

    source = page_aligned(size);
    for (size_t index = 0; index < size; index++)
        source[index] = index % 251;
    for (int index = 0; index < LARGE_WINDOW; index++)
        sinks[index] = page_aligned(size);
    void *region = join(address, address_length);
    if (!strcmp(operation, "get"))
        memcpy(region, source, size);
    meet();
    tell_transports();

    uint64_t count, last_count = 0;
    while (hear(&count, 8), count > 0) {
        meet();
        double start = now();
        run(operation, last_count = count);
        meet();
        double seconds = now() - start;
        tell(&seconds, 8);
    }
    const char *verdict = is_right(operation, region, last_count) ? "verified" : "wrong data";
    tell(verdict, strlen(verdict));
    hear(&count, 8);
}
