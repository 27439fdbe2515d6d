/* Everything that ucx-sys generates bindings for. */
#include <ucp/api/ucp.h>
#include <ucs/async/async_fwd.h>
#include <ucs/debug/debug.h>
#include <uct/api/uct.h>

#if __has_include(<ucp/api/device/ucp_host.h>)
#include <ucp/api/device/ucp_host.h>
#endif

#include "shim.h"
