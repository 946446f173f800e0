#include "loader/quantize.h"

#include "base/half.h"
#include "base/util.h"

#include <math.h>

enum { GROUP = LAYOUT_BLOCK, N_GROUPS = LAYOUT_NEST / GROUP, TOP_INT4 = 15, F16_NAN = 0x7e00 };

/* The largest weight whose scale and offset are sure to fit an F16. */
static const float MAX_WEIGHT = F16_MAX * 4;

/* NaN if any is. As integers, magnitudes keep their order and NaNs come last. */
static inline float largest_magnitude(const float *x, int n) {
    int largest = 0;
    for (int i = 0; i < n; i++) largest = max_int(largest, (int)(float_bits(x[i]) & INT32_MAX));
    return float_from_bits((uint32_t)largest);
}

/* The smallest F16 of which `largest` is at most 127 times. */
static inline uint16_t unit_for_int8(float largest) {
    const float exact = largest / INT8_MAX;
    const uint16_t nearest = f16_from_float(exact);
    return (uint16_t)(nearest + (float_from_f16(nearest) < exact));
}

/* `condition ? a : b` with no branch. */
static inline float choose(bool condition, float a, float b) {
    const uint32_t mask = -(uint32_t)condition;
    return float_from_bits((float_bits(a) & mask) | (float_bits(b) & ~mask));
}

/* Steps too small to invert count as no step at all. */
static inline float inverse(float step) {
    const bool usable = step > 1e-30f;
    return choose(usable, 1 / choose(usable, step, 1), 0);
}

void quantize_int8(const struct weight_row *out, const float *x, int n_cols) {
    uint8_t *restrict q = out->values;
    for (int g = 0; g < n_cols / GROUP; g++, x += GROUP, q += GROUP) {
        const float largest = largest_magnitude(x, GROUP);
        if (!(largest <= MAX_WEIGHT)) {
            out->scale[g] = F16_NAN;
            memset(q, 0, GROUP);
            continue;
        }
        out->scale[g] = unit_for_int8(largest);
        const float per_step = inverse(float_from_f16(out->scale[g]));
        for (int i = 0; i < GROUP; i++) q[i] = (uint8_t)(int)(x[i] * per_step + 128.5f);
    }
}

/* ---- Four bits ----
 *
 * The groups of a nest are worked on side by side, one to a vector lane. Each group's sums keep
 * their order, so the result does not depend on how the compiler vectorises. */

struct nest {
    float x[GROUP][N_GROUPS]; /* less the group's mean, which keeps the sums well conditioned */
    float mean[N_GROUPS], low[N_GROUPS], high[N_GROUPS];
};

/* For each group, the 16 levels scale * q + offset. */
struct grid {
    float scale[N_GROUPS], offset[N_GROUPS];
    float gain[N_GROUPS]; /* by how much its squared error is below that of the mean alone */
};

static void load_nest(struct nest *restrict n, const float *restrict x) {
    for (int i = 0; i < GROUP; i++)
        for (int g = 0; g < N_GROUPS; g++) n->x[i][g] = x[g * GROUP + i];
    for (int g = 0; g < N_GROUPS; g++) {
        float sum = 0, low = INFINITY, high = -INFINITY;
        for (int i = 0; i < GROUP; i++) {
            sum += n->x[i][g];
            low = n->x[i][g] < low ? n->x[i][g] : low;
            high = n->x[i][g] > high ? n->x[i][g] : high;
        }
        n->mean[g] = sum / GROUP;
        n->low[g] = low - n->mean[g];
        n->high[g] = high - n->mean[g];
    }
    for (int i = 0; i < GROUP; i++)
        for (int g = 0; g < N_GROUPS; g++) n->x[i][g] -= n->mean[g];
}

/* The q of the level nearest to x, as a float. It clamps x rather than q, since GCC turns a clamp
 * to constants into branches, which it then cannot vectorise. */
static inline float nearest_level(float x, float scale, float offset, float per_step) {
    const float whole = 0x1.8p23f; /* floats of this size have no fraction */
    const float height = (x > offset ? x : offset) - offset, top = TOP_INT4 * scale;
    return (height < top ? height : top) * per_step + whole - whole;
}

/* Rounds the weights to `trial`, fits a new grid to those q by least squares, and keeps it for the
 * groups where it beats `best`. */
