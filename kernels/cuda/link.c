#include "kernels/cuda/link.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/thread.h"

#include <math.h>

enum { SLOT_BYTES = 256 << 10, WATCH_MS = 100 };

static struct cuda_link *own(struct link *link) { return (struct cuda_link *)link; }

/* ---- Watching ---- */

void cuda_link_check(const struct link *link, struct gpu *g) {
    if (!g->failed) g->failed = !link_status(link, &g->error);
}

void cuda_link_begin(struct link *link, struct gpu *g) {
    own(link)->deadline_ms = clock_ms() + link->options.timeout_ms;
    cuda_link_check(link, g);
}

void cuda_link_end(struct link *link, struct gpu *g) {
    own(link)->deadline_ms = INFINITY;
    if (g->failed) link_fail(link, &g->error);
    if (!link_status(link, &g->error)) g->failed = true;
}

static void look_for_error(struct cuda_link *l, struct ncclComm *comm) {
    int result = 0;
    if (!comm || nccl.CommGetAsyncError(comm, &result) || !result) return;
    struct pawl_error cause;
    error_format(&cause, PAWL_IO, "", "NCCL failed on rank %d: %s", l->link.rank,
                 nccl_describe(result).text);
    link_fail(&l->link, &cause);
}

static void *abort_comm(void *comm) {
    if (comm) nccl.CommAbort(comm);
    return NULL;
}

/* An abort returns only when the graphs that use its communicator are gone, and those may be held
 * up in the other communicator. So both are aborted at once. */
static void abort_comms(struct cuda_link *l) {
    struct ncclComm *shards = atomic_exchange(&l->shards, NULL);
    pthread_t thread;
    const bool has_thread = shards && !pthread_create(&thread, NULL, abort_comm, shards);
    abort_comm(atomic_exchange(&l->world, NULL));
    if (has_thread)
        pthread_join(thread, NULL);
    else
        abort_comm(shards);
}

/* The abort comes a turn after the failure, when whoever could stop calling NCCL has. */
static void *watch(void *link) {
    struct cuda_link *l = link;
    pthread_mutex_lock(&l->lock);
    while (!l->is_closing) {
        if (l->link.has_failed) abort_comms(l);
        look_for_error(l, l->world);
        look_for_error(l, l->shards);
        if (clock_ms() > l->deadline_ms) link_time_out(&l->link, -1);
        const struct timespec until = clock_timespec(clock_ms() + WATCH_MS);
        pthread_cond_timedwait(&l->wake, &l->lock, &until);
    }
    pthread_mutex_unlock(&l->lock);
    return NULL;
}

/* ---- Transfers between hosts' memories ---- */

static size_t piece_bytes(const struct link_message *m, size_t at) {
    return m->n_bytes > at ? min_size(m->n_bytes - at, SLOT_BYTES) : 0;
}

static char *slot(const struct cuda_link *l, int i) { return l->staging + (size_t)i * SLOT_BYTES; }

static void exchange(struct cuda_link *l, const struct link_message messages[], int n, size_t at) {
    struct gpu *g = &l->gpu;
    if (g->failed || l->link.has_failed || !nccl_note(g, nccl.GroupStart(), "ncclGroupStart"))
        return;
    for (int i = 0; i < n; i++) {
        const struct link_message *m = &messages[i];
        const size_t n_bytes = piece_bytes(m, at);
        if (n_bytes && m->sent)
            (void)NCCL_CALL(g, Send, slot(l, i), n_bytes, NCCL_BYTE, m->peer, l->world, g->stream);
        else if (n_bytes)
            (void)NCCL_CALL(g, Recv, slot(l, i), n_bytes, NCCL_BYTE, m->peer, l->world, g->stream);
    }
    nccl_note(g, nccl.GroupEnd(), "ncclGroupEnd");
}

/* Moves each message's bytes from `at` on, as far as a slot holds them. */
static void move_pieces(struct cuda_link *l, const struct link_message messages[], int n,
                        size_t at) {
    struct gpu *g = &l->gpu;
    for (int i = 0; i < n; i++)
        if (messages[i].sent && piece_bytes(&messages[i], at))
            gpu_upload(g, slot(l, i), (const char *)messages[i].sent + at,
                       piece_bytes(&messages[i], at));
    exchange(l, messages, n, at);
    if (l->link.expects_long_wait && GPU_CALL(g, cuEventRecord, l->arrived, g->stream))
        (void)GPU_CALL(g, cuEventSynchronize, l->arrived); /* which sleeps, where others spin */
    for (int i = 0; i < n; i++)
        if (messages[i].received && piece_bytes(&messages[i], at))
            gpu_download(g, (char *)messages[i].received + at, slot(l, i),
                         piece_bytes(&messages[i], at));
    gpu_wait(g);
}

