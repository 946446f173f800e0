/* Declaring a case to a back end, and loading it. */
#include "bench/kernels/mount.h"

#include "base/field.h"
#include "bench/kernels/work.h"
#include "loader/random_weights.h"

#include <math.h>

enum {
    MOST_COPIES = 1 << 14,
    USUAL_POSITION = 1024, /* for an op whose work does not depend on it */
    MOST_SCORES = 64,
    LEAST_TABLE_ROWS = 64,
};

/* Declarations do nothing after one has failed. */
struct builder {
    struct mount *m;
    struct pawl_error *err;
    bool failed;
    uint64_t n_vectors;
};

static void *checked(struct builder *b, void *made) {
    b->failed = !made;
    return made;
}

static void *take(struct builder *b, int n_items, size_t item_bytes) {
    if (b->failed) return NULL;
    return checked(b, arena_array(&b->m->memory, (size_t)n_items, item_bytes, b->err));
}

static struct tensor *plain(struct builder *b, int width) {
    return b->failed ? NULL : checked(b, backend_tensor(b->m->be, width, TENSOR_PLAIN, b->err));
}

static struct vector *constants(struct builder *b, int n_values, float centre, float reach) {
    struct vector *v = b->failed ? NULL : checked(b, backend_vector(b->m->be, n_values, b->err));
    if (v) random_floats(v->values, (size_t)n_values, b->n_vectors++, centre, reach);
    return v;
}

static struct vector *gain(struct builder *b, int n_values) {
    return constants(b, n_values, 1, 0.5f);
}

static struct vector *frequencies(struct builder *b, int n_values) {
    struct vector *v = constants(b, n_values, 0, 0);
    for (int i = 0; v && i < n_values; i++) v->values[i] = powf(1e6f, -(float)i / (float)n_values);
    return v;
}

/* ---- Matrices ---- */

struct source {
    struct weight_source source;
    struct random_weights whole;
    const int *rows;    /* or NULL for all */
    int first_row;      /* of the segment */
    const int *experts; /* or NULL for all */
    int expert_rows;
};

static void read_row(const struct weight_source *source, int row, const struct weight_row *out) {
    const struct source *s = (const struct source *)source;
    if (s->experts) row = s->experts[row / s->expert_rows] * s->expert_rows + row % s->expert_rows;
    s->whole.source.read(&s->whole.source, s->rows ? s->rows[row] - s->first_row : row, out);
}

static struct source *source_of(struct builder *b, const struct segment *s, int n_cols) {
    struct source *source = take(b, 1, sizeof *source);
    if (!source) return NULL;
    *source = (struct source){
        .source = {s->layout, s->n_rows, n_cols, read_row, .done = NULL},
        .whole = random_weights(s->layout, s->n_rows, n_cols, (uint64_t)s->first_row),
        .first_row = s->first_row};
    return source;
}

/* With a few rows of weights in each layout that reads it in the model. */
static struct tensor *input(struct builder *b, int width, uint32_t readers) {
    for (int bit = 0; bit < LAYOUT_COUNT; bit++) {
        if (!(readers >> bit & 1)) continue;
        const struct segment few = {.layout = layout_numbered(bit), .n_rows = BACKEND_WIDTH_STEP};
        const struct source *s = source_of(b, &few, width);
        if (!s) return NULL;
        checked(b,
                backend_matrix(b->m->be, (const struct weight_source *[]){&s->source}, 1, b->err));
    }
    if (b->failed) return NULL;
    return checked(b, backend_tensor(b->m->be, width, TENSOR_MATMUL_INPUT, b->err));
}

static void count_copies(struct builder *b, size_t each_bytes, size_t rotate_bytes) {
    const size_t n = each_bytes ? (rotate_bytes + each_bytes - 1) / each_bytes : 1;
    b->m->n_copies = (int)min_size(max_size(n, 1), MOST_COPIES);
    b->m->copies = take(b, b->m->n_copies, sizeof *b->m->copies);
}

