#include "kernels/cuda/gpu.h"

#include "base/field.h"
#include "base/mem.h"

bool gpu_note(struct gpu *g, CUresult result, const char *what) {
    if (result)
        (void)gpu_fail(g, result == CUDA_ERROR_OUT_OF_MEMORY ? PAWL_NO_MEMORY : PAWL_FAILED,
                       "the GPU failed in %s: %s", what, driver_describe(result).text);
    return !g->failed;
}

bool gpu_status(const struct gpu *g, struct pawl_error *err) {
    if (g->failed) *err = g->error;
    return !g->failed;
}

void gpu_enter(struct gpu *g) { (void)GPU_CALL(g, cuCtxSetCurrent, g->context); }

void gpu_open(struct gpu *g, const char *number) {
    int index;
    g->failed = !driver_choose(&index, number, &g->error);
    if (g->failed) return;
    g->about = &cuda_survey()->devices[index];
    CUcontext context;
    if (GPU_CALL(g, cuDeviceGet, &g->device, index) &&
        GPU_CALL(g, cuDevicePrimaryCtxRetain, &context, g->device))
        g->context = context;
    gpu_enter(g);
    (void)GPU_CALL(g, cuStreamCreate, &g->stream, CU_STREAM_NON_BLOCKING);
}

void gpu_drain(struct gpu *g) {
    if (g->context) cuda_driver.cuCtxSetCurrent(g->context);
    if (g->stream) cuda_driver.cuStreamSynchronize(g->stream);
}

void gpu_close(struct gpu *g) {
    if (!g->context) return;
    const struct driver *cu = &cuda_driver;
    gpu_drain(g);
    for (size_t i = 0; i < g->n_allocations; i++) {
        if (g->allocations[i].pinned)
            cu->cuMemFreeHost(g->allocations[i].at);
        else
            cu->cuMemFree(gpu_address(g->allocations[i].at));
    }
    mem_free(g->allocations);
    if (g->stream) cu->cuStreamDestroy(g->stream);
    cu->cuDevicePrimaryCtxRelease(g->device);
    *g = (struct gpu){0};
}

size_t gpu_free_bytes(struct gpu *g) {
    size_t n_free = 0, n_total;
    (void)GPU_CALL(g, cuMemGetInfo, &n_free, &n_total);
    return n_free;
}

static bool make_room(struct gpu *g) {
    g->failed = g->failed || !mem_grow(&g->allocations, &g->allocation_capacity,
                                       g->n_allocations + 1, sizeof *g->allocations, &g->error);
    return !g->failed;
}

void *gpu_alloc(struct gpu *g, size_t n_bytes) {
    if (!make_room(g)) return NULL;
    CUdeviceptr address;
    const CUresult result = cuda_driver.cuMemAlloc(&address, max_size(n_bytes, 1));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        const size_t n_free = gpu_free_bytes(g);
        (void)gpu_fail(g, PAWL_NO_MEMORY, "the GPU has %s free, but %s more is needed",
                       format_size(n_free).text, format_size(n_bytes).text);
    }
    if (!gpu_note(g, result, "cuMemAlloc")) return NULL;
    void *at = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    g->allocations[g->n_allocations++] = (struct allocation){at, false};
    return at;
}

void *gpu_alloc_pinned(struct gpu *g, size_t n_bytes) {
    void *at = NULL;
    if (!make_room(g) || !GPU_CALL(g, cuMemAllocHost, &at, max_size(n_bytes, 1))) return NULL;
    g->allocations[g->n_allocations++] = (struct allocation){at, true};
    return at;
}

void gpu_free_pinned(struct gpu *g, void *at) {
    for (size_t i = 0; i < g->n_allocations; i++)
        if (g->allocations[i].at == at && GPU_CALL(g, cuMemFreeHost, at))
            g->allocations[i] = g->allocations[--g->n_allocations];
}

CUevent gpu_event(struct gpu *g) {
    CUevent event;
    return GPU_CALL(g, cuEventCreate, &event, CU_EVENT_DEFAULT) ? event : NULL;
}

void gpu_event_destroy(CUevent event) {
    if (event) cuda_driver.cuEventDestroy(event);
}

void gpu_upload(struct gpu *g, void *device, const void *host, size_t n_bytes) {
    if (n_bytes)
        (void)GPU_CALL(g, cuMemcpyHtoDAsync, gpu_address(device), host, n_bytes, g->stream);
}

void gpu_download(struct gpu *g, void *host, const void *device, size_t n_bytes) {
    if (n_bytes)
        (void)GPU_CALL(g, cuMemcpyDtoHAsync, host, gpu_address(device), n_bytes, g->stream);
}

void gpu_clear(struct gpu *g, void *device, size_t n_bytes) {
    if (n_bytes) (void)GPU_CALL(g, cuMemsetD8Async, gpu_address(device), 0, n_bytes, g->stream);
}

bool gpu_wait(struct gpu *g) {
    if (GPU_CALL(g, cuStreamSynchronize, g->stream)) return true;
    gpu_drain(g); /* a copy must not arrive after the caller has freed its target */
    return false;
}