static void transfer(struct link *link, const struct link_message messages[], int n_messages) {
    struct cuda_link *l = own(link);
    size_t most_bytes = 0;
    for (int i = 0; i < n_messages; i++) most_bytes = max_size(most_bytes, messages[i].n_bytes);
    gpu_enter(&l->gpu);
    cuda_link_begin(link, &l->gpu);
    for (size_t at = 0; at < most_bytes; at += SLOT_BYTES) move_pieces(l, messages, n_messages, at);
    cuda_link_end(link, &l->gpu);
}

/* ---- Links ---- */

static void destroy(struct link *link) {
    struct cuda_link *l = own(link);
    pthread_mutex_lock(&l->lock);
    l->is_closing = true;
    pthread_cond_signal(&l->wake);
    pthread_mutex_unlock(&l->lock);
    if (l->has_watcher) pthread_join(l->watcher, NULL);
    if (l->gpu.context) cuda_driver.cuCtxSetCurrent(l->gpu.context);
    if (link->has_failed) abort_comms(l);
    if (l->shards) nccl.CommDestroy(l->shards);
    if (l->world) nccl.CommDestroy(l->world);
    gpu_event_destroy(l->arrived);
    gpu_close(&l->gpu);
    pthread_cond_destroy(&l->wake);
    pthread_mutex_destroy(&l->lock);
    mem_free(l);
}

bool cuda_link_new_id(struct cuda_link_id *id, struct pawl_error *err) {
    if (!nccl_load(err)) return false;
    const int result = nccl.GetUniqueId(id);
    return !result ||
           error_set(err, PAWL_FAILED, "NCCL does not start: %s", nccl_describe(result).text);
}

struct link *cuda_link_create(const char *number, int rank, int n_ranks,
                              const struct link_options *options, struct pawl_error *err) {
    struct cuda_link *l = mem_alloc(sizeof *l, err);
    if (!l) return NULL;
    *l = (struct cuda_link){.link = {transfer, destroy, rank, n_ranks, .options = *options},
                            .deadline_ms = INFINITY};
    pthread_mutex_init(&l->lock, NULL);
    clock_cond_init(&l->wake);
    struct gpu *g = &l->gpu;
    gpu_open(g, number);
    l->staging = gpu_alloc(g, 2 * (size_t)n_ranks * SLOT_BYTES);
    (void)GPU_CALL(g, cuEventCreate, &l->arrived, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
    l->has_watcher = gpu_status(g, err) && nccl_load(err) &&
                     thread_start_without_signals(&l->watcher, watch, l, err);
    if (l->has_watcher) return &l->link;
    destroy(&l->link);
    return NULL;
}

/* NCCL connects ranks when they first need each other, which should not be while a graph is being
 * recorded. So a new communicator gathers once. */
static void join(struct cuda_link *l, struct ncclComm *_Atomic *out, const struct cuda_link_id *id,
                 int rank, int n_ranks) {
    struct gpu *g = &l->gpu;
    struct ncclComm *comm;
    gpu_enter(g);
    cuda_link_begin(&l->link, g);
    gpu_clear(g, slot(l, 0), SLOT_BYTES);
    if (NCCL_CALL(g, CommInitRank, &comm, n_ranks, *id, rank)) *out = comm;
    (void)NCCL_CALL(g, AllGather, slot(l, 0), slot(l, 1), SLOT_BYTES, NCCL_BYTE, *out, g->stream);
    gpu_wait(g);
    cuda_link_end(&l->link, g);
}

void cuda_link_connect(struct link *link, const struct cuda_link_id *id) {
    join(own(link), &own(link)->world, id, link->rank, link->n_ranks);
}

void cuda_link_connect_shards(struct link *link, int n_shards) {
    if (n_shards == 1 || n_shards == link->n_ranks) return;
    const int shard = link->rank % n_shards;
    struct cuda_link_id id = {0}, ids[LINK_MAX_RANKS];
    struct pawl_error cause;
    if (shard == 0 && !cuda_link_new_id(&id, &cause)) link_fail(link, &cause);
    link_all_gather(link, ids, &id, sizeof id);
    join(own(link), &own(link)->shards, &ids[link->rank - shard], shard, n_shards);
}
