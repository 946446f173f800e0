/* libnccl.so.2: the functions of NCCL that move data without reducing it, from their documented
 * meaning. Here they check their arguments and queue their work in the stand-in driver. */
#include "base/mem.h"
#include "tools/gpusim/nccl/comm.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[1100];

/* What this thread has called since ncclGroupStart. */
static _Thread_local struct {
    int depth;
    ncclResult_t result;
    CUstream stream;
    struct call *calls;
    size_t n_calls, capacity;
} pending;

static void complain(const char *function, const char *format, ...) PRINTF_LIKE(2);
static void complain(const char *function, const char *format, ...) {
    const int n = snprintf(last_error, sizeof last_error, "%s: ", function);
    va_list args;
    va_start(args, format);
    vsnprintf(last_error + n, sizeof last_error - (size_t)n, format, args);
    va_end(args);
    gpusim_complain(last_error);
}

/* Says why `function` is refused, and has the value `result`. */
#define refuse(result, function, ...) (complain(function, __VA_ARGS__), (ncclResult_t)(result))

static ncclResult_t check_comm(const char *function, ncclComm_t comm) {
    pthread_mutex_lock(&comms_lock);
    ncclComm_t known = comms;
    while (known && known != comm) known = known->next;
    pthread_mutex_unlock(&comms_lock);
    if (!known) return refuse(ncclInvalidArgument, function, "the communicator is not one");
    if (known->presence == RANK_PRESENT) return ncclSuccess;
    return refuse(ncclInvalidArgument, function, "the communicator was %s",
                  known->presence == RANK_ABORTED ? "aborted" : "destroyed");
}

/* The communicator's failure, which becomes this thread's last error. */
static ncclResult_t failure_of(ncclComm_t comm) {
    ncclResult_t result = ncclSuccess;
    pthread_mutex_lock(&comms_lock);
    for (ncclComm_t c = comms; c; c = c->next) {
        if (c != comm || !c->clique) continue;
        clique_lock(c->clique);
        result = c->clique->failure;
        if (result) snprintf(last_error, sizeof last_error, "%s", c->clique->why.message);
        clique_unlock(c->clique);
    }
    pthread_mutex_unlock(&comms_lock);
    return result;
}

/* ---- The library ---- */

ncclResult_t ncclGetVersion(int *version) {
    if (!version) return refuse(ncclInvalidArgument, __func__, "the result's address is NULL");
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "a call of CUDA has failed";
    case ncclSystemError: return "a call of the system has failed";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "another rank has failed or is gone";
    default: return "an unknown result";
    }
}

const char *ncclGetLastError(ncclComm_t comm) {
    if (!*last_error) failure_of(comm);
    return last_error;
}

/* ---- Communicators ---- */

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    if (!uniqueId) return refuse(ncclInvalidArgument, __func__, "the result's address is NULL");
    struct pawl_error err;
    if (clique_create(uniqueId, &err)) return ncclSuccess;
    return refuse(ncclSystemError, __func__, "%s", err.message);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    if (!comm) return refuse(ncclInvalidArgument, __func__, "the result's address is NULL");
    *comm = NULL;
    if (nranks > MAX_RANKS || rank < 0 || rank >= nranks)
        return refuse(ncclInvalidArgument, __func__,
                      "there is no rank %d of %d; at most %d are simulated", rank, nranks,
                      MAX_RANKS);
    CUcontext context;
    int device, timeout_ms;
    if (gpusim_describe(&context, &device, &timeout_ms))
        return refuse(ncclUnhandledCudaError, __func__, "this thread has no working context");
    struct pawl_error err;
    ncclComm_t c = mem_alloc(sizeof *c, &err);
    if (!c) return refuse(ncclSystemError, __func__, "%s", err.message);
    *c = (struct ncclComm){.rank = rank,
                           .n_ranks = nranks,
                           .device = device,
                           .timeout_ms = timeout_ms,
                           .context = context};
    const ncclResult_t result = clique_join(c, &commId, &err);
    if (result) return refuse(result, __func__, "%s", err.message);
    *comm = c;
    return ncclSuccess;
}

/* All settings but `blocking` concern speed. */
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    static const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    if (config && config->magic != initial.magic)
        return refuse(ncclInvalidArgument, __func__, "start from NCCL_CONFIG_INITIALIZER");
    if (config && !config->blocking)
        return refuse(ncclInvalidArgument, __func__, "only blocking communicators are simulated");
    return ncclCommInitRank(comm, nranks, commId, rank);
}

static ncclResult_t check_query(const char *function, ncclComm_t comm, const void *answer) {
    if (!answer) return refuse(ncclInvalidArgument, function, "the result's address is NULL");
    return check_comm(function, comm);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
    const ncclResult_t result = check_query(__func__, comm, count);
    if (!result) *count = comm->n_ranks;
    return result;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    const ncclResult_t result = check_query(__func__, comm, rank);
    if (!result) *rank = comm->rank;
    return result;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
    const ncclResult_t result = check_query(__func__, comm, device);
    if (!result) *device = comm->device;
    return result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    const ncclResult_t result = check_query(__func__, comm, asyncError);
    if (!result) *asyncError = failure_of(comm);
    return result;
}

static ncclResult_t leave(const char *function, ncclComm_t comm, enum presence presence) {
    if (!comm) return ncclSuccess;
    const ncclResult_t result = check_comm(function, comm);
    if (result) return result;
    if (presence == RANK_DESTROYED) gpusim_finish_exchanges(comm->context);
    clique_leave(comm, presence);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return leave(__func__, comm, RANK_DESTROYED); }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return leave(__func__, comm, RANK_ABORTED); }

/* ---- Groups ---- */

