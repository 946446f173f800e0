/* Allocations and copies. */
#include "base/util.h"
#include "tools/gpusim/driver/driver.h"

struct allocation *memory_check(CUcontext context, uint64_t address, size_t n_bytes,
                                struct pawl_error *err) {
    struct allocation *a = heap_check(address, n_bytes, err);
    if (!a || a->is_pinned || a->device == context->device) return a;
    error_set(err, PAWL_BAD_INPUT, "the memory of device %d, but this is device %d", a->device,
              context->device);
    return NULL;
}

static CUresult check_range(uint64_t address, size_t n_bytes) {
    struct pawl_error err;
    if (memory_check(call_context(), address, n_bytes, &err)) return CUDA_SUCCESS;
    return call_refuse(CUDA_ERROR_INVALID_VALUE, "%s", err.message);
}

static size_t free_bytes(void) {
    const size_t total = settings_get()->memory_bytes;
    return total - min_size(total, heap_bytes_in_use(call_context()->device));
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *free = free_bytes();
    *total = settings_get()->memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    DRIVER_CALL(NEEDS_NO_CAPTURE);
    if (!bytesize) return call_refuse(CUDA_ERROR_INVALID_VALUE, "the size is 0");
    struct pawl_error err;
    const struct allocation *a =
        bytesize <= free_bytes() ? heap_allocate(call_context()->device, bytesize, &err) : NULL;
    if (!a) return CUDA_ERROR_OUT_OF_MEMORY;
    *dptr = a->address;
    log_event("allocation", "\"address\": %llu, \"size\": %zu", *dptr, bytesize);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pp, size_t bytesize) {
    DRIVER_CALL(NEEDS_NO_CAPTURE);
    if (!bytesize) return call_refuse(CUDA_ERROR_INVALID_VALUE, "the size is 0");
    struct pawl_error err;
    const struct allocation *a = heap_allocate_pinned(call_context()->device, bytesize, &err);
    if (!a) return CUDA_ERROR_OUT_OF_MEMORY;
    *pp = a->data;
    return CUDA_SUCCESS;
}

/* Like the real driver, this first waits for all work. */
static CUresult free_memory(uint64_t address, bool is_pinned) {
    if (!address) return CUDA_SUCCESS;
    struct allocation *a = heap_find(address);
    if (!a || !a->data || a->address != address || a->is_pinned != is_pinned)
        return call_refuse(CUDA_ERROR_INVALID_VALUE, "that is not the start of a live allocation");
    CUresult result = check_range(address, 1);
    if (result) return result;
    result = stream_run_all(call_context());
    heap_free(a);
    return result;
}

CUresult cuMemFree(CUdeviceptr dptr) {
    DRIVER_CALL(NEEDS_NO_CAPTURE);
    return free_memory(dptr, false);
}

CUresult cuMemFreeHost(void *p) {
    DRIVER_CALL(NEEDS_NO_CAPTURE);
    return free_memory((uintptr_t)p, true);
}

static CUresult find_host_end(struct copy_end *end, const void *host, size_t n_bytes) {
    const struct allocation *a = heap_find((uintptr_t)host);
    if (!host || (a && !a->is_pinned))
        return call_refuse(CUDA_ERROR_INVALID_VALUE, "the host pointer is not one");
    *end = a ? (struct copy_end){.address = (uintptr_t)host} : (struct copy_end){0, (void *)host};
    return a ? check_range(end->address, n_bytes) : CUDA_SUCCESS;
}

/* Pageable memory is read at once, and written only when the copy runs. */
static CUresult submit(CUstream stream, struct work *w) {
    const CUresult result = stream_resolve(&stream);
    if (result || !w->n_bytes) return result;
    const void *staged = w->from.pageable;
    if (stream->capture && (staged || w->to.pageable))
        return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                              "a captured copy needs pinned memory");
    w->n_data = staged ? w->n_bytes : 0;
    w->from.pageable = NULL;
    return stream_submit(stream, w, staged);
}

static CUresult upload(CUdeviceptr to, const void *from, size_t n, CUstream stream) {
    struct work w = {.kind = WORK_COPY, .direction = "to_device", .to = {to}, .n_bytes = n};
    CUresult result = n ? check_range(to, n) : CUDA_SUCCESS;
    if (n && !result) result = find_host_end(&w.from, from, n);
    return result ? result : submit(stream, &w);
}

static CUresult download(void *to, CUdeviceptr from, size_t n, CUstream stream) {
    struct work w = {.kind = WORK_COPY, .direction = "to_host", .from = {from}, .n_bytes = n};
    CUresult result = n ? check_range(from, n) : CUDA_SUCCESS;
    if (n && !result) result = find_host_end(&w.to, to, n);
    return result ? result : submit(stream, &w);
}

static CUresult copy_within(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream stream) {
    struct work w = {
        .kind = WORK_COPY, .direction = "on_device", .to = {to}, .from = {from}, .n_bytes = n};
    CUresult result = n ? check_range(to, n) : CUDA_SUCCESS;
    if (n && !result) result = check_range(from, n);
    if (!result && (to - from < n || from - to < n))
        result = call_refuse(CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
    return result ? result : submit(stream, &w);
}

/* Ends a call whose work went to the default stream. */
static CUresult wait_after(CUresult result) {
    if (result) return result;
    CUstream stream = call_context()->default_stream;
    return stream_wait_until(stream, stream->n_queued);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream) {
    DRIVER_CALL(NEEDS_CONTEXT);
    return upload(dstDevice, srcHost, ByteCount, hStream);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
    DRIVER_CALL(NEEDS_CONTEXT);
    return download(dstHost, srcDevice, ByteCount, hStream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
    DRIVER_CALL(NEEDS_CONTEXT);
    return copy_within(dstDevice, srcDevice, ByteCount, hStream);
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount) {
    DRIVER_CALL(NEEDS_NO_CAPTURE);
    return wait_after(upload(dstDevice, srcHost, ByteCount, NULL));
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount) {
    DRIVER_CALL(NEEDS_NO_CAPTURE);
    return wait_after(download(dstHost, srcDevice, ByteCount, NULL));
}

/* Despite its name, this one does not wait. */
CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount) {
    DRIVER_CALL(NEEDS_NO_CAPTURE);
    return copy_within(dstDevice, srcDevice, ByteCount, NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
    DRIVER_CALL(NEEDS_CONTEXT);
    struct work w = {.kind = WORK_FILL, .to = {dstDevice}, .n_bytes = N, .value = uc};
    const CUresult result = N ? check_range(dstDevice, N) : CUDA_SUCCESS;
    return result ? result : submit(hStream, &w);
}
