/* Preloaded, it appends a line to the file $TEST_VERBS_LOG for each request that is posted to a
 * reliable queue pair: the device, then write, read or send, then the number of bytes. */
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

static int (*original_post)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int log_file;

static int post(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
    for (struct ibv_send_wr *it = first; it && pair->qp_type == IBV_QPT_RC; it = it->next) {
        const char *kind = it->opcode == IBV_WR_RDMA_WRITE  ? "write"
                           : it->opcode == IBV_WR_RDMA_READ ? "read"
                                                            : "send";
        unsigned bytes = 0;

        for (int part = 0; part < it->num_sge; part++) {
            bytes += it->sg_list[part].length;
        }
        dprintf(log_file, "%s %s %u\n", pair->context->device->name, kind, bytes);
    }
    return original_post(pair, first, refused);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    /* UCX loads libibverbs for itself alone, so RTLD_NEXT would not find it. */
    void *verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(ibv_open_device) *original = dlsym(verbs, "ibv_open_device");
    struct ibv_context *context = original(device);

    if (!log_file) {
        log_file = open(getenv("TEST_VERBS_LOG"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    }
    if (context) {
        original_post = context->ops.post_send;
        context->ops.post_send = post;
    }
    return context;
}
