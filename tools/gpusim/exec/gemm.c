#include "tools/gpusim/exec/gemm.h"

#include "base/mem.h"
#include "base/util.h"
#include "tools/gpusim/exec/halves.h"

/* NULL if it is out of bounds. */
static char *find(const struct gemm_matrix *x, const char *name, int n_rows, int n_columns,
                  struct pawl_error *err) {
    const size_t n_runs = x->is_transposed ? n_rows : n_columns;
    const size_t run = x->is_transposed ? n_columns : n_rows;
    const size_t n_bytes = ((n_runs - 1) * x->stride + run) * (x->is_f32 ? 4 : 2);
    struct allocation *a = heap_check(x->address, n_bytes, err);
    if (!a) error_prepend(err, "matrix %s", name);
    return a ? heap_read(a, x->address, n_bytes) : NULL;
}

/* Widens n numbers that lie `step` apart, and fills up with zeros to a multiple of N_HALVES. */
static void widen(float *to, const uint16_t *from, size_t step, int n) {
    for (int first = 0; first < n; first += N_HALVES) {
        uint16_t run[N_HALVES] = {0};
        const int n_left = min_int(N_HALVES, n - first);
        for (int i = 0; i < n_left; i++) run[i] = from[(first + i) * step];
        halves_widen(to + first, run, TYPE_F16);
    }
}

static float dot(const float *a, const float *b, int n) {
    float sums[N_HALVES] = {0};
    for (int first = 0; first < n; first += N_HALVES) {
        EACH(i, N_HALVES) sums[i] += a[first + i] * b[first + i];
    }
    for (int reach = N_HALVES / 2; reach; reach /= 2)
        for (int i = 0; i < reach; i++) sums[i] += sums[i + reach];
    return sums[0];
}

static void put(const struct gemm *g, char *c, size_t at, float sum) {
    float *single = (float *)c + at, y = g->alpha * sum;
    uint16_t *half = (uint16_t *)c + at;
    if (g->beta != 0) y += g->beta * (g->c.is_f32 ? *single : float_from_f16(*half));
    if (g->c.is_f32)
        *single = y;
    else
        *half = f16_from_float(y);
}

bool gemm_run(const struct gemm *g, struct pawl_error *err) {
    if (!g->m || !g->n) return true;
    const uint16_t *a = NULL, *b = NULL;
    if (g->k && !(a = (const uint16_t *)find(&g->a, "A", g->m, g->k, err))) return false;
    if (g->k && !(b = (const uint16_t *)find(&g->b, "B", g->k, g->n, err))) return false;
    char *c = find(&g->c, "C", g->m, g->n, err);
    const size_t depth = round_up_size(g->k, N_HALVES), lda = g->a.stride, ldb = g->b.stride;
    float *row = c ? mem_array(depth * (1 + (size_t)g->n), sizeof *row, err) : NULL;
    if (!row) return false;

    float *columns = row + depth;
    const bool a_by_rows = g->a.is_transposed, b_by_rows = g->b.is_transposed;
    for (size_t j = 0; b && j < (size_t)g->n; j++)
        widen(columns + j * depth, b + (b_by_rows ? j : j * ldb), b_by_rows ? ldb : 1, g->k);
    for (size_t i = 0; i < (size_t)g->m; i++) {
        if (a) widen(row, a + (a_by_rows ? i * lda : i), a_by_rows ? 1 : lda, g->k);
        for (size_t j = 0; j < (size_t)g->n; j++)
            put(g, c, i + j * g->c.stride, dot(row, columns + j * depth, g->k));
    }
    mem_free(row);
    return true;
}
