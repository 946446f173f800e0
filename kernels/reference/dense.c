/* The ops that treat each row by itself: embedding, norm, activation and matmuls. */
#include "kernels/reference/ops.h"

#include <string.h>

static const float *weights_of(const struct matrix *w, int row) {
    const struct segment *s = w->segments;
    while (row >= s->first_row + s->n_rows) s++;
    return (const float *)s->data + (size_t)(row - s->first_row) * (size_t)w->n_cols;
}

double reference_dot(const float *a, const float *b, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += (double)a[i] * b[i];
    return sum;
}

double reference_output(const struct matrix *w, int row, const float *x) {
    return reference_dot(weights_of(w, row), x, w->n_cols);
}

void reference_norm(float *y, const float *x, const float *gain, int n, float eps) {
    const double scale = 1 / sqrt(reference_dot(x, x, n) / n + eps);
    for (int i = 0; i < n; i++) y[i] = (float)(x[i] * scale * gain[i]);
}

void reference_embed(struct backend *be, struct tensor *y, const struct matrix *table) {
    for (int t = 0; t < be->batch->n_rows; t++)
        if (is_below(be->batch->tokens[t] - table->segments->n_before, table->segments->n_rows))
            memcpy(reference_row(y, t), weights_of(table, be->batch->tokens[t]),
                   (size_t)table->n_cols * sizeof(float));
}

void reference_rmsnorm(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct vector *gain, float eps) {
    for (int t = 0; t < be->batch->n_rows; t++)
        reference_norm(reference_row(y, t), reference_row(x, t), gain->values, x->width, eps);
}

void reference_join(struct backend *be, struct tensor *y, const struct tensor *embedded,
                    const struct tensor *hidden, const struct join *j) {
    const int n = hidden->width;
    for (int t = 0; t < be->batch->n_rows; t++) {
        float *left = reference_row(y, t), *right = left + n;
        const float *source = reference_row(hidden, be->batch->sources[t]);
        reference_norm(left, reference_row(embedded, t), j->embedding_gain->values, n, j->eps);
        reference_norm(right, source, j->final_gain->values, n, j->eps);
        reference_norm(right, right, j->hidden_gain->values, n, j->eps);
    }
}

void reference_copy_weights(struct backend *be, const struct segment *to,
                            const struct segment *from, int n_cols) {
    const size_t n_bytes = (size_t)n_cols * sizeof(float);
    for (int t = 0; t < be->batch->n_rows; t++) {
        const int from_row = be->batch->tokens[t] - from->n_before;
        const int to_row = be->batch->positions[t] - to->n_before;
        if (is_below(from_row, from->n_rows) && is_below(to_row, to->n_rows))
            memcpy((char *)to->data + (size_t)to_row * n_bytes,
                   (const char *)from->data + (size_t)from_row * n_bytes, n_bytes);
    }
}

void reference_matmul(struct backend *be, struct tensor *y, const struct tensor *x,
                      const struct matrix *w, const struct vector *bias) {
    for (int i = 0; i < w->n_rows; i++)
        for (int t = 0; t < be->batch->n_rows; t++)
            reference_row(y, t)[i] =
                (float)(reference_output(w, i, reference_row(x, t)) + (bias ? bias->values[i] : 0));
}

void reference_matmul_add(struct backend *be, struct tensor *y, const struct tensor *x,
                          const struct matrix *w) {
    for (int i = 0; i < w->n_rows; i++)
        for (int t = 0; t < be->batch->n_rows; t++)
            reference_row(y, t)[i] += (float)reference_output(w, i, reference_row(x, t));
}

void reference_swiglu(struct backend *be, struct tensor *y, const struct tensor *x,
                      const struct matrix *gate_up) {
    for (int i = 0; i < y->width; i++) {
        for (int t = 0; t < be->batch->n_rows; t++) {
            const double gate = reference_output(gate_up, i, reference_row(x, t));
            const double up = reference_output(gate_up, y->width + i, reference_row(x, t));
            reference_row(y, t)[i] = (float)(reference_silu(gate) * up);
        }
    }
}

void reference_activate(struct backend *be, struct tensor *y, const struct tensor *x,
                        enum activation activation, float scale) {
    for (int t = 0; t < be->batch->n_rows; t++) {
        for (int i = 0; i < y->width; i++) {
            const double value = reference_row(x, t)[i];
            reference_row(y, t)[i] =
                (float)(scale * (activation == ACTIVATION_RELU2 ? reference_relu2(value) : value));
        }
    }
}
