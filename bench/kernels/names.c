/* What cases are called. Saved results are matched by these names, so they are part of that format.
 */
#include "bench/kernels/cases.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *case_op_name(enum case_op op) {
    static const char *const names[CASE_N_OPS] = {
        "embed",     "rmsnorm",  "join",      "matmul",      "matmul_add",
        "swiglu",    "activate", "experts",   "rope_angles", "rope_and_cache",
        "attention", "conv",     "delta_net", "mamba",       "sample"};
    return names[op];
}

PRINTF_LIKE(2) static void append(struct case_text *t, const char *format, ...) {
    const size_t n_bytes = strlen(t->text);
    va_list args;
    va_start(args, format);
    vsnprintf(t->text + n_bytes, sizeof t->text - n_bytes, format, args);
    va_end(args);
}

struct case_text case_shape(const struct kernel_case *c) {
    const struct matrix *w = &c->matrix;
    const struct attention *a = &c->attention;
    const struct delta_net *d = &c->delta_net;
    const struct mamba *m = &c->mamba;
    struct case_text t = {""};
    if (w->n_segments) append(&t, "%s%s", matrix_name(w).shape, c->has_bias ? "+bias" : "");
    if (c->width) append(&t, "%d", c->width);
    if (c->activation == ACTIVATION_RELU2) append(&t, "+relu2");
    if (a->n_heads) append(&t, "%d/%dx%d", a->n_heads, a->n_kv_heads, a->head_size);
    if (a->gated) append(&t, "+gate");
    if (c->has_head_norms) append(&t, "+norm");
    if (c->conv.n_taps) append(&t, "%dx%d", c->conv.n_taps, c->conv.n_channels);
    if (c->conv.gated) append(&t, "+gate");
    if (m->n_heads) append(&t, "%d/%dx%dx%d", m->n_heads, m->n_groups, m->head_size, m->state_size);
    if (d->n_heads) append(&t, "%d/%dx%d", d->n_heads, d->n_key_heads, d->head_size);
    return t;
}

struct case_text case_layouts(const struct kernel_case *c) {
    struct case_text t = {""};
    append(&t, "%s", matrix_name(&c->matrix).layouts);
    if (c->down.n_segments) append(&t, "/%s", matrix_name(&c->down).layouts);
    return t;
}

struct case_text case_batch_name(const struct kernel_case *c) {
    struct case_text t = {""};
    if (case_uses_pool(c)) append(&t, "%dx", c->batch.n_seqs);
    append(&t, "%d", c->batch.n_rows);
    if (c->op == CASE_ATTENTION) append(&t, "@%d", c->batch.depth);
    return t;
}

struct case_text case_name(const struct kernel_case *c) {
    struct case_text t = {""};
    append(&t, "%s %s%s%s, rows %s", case_op_name(c->op), case_shape(c).text,
           c->matrix.n_segments ? " " : "", case_layouts(c).text, case_batch_name(c).text);
    return t;
}
