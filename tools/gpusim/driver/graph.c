/* Capture and replay. A graph is its work in the order of capture, which respects every wait. */
#include "base/mem.h"
#include "tools/gpusim/driver/driver.h"

struct CUgraph_st {
    struct object object;
    struct work_list nodes;
    size_t n_nodes;
};

struct CUgraphExec_st {
    struct CUgraph_st graph;
};

struct capture {
    struct capture *next;
    uint64_t id;
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool is_spoilt;
    CUstream streams[MAX_CAPTURE_STREAMS]; /* it began in the first; the others waited for it */
    int n_streams;
    struct work_list nodes;
    size_t n_nodes;
};

static struct capture *captures;

CUresult capture_refuse(struct capture *capture, CUresult result, const char *why) {
    if (capture) capture->is_spoilt = true;
    return call_refuse(result, "illegal during a graph capture: %s", why);
}

CUresult capture_check_thread(void) {
    for (struct capture *c = captures; c; c = c->next) {
        const bool is_mine = pthread_equal(c->thread, pthread_self());
        if (c->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
            (c->mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && is_mine))
            return capture_refuse(c, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                  is_mine ? "this thread is capturing"
                                          : "another thread is capturing in global mode");
    }
    return CUDA_SUCCESS;
}

/* NULL once it has ended. */
static struct capture *capture_of(CUevent event) {
    struct capture *c = captures;
    while (c && c->id != event->capture_id) c = c->next;
    return c;
}

CUresult capture_refuse_event(CUevent event) {
    return capture_refuse(capture_of(event), CUDA_ERROR_CAPTURED_EVENT,
                          "the event was last recorded in one");
}

CUresult capture_add(CUstream stream, const struct work *w, const void *data) {
    struct capture *c = stream->capture;
    if (c->is_spoilt) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    const CUresult result = work_append(&c->nodes, w, data);
    if (result) return result;
    c->nodes.last->is_in_graph = true;
    c->n_nodes++;
    for (int i = 0; i < c->n_streams; i++) stream->progress.n_nodes[i] += c->streams[i] == stream;
    return CUDA_SUCCESS;
}

CUresult capture_record(CUstream stream, CUevent event) {
    if (stream->capture->is_spoilt) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    event->stream = stream;
    event->capture_id = stream->capture->id;
    event->progress = stream->progress;
    return CUDA_SUCCESS;
}

static void join(struct capture *c, CUstream stream) {
    c->streams[c->n_streams++] = stream;
    stream->capture = c;
    stream->progress = (struct progress){0};
}

CUresult capture_wait(CUstream stream, CUevent event) {
    struct capture *c = capture_of(event);
    if (!c && !stream->capture) return capture_refuse_event(event);
    if (!c)
        return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                              "the event was recorded outside it");
    if (stream->capture && stream->capture != c)
        return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE,
                              "the event was recorded in another");
    if (!stream->capture) {
        if (c->n_streams == MAX_CAPTURE_STREAMS || stream == call_context()->default_stream)
            return capture_refuse(c, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                  "it cannot take in the default stream, or more than 8");
        join(c, stream);
    }
    for (int i = 0; i < c->n_streams; i++)
        if (stream->progress.n_nodes[i] < event->progress.n_nodes[i])
            stream->progress.n_nodes[i] = event->progress.n_nodes[i];
    return CUDA_SUCCESS;
}

void capture_abandon(struct capture *capture) {
    for (int i = 0; i < capture->n_streams; i++) capture->streams[i]->capture = NULL;
    struct capture **link = &captures;
    while (*link != capture) link = &(*link)->next;
    *link = capture->next;
    work_clear(&capture->nodes);
    mem_free(capture);
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    static uint64_t n_captures;
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = stream_resolve(&hStream);
    if (result) return result;
    if (hStream == call_context()->default_stream)
        return call_refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                           "the default stream cannot be captured");
    if (hStream->capture)
        return call_refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    struct pawl_error err;
    struct capture *c = mem_alloc(sizeof *c, &err);
    if (!c) return CUDA_ERROR_OUT_OF_MEMORY;
    *c = (struct capture){
        .next = captures, .id = ++n_captures, .thread = pthread_self(), .mode = mode};
    captures = c;
    join(c, hStream);
    return CUDA_SUCCESS;
}

static void release_graph(struct object *o) { work_clear(&((CUgraph)o)->nodes); }

static CUresult make_graph(CUgraph *graph, struct capture *c) {
    if (c->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !pthread_equal(c->thread, pthread_self()))
        return call_refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began it");
    if (c->is_spoilt) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    for (int i = 1; i < c->n_streams; i++)
        if (c->streams[0]->progress.n_nodes[i] != c->streams[i]->progress.n_nodes[i])
            return call_refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                               "the stream has not waited for all the work of those it forked");
    *graph = object_create(KIND_GRAPH, sizeof **graph, release_graph);
    if (!*graph) return CUDA_ERROR_OUT_OF_MEMORY;
    (*graph)->nodes = c->nodes;
    (*graph)->n_nodes = c->n_nodes;
    c->nodes = (struct work_list){0};
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
    *phGraph = NULL;
    DRIVER_CALL(NEEDS_CONTEXT);
    CUresult result = stream_resolve(&hStream);
    if (result) return result;
    struct capture *c = hStream->capture;
    if (!c) return call_refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (c->streams[0] != hStream)
        return capture_refuse(c, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "it began in another stream");
    result = make_graph(phGraph, c);
    capture_abandon(c);
    return result;
}

CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags) {
    DRIVER_CALL(NEEDS_CONTEXT);
    if (flags) return call_refuse(CUDA_ERROR_NOT_SUPPORTED, "flags are not simulated");
    CUresult result = object_check(hGraph, KIND_GRAPH);
    if (result) return result;
    CUgraphExec exec = object_create(KIND_EXEC, sizeof *exec, release_graph);
    if (!exec) return CUDA_ERROR_OUT_OF_MEMORY;
    exec->graph.n_nodes = hGraph->n_nodes;
    for (const struct work *w = hGraph->nodes.first; w && !result; w = w->next)
        result = work_append(&exec->graph.nodes, w, w->data);
    if (result)
        object_destroy(&exec->graph.object);
    else
        *phGraphExec = exec;
    return result;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
    DRIVER_CALL(NEEDS_CONTEXT);
    CUresult result = stream_resolve(&hStream);
    if (!result) result = object_check(hGraphExec, KIND_EXEC);
    if (result) return result;
    if (hStream->capture)
        return capture_refuse(hStream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                              "the stream is being captured");
    const struct work start = {.kind = WORK_GRAPH, .n_nodes = hGraphExec->graph.n_nodes};
    result = stream_submit(hStream, &start, NULL);
    for (const struct work *w = hGraphExec->graph.nodes.first; w && !result; w = w->next)
        result = stream_submit(hStream, w, w->data);
    return result;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = object_check(hGraph, KIND_GRAPH);
    if (!result) object_destroy(&hGraph->object);
    return result;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = object_check(hGraphExec, KIND_EXEC);
    if (!result) object_destroy(&hGraphExec->graph.object);
    return result;
}
