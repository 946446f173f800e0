#include "runtime/draft/cost.h"

#include <math.h>
#include <stdbool.h>

/* Until steps say otherwise, reading the weights takes as long as computing this many rows. */
#define WEIGHT_ROWS 10.0

#define ROW_MEMORY 0.995 /* the share of its weight that a measurement keeps at each step */
#define RATE_MEMORY 0.9

/* 1; 2; 3 and 4; 5 to 8; ... */
static int bucket_of(int n) {
    int bucket = 0;
    while (bucket < COST_BUCKETS - 1 && n > 1 << bucket) bucket++;
    return bucket;
}

static double base_of(const struct cost *c, int n_seqs) {
    return c->base_ms * (n_seqs + WEIGHT_ROWS) / (c->last.n_seqs + WEIGHT_ROWS);
}

double cost_of_row(const struct cost *c, int n_seqs, int n) {
    /* A difference of d rows has weight d^2. Steps vary by some 5%, and the guess may be off by
     * half, which makes it worth this much. */
    const double n_shares = n_seqs + WEIGHT_ROWS, weight = n_shares * n_shares / 50;
    const double guess_ms = base_of(c, n_seqs) / n_shares;
    const int b = bucket_of(n_seqs + n);
    const double ms = (c->rows[b].sum_ms + weight * guess_ms) / (c->rows[b].weight + weight);
    return fmax(ms, guess_ms / 20);
}

double cost_of_token(const struct cost *c, int n_seqs) {
    const double speed_up = c->spent_ms > 0 ? fmax(1, c->saved_ms / c->spent_ms) : 1;
    return base_of(c, n_seqs) / n_seqs / speed_up;
}

static double cost_of_rows(const struct cost *c, int n_seqs, int n_before, int n_after) {
    double ms = 0;
    for (int n = n_before + 1; n <= n_after; n++) ms += cost_of_row(c, n_seqs, n);
    return ms;
}

/* The rows that only one of the two steps had share what the estimate was off by. */
static void learn_rows(struct cost *c, struct step_time fewer, struct step_time more) {
    const int n_seqs = more.n_seqs, n_rows = more.n_drafts - fewer.n_drafts;
    const double expected_ms = cost_of_rows(c, n_seqs, fewer.n_drafts, more.n_drafts);
    const double limit_ms = 0.2 * c->base_ms + expected_ms; /* beyond it, something else happened */
    const double error_ms = fmax(-limit_ms, fmin(limit_ms, more.ms - fewer.ms - expected_ms));

    const struct cost before = *c;
    for (int n = fewer.n_drafts + 1; n <= more.n_drafts; n++) {
        const int b = bucket_of(n_seqs + n);
        c->rows[b].sum_ms += n_rows * (cost_of_row(&before, n_seqs, n) + error_ms / n_rows);
        c->rows[b].weight += n_rows;
    }
}

void cost_note_step(struct cost *c, struct step_time step) {
    for (int b = 0; b < COST_BUCKETS; b++) {
        c->rows[b].sum_ms *= ROW_MEMORY;
        c->rows[b].weight *= ROW_MEMORY;
    }
    const bool is_alike = c->base_ms > 0 && step.n_seqs == c->last.n_seqs;
    if (is_alike && step.n_drafts > c->last.n_drafts) learn_rows(c, c->last, step);
    if (is_alike && step.n_drafts < c->last.n_drafts) learn_rows(c, step, c->last);

    const double rows_ms = cost_of_rows(c, step.n_seqs, 0, step.n_drafts);
    const double base_ms = fmax(step.ms - rows_ms, step.ms / (1 + step.n_drafts));
    c->base_ms = is_alike ? (3 * fmin(c->base_ms, 2 * base_ms) + fmin(base_ms, 2 * c->base_ms)) / 4
                          : base_ms;
    c->last = step;

    const double saved_ms = base_ms * (step.n_seqs + step.n_accepted) / step.n_seqs;
    c->saved_ms = RATE_MEMORY * c->saved_ms + saved_ms;
    c->spent_ms = RATE_MEMORY * c->spent_ms + step.ms + step.drafting_ms;
}

/* Quick to fall and slow to rise: a first round may record a graph, or fault its weights in. */
void cost_note_round(struct round_cost *r, const struct cost *c, int n_seqs, double ms) {
    double *known = &r->ms_per_seq[bucket_of(n_seqs)];
    const double seen = fmin(ms, 2 * *known * n_seqs + c->base_ms / 4) / n_seqs;
    *known += (seen - *known) / (seen < *known ? 2 : 4);
}

double cost_of_round(const struct round_cost *r, int n_seqs) {
    return r->ms_per_seq[bucket_of(n_seqs)] * n_seqs;
}