static void declare_matrix(struct builder *b, size_t rotate_bytes,
                           const struct mount_outputs *outputs) {
    struct mount *m = b->m;
    struct matrix *w = &m->c.matrix;
    const struct weight_source *sources[BACKEND_MAX_SEGMENTS];
    int n_rows = 0;
    for (int i = 0; i < w->n_segments; i++) {
        struct segment *segment = &w->segments[i];
        struct source *s = source_of(b, segment, w->n_cols);
        if (!s) return;
        if (outputs) {
            s->rows = outputs->rows + n_rows;
            s->source.n_rows = segment->n_rows = outputs->n_in_segment[i];
        }
        sources[i] = &s->source;
        segment->first_row = n_rows;
        n_rows += segment->n_rows;
    }
    w->n_rows = n_rows;
    count_copies(b, matrix_bytes(w), rotate_bytes);
    for (int i = 0; i < m->n_copies && !b->failed; i++)
        m->copies[i].matrix = checked(b, backend_matrix(m->be, sources, w->n_segments, b->err));
}

static void declare_product(struct builder *b, size_t rotate_bytes,
                            const struct mount_outputs *outputs) {
    struct mount *m = b->m;
    const struct kernel_case *c = &m->c;
    declare_matrix(b, rotate_bytes, outputs);
    const int n_outputs = c->matrix.n_rows;
    m->x = input(b, c->matrix.n_cols, c->input_readers);
    if (c->op == CASE_SWIGLU)
        m->y = input(b, n_outputs / 2, c->output_readers);
    else if (c->op != CASE_SAMPLE)
        m->y = plain(b, n_outputs);
    if (c->has_bias) m->bias = constants(b, n_outputs, 0, 0);
    for (int i = 0; m->bias && i < n_outputs; i++)
        random_floats(m->bias->values + i, 1, (uint64_t)(outputs ? outputs->rows[i] : i), 0, 1);
}

static struct matrix *declare_stack(struct builder *b, const struct matrix *shape,
                                    const struct mount_outputs *outputs) {
    const struct routing *r = b->m->routing;
    const struct weight_source *sources[BACKEND_MAX_SEGMENTS];
    for (int i = 0; i < shape->n_segments; i++) {
        struct source *s = source_of(b, &shape->segments[i], shape->n_cols);
        if (!s) return NULL;
        s->experts = outputs ? outputs->experts : NULL;
        s->expert_rows = shape->segments[i].n_rows / shape->n_experts;
        s->source.n_rows = r->n_experts * s->expert_rows;
        sources[i] = &s->source;
    }
    struct matrix *w = checked(b, backend_matrix(b->m->be, sources, shape->n_segments, b->err));
    if (w) w->n_experts = r->n_experts, w->n_used = r->n_used;
    return w;
}

/* A call reads only some of a stack, so several copies share one and differ in their scores. */
static void declare_experts(struct builder *b, size_t rotate_bytes,
                            const struct mount_outputs *outputs) {
    struct mount *m = b->m;
    const struct matrix *up = &m->c.matrix, *down = &m->c.down;
    const struct routing shape = {outputs ? outputs->n_experts : up->n_experts, up->n_used,
                                  up->n_cols, .expert_width = down->n_cols};
    if (!b->failed) m->routing = checked(b, backend_routing(m->be, shape, b->err));
    m->x = input(b, shape.width, m->c.input_readers);
    m->y = plain(b, shape.width);

    const double share = matrix_share_read(up, case_rows(&m->c));
    count_copies(b, matrix_bytes(up) + matrix_bytes(down), rotate_bytes);
    m->n_scores = rotate_bytes ? (int)fmin(MOST_SCORES, ceil(1 / share)) : 1;
    m->n_copies = min_int(m->n_copies * m->n_scores, MOST_COPIES);
    m->copies = take(b, m->n_copies, sizeof *m->copies);
    for (int i = 0; i < m->n_copies && !b->failed; i++) {
        struct mount_copy *copy = &m->copies[i];
        const bool is_new = i % m->n_scores == 0;
        copy->matrix = is_new ? declare_stack(b, up, outputs) : copy[-1].matrix;
        copy->down = is_new ? declare_stack(b, down, outputs) : copy[-1].down;
        copy->scores = i < m->n_scores ? plain(b, shape.n_experts) : copy[-m->n_scores].scores;
    }
    if (!b->failed) m->other = m->copies->scores;
}

/* A step reads few of a table's rows. Many short tables make each call read rows of its own. */
static void declare_table(struct builder *b, size_t rotate_bytes) {
    struct kernel_case *c = &b->m->c;
    int *n_rows = &c->matrix.segments[0].n_rows;
    *n_rows = min_int(*n_rows, max_int(LEAST_TABLE_ROWS, 2 * case_rows(c)));
    declare_matrix(b, rotate_bytes, NULL);
    b->m->y = plain(b, c->matrix.n_cols);
}

