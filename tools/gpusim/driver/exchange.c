/* The driver's side of the stand-in for NCCL: exchanges as items of a stream. */
#include "tools/gpusim/driver/driver.h"

static struct transfer *transfer_at(struct exchange *x, size_t i) {
    return (struct transfer *)((char *)x + x->first_transfer + i * x->transfer_stride);
}

/* The memory was there when the work was submitted, but a graph may outlive that. */
static bool find(CUcontext context, struct device_range *r, struct pawl_error *err) {
    if (!r->n_bytes) return true;
    struct allocation *a = memory_check(context, r->address, r->n_bytes, err);
    if (a) r->data = heap_read(a, r->address, r->n_bytes);
    return a != NULL;
}

/* NCCL's work is a kernel, so one that starts early must wait before it reads the result. */
static bool record_writes(const struct device_range *r, uint32_t launch_number,
                          struct pawl_error *err) {
    if (!r->n_bytes) return true;
    struct allocation *a = heap_find(r->address);
    if (!heap_track_writers(a, err)) return false;
    const size_t start = r->address - a->address;
    for (size_t i = start / 4; i * 4 < start + r->n_bytes; i++) a->writers[i] = launch_number;
    return true;
}

static void spoil(const struct device_range *r) {
    if (r->n_bytes) memset(r->data, 0xff, r->n_bytes); /* a NaN in every format, at any offset */
}

bool exchange_run(CUcontext context, struct work *w, uint32_t launch_number) {
    struct exchange *x = (struct exchange *)w->data;
    struct pawl_error err;
    for (size_t i = 0; i < x->n_transfers; i++) {
        struct transfer *t = transfer_at(x, i);
        if (find(context, &t->source, &err) && find(context, &t->target, &err)) continue;
        error_prepend(&err, "%s", t->function);
        context_fail(context, CUDA_ERROR_ILLEGAL_ADDRESS, err.message);
        return true;
    }
    const enum exchange_state state = x->step(x, &err);
    if (state == EXCHANGE_WAITING) return false;
    if (state == EXCHANGE_FAILED) context_fail(context, CUDA_ERROR_LAUNCH_FAILED, err.message);
    for (size_t i = 0; i < x->n_transfers && !context->failure; i++) {
        const struct transfer *t = transfer_at(x, i);
        if (state == EXCHANGE_ABORTED)
            spoil(&t->target);
        else if (!record_writes(&t->target, launch_number, &err))
            context_fail(context, CUDA_ERROR_OUT_OF_MEMORY, err.message);
        else
            log_event("nccl",
                      "\"function\": \"%s\", \"rank\": %d, \"read_bytes\": %zu, "
                      "\"written_bytes\": %zu, \"in_graph\": %s",
                      t->function, t->rank, t->source.n_bytes, t->target.n_bytes,
                      w->is_in_graph ? "true" : "false");
    }
    return true;
}

CUresult gpusim_exchange(CUstream stream, const struct exchange *exchange) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = stream_resolve(&stream);
    if (result) return result;
    const struct work w = {.kind = WORK_EXCHANGE, .n_data = exchange->n_bytes};
    return stream_submit(stream, &w, exchange);
}

CUresult gpusim_is_capturing(CUstream stream, bool *is_capturing) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = stream_resolve(&stream);
    if (!result) *is_capturing = stream->capture != NULL;
    return result;
}

CUresult gpusim_step_exchange(CUcontext context) {
    DRIVER_CALL(NEEDS_INIT);
    CUstream oldest = NULL;
    uint64_t number = UINT64_MAX, position = 0;
    for (CUstream s = context->streams; s; s = s->next) {
        uint64_t at = s->n_done + 1;
        const struct work *w = s->queue.first;
        for (; w && w->kind != WORK_EXCHANGE; w = w->next) at++;
        if (!w || w->exchange_number > number) continue;
        oldest = s;
        number = w->exchange_number;
        position = at;
    }
    if (oldest) stream_advance(oldest, position);
    return context->failure;
}

CUresult gpusim_finish_exchanges(CUcontext context) {
    DRIVER_CALL(NEEDS_INIT);
    if (!context->exchange_stream) return context->failure;
    return stream_run_until(context->exchange_stream, context->exchange_position);
}

CUresult gpusim_check_range(const struct device_range *range, struct pawl_error *err) {
    error_set(err, PAWL_FAILED, "the context has failed");
    DRIVER_CALL(NEEDS_CONTEXT);
    if (!range->n_bytes || memory_check(call_context(), range->address, range->n_bytes, err))
        return CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult gpusim_describe(CUcontext *context, int *device, int *peer_timeout_ms) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *context = call_context();
    *device = call_context()->device;
    *peer_timeout_ms = settings_get()->peer_timeout_ms;
    return CUDA_SUCCESS;
}
