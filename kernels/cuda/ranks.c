/* The ops between ranks. Those among shards are part of the step's graph, which fixes their sizes:
 * all carry the rows that the step is padded to, as far as there is room.
 *
 * NCCL wants both ends of a recorded transfer to be recorded together. Stages need new graphs at
 * different times, so a transfer between two is queued beside the graph. */
#include "kernels/cuda/internal.h"
#include "kernels/cuda/link.h"

static struct cuda_link *link_of(const struct cuda *c) {
    return (struct cuda_link *)c->be.options.link;
}

/* A failed link is about to lose its communicators, so the step must stop using them. */
static struct gpu *linked_gpu(struct cuda *c) {
    cuda_link_check(c->be.options.link, &c->gpu);
    return &c->gpu;
}

static int sent_rows(const struct cuda *c) {
    return min_int(c->shape.n_rows, c->be.options.max_rows);
}

static size_t sent_bytes(const struct cuda *c, const struct tensor *t) {
    return (size_t)sent_rows(c) * (size_t)floats_of(t).stride * sizeof(float);
}

/* NCCL's kernels, and whatever else it queues, know nothing of starting early. */
static struct launch for_quads(const struct cuda *c, int width, bool follows_nccl) {
    return (struct launch){.grid = {c->shape.n_rows, ceil_div(width, 4 * ROW_THREADS)},
                           .block = {ROW_THREADS},
                           .waits = follows_nccl};
}

static void send_bytes(struct cuda *c, const void *at, size_t n_bytes, int peer) {
    struct gpu *g = linked_gpu(c);
    (void)NCCL_CALL(g, Send, at, n_bytes, NCCL_BYTE, peer, link_of(c)->world, g->stream);
    c->traffic.n_sent_bytes += n_bytes;
}

static void receive_bytes(struct cuda *c, void *at, size_t n_bytes, int peer) {
    struct gpu *g = linked_gpu(c);
    (void)NCCL_CALL(g, Recv, at, n_bytes, NCCL_BYTE, peer, link_of(c)->world, g->stream);
}

/* ---- Among the shards of a stage ---- */

static void reduce(struct backend *be, struct tensor *y, struct tensor *part,
                   struct reduction how) {
    struct cuda *c = cuda_of(be);
    const int n_shards = be->options.n_shards;
    struct cuda_link *link = link_of(c);
    struct gpu *g = linked_gpu(c);
    c->traffic.joins_shards = true;
    (void)NCCL_CALL(g, AllGather, part->data, c->gathered, sent_bytes(c, part), NCCL_BYTE,
                    n_shards == link->link.n_ranks ? link->world : link->shards, g->stream);
    c->traffic.n_sent_bytes += (size_t)(n_shards - 1) * sent_bytes(c, part);
    const struct reduce_args a = {.step = c->step,
                                  .y = floats_of(y),
                                  .part = floats_of(part),
                                  .gathered = {c->gathered, floats_of(part).stride},
                                  .n_gathered_rows = sent_rows(c),
                                  .n_shards = n_shards,
                                  .width = y->width,
                                  .n_sharing_norm = how.n_sharing_norm,
                                  .replaces = how.replaces};
    cuda_launch(c, KERNEL_reduce, for_quads(c, y->width, true), &a);
}

static void gather_row(struct cuda *c, float *logits, const struct matrix *head) {
    const int own = backend_shard(&c->be), n_shards = c->be.options.n_shards;
    for (const struct segment *s = head->segments; s < head->segments + head->n_segments; s++) {
        for (int shard = 1; shard < n_shards; shard++) {
            const struct stretch outputs = segment_outputs(s, shard, n_shards);
            const size_t n_bytes = (size_t)outputs.n * sizeof *logits;
            if (own == 0) receive_bytes(c, logits + outputs.first, n_bytes, shard);
            if (own == shard) send_bytes(c, logits + outputs.first, n_bytes, 0);
        }
    }
}

bool cuda_gather_logits(struct cuda *c, const struct matrix *head, int first_sample,
                        int n_samples) {
    if (!matrix_is_shared(head)) return c->be.options.rank == 0;
    c->traffic.joins_shards = true;
    if (c->gpu.failed || !nccl_note(&c->gpu, nccl.GroupStart(), "ncclGroupStart")) return false;
    /* A step has no more samples than rows, and few rows are padded less than few samples. */
    for (int i = 0; i < min_int(n_samples, c->shape.n_rows - first_sample); i++)
        gather_row(c, c->logits.at + (size_t)i * (size_t)c->logits.stride, head);
    nccl_note(&c->gpu, nccl.GroupEnd(), "ncclGroupEnd");
    return backend_shard(&c->be) == 0;
}

/* ---- From stage to stage ---- */

static void stamp(struct cuda *c, bool is_end) {
    const struct launch how = {.grid = {1}, .block = {1}, .waits = true};
    cuda_launch(c, KERNEL_stamp, how, &(struct stamp_args){c->waited_ns, is_end});
}

void cuda_send(struct backend *be, const struct tensor *x) {
    struct cuda *c = cuda_of(be);
    c->traffic.sent = x;
    if (c->is_recording) return;
    stamp(c, false);
    send_bytes(c, x->data, sent_bytes(c, x), backend_next_rank(be));
    stamp(c, true);
}

void cuda_receive(struct backend *be, struct tensor *y) {
    struct cuda *c = cuda_of(be);
    c->traffic.received = y;
    if (c->is_recording) return;
    stamp(c, false);
    receive_bytes(c, y->data, sent_bytes(c, y), backend_previous_rank(be));
    stamp(c, true);
}

static void keep(struct backend *be, struct tensor *y, const struct tensor *x) {
    struct cuda *c = cuda_of(be);
    const struct keep_args a = {c->step, floats_of(y), floats_of(x), x->width};
    cuda_launch(c, KERNEL_keep, for_quads(c, x->width, false), &a);
}

void cuda_add_rank_ops(struct backend_ops *ops) {
    ops->reduce = reduce;
    ops->send = cuda_send;
    ops->receive = cuda_receive;
    ops->keep = keep;
}