static void improve(struct grid *restrict best, const struct grid trial,
                    const struct nest *restrict n) {
    struct grid fit;
    for (int g = 0; g < N_GROUPS; g++) {
        const float per_step = inverse(trial.scale[g]);
        float sum_q = 0, sum_qq = 0, sum_qx = 0;
        for (int i = 0; i < GROUP; i++) {
            const float q = nearest_level(n->x[i][g], trial.scale[g], trial.offset[g], per_step);
            sum_q += q;
            sum_qq += q * q;
            sum_qx += q * n->x[i][g];
        }
        fit.scale[g] = sum_qx * inverse(sum_qq - sum_q * sum_q / GROUP);
        fit.offset[g] = -fit.scale[g] * sum_q / GROUP;
        fit.gain[g] = fit.scale[g] * sum_qx;
    }
    for (int g = 0; g < N_GROUPS; g++) {
        const bool better = fit.gain[g] > best->gain[g];
        best->scale[g] = choose(better, fit.scale[g], best->scale[g]);
        best->offset[g] = choose(better, fit.offset[g], best->offset[g]);
        best->gain[g] = choose(better, fit.gain[g], best->gain[g]);
    }
}

/* The error has many local minima, so the search starts from several grids. Each puts the group's
 * lowest weight this many steps below the bottom level, and its highest so many above the top. */
static const struct {
    float below, above;
} starts[] = {{0, 0}, {0.4f, -0.2f}, {-0.2f, 0.4f}, {0.4f, 0.4f}, {-0.3f, -0.3f}};

static struct grid search(const struct nest *n) {
    struct grid best = {0}, trial = {0};
    for (size_t s = 0; s < COUNT_OF(starts); s++) {
        const float n_steps = TOP_INT4 + starts[s].below + starts[s].above;
        for (int g = 0; g < N_GROUPS; g++) {
            trial.scale[g] = (n->high[g] - n->low[g]) / n_steps;
            trial.offset[g] = n->low[g] + starts[s].below * trial.scale[g];
        }
        improve(&best, trial, n);
    }
    improve(&best, best, n);
    return best;
}

/* Rounds each of a nest's values to a factor times the F16 that is returned. */
static uint16_t factorise(int8_t factor[N_GROUPS], float values[N_GROUPS]) {
    const uint16_t unit = unit_for_int8(largest_magnitude(values, N_GROUPS));
    const float step = float_from_f16(unit), per_step = inverse(step);
    for (int g = 0; g < N_GROUPS; g++) {
        factor[g] = (int8_t)lrintf(values[g] * per_step);
        values[g] = step * (float)factor[g];
    }
    return unit;
}

static void quantize_nest(const struct weight_row *out, const float *x, size_t at) {
    uint8_t *restrict q = (uint8_t *)out->values + at * LAYOUT_NEST;
    struct nest n;
    load_nest(&n, x);
    struct grid grid = search(&n);

    /* When the scale is rounded, the grid's middle stays where the search put it. */
    for (int g = 0; g < N_GROUPS; g++) grid.offset[g] += n.mean[g] + grid.scale[g] * TOP_INT4 / 2;
    out->scale[at] = factorise(out->scale_factor + at * N_GROUPS, grid.scale);
    for (int g = 0; g < N_GROUPS; g++) grid.offset[g] -= grid.scale[g] * TOP_INT4 / 2;
    out->offset[at] = factorise(out->offset_factor + at * N_GROUPS, grid.offset);

    for (int g = 0; g < N_GROUPS; g++, x += GROUP, q += GROUP) {
        const float per_step = inverse(grid.scale[g]);
        for (int i = 0; i < GROUP; i++)
            q[i] = (uint8_t)(int)nearest_level(x[i], grid.scale[g], grid.offset[g], per_step);
    }
}

void quantize_int4(const struct weight_row *out, const float *x, int n_cols) {
    static const float zeros[LAYOUT_NEST];
    for (size_t at = 0; at < (size_t)n_cols / LAYOUT_NEST; at++, x += LAYOUT_NEST) {
        const bool sound = largest_magnitude(x, LAYOUT_NEST) <= MAX_WEIGHT;
        quantize_nest(out, sound ? x : zeros, at);
        if (!sound) out->scale[at] = F16_NAN;
    }
}
