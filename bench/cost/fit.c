/* The unknowns are the slopes of the curves' pieces. None is negative, so no curve falls. */
#include "bench/cost/fit.h"

#include "base/mem.h"
#include "bench/cost/least_squares.h"
#include "bench/samples.h"

#include <math.h>
#include <string.h>

#define OUTLYING 0.25 /* an error beyond this share pulls no harder: Huber's loss */

enum { N_PASSES = 8, LEAST_PER_PIECE = 4 };

/* Where a curve may bend: closely among the few rows that have kernels of their own. */
static const int bends[] = {2,  3,  4,  5,   8,   12,  16,  24,   32,
                            48, 64, 96, 128, 192, 256, 512, 1024, 4096};

/* These go through matmuls. The other terms are straight lines. */
static const bool can_bend[COST_N_TERMS] = {
    [COST_ROWS] = true, [COST_SAMPLES] = true, [COST_DRAFTING] = true, [COST_FOLLOWING] = true};

_Static_assert(COUNT_OF(bends) + 2 <= COST_MAX_POINTS, "a curve has room for every bend");
_Static_assert(4 * COST_MAX_POINTS + 4 <= LEAST_SQUARES_MAX, "and the equations for every piece");

struct fit {
    const struct cost_timing *timings;
    int n_timings, n_pieces;
    struct piece {
        enum cost_term term;
        double from, to;
    } pieces[LEAST_SQUARES_MAX];
    double slopes[LEAST_SQUARES_MAX];
    struct least_squares equations;
};

struct cost_timing cost_timing_of_step(const struct step_work *work, double ms) {
    return (struct cost_timing){ms, .amounts = {[COST_ROWS] = work->n_rows,
                                                [COST_SAMPLES] = work->n_samples,
                                                [COST_SEQS] = work->n_seqs,
                                                [COST_CONTEXT] = work->n_context,
                                                [COST_PAIRS] = work->n_pairs}};
}

/* ---- Pieces ---- */

static int count_within(const struct fit *f, enum cost_term term, double from, double to) {
    int n = 0;
    for (const struct cost_timing *t = f->timings; t < f->timings + f->n_timings; t++)
        n += t->amounts[term] > from && t->amounts[term] <= to;
    return n;
}

static double add_piece(struct fit *f, enum cost_term term, double from, double to) {
    if (to > from) f->pieces[f->n_pieces++] = (struct piece){term, from, to};
    return to;
}

/* The first piece, up to 1, is what any work at all costs. A bend needs timings before it, and well
 * beyond it. */
static void add_pieces(struct fit *f, enum cost_term term) {
    double most = 0, from = 0;
    for (int i = 0; i < f->n_timings; i++) most = fmax(most, f->timings[i].amounts[term]);
    if (can_bend[term]) from = add_piece(f, term, 0, fmin(most, 1));
    for (size_t i = 0; i < COUNT_OF(bends) && can_bend[term]; i++)
        if (count_within(f, term, from, bends[i]) >= LEAST_PER_PIECE &&
            count_within(f, term, 1.2 * bends[i], most) >= LEAST_PER_PIECE)
            from = add_piece(f, term, from, bends[i]);
    add_piece(f, term, from, most);
}

/* Fills in how much of each piece the timing covers, and returns its time at the present slopes. */
static double cover(double *row, const struct fit *f, const struct cost_timing *t) {
    double ms = 0;
    for (int i = 0; i < f->n_pieces; i++) {
        const struct piece *p = &f->pieces[i];
        row[i] = fmax(fmin(t->amounts[p->term], p->to) - p->from, 0);
        if (p->term == COST_DRAFTING) row[i] *= t->n_rounds;
        ms += row[i] * f->slopes[i];
    }
    return ms;
}

/* ---- Solving ---- */

/* Errors are shares of the prediction: as shares of the timing, they would favour quick ones. */
static double relative_error(double predicted_ms, double ms) {
    return fabs(ms - predicted_ms) / fmax(predicted_ms, 1e-3 * ms);
}

static void refine(struct fit *f, bool is_first) {
    memset(&f->equations, 0, sizeof f->equations);
    f->equations.n_columns = f->n_pieces;
    for (const struct cost_timing *t = f->timings; t < f->timings + f->n_timings; t++) {
        double row[LEAST_SQUARES_MAX];
        const double covered_ms = cover(row, f, t);
        const double predicted_ms = is_first ? t->ms : fmax(covered_ms, 1e-3 * t->ms);
        const double trust = OUTLYING / fmax(relative_error(predicted_ms, t->ms), OUTLYING);
        least_squares_add(&f->equations, row, t->ms, trust / predicted_ms);
    }
    least_squares_solve(f->slopes, &f->equations);
}

/* Few or noisy timings can leave the first points at 0, and a round that is free would read as no
 * drafter at all. They get their share of the first point that has a price. */
static void price_smallest_rounds(struct cost_curve *c) {
    for (int i = c->n_points - 2; i >= 0; i--) {
        struct cost_point *p = &c->points[i];
        if (p->ms == 0) p->ms = p[1].ms * p->amount / p[1].amount;
    }
}

/* Beyond its last point, a curve goes on as over its last three quarters: the last piece alone may
 * rest on few timings. */
static void take_curve(struct cost_curve *out, const struct fit *f, enum cost_term term) {
    struct cost_curve c = {0};
    struct cost_point last = {0};
    for (int i = 0; i < f->n_pieces; i++) {
        const struct piece *p = &f->pieces[i];
        if (p->term != term) continue;
        last = (struct cost_point){p->to, last.ms + f->slopes[i] * (p->to - p->from)};
        if (can_bend[term]) c.points[c.n_points++] = last;
    }
    if (last.amount == 0) return;
    if (term == COST_DRAFTING) price_smallest_rounds(&c);
    const double from = c.n_points > 1 ? fmax(last.amount / 4, 1) : 0;
    c.slope_ms = fmax(last.ms - cost_curve_ms(&c, from), 0) / (last.amount - from);
    *out = c;
}

static bool measure_error(struct cost_error *out, const struct fit *f, struct pawl_error *err) {
    struct samples errors = {0};
    double row[LEAST_SQUARES_MAX];
    for (const struct cost_timing *t = f->timings; t < f->timings + f->n_timings; t++)
        samples_add(&errors, relative_error(cover(row, f, t), t->ms));
    const struct percentiles p = samples_percentiles(&errors);
    *out = (struct cost_error){f->n_timings, p.p50, p.p90};
    const bool ok = !errors.failed || error_no_memory(err);
    samples_free(&errors);
    return ok;
}

bool cost_fit(struct cost_curve curves[COST_N_TERMS], struct cost_error *error,
              const struct cost_timing *timings, int n_timings, struct pawl_error *err) {
    struct fit *f = mem_zalloc(sizeof *f, err);
    if (!f) return false;
    f->timings = timings;
    f->n_timings = n_timings;
    for (enum cost_term term = 0; term < COST_N_TERMS; term++) add_pieces(f, term);
    for (int pass = 0; pass < N_PASSES; pass++) refine(f, pass == 0);
    for (enum cost_term term = 0; term < COST_N_TERMS; term++) take_curve(&curves[term], f, term);
    const bool ok = measure_error(error, f, err);
    mem_free(f);
    return ok;
}
