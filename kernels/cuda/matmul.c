/* Launching matmuls: the choice of tile, of splits, and of cuBLAS. */
#include "kernels/cuda/internal.h"

#include <assert.h>

/* For each SM: the blocks that keep its loads in flight, and the most that a spread launch has. */
enum { BLOCKS_TO_FILL = 2, MOST_SPREAD_BLOCKS = 8 };
enum { LEAST_SPLIT_STEPS = 2, MOST_SPREAD_ROWS = 64 };

size_t cuda_partial_bytes(const struct cuda *c) {
    const int band_rows = c->be.options.max_rows <= 16 ? 16 : MOST_SPREAD_ROWS;
    return (size_t)(MOST_SPREAD_BLOCKS * cuda_sms(c) * band_rows) * TILE_OUTPUTS * sizeof(float);
}

size_t cuda_tile_arrival_bytes(const struct cuda *c) {
    return (size_t)(BLOCKS_TO_FILL * cuda_sms(c)) * sizeof(unsigned);
}

bool cuda_fuses_swiglu(const struct matrix *gate_up) {
    const struct segment *s = gate_up->segments;
    const struct strips gate = strips_describe(s[0].layout, 0, 0);
    const struct strips up = strips_describe(s[1].layout, 0, 0);
    return gate.bits == up.bits && gate.scaling == up.scaling;
}

/* Fills in the segments. Returns the number of tiles. */
static int describe_weights(struct matmul_args *a, const struct matrix *w) {
    int n_tiles = 0;
    a->n_segments = w->n_segments;
    for (int i = 0; i < w->n_segments; i++) {
        const struct segment *s = &w->segments[i];
        a->segments[i] = (struct matmul_segment){*(struct strips *)s->data, n_tiles, s->first_row};
        n_tiles += ceil_div(s->n_rows, TILE_OUTPUTS);
    }
    return a->end == END_SWIGLU ? ceil_div(w->segments[0].n_rows, TILE_OUTPUTS / 2) : n_tiles;
}

static int shared_bytes(const struct matmul_args *a, int band_rows) {
    int most = 0;
    for (int i = 0; i < a->n_segments; i++)
        most = max_int(most, MATMUL_SHARED_BYTES(band_rows, a->segments[i].w.bits));
    return most;
}

/* On an H100, the ring that leaves an SM room for three blocks beats both shorter and longer ones.
 */
static bool suits_deep_ring(const struct cuda *c, const struct matmul_args *a) {
    for (int i = 0; i < a->n_segments; i++)
        if (a->segments[i].w.bits != 8) return false;
    return c->gpu.about->sm_shared_bytes > 3 * DEEP_SHARED_BYTES;
}

/* The splits fix the order of the sums, so they follow the weights' shape and never n_rows. The
 * rest only shares out the work. */
static void launch(struct cuda *c, struct matmul_args a, const struct tensor *x,
                   const struct matrix *w, int n_rows) {
    const int n_sms = cuda_sms(c), n_tiles = describe_weights(&a, w);
    const int n_steps = a.segments[0].w.n_steps, n_to_fill = BLOCKS_TO_FILL * n_sms;
    assert(n_tiles > 0);
    a.split_steps = max_int(ceil_div(n_steps, ceil_div(n_to_fill, n_tiles)), LEAST_SPLIT_STEPS);
    a.step = c->step;
    a.x = halves_of(x);
    a.partials = c->partials;
    a.arrivals = c->tile_arrivals;

    const bool is_large = n_rows > 64 && ceil_div(n_rows, 128) * n_tiles >= n_sms;
    const int size = n_rows <= 16 ? 0 : n_rows <= 32 ? 1 : is_large ? 3 : 2, band_rows = 16 << size;
    const int n_bands = ceil_div(n_rows, band_rows), n_splits = ceil_div(n_steps, a.split_steps);
    const bool spread = band_rows <= MOST_SPREAD_ROWS && n_bands * n_tiles < n_to_fill &&
                        n_bands * n_tiles * n_splits <= MOST_SPREAD_BLOCKS * n_sms;
    const bool deep = band_rows == 16 && suits_deep_ring(c, &a);
    const struct launch how = {{n_bands, n_tiles, spread ? n_splits : 1},
                               {MATMUL_THREADS(band_rows)},
                               deep ? DEEP_SHARED_BYTES : shared_bytes(&a, band_rows)};
    cuda_launch(c, deep ? KERNEL_matmul_deep : KERNEL_matmul_16 + size, how, &a);
}

