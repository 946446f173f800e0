/* Streams and events. Work runs as late as it may, when something waits for it, so that a missing
 * wait gives a wrong result every time. */
#include "base/mem.h"
#include "tools/gpusim/driver/driver.h"

/* With more than this copied from pageable memory and not yet run, the caller waits. */
#define MAX_STAGED_BYTES ((size_t)64 << 20)

static void release_stream(struct object *o) {
    CUstream stream = (CUstream)o, *link = &o->context->streams;
    if (stream->capture) capture_abandon(stream->capture);
    work_clear(&stream->queue);
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
}

static CUstream stream_create(bool is_blocking) {
    CUstream stream = object_create(KIND_STREAM, sizeof *stream, release_stream);
    if (!stream) return NULL;
    stream->is_blocking = is_blocking;
    stream->next = call_context()->streams;
    return call_context()->streams = stream;
}

CUresult stream_resolve(CUstream *stream) {
    if ((uintptr_t)*stream == 2)
        return call_refuse(CUDA_ERROR_NOT_SUPPORTED, "CU_STREAM_PER_THREAD is not simulated");
    if ((uintptr_t)*stream > 2) return object_check(*stream, KIND_STREAM);
    CUcontext context = call_context();
    if (!context->default_stream) context->default_stream = stream_create(true);
    *stream = context->default_stream;
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

bool stream_advance(CUstream stream, uint64_t position) {
    CUcontext context = stream->object.context;
    while (stream->n_done < position && stream->queue.first) {
        struct work *w = stream->queue.first;
        if (!context->failure && !work_run(context, w)) return false;
        stream->queue.first = w->next;
        stream->n_done++;
        stream->n_staged_bytes -= w->n_data;
        mem_free(w);
    }
    return true;
}

CUresult stream_run_until(CUstream stream, uint64_t position) {
    while (!stream_advance(stream, position)) call_pause();
    return stream->object.context->failure;
}

CUresult stream_run_all(CUcontext context) {
    for (CUstream s = context->streams; s; s = s->next) stream_run_until(s, s->n_queued);
    return context->failure;
}

static CUresult enqueue(CUstream stream, const struct work *w, const void *data) {
    const CUresult result = work_append(&stream->queue, w, data);
    if (result) return result;
    stream->n_queued++;
    stream->n_staged_bytes += w->n_data;
    return CUDA_SUCCESS;
}

static CUresult enqueue_wait(CUstream stream, CUstream other, uint64_t position) {
    if (other == stream || other->n_done >= position) return CUDA_SUCCESS;
    const struct work w = {.kind = WORK_WAIT, .stream = other, .position = position};
    return enqueue(stream, &w, NULL);
}

/* The default stream and the blocking streams wait for each other. */
static CUresult add_implicit_waits(CUstream stream) {
    CUstream default_stream = stream->object.context->default_stream;
    CUresult result = CUDA_SUCCESS;
    for (CUstream s = stream->object.context->streams; s && !result; s = s->next) {
        if (!s->is_blocking || !stream->is_blocking) continue;
        if (stream == default_stream && s->capture)
            return capture_refuse(s->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                                  "the default stream would wait for one that is being captured");
        if (stream == default_stream || s == default_stream)
            result = enqueue_wait(stream, s, s->n_queued);
    }
    return result;
}

static CUresult enqueue_exchange(CUstream stream, const struct work *w, const void *data) {
    CUcontext c = stream->object.context;
    CUresult result = CUDA_SUCCESS;
    if (c->exchange_stream) result = enqueue_wait(stream, c->exchange_stream, c->exchange_position);
    if (!result) result = enqueue(stream, w, data);
    if (result) return result;
    stream->queue.last->exchange_number = ++c->n_exchanges;
    c->exchange_stream = stream;
    c->exchange_position = stream->n_queued;
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, const struct work *w, const void *data) {
    if (stream->capture) return capture_add(stream, w, data);
    CUresult result = add_implicit_waits(stream);
    if (!result && stream->n_staged_bytes > MAX_STAGED_BYTES)
        result = stream_run_until(stream, stream->n_queued);
    if (result) return result;
    return w->kind == WORK_EXCHANGE ? enqueue_exchange(stream, w, data) : enqueue(stream, w, data);
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *phStream = stream_create(!(Flags & CU_STREAM_NON_BLOCKING));
    return *phStream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamDestroy(CUstream hStream) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = object_check((uintptr_t)hStream > 2 ? hStream : NULL, KIND_STREAM);
    if (result) return result;
    stream_run_until(hStream, hStream->n_queued);
    object_destroy(&hStream->object);
    return CUDA_SUCCESS;
}

CUresult stream_wait_until(CUstream stream, uint64_t position) {
    const CUresult result = stream_run_until(stream, position);
    log_event("wait", "\"function\": \"%s\"", call_name());
    return result;
}

CUresult cuStreamSynchronize(CUstream hStream) {
    DRIVER_CALL(NEEDS_CONTEXT);
    CUresult result = stream_resolve(&hStream);
    if (result) return result;
    if (hStream->capture)
        return capture_refuse(hStream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                              "the stream is being captured");
    if (hStream == call_context()->default_stream) result = add_implicit_waits(hStream);
    return result ? result : stream_wait_until(hStream, hStream->n_queued);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
    DRIVER_CALL(NEEDS_CONTEXT);
    if (Flags) return call_refuse(CUDA_ERROR_NOT_SUPPORTED, "flags are not simulated");
    CUresult result = stream_resolve(&hStream);
    if (!result) result = object_check(hEvent, KIND_EVENT);
    if (result || !hEvent->stream) return result;
    if (hStream->capture || hEvent->capture_id) return capture_wait(hStream, hEvent);
    return enqueue_wait(hStream, hEvent->stream, hEvent->position);
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    DRIVER_CALL(NEEDS_CONTEXT);
    *phEvent = object_create(KIND_EVENT, sizeof **phEvent, NULL);
    if (!*phEvent) return CUDA_ERROR_OUT_OF_MEMORY;
    (*phEvent)->has_timing = !(Flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = object_check(hEvent, KIND_EVENT);
    if (!result) object_destroy(&hEvent->object);
    return result;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    DRIVER_CALL(NEEDS_CONTEXT);
    CUresult result = stream_resolve(&hStream);
    if (!result) result = object_check(hEvent, KIND_EVENT);
    if (result) return result;
    if (hEvent->object.context != call_context())
        return call_refuse(CUDA_ERROR_INVALID_HANDLE, "the event is another context's");
    if (hStream->capture) return capture_record(hStream, hEvent);
    result = stream_submit(hStream, &(struct work){.kind = WORK_RECORD, .event = hEvent}, NULL);
    if (result) return result;
    hEvent->stream = hStream;
    hEvent->position = hStream->n_queued;
    hEvent->capture_id = 0;
    return CUDA_SUCCESS;
}

static CUresult check_uncaptured(CUevent event) {
    const CUresult result = object_check(event, KIND_EVENT);
    return result || !event->capture_id ? result : capture_refuse_event(event);
}

CUresult cuEventSynchronize(CUevent hEvent) {
    DRIVER_CALL(NEEDS_NO_CAPTURE);
    const CUresult result = check_uncaptured(hEvent);
    return result || !hEvent->stream ? result : stream_wait_until(hEvent->stream, hEvent->position);
}

static CUresult check_timed(CUevent event) {
    const CUresult result = check_uncaptured(event);
    if (result) return result;
    if (!event->stream || !event->has_timing)
        return call_refuse(CUDA_ERROR_INVALID_HANDLE,
                           "an event has no timing, or was not recorded");
    return event->stream->n_done < event->position ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

/* The time that the simulation took. */
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
    DRIVER_CALL(NEEDS_CONTEXT);
    CUresult result = check_timed(hStart);
    if (!result) result = check_timed(hEnd);
    if (!result) *pMilliseconds = (float)(hEnd->time_ms - hStart->time_ms);
    return result;
}
