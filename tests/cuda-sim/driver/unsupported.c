/* What UCX links against and can do without. These functions ignore their arguments. */
#include "sim.h"

#define ALWAYS(result, name) \
    CUresult name(void) \
    { \
        ENTER(); \
        return result; \
    }

/* Copies reach any host memory, and are always in order with other accesses. */
ALWAYS(SUCCESS, cuMemHostRegister_v2)
ALWAYS(SUCCESS, cuMemHostUnregister)
ALWAYS(SUCCESS, cuPointerSetAttribute)

/* Optional entry points, managed memory, virtual memory, and pools shared between processes. */
ALWAYS(NOT_FOUND, cuGetProcAddress_v2)
ALWAYS(NOT_SUPPORTED, cuMemAddressFree)
ALWAYS(NOT_SUPPORTED, cuMemAddressReserve)
ALWAYS(NOT_SUPPORTED, cuMemAllocManaged)
ALWAYS(NOT_SUPPORTED, cuMemCreate)
ALWAYS(NOT_SUPPORTED, cuMemExportToShareableHandle)
ALWAYS(NOT_SUPPORTED, cuMemGetAllocationGranularity)
ALWAYS(NOT_SUPPORTED, cuMemGetAllocationPropertiesFromHandle)
ALWAYS(NOT_SUPPORTED, cuMemImportFromShareableHandle)
ALWAYS(NOT_SUPPORTED, cuMemMap)
ALWAYS(NOT_SUPPORTED, cuMemPoolDestroy)
ALWAYS(NOT_SUPPORTED, cuMemPoolExportPointer)
ALWAYS(NOT_SUPPORTED, cuMemPoolExportToShareableHandle)
ALWAYS(NOT_SUPPORTED, cuMemPoolImportFromShareableHandle)
ALWAYS(NOT_SUPPORTED, cuMemPoolImportPointer)
ALWAYS(NOT_SUPPORTED, cuMemPoolSetAccess)
ALWAYS(NOT_SUPPORTED, cuMemRangeGetAttribute)
ALWAYS(NOT_SUPPORTED, cuMemRelease)
ALWAYS(NOT_SUPPORTED, cuMemRetainAllocationHandle)
ALWAYS(NOT_SUPPORTED, cuMemSetAccess)
ALWAYS(NOT_SUPPORTED, cuMemUnmap)
