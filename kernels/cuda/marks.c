/* The GPU's own clock: events on the stream, made when they are first needed. */
#include "base/mem.h"
#include "kernels/cuda/internal.h"

#include <assert.h>

static void mark(struct backend *be, int index) {
    struct cuda *c = cuda_of(be);
    struct gpu *g = &c->gpu;
    while (!g->failed && c->n_marks <= (size_t)index) {
        g->failed =
            !mem_grow(&c->marks, &c->mark_capacity, c->n_marks + 1, sizeof(CUevent), &g->error);
        if (!g->failed) c->marks[c->n_marks++] = gpu_event(g);
    }
    (void)GPU_CALL(g, cuEventRecord, c->marks[index], g->stream);
}

static double marked_ms(struct backend *be, int from, int to) {
    struct cuda *c = cuda_of(be);
    assert(c->gpu.failed || (size_t)max_int(from, to) < c->n_marks);
    float ms = 0;
    (void)GPU_CALL(&c->gpu, cuEventElapsedTime, &ms, c->marks[from], c->marks[to]);
    return ms;
}

void cuda_add_mark_ops(struct backend_ops *ops) {
    ops->mark = mark;
    ops->marked_ms = marked_ms;
}

void cuda_free_marks(struct cuda *c) {
    for (size_t i = 0; i < c->n_marks; i++) gpu_event_destroy(c->marks[i]);
    mem_free(c->marks);
}