/* The weights are expanded to plain F16 a slab at a time. */
static void through_cublas(struct cuda *c, struct floats y, const struct tensor *x,
                           const struct matrix *w, bool add) {
    const struct halves input = halves_of(x), slab = {c->expanded, input.stride};
    const size_t tile_bytes = (size_t)slab.stride * TILE_OUTPUTS * sizeof *slab.at;
    const int slab_rows = (int)(c->expanded_bytes / tile_bytes) * TILE_OUTPUTS;
    for (const struct segment *s = w->segments; s < w->segments + w->n_segments; s++) {
        for (int first = 0; first < s->n_rows; first += slab_rows) {
            const int n = min_int(slab_rows, s->n_rows - first);
            const struct expand_args a = {slab, *(struct strips *)s->data, first / STRIP_ROWS};
            const struct launch how = {
                .grid = {ceil_div(n, STRIP_ROWS), ceil_div(a.w.n_steps, ROW_WARPS)},
                .block = {ROW_THREADS}};
            cuda_launch(c, KERNEL_expand, how, &a);
            const struct cublas_product product = {.y = {y.at + s->first_row + first, y.stride},
                                                   .x = input,
                                                   .w = slab,
                                                   .n_rows = c->be.batch->n_rows,
                                                   .n_outputs = n,
                                                   .n_cols = w->n_cols,
                                                   .scale = INPUT_UNIT,
                                                   .add = add};
            cublas_multiply(c->cublas, &c->gpu, &product);
        }
    }
}

static void multiply(struct cuda *c, struct matmul_args a, const struct tensor *x,
                     const struct matrix *w) {
    if (c->uses_cublas && !a.bias)
        through_cublas(c, a.y, x, w, a.end == END_ADD);
    else
        launch(c, a, x, w, c->shape.n_rows);
}

static void matmul(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *w, const struct vector *bias) {
    const struct matmul_args a = {
        .end = END_STORE, .y = floats_of(y), .bias = bias ? bias->data : NULL};
    multiply(cuda_of(be), a, x, w);
}

static void matmul_add(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct matrix *w) {
    multiply(cuda_of(be), (struct matmul_args){.end = END_ADD, .y = floats_of(y)}, x, w);
}

static void swiglu(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *gate_up) {
    struct cuda *c = cuda_of(be);
    if (!c->uses_cublas && cuda_fuses_swiglu(gate_up)) {
        multiply(c, (struct matmul_args){.end = END_SWIGLU, .gated = halves_of(y)}, x, gate_up);
        return;
    }
    multiply(c, (struct matmul_args){.end = END_STORE, .y = c->spare}, x, gate_up);
    const struct gate_args a = {halves_of(y), c->spare, c->step, y->width};
    const struct launch how = {.grid = {c->shape.n_rows, ceil_div(y->width, 2 * NORM_THREADS)},
                               .block = {NORM_THREADS}};
    cuda_launch(c, KERNEL_gate, how, &a);
}

void cuda_logits(struct cuda *c, const struct tensor *x, const struct matrix *head,
                 int first_sample, int n_samples) {
    const struct matmul_args a = {
        .end = END_STORE, .y = c->logits, .first_sample = first_sample, .max_samples = n_samples};
    launch(c, a, x, head, n_samples);
}

void cuda_add_matmul_ops(struct backend_ops *ops) {
    ops->matmul = matmul;
    ops->matmul_add = matmul_add;
    ops->swiglu = swiglu;
}
