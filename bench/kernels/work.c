#include "bench/kernels/work.h"

#include <string.h>

static const double FLOAT_BYTES = sizeof(float);

size_t work_token_bytes(const struct attention *a, enum kv_type kv_type) {
    return 2 * (size_t)a->n_kv_heads * (size_t)KV_BYTES(kv_type, a->head_size);
}

size_t work_state_bytes(const struct kernel_case *c) {
    const struct delta_net *d = &c->delta_net;
    const struct mamba *m = &c->mamba;
    const int n = c->op == CASE_CONV    ? (c->conv.n_taps - 1) * c->conv.n_channels
                  : c->op == CASE_MAMBA ? m->n_heads * m->head_size * m->state_size
                                        : d->n_heads * d->head_size * d->head_size;
    return (size_t)n * sizeof(float);
}

size_t work_log_row_bytes(const struct kernel_case *c) {
    const struct delta_net *d = &c->delta_net;
    const int n = c->op == CASE_CONV    ? c->conv.n_channels
                  : c->op == CASE_MAMBA ? c->mamba.n_heads * mamba_log_floats(&c->mamba)
                                        : d->n_heads * delta_net_log_floats(d->head_size);
    return (size_t)n * sizeof(float);
}

double work_flop(const struct work *w) {
    double sum = 0;
    for (int i = 0; i < N_ARITHMETICS; i++) sum += w->flop[i];
    return sum;
}

/* For each value of a matmul's input: F16 on a GPU, and on the CPU int8 blocks for integer weights.
 */
static double input_bytes(const struct backend *be, uint32_t readers) {
    if (strcmp(be->name, "cuda") == 0) return 2;
    for (int i = 0; i < LAYOUT_COUNT && strcmp(be->name, "cpu") == 0; i++)
        if (readers >> i & 1 && layout_is_integer(layout_numbered(i))) return 1.75;
    return FLOAT_BYTES;
}

/* Which ceiling a layout's products count against: that of the integers that it unpacks to. */
static int arithmetic_of(struct layout l) {
    switch (l.values) {
    case VALUES_INT2:
    case VALUES_INT4: return ON_INT4;
    case VALUES_FP4:
    case VALUES_INT5: return ON_INT5;
    case VALUES_INT6: return ON_INT6;
    default: return layout_is_integer(l) ? ON_INT8 : ON_FLOATS;
    }
}

static void count_weights(struct work *w, const struct matrix *m, double n_rows) {
    for (const struct segment *s = m->segments; s < m->segments + m->n_segments; s++)
        w->flop[arithmetic_of(s->layout)] +=
            2 * n_rows * s->n_rows * m->n_cols * matrix_share_used(m);
    w->layer_bytes += (double)matrix_bytes(m) * matrix_share_read(m, n_rows);
}

static void count_product(struct work *w, const struct kernel_case *c, const struct backend *be) {
    const struct matrix *m = &c->matrix;
    const double n_rows = case_rows(c);
    count_weights(w, m, n_rows);
    const bool rereads = c->op == CASE_MATMUL_ADD || c->op == CASE_SAMPLE;
    const double each_output = c->op == CASE_SWIGLU ? input_bytes(be, c->output_readers) / 2
                                                    : FLOAT_BYTES * (rereads ? 2 : 1);
    w->activation_bytes =
        n_rows * (m->n_cols * input_bytes(be, c->input_readers) + m->n_rows * each_output);
}

static void count_attention(struct work *w, const struct kernel_case *c, const struct backend *be) {
    const struct attention *a = &c->attention;
    const struct case_batch b = c->batch;
    const double n_rows = case_rows(c),
                 token_bytes = (double)work_token_bytes(a, be->options.kv_type);
    const double n_queries = a->n_heads * a->head_size, n_keys = a->n_kv_heads * a->head_size;
    if (c->op == CASE_ROPE_AND_CACHE) {
        w->layer_bytes = n_rows * token_bytes;
        w->activation_bytes = n_rows * FLOAT_BYTES * (2 * n_queries + 2 * n_keys + a->n_rotary);
        w->flop[ON_FLOATS] = n_rows * (a->n_heads + a->n_kv_heads) *
                             (3 * a->n_rotary + (c->has_head_norms ? 4 * a->head_size : 0));
        return;
    }
    w->layer_bytes = (double)b.n_seqs * (b.depth + b.n_rows) * token_bytes;
    w->activation_bytes = n_rows * n_queries *
                          (FLOAT_BYTES * (a->gated ? 2 : 1) + input_bytes(be, c->output_readers));
    w->flop[ON_FLOATS] = 4 * n_rows * n_queries * (b.depth + (b.n_rows + 1) / 2.0);
}

