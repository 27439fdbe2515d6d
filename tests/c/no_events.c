/* Preloaded, it makes TCP claim to have no events, as EFA's and ROCm's transports do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <uct/api/uct.h>

ucs_status_t uct_iface_query(uct_iface_h iface, uct_iface_attr_t *attributes)
{
    __typeof__(uct_iface_query) *original = dlsym(RTLD_NEXT, "uct_iface_query");
    ucs_status_t status = original(iface, attributes);

    attributes->cap.event_flags = 0;
    return status;
}
