/* Cases are found by running the forward passes on a back end that only takes notes. */
#include "bench/kernels/cases.h"
#include "runtime/setup.h"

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
    struct kernel_case *known = cases_find(n->list, &c);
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
