/* The ops between ranks, for the back ends that compute in host memory. A tensor travels as it
 * lies, with the padding of its rows. */
#include "kernels/host.h"

#include <string.h>

static size_t stride_of(const struct backend *be, const struct tensor *t) {
    return ((const struct host_backend *)be)->stride(t->width);
}

static float *row_of(const struct backend *be, const struct tensor *t, int row) {
    return (float *)t->data + (size_t)row * stride_of(be, t);
}

static size_t step_bytes(const struct backend *be, const struct tensor *t) {
    return (size_t)be->batch->n_rows * stride_of(be, t) * sizeof(float);
}

/* ---- Among the shards of a stage ---- */

size_t host_gathered_bytes(const struct backend *be) {
    if (!be->part) return 0;
    return (size_t)(be->options.n_shards * be->options.max_rows) * stride_of(be, be->part) *
           sizeof(float);
}

/* Fills in where each shard's part now is. */
static void gather(const float *parts[], struct backend *be, const struct tensor *part) {
    const int own = backend_shard(be), first_rank = be->options.rank - own;
    const size_t n_bytes = step_bytes(be, part);
    struct link_message messages[LINK_MAX_MESSAGES];
    int n = 0;
    for (int shard = 0; shard < be->options.n_shards; shard++) {
        void *room = ((struct host_backend *)be)->gathered + (size_t)shard * n_bytes;
        parts[shard] = shard == own ? part->data : room;
        if (shard == own) continue;
        messages[n++] = link_from(first_rank + shard, room, n_bytes);
        messages[n++] = link_to(first_rank + shard, part->data, n_bytes);
    }
    link_transfer(be->options.link, messages, n);
}

/* `at` is where a row's mean square stands in each part. */
static float weight_of(const float *const parts[], int n_parts, size_t at, int shard,
                       int n_sharing) {
    if (n_sharing <= 1) return 1;
    float sum = 0;
    for (int i = 0; i < n_parts; i++)
        if (i / n_sharing == shard / n_sharing) sum += parts[i][at];
    return sqrtf(parts[shard][at] * (float)n_sharing / sum);
}

static void add_scaled(float *restrict y, const float *restrict x, float scale, int n) {
    for (int i = 0; i < n; i++) y[i] += scale * x[i];
}

void host_reduce(struct backend *be, struct tensor *y, struct tensor *part, struct reduction how) {
    const float *parts[LINK_MAX_RANKS];
    gather(parts, be, part);
    for (int t = 0; t < be->batch->n_rows; t++) {
        const size_t at = (size_t)t * stride_of(be, part);
        if (how.replaces) memset(row_of(be, y, t), 0, (size_t)y->width * sizeof(float));
        for (int shard = 0; shard < be->options.n_shards; shard++)
            add_scaled(row_of(be, y, t), parts[shard] + at,
                       weight_of(parts, be->options.n_shards, at + (size_t)y->width, shard,
                                 how.n_sharing_norm),
                       y->width);
    }
    memset(part->data, 0, step_bytes(be, part));
}

bool host_gather_logits(struct backend *be, float *logits, const struct matrix *head) {
    if (!matrix_is_shared(head)) return true;
    const int own = backend_shard(be);
    for (const struct segment *s = head->segments; s < head->segments + head->n_segments; s++) {
        struct link_message messages[LINK_MAX_RANKS];
        int n = 0;
        for (int shard = 1; shard < be->options.n_shards; shard++) {
            const struct stretch outputs = segment_outputs(s, shard, be->options.n_shards);
            const size_t n_bytes = (size_t)outputs.n * sizeof *logits;
            if (own == 0) messages[n++] = link_from(shard, logits + outputs.first, n_bytes);
            if (own == shard) messages[n++] = link_to(0, logits + outputs.first, n_bytes);
        }
        link_transfer(be->options.link, messages, n);
    }
    return own == 0;
}

/* ---- From stage to stage ---- */

void host_send(struct backend *be, const struct tensor *x) {
    const struct link_message m = link_to(backend_next_rank(be), x->data, step_bytes(be, x));
    link_transfer(be->options.link, &m, 1);
}

void host_receive(struct backend *be, struct tensor *y) {
    const struct link_message m = link_from(backend_previous_rank(be), y->data, step_bytes(be, y));
    link_transfer(be->options.link, &m, 1);
}

void host_keep(struct backend *be, struct tensor *y, const struct tensor *x) {
    memcpy(row_of(be, y, be->batch->first_row), x->data, step_bytes(be, x));
}
