/* What UCX links against and can do without. These functions ignore their arguments. */
#include "sim.h"

#define ALWAYS(result, name) \
    CUresult name(void) \
    { \
        ENTER(); \
        return result; \
    }

/* Copies are always in order with other accesses, and nothing is ever captured. */
ALWAYS(SUCCESS, cuThreadExchangeStreamCaptureMode)
ALWAYS(SUCCESS, cuPointerSetAttribute)

/* Optional entry points, managed memory, making virtual memory, and shared pools. */
ALWAYS(NOT_FOUND, cuGetProcAddress_v2)
ALWAYS(NOT_SUPPORTED, cuMemAddressFree)
ALWAYS(NOT_SUPPORTED, cuMemAddressReserve)
ALWAYS(NOT_SUPPORTED, cuMemAllocManaged)
ALWAYS(NOT_SUPPORTED, cuMemCreate)
ALWAYS(NOT_SUPPORTED, cuMemExportToShareableHandle)
ALWAYS(NOT_SUPPORTED, cuMemGetAllocationGranularity)
ALWAYS(NOT_SUPPORTED, cuMemImportFromShareableHandle)
ALWAYS(NOT_SUPPORTED, cuMemMap)
ALWAYS(NOT_SUPPORTED, cuMemPoolDestroy)
ALWAYS(NOT_SUPPORTED, cuMemPoolExportPointer)
ALWAYS(NOT_SUPPORTED, cuMemPoolExportToShareableHandle)
ALWAYS(NOT_SUPPORTED, cuMemPoolImportFromShareableHandle)
ALWAYS(NOT_SUPPORTED, cuMemPoolImportPointer)
ALWAYS(NOT_SUPPORTED, cuMemPoolSetAccess)
ALWAYS(NOT_SUPPORTED, cuMemRangeGetAttribute)
ALWAYS(NOT_SUPPORTED, cuMemSetAccess)
ALWAYS(NOT_SUPPORTED, cuMemUnmap)