/* ---- Mixers ---- */

static void declare_attention(struct builder *b, size_t rotate_bytes) {
    struct mount *m = b->m;
    const struct kernel_case *c = &m->c;
    const struct attention *a = &c->attention;
    const int n_queries = a->n_heads * a->head_size, n_keys = a->n_kv_heads * a->head_size;
    backend_attention(m->be, a);
    m->x = plain(b, n_queries * (a->gated ? 2 : 1) + 2 * n_keys);
    m->y = input(b, n_queries, c->output_readers);
    m->other = plain(b, a->n_rotary);
    m->filler = plain(b, 3 * n_keys);
    m->frequency = frequencies(b, a->n_rotary / 2);
    for (int i = 0; i < 2 && c->has_head_norms; i++) m->gains[i] = gain(b, a->head_size);

    m->position = c->op == CASE_ATTENTION ? c->batch.depth : c->page_tokens;
    m->seq_blocks = ceil_div(m->position + c->batch.n_rows, c->page_tokens);
    m->copy_bytes = (size_t)c->page_tokens * work_token_bytes(a, m->be->options.kv_type);
    const int n_used = m->seq_blocks - (c->op == CASE_ROPE_AND_CACHE);
    count_copies(b, m->copy_bytes * (size_t)n_used * (size_t)c->batch.n_seqs, rotate_bytes);
}

/* A sequence has one block for its state and one for its log. */
static void place_state(struct builder *b, size_t layer_bytes, size_t rotate_bytes) {
    struct mount *m = b->m;
    const size_t state_bytes = work_state_bytes(&m->c);
    m->log_row_bytes = round_up_size(work_log_row_bytes(&m->c), 64);
    m->copy_bytes = max_size(state_bytes, (size_t)case_logged_rows(m->c.batch) * m->log_row_bytes);
    m->seq_blocks = 2;
    count_copies(b, layer_bytes + state_bytes * (size_t)m->c.batch.n_seqs, rotate_bytes);
}

static void declare_conv(struct builder *b, size_t rotate_bytes) {
    struct mount *m = b->m;
    const int n_channels = m->c.conv.n_channels, n_taps = n_channels * m->c.conv.n_taps;
    m->x = plain(b, n_channels * (m->c.conv.gated ? 3 : 1));
    m->y = m->c.conv.gated ? input(b, n_channels, m->c.output_readers) : plain(b, n_channels);
    place_state(b, (size_t)n_taps * sizeof(float), rotate_bytes);
    for (int i = 0; i < m->n_copies && !b->failed; i++)
        m->copies[i].taps = constants(b, n_taps, 0, 0.8f);
}

static void declare_delta_net(struct builder *b, size_t rotate_bytes) {
    struct mount *m = b->m;
    const struct delta_net *d = &m->c.delta_net;
    const int n_values = d->n_heads * d->head_size;
    const int n_channels = 2 * d->n_key_heads * d->head_size + n_values;
    m->x = plain(b, n_channels);
    m->other = plain(b, n_channels + n_values + 2 * d->n_heads);
    m->y = input(b, n_values, m->c.output_readers);
    m->gains[0] = gain(b, d->head_size);
    m->gains[1] = constants(b, d->n_heads, -0.2f, 0.1f); /* a state remembers tens of tokens */
    m->gains[2] = constants(b, d->n_heads, -2, 1);
    backend_delta_net(m->be, d);
    place_state(b, 0, rotate_bytes);
}

static void declare_mamba(struct builder *b, size_t rotate_bytes) {
    struct mount *m = b->m;
    const struct mamba *s = &m->c.mamba;
    const int n_values = s->n_heads * s->head_size;
    m->x = plain(b, mamba_channels(s));
    m->other = plain(b, n_values + mamba_channels(s) + s->n_heads);
    m->filler = plain(b, n_values);
    m->y = input(b, n_values, m->c.output_readers);
    m->gains[0] = gain(b, n_values);
    m->gains[1] = constants(b, s->n_heads, -0.2f, 0.1f);
    m->gains[2] = constants(b, s->n_heads, -2, 1);
    m->gains[3] = gain(b, s->n_heads);
    place_state(b, 0, rotate_bytes);
}

