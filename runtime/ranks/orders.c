#include "runtime/ranks/orders.h"

#include <assert.h>
#include <string.h>

enum { FIRST_BYTES = 2048, ALIGNMENT = 8, N_ARRAYS = 9 };

/* The arrays follow, in the order of lay_out. */
struct head {
    uint32_t n_bytes;
    int32_t kind, pass, part_rows, replays, block, n_copied;
    int32_t n_rows, n_seqs, n_samples, n_blocks, n_stores, n_sources, heads_per_kv;
};

struct cursor {
    struct orders *orders;
    size_t at;
    bool writes;
};

/* Where the next array lies in the message; NULL if it is empty. */
static void *place(struct cursor *c, const void *items, int n_items, size_t item_bytes) {
    const size_t at = round_up_size(c->at, ALIGNMENT), n_bytes = (size_t)n_items * item_bytes;
    c->at = at + n_bytes;
    assert(c->at <= c->orders->capacity);
    if (c->writes && n_bytes) memcpy(c->orders->bytes + at, items, n_bytes);
    return n_bytes ? c->orders->bytes + at : NULL;
}

#define PLACE(c, items, n_items) ((items) = place(c, items, n_items, sizeof *(items)))

/* Points the order's arrays into the message, having copied them there if the cursor writes. */
static void lay_out(struct cursor *c, struct order *order, const struct head *h) {
    struct batch *b = &order->batch;
    PLACE(c, b->tokens, h->n_rows);
    PLACE(c, b->positions, h->n_rows);
    PLACE(c, b->sources, h->n_sources);
    PLACE(c, b->seqs, h->n_seqs);
    PLACE(c, b->blocks, h->n_blocks);
    PLACE(c, b->stores, h->n_stores);
    PLACE(c, order->to, h->n_copied);
    PLACE(c, order->from, h->n_copied);

    struct batch_sample *samples = place(c, b->samples, h->n_samples, sizeof *samples);
    for (int i = 0; i < h->n_samples; i++)
        samples[i] = (struct batch_sample){.row = samples[i].row};
    b->samples = samples;
}

bool orders_init(struct orders *o, struct arena *memory, const struct backend *be,
                 struct pawl_error *err) {
    const size_t row_bytes =
        3 * sizeof(int32_t) + sizeof(struct batch_store) + sizeof(struct batch_sample);
    o->capacity = FIRST_BYTES + (size_t)N_ARRAYS * ALIGNMENT +
                  (size_t)be->options.max_rows * row_bytes +
                  (size_t)be->options.max_seqs * sizeof(struct batch_seq) +
                  2 * (size_t)pool_most_listed(&be->pool) * sizeof(int32_t);
    return ARENA_TAKE(memory, o->bytes, o->capacity, err) != NULL;
}

static void send_to_all(struct link *link, const char *bytes, size_t n_bytes, int n_ranks) {
    struct link_message messages[LINK_MAX_RANKS];
    /* The last ranks have the first layers, so they can start first. */
    for (int i = 0; i < n_ranks - 1; i++) messages[i] = link_to(n_ranks - 1 - i, bytes, n_bytes);
    link_transfer(link, messages, n_ranks - 1);
}

void orders_send(struct orders *o, struct link *link, const struct order *order, int n_ranks) {
    if (n_ranks == 1) return;
    const struct batch *b = &order->batch;
    struct head h = {.kind = order->kind,
                     .pass = order->pass,
                     .part_rows = order->part_rows,
                     .replays = order->replays,
                     .block = order->block,
                     .n_copied = order->n_copied,
                     .n_rows = b->n_rows,
                     .n_seqs = b->n_seqs,
                     .n_samples = b->n_samples,
                     .n_blocks = b->n_blocks,
                     .n_sources = b->sources ? b->n_rows : 0,
                     .heads_per_kv = b->heads_per_kv};
    for (int i = 0; i < b->n_seqs; i++)
        h.n_stores = max_int(h.n_stores, b->seqs[i].first_store + b->seqs[i].n_stores);
    struct cursor c = {o, sizeof h, .writes = true};
    struct order copy = *order;
    lay_out(&c, &copy, &h);
    h.n_bytes = (uint32_t)c.at;
    memcpy(o->bytes, &h, sizeof h);

    send_to_all(link, o->bytes, FIRST_BYTES, n_ranks);
    if (c.at > FIRST_BYTES) send_to_all(link, o->bytes + FIRST_BYTES, c.at - FIRST_BYTES, n_ranks);
}

static void receive(struct link *link, char *bytes, size_t n_bytes) {
    const struct link_message m = link_from(0, bytes, n_bytes);
    link_transfer(link, &m, 1);
}

bool orders_receive(struct orders *o, struct link *link, struct order *order) {
    struct head h;
    receive(link, o->bytes, FIRST_BYTES);
    if (link->has_failed) return false;
    memcpy(&h, o->bytes, sizeof h);
    assert(h.n_bytes <= o->capacity);
    if (h.n_bytes > FIRST_BYTES) receive(link, o->bytes + FIRST_BYTES, h.n_bytes - FIRST_BYTES);

    *order = (struct order){
        .kind = (enum order_kind)h.kind,
        .pass = h.pass,
        .part_rows = h.part_rows,
        .replays = h.replays,
        .block = h.block,
        .n_copied = h.n_copied,
        .batch = {h.n_rows, h.n_seqs, h.n_samples, h.n_blocks, .heads_per_kv = h.heads_per_kv}};
    lay_out(&(struct cursor){o, sizeof h, .writes = false}, order, &h);
    return !link->has_failed;
}
