/* Launching matmuls: the choice of splits, of a variant, and of cuBLAS. */
#include "kernels/cuda/internal.h"

#include <assert.h>
#include <string.h>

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
    return gate.form == up.form && gate.scaling == up.scaling &&
           memcmp(gate.codes, up.codes, sizeof gate.codes) == 0;
}

/* Of a segment, or of one expert in it. */
static int outputs_of(const struct matrix *w, int segment) {
    return w->segments[segment].n_rows / max_int(w->n_experts, 1);
}

static void describe_weights(struct matmul_args *a, const struct matrix *w) {
    int n_tiles = 0, n_outputs = 0;
    a->n_segments = w->n_segments;
    for (int i = 0; i < w->n_segments; i++) {
        a->segments[i] =
            (struct matmul_segment){*(struct strips *)w->segments[i].data, n_tiles,
                                    w->n_experts ? n_outputs : w->segments[i].first_row};
        a->segments[i].w.n_rows = outputs_of(w, i);
        n_tiles += ceil_div(outputs_of(w, i), TILE_OUTPUTS);
        n_outputs += outputs_of(w, i);
    }
}

static int shared_bytes(const struct matmul_args *a, int band_rows) {
    int most = 0;
    for (int i = 0; i < a->n_segments; i++)
        most = max_int(most, MATMUL_SHARED_BYTES(band_rows, a->segments[i].w.form));
    return most;
}

/* ---- How the work is cut up ---- */

/* The splits fix the order of the sums, so they follow the weights' shape and never the rows. With
 * experts, the tiles are those of one. */
struct cut {
    int n_tiles, split_steps, n_splits;
};

static struct cut cut_of(const struct cuda *c, const struct matrix *w, bool is_gated) {
    int n_tiles = 0;
    for (int i = 0; i < w->n_segments; i++) n_tiles += ceil_div(outputs_of(w, i), TILE_OUTPUTS);
    if (is_gated) n_tiles = ceil_div(outputs_of(w, 0), TILE_OUTPUTS / 2);
    assert(n_tiles > 0);
    const int n_steps = ceil_div(w->n_cols, STEP_COLS);
    const int n_wanted = ceil_div(BLOCKS_TO_FILL * cuda_sms(c), n_tiles * max_int(w->n_used, 1));
    const int split_steps = max_int(ceil_div(n_steps, n_wanted), LEAST_SPLIT_STEPS);
    return (struct cut){n_tiles, split_steps, ceil_div(n_steps, split_steps)};
}

/* ---- Variants, which only share that work out ---- */

struct sharing {
    int band_rows;
    bool is_deep;   /* the longer ring, for 16 rows and weights of 8 bits */
    bool is_spread; /* each split has a block of its own; otherwise one block walks through them */
};

/* Whether the scratch holds a spread launch's partial sums. */
static bool can_spread(const struct cuda *c, struct cut cut, int band_rows, int n_bands) {
    const int n_sms = cuda_sms(c), n_blocks = n_bands * cut.n_tiles;
    return band_rows <= MOST_SPREAD_ROWS && n_blocks < BLOCKS_TO_FILL * n_sms &&
           n_blocks * cut.n_splits <= MOST_SPREAD_BLOCKS * n_sms;
}

static bool has_8_bits(const struct matrix *w) {
    for (int i = 0; i < w->n_segments; i++)
        if (layout_bits(w->segments[i].layout) != 8) return false;
    return true;
}

/* On an H100, the ring that leaves an SM room for three blocks beats both shorter and longer ones.
 */
static struct sharing own_rule(const struct cuda *c, const struct matrix *w, struct cut cut,
                               int n_rows) {
    const bool is_large = n_rows > 64 && ceil_div(n_rows, 128) * cut.n_tiles >= cuda_sms(c);
    const int band_rows = n_rows <= 16 ? 16 : n_rows <= 32 ? 32 : is_large ? 128 : 64;
    const bool three_fit = c->gpu.about->sm_shared_bytes > 3 * DEEP_SHARED_BYTES;
    return (struct sharing){band_rows, band_rows == 16 && has_8_bits(w) && three_fit, true};
}

/* A band is no taller than the step needs, and there are at most four in the bounded classes. Steps
 * of 3 rows are padded to 4, and go by that class. */
