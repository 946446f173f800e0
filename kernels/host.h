/* host.h: what the back ends that compute in host memory have in common. */
#ifndef KERNELS_HOST_H
#define KERNELS_HOST_H

#include "kernels/backend.h"

/* One mapping, handed out in pieces. A back end places all its buffers twice: first with no
 * mapping, which only adds up n_bytes, and again in host_map. */
struct region {
    char *base;
    size_t n_bytes, n_mapped;
};

/* Aligned to a cache line. NULL while there is no mapping. */
void *region_take(struct region *r, size_t n_bytes);

struct host_backend {
    struct backend be;
    struct region weights, scratch, pool;
    void (*place)(struct host_backend *host); /* takes all buffers from the first two regions */
    size_t (*stride)(int width);              /* floats from row to row of a plain tensor */
    char *gathered;                           /* the other shards' parts */
};

/* These fit struct backend_ops, or are the common part of its entry. */
struct backend_memory host_measure(struct backend *be);
bool host_map(struct backend *be, struct pawl_error *err);
void host_unmap(struct backend *be);
void host_submit(struct backend *be, forward_fn *forward, const void *model);
bool host_wait(struct backend *be, struct pawl_error *err);
void host_write_pool(struct backend *be, size_t offset, const void *bytes, size_t n_bytes);
bool host_read_pool(struct backend *be, void *bytes, size_t offset, size_t n_bytes);
void host_copy_block(struct backend *be, int32_t to, int32_t from);

void host_reduce(struct backend *be, struct tensor *y, struct tensor *part, struct reduction how);
void host_send(struct backend *be, const struct tensor *x);
void host_receive(struct backend *be, struct tensor *y);
void host_keep(struct backend *be, struct tensor *y, const struct tensor *x);

size_t host_gathered_bytes(const struct backend *be);

/* Completes a row of logits on the rank that picks from it, and returns whether that is this one.
 */
bool host_gather_logits(struct backend *be, float *logits, const struct matrix *head);

/* Item `i` of the table of blocks that starts at table_at. */
static inline float *host_piece(const struct host_backend *host, const struct pieces *p,
                                int32_t table_at, int i) {
    const int32_t *table = host->be.batch->blocks + table_at;
    return (float *)(host->pool.base + pieces_locate(p, table, i, host->be.pool.block_bytes));
}

/* The keys of one KV head in the page that holds `position`. Its values follow them. */
static inline void *host_kv_head(const struct host_backend *host, const struct attention *a,
                                 const struct batch_seq *seq, int position, int kv_head) {
    const struct pool_shape *pool = &host->be.pool;
    const int32_t block = host->be.batch->blocks[seq->pages_at + position / pool->page_tokens];
    const size_t head_bytes =
        (size_t)pool->page_tokens * (size_t)KV_BYTES(host->be.options.kv_type, a->head_size);
    return host->pool.base + (size_t)block * pool->block_bytes + a->page_offset +
           2 * head_bytes * (size_t)kv_head;
}

/* One row of rope_angles. The product is rounded to a float, as it was in training. */
void host_rope_angles(float *angles, int position, const struct vector *frequency);

/* One of a row's experts. */
struct pick {
    int32_t expert; /* among those that are held, once routed; see pick_is_held */
    float weight;
};

static inline bool pick_is_held(struct pick p, const struct routing *r) {
    return is_below(p.expert, r->held.n);
}

/* One row's choice, best first. A NaN among the scores shows in the weights. */
void host_route(struct pick *picks, const float *scores, const struct experts *e);

/* Applies a sample's edits to its logits. */
void host_edit_logits(float *logits, const struct batch *batch, const struct batch_sample *sample);

#endif
