/* gpu.h: one GPU, with one stream and the memory taken from it.
 *
 * The first failure is kept and later calls do nothing, so callers check once, at the end. Device
 * addresses are held as pointers, which the host only does arithmetic on.
 *
 * Threads: one at a time, and each calls gpu_enter first. */
#ifndef KERNELS_CUDA_GPU_H
#define KERNELS_CUDA_GPU_H

#include "kernels/cuda/driver.h"

struct gpu {
    const struct cuda_device *about;
    CUdevice device;
    CUcontext context;
    CUstream stream;

    struct allocation {
        void *at;
        bool pinned;
    } * allocations;
    size_t n_allocations, allocation_capacity;

    bool failed;
    struct pawl_error error;
};

/* Opens a zeroed struct; `number` is as for cuda_create. gpu_close accepts one that failed. */
void gpu_open(struct gpu *g, const char *number);
void gpu_close(struct gpu *g);
void gpu_enter(struct gpu *g);

/* Enters and waits even after a failure, so that what the stream uses can be destroyed. */
void gpu_drain(struct gpu *g);

/* Calls the driver unless something failed before. True if all is still well. */
#define GPU_CALL(g, function, ...)                                                                 \
    (!(g)->failed && gpu_note(g, cuda_driver.function(__VA_ARGS__), #function))
bool gpu_note(struct gpu *g, CUresult result, const char *what);

/* Keeps a failure that did not come from the driver. */
#define gpu_fail(g, ...) ((g)->failed || ((g)->failed = !error_set(&(g)->error, __VA_ARGS__)))

/* False, with the first failure in `err`, if there has been one. */
bool gpu_status(const struct gpu *g, struct pawl_error *err);

/* Memory that lasts until gpu_close: on the device, or pinned on the host. NULL on failure. */
void *gpu_alloc(struct gpu *g, size_t n_bytes);
void *gpu_alloc_pinned(struct gpu *g, size_t n_bytes);
size_t gpu_free_bytes(struct gpu *g);

/* Frees pinned memory early. After a failure it is left to gpu_close, as it may be in use. */
void gpu_free_pinned(struct gpu *g, void *at);

/* NULL on failure, which gpu_event_destroy accepts. */
CUevent gpu_event(struct gpu *g);
void gpu_event_destroy(CUevent event);

static inline CUdeviceptr gpu_address(const void *p) { return (CUdeviceptr)(uintptr_t)p; }

/* These queue their work on the stream; gpu_wait waits for it all. */
void gpu_upload(struct gpu *g, void *device, const void *host, size_t n_bytes);
void gpu_download(struct gpu *g, void *host, const void *device, size_t n_bytes);
void gpu_clear(struct gpu *g, void *device, size_t n_bytes);
bool gpu_wait(struct gpu *g);

#endif