static ncclResult_t submit_pending(const char *function) {
    struct pawl_error err;
    const size_t call_bytes = pending.n_calls * sizeof(struct call);
    struct group *g = mem_zalloc(sizeof *g + call_bytes, &err);
    if (!g) return refuse(ncclSystemError, function, "%s", err.message);
    g->exchange = (struct exchange){group_step, sizeof *g + call_bytes, pending.n_calls,
                                    offsetof(struct group, calls), sizeof(struct call)};
    memcpy(g->calls, pending.calls, call_bytes);
    CUcontext context;
    const bool is_queued = !cuCtxGetCurrent(&context) && context == g->calls[0].comm->context &&
                           !gpusim_exchange(pending.stream, &g->exchange);
    mem_free(g);
    if (is_queued) return ncclSuccess;
    return refuse(ncclUnhandledCudaError, function, "the context or the stream takes no such work");
}

/* If a call of the group was refused, none runs. */
static ncclResult_t end_group(const char *function) {
    if (--pending.depth) return ncclSuccess;
    ncclResult_t result = pending.result;
    if (!result && pending.n_calls) result = submit_pending(function);
    mem_free(pending.calls);
    memset(&pending, 0, sizeof pending);
    return result;
}

ncclResult_t ncclGroupStart(void) {
    pending.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    if (!pending.depth) return refuse(ncclInvalidUsage, __func__, "no group was started");
    return end_group(__func__);
}

/* ---- Moving data ---- */

static ncclResult_t check_buffers(const struct call *c) {
    const struct transfer *t = &c->transfer;
    struct pawl_error err;
    if (gpusim_check_range(&t->source, &err))
        return refuse(ncclInvalidArgument, t->function, "sendbuff: %s", err.message);
    if (gpusim_check_range(&t->target, &err))
        return refuse(ncclInvalidArgument, t->function, "recvbuff: %s", err.message);
    const uint64_t from = t->source.address, to = t->target.address;
    const size_t own_place = c->signature.op == OP_ALL_GATHER ? t->rank * t->source.n_bytes : 0;
    if (t->source.n_bytes && t->target.n_bytes && from != to + own_place &&
        (from - to < t->target.n_bytes || to - from < t->source.n_bytes))
        return refuse(ncclInvalidArgument, t->function,
                      "the buffers overlap, and in place would be sendbuff = recvbuff + %zu bytes",
                      own_place);
    return ncclSuccess;
}

/* NCCL pairs graphs by their capture: all the ranks of a call record it together, or none does. */
static uint64_t count_captured(const struct signature *s, ncclComm_t comm, CUstream stream) {
    bool is_capturing = false;
    if (gpusim_is_capturing(stream, &is_capturing) || !is_capturing) return 0;
    if (s->op < OP_SEND) return ++comm->n_captured_collectives;
    return ++comm->n_captured[s->op == OP_SEND ? SIDE_SEND : SIDE_RECEIVE][s->other];
}

static ncclResult_t add_call(const struct signature *s, const void *from, void *to, ncclComm_t comm,
                             CUstream stream) {
    const char *function = signature_function(s);
    ncclResult_t result = check_comm(function, comm);
    if (result) return result;
    CUcontext context;
    if (cuCtxGetCurrent(&context) || context != comm->context)
        return refuse(ncclInvalidUsage, function,
                      "the communicator's context is not this thread's");
    if ((unsigned)s->type >= ncclNumTypes)
        return refuse(ncclInvalidArgument, function, "there is no type %d", (int)s->type);
    if (s->other < 0 || s->other >= comm->n_ranks)
        return refuse(ncclInvalidArgument, function, "there is no rank %d of %d", s->other,
                      comm->n_ranks);
    if (s->count > HEAP_MAX_BYTES)
        return refuse(ncclInvalidArgument, function, "no device holds %zu items", s->count);
    if (pending.n_calls && (stream != pending.stream || context != pending.calls[0].comm->context))
        return refuse(ncclInvalidUsage, function, "a group on several streams is not simulated");

    const size_t n = signature_bytes(s);
    const bool reads = s->op == OP_BROADCAST ? comm->rank == s->other : s->op != OP_RECV;
    const size_t n_shares = s->op == OP_ALL_GATHER ? comm->n_ranks : s->op != OP_SEND;
    struct call c = {
        {function, comm->rank, {(uintptr_t)from, reads ? n : 0}, {(uintptr_t)to, n_shares * n}},
        comm,
        *s};
    result = check_buffers(&c);
    if (result) return result;
    c.signature.captured = count_captured(s, comm, stream);
    struct pawl_error err;
    if (!mem_grow(&pending.calls, &pending.capacity, pending.n_calls + 1, sizeof c, &err))
        return refuse(ncclSystemError, function, "%s", err.message);
    pending.calls[pending.n_calls++] = c;
    pending.stream = stream;
    return ncclSuccess;
}

static ncclResult_t enqueue(struct signature s, const void *from, void *to, ncclComm_t comm,
                            CUstream stream) {
    pending.depth++;
    const ncclResult_t result = add_call(&s, from, to, comm, stream);
    if (!pending.result) pending.result = result;
    const ncclResult_t ended = end_group(signature_function(&s));
    return result ? result : ended;
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    const struct signature s = {.op = OP_ALL_GATHER, sendcount, datatype};
    return enqueue(s, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    const struct signature s = {.op = OP_BROADCAST, count, datatype, root};
    return enqueue(s, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    const struct signature s = {.op = OP_SEND, count, datatype, peer};
    return enqueue(s, sendbuff, NULL, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    const struct signature s = {.op = OP_RECV, count, datatype, peer};
    return enqueue(s, NULL, recvbuff, comm, stream);
}
