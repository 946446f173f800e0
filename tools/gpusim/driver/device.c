/* What the driver says about itself and its devices. */
#include "base/util.h"
#include "tools/gpusim/driver/driver.h"

#include <stdio.h>

#define MEANING(name, meaning)                                                                     \
    { CUDA_##name, "CUDA_" #name, meaning }

/* The results that this driver gives. */
static const struct {
    CUresult result;
    const char *name, *meaning;
} results[] = {
    MEANING(SUCCESS, "no error"),
    MEANING(ERROR_INVALID_VALUE, "invalid argument"),
    MEANING(ERROR_OUT_OF_MEMORY, "out of memory"),
    MEANING(ERROR_NOT_INITIALIZED, "the driver is not initialised"),
    MEANING(ERROR_NO_DEVICE, "there is no device"),
    MEANING(ERROR_INVALID_DEVICE, "there is no such device"),
    MEANING(ERROR_INVALID_IMAGE, "the module's image is invalid"),
    MEANING(ERROR_INVALID_CONTEXT, "invalid context"),
    MEANING(ERROR_NO_BINARY_FOR_GPU, "the module has no code for this device"),
    MEANING(ERROR_INVALID_PTX, "the PTX cannot be read"),
    MEANING(ERROR_INVALID_HANDLE, "invalid handle"),
    MEANING(ERROR_ILLEGAL_STATE, "the operation is not possible in this state"),
    MEANING(ERROR_NOT_FOUND, "the name is not found"),
    MEANING(ERROR_NOT_READY, "the work is not done yet"),
    MEANING(ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    MEANING(ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"),
    MEANING(ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    MEANING(ERROR_LAUNCH_FAILED, "launch failure"),
    MEANING(ERROR_NOT_SUPPORTED, "the operation is not supported"),
    MEANING(ERROR_STREAM_CAPTURE_UNSUPPORTED, "the operation is not allowed during a capture"),
    MEANING(ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error has spoilt the capture"),
    MEANING(ERROR_STREAM_CAPTURE_MERGE, "the operation would merge two captures"),
    MEANING(ERROR_STREAM_CAPTURE_UNMATCHED, "the capture did not begin in this stream"),
    MEANING(ERROR_STREAM_CAPTURE_UNJOINED, "the capture has work that was not joined"),
    MEANING(ERROR_STREAM_CAPTURE_ISOLATION, "the dependency crosses the edge of a capture"),
    MEANING(ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream would depend on a capture"),
    MEANING(ERROR_CAPTURED_EVENT, "the event was last recorded in a capture"),
    MEANING(ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"),
    MEANING(ERROR_UNKNOWN, "unknown error"),
};

static CUresult describe(const char **text, CUresult result, bool by_name) {
    *text = NULL;
    for (size_t i = 0; i < COUNT_OF(results); i++)
        if (results[i].result == result) *text = by_name ? results[i].name : results[i].meaning;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **pStr) { return describe(pStr, error, true); }
CUresult cuGetErrorString(CUresult error, const char **pStr) {
    return describe(pStr, error, false);
}

CUresult cuDriverGetVersion(int *driverVersion) {
    DRIVER_CALL(NEEDS_NOTHING);
    *driverVersion = settings_get()->driver_version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    DRIVER_CALL(NEEDS_INIT);
    *count = settings_get()->n_devices;
    return CUDA_SUCCESS;
}

CUresult device_check(CUdevice device) {
    return device >= 0 && device < settings_get()->n_devices ? CUDA_SUCCESS
                                                             : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    DRIVER_CALL(NEEDS_INIT);
    *device = ordinal;
    return device_check(ordinal);
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    DRIVER_CALL(NEEDS_INIT);
    snprintf(name, (size_t)max_int(len, 0), "Simulated GPU");
    return device_check(dev);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
    DRIVER_CALL(NEEDS_INIT);
    *bytes = settings_get()->memory_bytes;
    return device_check(dev);
}

int device_shared_bytes(void) {
    const struct settings *s = settings_get();
    if (s->major < 8) return 64 << 10;
    if (s->major == 8) return (s->minor == 0 || s->minor == 7 ? 163 : 99) << 10;
    return (s->major < 12 ? 227 : 99) << 10;
}

/* Those that the settings do not decide are an H100's. */
static int attribute_value(CUdevice_attribute attribute) {
    const struct settings *s = settings_get();
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return s->major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return s->minor;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return s->n_sms;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return s->major == 12 && s->minor == 1; /* the GB10 */
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return N_LANES;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return MAX_BLOCK_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return UNASKED_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return device_shared_bytes();
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
        return device_shared_bytes() + 1024;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 50 << 20;
    default: return -1;
    }
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    DRIVER_CALL(NEEDS_INIT);
    *pi = attribute_value(attrib);
    if (*pi >= 0) return device_check(dev);
    return call_refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute %d is not simulated", (int)attrib);
}
