#include <ucx_device.cuh>

// The list's elements, in the order that main.rs adds them.
enum { DATA, COUNTER };

// Puts `length` bytes into the peer's memory, then tells the peer through its counter.
extern "C" __global__ void put_and_signal(ucx_list list, size_t length, int *result)
{
    ucs_status_t status = ucx_put(list, DATA, 0, DATA, 0, length);
    if (status == UCS_OK) status = ucx_counter_add(list, COUNTER, 0, 1);
    *result = status;
}
