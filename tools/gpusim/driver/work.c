/* The items of a stream or a graph, and what running one does. */
#include "base/clock.h"
#include "base/mem.h"
#include "tools/gpusim/driver/driver.h"

CUresult work_append(struct work_list *list, const struct work *w, const void *data) {
    struct pawl_error err;
    struct work *copy = mem_alloc(sizeof *w + w->n_data, &err);
    if (!copy) return CUDA_ERROR_OUT_OF_MEMORY;
    *copy = *w;
    copy->next = NULL;
    if (w->n_data) memcpy(copy->data, data, w->n_data);
    *(list->first ? &list->last->next : &list->first) = copy;
    list->last = copy;
    return CUDA_SUCCESS;
}

void work_clear(struct work_list *list) {
    while (list->first) {
        struct work *w = list->first;
        list->first = w->next;
        mem_free(w);
    }
}

/* All launches before the first unfinished one are known to have ended. */
static uint32_t n_launches, first_unfinished = 1;

static void run_launch(CUcontext context, struct work *w) {
    static const CUresult results[] = {
        [FAULT_ADDRESS] = CUDA_ERROR_ILLEGAL_ADDRESS,
        [FAULT_ALIGNMENT] = CUDA_ERROR_MISALIGNED_ADDRESS,
        [FAULT_OTHER] = CUDA_ERROR_LAUNCH_FAILED,
        [FAULT_HOST_MEMORY] = CUDA_ERROR_OUT_OF_MEMORY,
    };
    if (w->function->object.kind == KIND_DESTROYED) {
        context_fail(context, CUDA_ERROR_LAUNCH_FAILED, "a graph's kernel has been unloaded");
        return;
    }
    w->launch.params = w->data;
    w->launch.number = ++n_launches;
    if (!w->launch.starts_early) first_unfinished = n_launches;
    w->launch.first_unfinished = first_unfinished;
    struct outcome out;
    launch_run(&out, &w->launch);
    if (out.fault)
        context_fail(context, results[out.fault], out.message);
    else
        log_launch(w, &out);
    for (struct allocation *a = out.touched; a; a = a->next_touched)
        a->read = a->written = (struct traffic){0};
}

/* Its memory was there when the work was submitted, but a graph may outlive that. */
static bool run_transfer(const struct work *w, struct pawl_error *err) {
    struct allocation *to = NULL, *from = NULL;
    if (w->to.address && !(to = heap_check(w->to.address, w->n_bytes, err))) return false;
    if (w->from.address && !(from = heap_check(w->from.address, w->n_bytes, err))) return false;
    if (w->kind == WORK_FILL) {
        heap_fill(to, w->to.address, w->n_bytes, w->value);
        log_event("fill", "\"bytes\": %zu", w->n_bytes);
        return true;
    }
    const char *source = from ? heap_read(from, w->from.address, w->n_bytes) : w->data;
    memcpy(to ? heap_overwrite(to, w->to.address, w->n_bytes) : w->to.pageable, source, w->n_bytes);
    log_event("copy", "\"direction\": \"%s\", \"bytes\": %zu, \"in_graph\": %s", w->direction,
              w->n_bytes, w->is_in_graph ? "true" : "false");
    return true;
}

static void fail_in(CUcontext context, const char *what, struct pawl_error *err) {
    error_prepend(err, "%s", what);
    const bool lacks_memory = err->status == PAWL_NO_MEMORY;
    context_fail(context, lacks_memory ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_ILLEGAL_ADDRESS,
                 err->message);
}

bool work_run(CUcontext context, struct work *w) {
    struct pawl_error err;
    if (w->kind != WORK_LAUNCH) first_unfinished = n_launches + 1;
    switch (w->kind) {
    case WORK_LAUNCH: run_launch(context, w); break;
    case WORK_COPY:
    case WORK_FILL:
        if (!run_transfer(w, &err)) fail_in(context, "a copy or fill", &err);
        break;
    case WORK_GEMM:
        if (gemm_run(&w->gemm, &err))
            log_event("gemm", "\"m\": %d, \"n\": %d, \"k\": %d", w->gemm.m, w->gemm.n, w->gemm.k);
        else
            fail_in(context, "cublasGemmEx", &err);
        break;
    case WORK_EXCHANGE:
        if (!exchange_run(context, w, n_launches + 1)) return false;
        n_launches++;
        break;
    case WORK_RECORD: w->event->time_ms = clock_ms(); break;
    case WORK_WAIT: return stream_advance(w->stream, w->position);
    case WORK_GRAPH: log_event("graph_launch", "\"nodes\": %zu", w->n_nodes); break;
    }
    return true;
}

CUresult gpusim_gemm(CUstream stream, const struct gemm *gemm) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = stream_resolve(&stream);
    if (result) return result;
    const uint64_t addresses[] = {gemm->a.address, gemm->b.address, gemm->c.address};
    for (int i = 0; i < 3; i++) {
        const struct allocation *a = heap_find(addresses[i]);
        if (a && !a->is_pinned && a->device != call_context()->device)
            return call_refuse(CUDA_ERROR_INVALID_VALUE, "matrix %c is in the memory of device %d",
                               'A' + i, a->device);
    }
    return stream_submit(stream, &(struct work){.kind = WORK_GEMM, .gemm = *gemm}, NULL);
}
