/* driver.h: the CUDA driver's functions, found with dlopen.
 *
 * cuda.h turns many of these names into versioned ones. The list goes through the same macros, so
 * the header picks both the symbol and its type. */
#ifndef KERNELS_CUDA_DRIVER_H
#define KERNELS_CUDA_DRIVER_H

#include "kernels/cuda/cuda.h"

#include <cuda.h>

/* clang-format off */
#define DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) \
    X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceTotalMem) \
    X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) \
    X(cuCtxSetCurrent) X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemAllocHost) \
    X(cuMemFreeHost) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) \
    X(cuMemsetD8Async) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) \
    X(cuEventElapsedTime) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) \
    X(cuFuncSetAttribute) X(cuLaunchKernelEx) X(cuStreamBeginCapture) X(cuStreamEndCapture) \
    X(cuGraphInstantiate) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy)
/* clang-format on */

#define AS_TEXT(name) AS_TEXT_AS_IS(name)
#define AS_TEXT_AS_IS(name) #name
#define FUNCTION_POINTER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

struct driver {
    DRIVER_FUNCTIONS(FUNCTION_POINTER)
};

/* Complete once cuda_survey has found a device. */
extern struct driver cuda_driver;

/* The device that `number` names, as for cuda_create. Fails unless it is usable. */
bool driver_choose(int *index, const char *number, struct pawl_error *err);

/* Such as "CUDA_ERROR_OUT_OF_MEMORY (out of memory)". */
struct driver_text {
    char text[200];
};
struct driver_text driver_describe(CUresult result);

#endif
