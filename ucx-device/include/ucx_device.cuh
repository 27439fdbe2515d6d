// The kernel's side of a ucx_device::MemoryList, the same on UCX 1.20 and later.
//
// Compile with nvcc against the headers of the UCX that the program runs on: a list's layout
// differs between releases. As in UCX, indices and offsets are not checked. Each call is the work
// of one thread; for a warp or a block, pass the list's handles to UCX's own calls.
#pragma once

#include <assert.h>
#include <stdio.h>

#include <ucp/api/device/ucp_device_impl.h>
#include <ucp/api/ucp_version.h>

// What a MemoryList becomes as a kernel argument. The handles work with UCX's own calls too.
struct ucx_list {
#if UCP_API_VERSION >= UCP_VERSION(1, 21)
    ucp_device_local_mem_list_h local;
    ucp_device_remote_mem_list_h remote;
#else
    // One list holds both sides, so the two are the same handle.
    ucp_device_mem_list_handle_h local, remote;
#endif
};

// Waits for the operation that returned `status`.
UCS_F_DEVICE ucs_status_t ucx_finish(ucs_status_t status, ucp_device_request_t *request)
{
    while (status == UCS_INPROGRESS) status = ucp_device_progress_req(request);
    return status;
}

// Copies `length` bytes from a local element to a remote one, and waits until they are sent.
// On UCX 1.20 the two indices must be equal.
UCS_F_DEVICE ucs_status_t ucx_put(ucx_list list, unsigned local_index, size_t local_offset,
                                  unsigned remote_index, size_t remote_offset, size_t length)
{
    ucp_device_request_t request;
#if UCP_API_VERSION >= UCP_VERSION(1, 21)
    ucs_status_t status =
        ucp_device_put(list.local, local_index, local_offset, list.remote, remote_index,
                       remote_offset, length, 0, UCP_DEVICE_FLAG_NODELAY, &request);
#else
    if (local_index != remote_index) return UCS_ERR_UNSUPPORTED;
    ucs_status_t status =
        ucp_device_put_single(list.remote, remote_index, local_offset, remote_offset, length,
                              0, UCP_DEVICE_FLAG_NODELAY, &request);
#endif
    return ucx_finish(status, &request);
}

// Adds `value` to the counter at `offset` in a remote element, after this thread's earlier puts.
UCS_F_DEVICE ucs_status_t ucx_counter_add(ucx_list list, unsigned remote_index, size_t offset,
                                          uint64_t value)
{
    ucp_device_request_t request;
    // Over cuda_ipc the addition is relaxed, and could overtake the data that it announces.
    __threadfence_system();
#if UCP_API_VERSION >= UCP_VERSION(1, 21)
    ucs_status_t status = ucp_device_counter_inc(value, list.remote, remote_index, offset, 0,
                                                 UCP_DEVICE_FLAG_NODELAY, &request);
#else
    ucs_status_t status = ucp_device_counter_inc(list.remote, remote_index, value, offset, 0,
                                                 UCP_DEVICE_FLAG_NODELAY, &request);
#endif
    return ucx_finish(status, &request);
}