static void count_recurrent(struct work *w, const struct kernel_case *c, const struct backend *be) {
    const double n_rows = case_rows(c), n_seqs = c->batch.n_seqs;
    const int n_folded = case_folded_rows(c->batch), n_logged = case_logged_rows(c->batch);
    w->layer_bytes = n_seqs * (2 * (double)work_state_bytes(c) +
                               (n_folded + n_logged) * (double)work_log_row_bytes(c));
    if (c->op == CASE_CONV) {
        const double n_taps = c->conv.n_taps * c->conv.n_channels;
        w->layer_bytes += n_taps * FLOAT_BYTES;
        w->activation_bytes = n_rows * c->conv.n_channels *
                              (c->conv.gated ? 3 * FLOAT_BYTES + input_bytes(be, c->output_readers)
                                             : 2 * FLOAT_BYTES);
        w->flop[ON_FLOATS] = 2 * n_rows * n_taps;
        return;
    }
    if (c->op == CASE_MAMBA) { /* for each value of the state: 3 to update, 2 to read */
        const struct mamba *m = &c->mamba;
        const double n_values = m->n_heads * m->head_size;
        w->activation_bytes = n_rows * (FLOAT_BYTES * (mamba_channels(m) + n_values + m->n_heads) +
                                        n_values * input_bytes(be, c->output_readers));
        w->flop[ON_FLOATS] = (5 * n_rows + 3 * n_seqs * n_folded) * n_values * m->state_size;
        return;
    }
    /* For each value of the state: 2 to recall by the key, 3 to update, 2 to recall by the query.
     */
    const struct delta_net *d = &c->delta_net;
    const double n_values = d->n_heads * d->head_size, n_keys = d->n_key_heads * d->head_size;
    w->activation_bytes = n_rows * (2 * FLOAT_BYTES * (n_keys + n_values + d->n_heads) +
                                    n_values * input_bytes(be, c->output_readers));
    w->flop[ON_FLOATS] = (7 * n_rows + 3 * n_seqs * n_folded) * n_values * d->head_size;
}

struct work work_of(const struct kernel_case *c, const struct backend *be) {
    struct work w = {0};
    const double n_rows = case_rows(c), n_values = n_rows * c->width;
    const int n_cols = c->matrix.n_cols;
    if (case_multiplies(c)) {
        count_product(&w, c, be);
    } else if (c->op == CASE_EXPERTS) {
        count_weights(&w, &c->matrix, n_rows);
        count_weights(&w, &c->down, n_rows);
        w.activation_bytes =
            n_rows * (n_cols * (input_bytes(be, c->input_readers) + 2 * FLOAT_BYTES) +
                      c->matrix.n_experts * FLOAT_BYTES);
    } else if (c->op == CASE_ACTIVATE) {
        w.activation_bytes =
            n_values *
            (FLOAT_BYTES + (c->output_readers ? input_bytes(be, c->output_readers) : FLOAT_BYTES));
        w.flop[ON_FLOATS] = n_values * (c->activation == ACTIVATION_RELU2 ? 3 : 1);
    } else if (case_has_pages(c)) {
        count_attention(&w, c, be);
    } else if (case_has_state(c)) {
        count_recurrent(&w, c, be);
    } else if (c->op == CASE_EMBED) {
        w.layer_bytes = n_rows * (double)matrix_bytes(&c->matrix) / c->matrix.n_rows;
        w.activation_bytes = n_rows * n_cols * FLOAT_BYTES;
    } else if (c->op == CASE_ROPE_ANGLES) {
        w.activation_bytes = n_values * FLOAT_BYTES;
    } else { /* a join writes two rows, and norms three times */
        const bool joins = c->op == CASE_JOIN;
        w.activation_bytes =
            n_values * (joins ? 2 : 1) * (FLOAT_BYTES + input_bytes(be, c->output_readers));
        w.flop[ON_FLOATS] = 4 * n_values * (joins ? 3 : 1);
    }
    return w;
}
