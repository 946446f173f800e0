/* Copying tensors and the pool from and to the host. Each copy waits, so none has a place in a
 * forward pass. */
#include "base/half.h"
#include "base/mem.h"
#include "kernels/cuda/internal.h"

#include <assert.h>
#include <math.h>

static bool copy_in(struct gpu *g, void *device, const void *host, size_t n_bytes) {
    gpu_enter(g);
    gpu_upload(g, device, host, n_bytes);
    return gpu_wait(g);
}

static bool copy_out(struct gpu *g, void *host, const void *device, size_t n_bytes) {
    gpu_enter(g);
    gpu_download(g, host, device, n_bytes);
    return gpu_wait(g);
}

/* Zeroed room on the host for the step's rows of a tensor, in the device's form. */
struct twin {
    void *at;
    size_t n_rows, width, stride, n_bytes;
    bool is_plain;
};

static struct twin twin_of(struct cuda *c, const struct tensor *t) {
    assert(!c->be.options.replay);
    struct twin twin = {.n_rows = (size_t)c->be.batch->n_rows,
                        .width = (size_t)t->width,
                        .is_plain = t->use == TENSOR_PLAIN};
    twin.stride = (size_t)(twin.is_plain ? floats_of(t).stride : halves_of(t).stride);
    twin.n_bytes = twin.n_rows * twin.stride * (twin.is_plain ? sizeof(float) : sizeof(uint16_t));
    if (c->gpu.failed) return twin;
    twin.at = mem_zalloc(twin.n_bytes + 1, &c->gpu.error);
    c->gpu.failed = !twin.at;
    return twin;
}

/* As the kernels' pack_input. */
static uint16_t input_from_float(float x) {
    x /= INPUT_UNIT;
    return f16_from_float(fabsf(x) > F16_MAX ? copysignf(F16_MAX, x) : x);
}

static void write_tensor(struct backend *be, struct tensor *y, const float *values) {
    const struct twin t = twin_of(cuda_of(be), y);
    if (!t.at) return;
    for (size_t i = 0; i < t.n_rows * t.width; i++) {
        const size_t to = i / t.width * t.stride + i % t.width;
        if (t.is_plain)
            ((float *)t.at)[to] = values[i];
        else
            ((uint16_t *)t.at)[to] = input_from_float(values[i]);
    }
    copy_in(&cuda_of(be)->gpu, y->data, t.at, t.n_bytes);
    mem_free(t.at);
}

static void read_tensor(struct backend *be, float *values, const struct tensor *x) {
    const struct twin t = twin_of(cuda_of(be), x);
    const bool ok = t.at && copy_out(&cuda_of(be)->gpu, t.at, x->data, t.n_bytes);
    for (size_t i = 0; ok && i < t.n_rows * t.width; i++) {
        const size_t from = i / t.width * t.stride + i % t.width;
        values[i] = t.is_plain ? ((float *)t.at)[from]
                               : float_from_f16(((uint16_t *)t.at)[from]) * INPUT_UNIT;
    }
    mem_free(t.at);
}

static void write_pool(struct backend *be, size_t offset, const void *bytes, size_t n_bytes) {
    copy_in(&cuda_of(be)->gpu, cuda_of(be)->pool.base + offset, bytes, n_bytes);
}

static bool read_pool(struct backend *be, void *bytes, size_t offset, size_t n_bytes) {
    return copy_out(&cuda_of(be)->gpu, bytes, cuda_of(be)->pool.base + offset, n_bytes);
}

/* On the stream, so that the next step comes after them, and nothing waits. */
static void copy_blocks(struct backend *be, const int32_t *to, const int32_t *from, int n_blocks) {
    struct cuda *c = cuda_of(be);
    const size_t n_bytes = be->pool.block_bytes;
    gpu_enter(&c->gpu);
    for (int i = 0; i < n_blocks; i++)
        (void)GPU_CALL(
            &c->gpu, cuMemcpyDtoDAsync, gpu_address(c->pool.base + (size_t)to[i] * n_bytes),
            gpu_address(c->pool.base + (size_t)from[i] * n_bytes), n_bytes, c->gpu.stream);
}

void cuda_add_copy_ops(struct backend_ops *ops) {
    ops->write = write_tensor;
    ops->read = read_tensor;
    ops->write_pool = write_pool;
    ops->read_pool = read_pool;
    ops->copy_blocks = copy_blocks;
}
