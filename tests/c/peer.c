/* A peer on plain UCX with default settings, driven by a test over standard input.
 *
 * Usage: peer peer|none address|listen|PORT
 *
 * Frames on standard input, a socket, are a 64-bit length and that many bytes. After the set-up
 * each frame is a struct command, which is answered once it is done. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define CAPACITY (64 << 20)
#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define CHECK(call) REQUIRE((call) == UCS_OK)

struct command {
    uint64_t what, size;
};

static ucp_worker_h worker;
static ucp_ep_h peer;
static ucp_conn_request_h client;
static char *buffer;
static struct {
    int has_come;
    void *rendezvous;
} message;

static void finish(ucs_status_ptr_t request)
{
    REQUIRE(!UCS_PTR_IS_ERR(request));
    if (request != NULL) {
        while (ucp_request_check_status(request) == UCS_INPROGRESS) {
            ucp_worker_progress(worker);
        }
        CHECK(ucp_request_check_status(request));
        ucp_request_free(request);
    }
}

static void tell(const void *bytes, uint64_t length)
{
    REQUIRE(write(0, &length, 8) == 8 && write(0, bytes, length) == (ssize_t)length);
}

/* Serves the peer's puts and gets until a frame comes. */
static void hear(void *bytes, size_t capacity)
{
    struct pollfd input = {.fd = 0, .events = POLLIN};
    uint64_t length;

    while (ucp_worker_progress(worker) || poll(&input, 1, 0) == 0) {
    }
    REQUIRE(recv(0, &length, 8, MSG_WAITALL) == 8 && length <= capacity);
    REQUIRE(recv(0, bytes, length, MSG_WAITALL) == (ssize_t)length);
}

static void on_client(ucp_conn_request_h request, void *unused)
{
    client = request;
}

static void on_failure(void *unused, ucp_ep_h endpoint, ucs_status_t status)
{
}

static ucs_status_t on_message(void *unused, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *params)
{
    REQUIRE(header_length == 4 && memcmp(header, "ping", 4) == 0);
    message.has_come = 1;
    if (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        message.rendezvous = data;
        return UCS_INPROGRESS;
    }
    memcpy(buffer, data, length);
    return UCS_OK;
}

static void connect_to_test(const char *mode, const char *link)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    ucs_sock_addr_t socket_address = {(struct sockaddr *)&address, sizeof(address)};
    char packed[4096];
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .err_mode = strcmp(mode, "peer") ? UCP_ERR_HANDLING_MODE_NONE : UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_failure},
    };
    ucp_listener_h listener = NULL;

    if (strcmp(link, "address") == 0) {
        ucp_address_t *own;
        size_t length;

        CHECK(ucp_worker_get_address(worker, &own, &length));
        tell(own, length);
        hear(packed, sizeof(packed));
        params.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        params.address = (ucp_address_t *)packed;
    } else if (strcmp(link, "listen") == 0) {
        ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
        ucp_listener_params_t listen = {
            .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
            .sockaddr = socket_address,
            .conn_handler = {on_client},
        };

        CHECK(ucp_listener_create(worker, &listen, &listener));
        CHECK(ucp_listener_query(listener, &bound));
        tell(&((struct sockaddr_in *)&bound.sockaddr)->sin_port, 2);
        while (client == NULL) {
            ucp_worker_progress(worker);
        }
        params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
        params.conn_request = client;
    } else {
        address.sin_port = htons(atoi(link));
        params.field_mask |= UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        params.sockaddr = socket_address;
        params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    }
    CHECK(ucp_ep_create(worker, &params, &peer));
    finish(ucp_ep_flush_nbx(peer, &(ucp_request_param_t){0}));
    if (listener != NULL) {
        ucp_listener_destroy(listener);
    }
}

static void run(struct command command, uint64_t remote, ucp_rkey_h key)
{
    const ucp_request_param_t plain = {0};
    size_t size = command.size, length;
    uint64_t old;

    switch (command.what) {
    case 't': /* Echo a tagged message. */
        finish(ucp_tag_recv_nbx(worker, buffer, size, 1, UINT64_MAX, &plain));
        finish(ucp_tag_send_nbx(peer, buffer, size, 2, &plain));
        break;
    case 'a': /* Echo an active message. */
        while (!message.has_come) {
            ucp_worker_progress(worker);
        }
        if (message.rendezvous != NULL) {
            finish(ucp_am_recv_data_nbx(worker, message.rendezvous, buffer, size, &plain));
        }
        memset(&message, 0, sizeof(message));
        finish(ucp_am_send_nbx(peer, 2, "pong", 4, buffer, size, &plain));
        break;
    case 's': /* Echo a stretch of the stream. */
        if (size > 0) {
            finish(ucp_stream_recv_nbx(peer, buffer, size, &length,
                                       &(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                                              .flags = UCP_STREAM_RECV_FLAG_WAITALL}));
            finish(ucp_stream_send_nbx(peer, buffer, size, &plain));
        }
        break;
    case 'g':
        finish(ucp_get_nbx(peer, buffer, size, remote, key, &plain));
        break;
    case 'p':
        finish(ucp_put_nbx(peer, buffer, size, remote, key, &plain));
        finish(ucp_ep_flush_nbx(peer, &plain));
        break;
    case '+': /* Add `size` to the test's first word. */
        finish(ucp_atomic_op_nbx(peer, UCP_ATOMIC_OP_ADD, &command.size, 1, remote, key,
                                 &(ucp_request_param_t){
                                     .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                     .datatype = ucp_dt_make_contig(8),
                                     .reply_buffer = &old}));
        break;
    default:
        REQUIRE(!"a known command");
    }
}

int main(int argc, char **argv)
{
    ucp_params_t features = {
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                    UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64,
    };
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
        .id = 1,
        .cb = on_message,
    };
    ucp_mem_map_params_t region = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = buffer = calloc(1, CAPACITY),
        .length = CAPACITY,
    };
    struct command command;
    ucp_context_h context;
    ucp_mem_h memory;
    ucp_rkey_h key;
    uint64_t remote;
    char packed[4096];
    void *own_key;
    size_t length;

    REQUIRE(argc == 3 && buffer != NULL);
    CHECK(ucp_init(&features, NULL, &context));
    CHECK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    CHECK(ucp_worker_set_am_recv_handler(worker, &handler));
    connect_to_test(argv[1], argv[2]);

    CHECK(ucp_mem_map(context, &region, &memory));
    CHECK(ucp_rkey_pack(context, memory, &own_key, &length));
    tell(&buffer, 8);
    tell(own_key, length);
    hear(&remote, 8);
    hear(packed, sizeof(packed));
    CHECK(ucp_ep_rkey_unpack(peer, packed, &key));

    for (hear(&command, sizeof(command)); command.what != 'q'; hear(&command, sizeof(command))) {
        run(command, remote, key);
        tell("done", 4);
    }
    return 0;
}
