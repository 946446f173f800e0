/* The ops that treat each row by itself: embedding, norm and matmuls. */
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
        memcpy(reference_row(y, t), weights_of(table, be->batch->tokens[t]),
               (size_t)table->n_cols * sizeof(float));
}

void reference_rmsnorm(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct vector *gain, float eps) {
    for (int t = 0; t < be->batch->n_rows; t++)
        reference_norm(reference_row(y, t), reference_row(x, t), gain->values, x->width, eps);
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
