/* Cases are found by running the forward passes on a back end that only takes notes. */
#include "bench/kernels/cases.h"

#include "base/mem.h"
#include "runtime/setup.h"

#include <string.h>

/* ---- Lists ---- */

static bool same_attention(const struct attention *a, const struct attention *b) {
    return a->n_heads == b->n_heads && a->n_kv_heads == b->n_kv_heads &&
           a->head_size == b->head_size && a->n_rotary == b->n_rotary && a->gated == b->gated;
}

static bool same_delta_net(const struct delta_net *a, const struct delta_net *b) {
    return a->n_heads == b->n_heads && a->n_key_heads == b->n_key_heads &&
           a->head_size == b->head_size;
}

static bool same_conv(const struct conv *a, const struct conv *b) {
    return a->n_channels == b->n_channels && a->n_taps == b->n_taps && a->gated == b->gated;
}

static bool same_mamba(const struct mamba *a, const struct mamba *b) {
    return a->n_heads == b->n_heads && a->head_size == b->head_size && a->n_groups == b->n_groups &&
           a->state_size == b->state_size && a->n_norm_groups == b->n_norm_groups;
}

bool case_same_shape(const struct kernel_case *a, const struct kernel_case *b) {
    return a->op == b->op && a->width == b->width && matrix_same_shape(&a->matrix, &b->matrix) &&
           a->has_bias == b->has_bias && same_attention(&a->attention, &b->attention) &&
           a->has_head_norms == b->has_head_norms && same_conv(&a->conv, &b->conv) &&
           same_mamba(&a->mamba, &b->mamba) && matrix_same_shape(&a->down, &b->down) &&
           a->activation == b->activation && same_delta_net(&a->delta_net, &b->delta_net) &&
           a->page_tokens == b->page_tokens && a->input_readers == b->input_readers &&
           a->output_readers == b->output_readers;
}

static struct kernel_case *find(const struct case_list *list, const struct kernel_case *c) {
    for (size_t i = 0; i < list->n_items; i++)
        if (case_same_shape(&list->items[i], c) &&
            memcmp(&list->items[i].batch, &c->batch, sizeof c->batch) == 0)
            return &list->items[i];
    return NULL;
}

bool cases_add(struct case_list *list, const struct kernel_case *c, struct pawl_error *err) {
    if (find(list, c)) return true;
    if (!mem_grow(&list->items, &list->capacity, list->n_items + 1, sizeof *c, err)) return false;
    list->items[list->n_items++] = *c;
    return true;
}

void cases_free(struct case_list *list) {
    mem_free(list->items);
    *list = (struct case_list){0};
}

struct kernel_case case_on(const struct kernel_case *shape, struct case_batch batch) {
    struct kernel_case c = *shape;
    if (c.op == CASE_SAMPLE && batch.n_rows > CASE_MOST_VERIFIED) batch.n_rows = 1;
    if (c.op != CASE_ATTENTION) batch.depth = 0;
    c.batch = case_uses_pool(&c) ? batch : (struct case_batch){1, batch.n_seqs * batch.n_rows, 0};
    return c;
}

/* ---- Taking notes ---- */

struct notes {
    struct backend be;
    const struct setup *setup;
    enum case_op wanted;
    struct case_list *list;
    struct pawl_error *err;
    bool failed;
};

static uint32_t readers_of(const struct notes *n, const struct tensor *t) {
    if (!t || t->use != TENSOR_MATMUL_INPUT) return 0;
    uint32_t bits = 0;
    for (const struct matrix *m = n->setup->backend->matrices; m; m = m->next)
        for (int i = 0; i < m->n_segments && m->n_cols == t->width; i++)
            bits |= case_layout_bit(m->segments[i].layout);
    return bits;
}

static void note(struct backend *be, const struct tensor *y, const struct tensor *x,
                 struct kernel_case c) {
    struct notes *n = (struct notes *)be;
    if (c.op != n->wanted || n->failed) return;
    c.n_calls = 1;
    c.page_tokens = n->setup->model->footprint.page_tokens;
    c.input_readers = readers_of(n, x);
    c.output_readers = readers_of(n, y);
    c.batch = (struct case_batch){1, 1, 0};
    struct kernel_case *known = find(n->list, &c);
    if (known)
        known->n_calls++;
    else
        n->failed = !cases_add(n->list, &c, n->err);
}

#define NOTE(be, y, x, ...) note(be, y, x, (struct kernel_case){.op = __VA_ARGS__})

static struct matrix matrix_shape(const struct matrix *w) {
    struct matrix shape = {.n_cols = w->n_cols,
                           .n_segments = w->n_segments,
                           .n_experts = w->n_experts,
                           .n_used = w->n_used};
    for (int i = 0; i < w->n_segments; i++) {
        const struct segment *s = &w->segments[i];
        shape.segments[i] =
            (struct segment){.layout = s->layout, .first_row = shape.n_rows, .n_rows = s->n_rows};
        shape.n_rows += s->n_rows; /* with no gaps for other shards */
    }
    return shape;
}