static void declare_norm(struct builder *b) {
    struct mount *m = b->m;
    const bool joins = m->c.op == CASE_JOIN;
    m->x = plain(b, m->c.width);
    m->y = input(b, m->c.width * (joins ? 2 : 1), m->c.output_readers);
    if (joins) m->other = plain(b, m->c.width);
    for (int i = 0; i < (joins ? 3 : 1); i++) m->gains[i] = gain(b, m->c.width);
}

static void declare(struct builder *b, size_t rotate_bytes, const struct mount_outputs *outputs) {
    struct mount *m = b->m;
    count_copies(b, 0, 0);
    switch (m->c.op) {
    case CASE_EMBED: declare_table(b, rotate_bytes); break;
    case CASE_RMSNORM:
    case CASE_JOIN: declare_norm(b); break;
    case CASE_ACTIVATE:
        m->x = plain(b, m->c.width);
        m->y =
            m->c.output_readers ? input(b, m->c.width, m->c.output_readers) : plain(b, m->c.width);
        break;
    case CASE_EXPERTS: declare_experts(b, rotate_bytes, outputs); break;
    case CASE_ROPE_ANGLES:
        m->y = plain(b, m->c.width);
        m->frequency = frequencies(b, m->c.width / 2);
        break;
    case CASE_ROPE_AND_CACHE:
    case CASE_ATTENTION: declare_attention(b, rotate_bytes); break;
    case CASE_CONV: declare_conv(b, rotate_bytes); break;
    case CASE_DELTA_NET: declare_delta_net(b, rotate_bytes); break;
    case CASE_MAMBA: declare_mamba(b, rotate_bytes); break;
    default: declare_product(b, rotate_bytes, outputs);
    }
}

/* ---- Loading ---- */

/* Sequences take turns at the blocks, as they do when they grow side by side. */
static void make_batch(struct builder *b, int n_blocks) {
    struct mount *m = b->m;
    const int max_rows = m->be->options.max_rows, n_seqs = n_blocks / m->seq_blocks;
    struct batch *batch = &m->batch;
    batch->tokens = m->tokens = take(b, max_rows, sizeof *m->tokens);
    batch->positions = m->positions = take(b, max_rows, sizeof *m->positions);
    batch->sources = m->sources = take(b, max_rows, sizeof *m->sources);
    batch->seqs = m->seqs = take(b, max_rows, sizeof *m->seqs);
    batch->samples = m->samples = take(b, max_rows, sizeof *m->samples);
    batch->results = take(b, max_rows, sizeof *batch->results);
    batch->blocks = m->blocks = take(b, n_blocks, sizeof *m->blocks);
    batch->n_blocks = n_blocks;
    for (int i = 0; i < n_blocks && !b->failed; i++)
        m->blocks[i] = i % m->seq_blocks * n_seqs + i / m->seq_blocks;
}

bool mount_open(struct mount *m, struct backend *be, const struct kernel_case *c,
                size_t rotate_bytes, const struct mount_outputs *outputs, struct pawl_error *err) {
    *m = (struct mount){
        .be = be, .c = *c, .position = USUAL_POSITION, .seq_blocks = 1, .copy_bytes = 64};
    struct builder b = {.m = m, .err = err};
    declare(&b, rotate_bytes, outputs);
    const struct pool_shape pool = {m->copy_bytes * (size_t)m->n_copies,
                                    c->batch.n_seqs * m->seq_blocks, .page_tokens = c->page_tokens};
    make_batch(&b, pool.n_blocks);
    if (b.failed) return false;

    const struct backend_memory memory = backend_measure(be);
    const size_t n_bytes =
        memory.weight_bytes + memory.scratch_bytes + pool.block_bytes * (size_t)pool.n_blocks;
    if (n_bytes > be->free_bytes)
        return error_set(err, PAWL_NO_MEMORY, "%s needs %s on %s, and %s is free",
                         case_name(c).text, format_size(n_bytes).text, be->name,
                         format_size(be->free_bytes).text);
    return backend_load(be, pool, err) && mount_fill_pages(m, err) && mount_reset(m, err);
}

void mount_close(struct mount *m) {
    backend_destroy(m->be);
    arena_free(&m->memory);
    *m = (struct mount){0};
}