static bool sharing_suits(struct sharing s, const struct backend *be, const struct matrix *w,
                          int n_rows) {
    const struct cuda *c = (const struct cuda *)be;
    const int most = min_int(row_class_most(row_class(n_rows)), 256);
    if (most == 3 || s.band_rows > max_int(most, 16) || 4 * s.band_rows < most) return false;
    if (s.is_deep && !has_8_bits(w)) return false;
    const struct cut cut = cut_of(c, w, false);
    return !s.is_spread || (most <= 128 && cut.n_splits > 1 &&
                            can_spread(c, cut, s.band_rows, ceil_div(most, s.band_rows)));
}

/* clang-format off */
#define VARIANTS(X) \
    /* name               band  deep   spread */ \
    X(band16_walked,      16,   false, false) \
    X(band16_spread,      16,   false, true) \
    X(band16_deep_walked, 16,   true,  false) \
    X(band16_deep_spread, 16,   true,  true) \
    X(band32_walked,      32,   false, false) \
    X(band32_spread,      32,   false, true) \
    X(band64_walked,      64,   false, false) \
    X(band64_spread,      64,   false, true) \
    X(band128_walked,     128,  false, false)
/* clang-format on */

#define DEFINE_SUITS(name, ...)                                                                    \
    static bool name##_suits(const struct backend *be, const struct matrix *w, int n_rows) {       \
        return sharing_suits((struct sharing){__VA_ARGS__}, be, w, n_rows);                        \
    }
VARIANTS(DEFINE_SUITS)

#define AS_ROW(name, ...) {{#name, name##_suits}, {__VA_ARGS__}},
static const struct {
    struct variant variant;
    struct sharing sharing;
} variants[] = {VARIANTS(AS_ROW)};

static const struct variant *matmul_variant(const struct backend *be, int index) {
    (void)be;
    return (size_t)index < COUNT_OF(variants) ? &variants[index].variant : NULL;
}

/* ---- Launching ---- */

static void launch_bands(struct cuda *c, struct matmul_args a, const struct matrix *w,
                         struct sharing s, int n_bands) {
    const struct cut cut = cut_of(c, w, a.end == END_SWIGLU);
    describe_weights(&a, w);
    a.split_steps = cut.split_steps;
    a.step = c->step;
    a.partials = c->partials;
    a.arrivals = c->tile_arrivals;

    const bool is_spread = s.is_spread && can_spread(c, cut, s.band_rows, n_bands);
    const struct launch how = {{n_bands, cut.n_tiles, is_spread ? cut.n_splits : 1},
                               {MATMUL_THREADS(s.band_rows)},
                               .shared_bytes =
                                   s.is_deep ? DEEP_SHARED_BYTES : shared_bytes(&a, s.band_rows)};
    const int size = __builtin_ctz((unsigned)s.band_rows / 16);
    cuda_launch(c, s.is_deep ? KERNEL_matmul_deep : KERNEL_matmul_16 + size, how, &a);
}

static void launch(struct cuda *c, struct matmul_args a, const struct tensor *x,
                   const struct matrix *w, int n_rows) {
    /* The head's rows are padded to 16 or more, but are never more than the step's. */
    const int chosen = chosen_variant(&w->choices, min_int(n_rows, c->shape.n_rows));
    const struct sharing s = chosen < 0 ? own_rule(c, w, cut_of(c, w, a.end == END_SWIGLU), n_rows)
                                        : variants[chosen].sharing;
    a.x = halves_of(x);
    launch_bands(c, a, w, s, ceil_div(n_rows, s.band_rows));
}

void cuda_routed_matmul(struct cuda *c, struct matmul_args a, const struct matrix *w,
                        int band_rows) {
    launch_bands(c, a, w, (struct sharing){.band_rows = band_rows, .is_spread = true},
                 cuda_most_bands(&a.picks, c->shape.n_rows, band_rows));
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
    cuda_gate(c, (struct gate_args){.y = halves_of(y),
                                    .x = c->spare,
                                    .width = y->width,
                                    .rows_each = 1,
                                    .kind = GATE_SWIGLU,
                                    .scale = 1});
}

void cuda_logits(struct cuda *c, const struct tensor *x, const struct matrix *head,
                 int first_sample, int n_samples) {
    const struct matmul_args a = {
        .end = END_STORE, .y = c->logits, .first_sample = first_sample, .max_samples = n_samples};
    launch(c, a, x, head, n_samples);
}

void cuda_add_matmul_ops(struct backend_ops *ops) {
    ops->matmul_variant = matmul_variant;
    ops->matmul = matmul;
    ops->matmul_add = matmul_add;
    ops->swiglu = swiglu;
}