static struct attention attention_shape(const struct attention *a) {
    struct attention shape = *a;
    shape.q_gain = shape.k_gain = NULL;
    shape.page_offset = 0;
    return shape;
}

static void embed(struct backend *be, struct tensor *y, const struct matrix *table) {
    NOTE(be, y, NULL, CASE_EMBED, .matrix = matrix_shape(table));
}

static void rmsnorm(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct vector *gain, float eps) {
    (void)gain, (void)eps;
    NOTE(be, y, x, CASE_RMSNORM, .width = x->width);
}

static void join(struct backend *be, struct tensor *y, const struct tensor *embedded,
                 const struct tensor *hidden, const struct join *j) {
    (void)j;
    NOTE(be, y, embedded, CASE_JOIN, .width = hidden->width);
}

static void matmul(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *w, const struct vector *bias) {
    NOTE(be, y, x, CASE_MATMUL, .matrix = matrix_shape(w), .has_bias = bias != NULL);
}

static void matmul_add(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct matrix *w) {
    NOTE(be, y, x, CASE_MATMUL_ADD, .matrix = matrix_shape(w));
}

static void swiglu(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *gate_up) {
    NOTE(be, y, x, CASE_SWIGLU, .matrix = matrix_shape(gate_up));
}

static void activate(struct backend *be, struct tensor *y, const struct tensor *x,
                     enum activation activation, float scale) {
    (void)scale;
    NOTE(be, y, x, CASE_ACTIVATE, .width = y->width, .activation = activation);
}

/* The ways of weighing and adding the experts cost next to nothing, so one stands for all. */
static void experts(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct tensor *scores, const struct tensor *shared,
                    const struct experts *e) {
    (void)y, (void)scores, (void)shared;
    NOTE(be, NULL, x, CASE_EXPERTS, .matrix = matrix_shape(e->up), .down = matrix_shape(e->down));
}

static void rope_angles(struct backend *be, struct tensor *angles, const struct vector *frequency) {
    NOTE(be, angles, NULL, CASE_ROPE_ANGLES, .width = 2 * frequency->n_values);
}

static void rope_and_cache(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                           const struct attention *a) {
    NOTE(be, qkv, angles, CASE_ROPE_AND_CACHE, .attention = attention_shape(a),
         .has_head_norms = a->q_gain != NULL);
}

static void attention(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct attention *a) {
    NOTE(be, y, qkv, CASE_ATTENTION, .attention = attention_shape(a));
}

static void conv(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct conv *c) {
    NOTE(be, y, x, CASE_CONV,
         .conv = {.n_channels = c->n_channels, .n_taps = c->n_taps, .gated = c->gated});
}

static void delta_net(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct tensor *gates, const struct delta_net *d) {
    (void)gates;
    NOTE(be, y, qkv, CASE_DELTA_NET,
         .delta_net = {d->n_heads, d->n_key_heads, d->head_size, d->keys_cycle, .eps = d->eps});
}

static void mamba(struct backend *be, struct tensor *y, const struct tensor *vbc,
                  const struct tensor *gates, const struct mamba *m) {
    (void)gates;
    NOTE(be, y, vbc, CASE_MAMBA,
         .mamba = {m->n_heads, m->head_size, m->n_groups, m->state_size, m->n_norm_groups,
                   .eps = m->eps});
}

static void sample(struct backend *be, const struct tensor *x, const struct matrix *head) {
    NOTE(be, NULL, x, CASE_SAMPLE, .matrix = matrix_shape(head));
}

/* It needs other ranks, so it is no case. `--trace` times it. */
static void reduce(struct backend *be, struct tensor *y, struct tensor *part,
                   struct reduction how) {
    (void)be, (void)y, (void)part, (void)how;
}

static const struct backend_ops noting_ops = {
    .reduce = reduce,
    .embed = embed,
    .rmsnorm = rmsnorm,
    .join = join,
    .matmul = matmul,
    .matmul_add = matmul_add,
    .swiglu = swiglu,
    .activate = activate,
    .experts = experts,
    .rope_angles = rope_angles,
    .rope_and_cache = rope_and_cache,
    .attention = attention,
    .conv = conv,
    .delta_net = delta_net,
    .mamba = mamba,
    .sample = sample,
};

bool cases_of_model(struct case_list *out, const struct setup *s, struct pawl_error *err) {
    struct notes n = {.be.ops = &noting_ops, .setup = s, .list = out, .err = err};
    for (n.wanted = 0; n.wanted < CASE_N_OPS; n.wanted++) {
        model_forward(&n.be, s->model);
        if (s->draft.mtp) mtp_draft(&n.be, s->draft.mtp);
        if (s->draft.model) model_forward(&n.be, s->draft.model);
    }
    return !n.failed;
}
