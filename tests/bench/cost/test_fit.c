/* Fitting, on made-up steps whose true times are known. */
#include "base/mem.h"
#include "bench/cost/least_squares.h"
#include "bench/cost/step_log.h"
#include "bench/samples.h"

#include <criterion/criterion.h>
#include <math.h>

enum { N_TIMINGS = 1500 };

static uint64_t n_drawn;
static struct pawl_error err;

static double uniform(void) { return (double)(random_at(7, n_drawn++) >> 11) * 0x1p-53; }
static int up_to(int n) { return (int)(uniform() * (n + 1)); }

/* Like a processor: one row waits for memory, and long steps share the unpacking of weights. */
static const struct cost_model truth = {
    .curves = {[COST_ROWS] = {4, {{1, 16}, {2, 21}, {4, 38}, {64, 520}}, 7},
               [COST_SAMPLES] = {2, {{1, 3}, {4, 6}}, 1.2},
               [COST_SEQS] = {.slope_ms = 1.5},
               [COST_CONTEXT] = {.slope_ms = 0.004},
               [COST_PAIRS] = {.slope_ms = 0.002}}};

static struct step_work random_work(void) {
    const int n_rows = (int)pow(512, uniform()), n_replies = up_to(min_int(n_rows, 31));
    struct step_work work = {.n_samples = n_replies};
    for (int i = 0; i < n_replies; i++) step_work_add(&work, up_to(200), 1);
    for (int n_left = n_rows - n_replies, n; n_left; n_left -= n) {
        n = up_to(1) ? n_left : 1 + up_to(n_left - 1);
        step_work_add(&work, up_to(1) * up_to(3000), n);
    }
    return work;
}

static struct cost_model fit_truth(double noise, double stall_chance) {
    static struct cost_timing timings[N_TIMINGS];
    for (int i = 0; i < N_TIMINGS; i++) {
        const struct step_work work = random_work();
        const double factor =
            (1 + noise * (2 * uniform() - 1)) * (uniform() < stall_chance ? 8 : 1);
        timings[i] = cost_timing_of_step(&work, factor * cost_model_step_ms(&truth, &work));
    }
    struct cost_model m = {0};
    cr_assert(cost_fit(m.curves, &m.error, timings, N_TIMINGS, &err));
    return m;
}

/* On steps that the fit has not seen. */
static struct percentiles errors_of(const struct cost_model *m) {
    struct samples errors = {0};
    for (int i = 0; i < 500; i++) {
        const struct step_work work = random_work();
        samples_add(&errors,
                    fabs(cost_model_step_ms(m, &work) / cost_model_step_ms(&truth, &work) - 1));
    }
    const struct percentiles p = samples_percentiles(&errors);
    samples_free(&errors);
    return p;
}

static double slope_error(const struct cost_model *m, enum cost_term term) {
    return fabs(m->curves[term].slope_ms / truth.curves[term].slope_ms - 1);
}

Test(fit, exact_times_give_the_curves_back) {
    const struct cost_model m = fit_truth(0, 0);

    cr_expect_lt(errors_of(&m).max, 1e-5);
    for (enum cost_term term = COST_ROWS; term <= COST_PAIRS; term++)
        cr_expect_lt(slope_error(&m, term), 1e-4, "term %d", term);
    cr_expect(m.error.n_steps == N_TIMINGS && m.error.p90 < 1e-5);
    cr_expect(!cost_model_has_drafter(&m));
}

/* A stall pulls as an error of a quarter does, so these add about 1%. A plain mean would add 28%.
 */
Test(fit, noise_of_a_tenth_and_stalls_of_eight_times_move_it_little) {
    const struct cost_model m = fit_truth(0.1, 0.04);
    struct step_work beyond = {.n_samples = 1};
    step_work_add(&beyond, 30000, 2048);

    const struct percentiles errors = errors_of(&m);
    cr_expect_lt(errors.mean, 0.025, "%g is not half of one timing's noise", errors.mean);
    cr_expect_lt(errors.max, 0.1, "%g is beyond the noise", errors.max);
    cr_expect_lt(slope_error(&m, COST_PAIRS), 0.1, "%g", slope_error(&m, COST_PAIRS));
    cr_expect_lt(slope_error(&m, COST_CONTEXT), 0.15, "%g", slope_error(&m, COST_CONTEXT));
    cr_expect_float_eq(cost_model_step_ms(&m, &beyond) / cost_model_step_ms(&truth, &beyond), 1,
                       0.1);
    cr_expect_float_eq(m.error.median, 0.05, 0.01, "half of the noise is within half of its range");
}

Test(fit, no_curve_falls_though_the_times_do) {
    struct cost_timing timings[64];
    for (int i = 0; i < 64; i++)
        timings[i] =
            (struct cost_timing){100 - i, .amounts = {[COST_ROWS] = 1 + i, [COST_PAIRS] = i * i}};
    struct cost_model m = {0};

    cr_assert(cost_fit(m.curves, &m.error, timings, 64, &err));

    const double one_ms = cost_model_step_ms(&m, &(struct step_work){.n_rows = 1});
    cr_expect(one_ms > 60 && one_ms < 77, "%g", one_ms);
    cr_expect_eq(cost_model_step_ms(&m, &(struct step_work){.n_rows = 900, .n_pairs = 1e6}),
                 one_ms);
}

Test(fit, a_round_for_one_request_has_a_price_though_the_times_point_to_none) {
    const struct cost_timing timings[] = {{1, .n_rounds = 1, .amounts = {[COST_DRAFTING] = 2}},
                                          {3, .n_rounds = 1, .amounts = {[COST_DRAFTING] = 3}}};
    struct cost_model m = {0};

    cr_assert(cost_fit(m.curves, &m.error, timings, 2, &err));

    cr_expect(cost_model_has_drafter(&m));
    cr_expect_float_eq(cost_model_draft_ms(&m, 1), cost_model_draft_ms(&m, 3) / 3, 1e-9);
}

Test(fit, a_coefficient_that_was_freed_is_held_at_0_again_if_it_would_be_negative) {
    static struct least_squares s = {.n_columns = 4};
    const double rows[][4] = {{1, 1, 0, 0}, {1, 0, 1, 0}, {0.5, 0, 0, 0}}, ys[] = {1, 1, -0.1};
    for (int i = 0; i < 3; i++) least_squares_add(&s, rows[i], ys[i], 1);
    double x[4];

    least_squares_solve(x, &s);

    cr_expect(x[0] == 0 && x[3] == 0);
    cr_expect(fabs(x[1] - 1) < 1e-9 && fabs(x[2] - 1) < 1e-9);
}

/* ---- From an observer's steps ---- */

#define ROUND_MS(n_seqs) (2 + 0.5 * (n_seqs))
#define FOLLOW_MS(n_rows) ((n_rows) ? 1 + 0.1 * (n_rows) : 0)

/* Replies with 0 to 3 drafts, of which none is accepted, beside a chunk of a prompt. */
static struct cost_model fit_steps(enum step_log_drafter drafter) {
    struct step_log *log = mem_zalloc(sizeof *log, &err);
    struct pawl_share shares[9];
    double now_ms = 1;
    for (int i = 0, n_last_replies = 0, n_last_chunk = 0; i < 400; i++) {
        const int n_replies = 1 + up_to(7), n_drafts = up_to(3), n_chunk = up_to(1) * up_to(60);
        for (int j = 0; j < n_replies; j++)
            shares[j] = (struct pawl_share){1 + j, up_to(900), 1, n_drafts, 1, true};
        shares[n_replies] = (struct pawl_share){99, up_to(900), .n_tokens = n_chunk};
        struct step_work work = {.n_samples = n_replies * (1 + n_drafts)};
        for (int j = 0; j < n_replies; j++) step_work_add(&work, shares[j].position, 1 + n_drafts);
        if (n_chunk) step_work_add(&work, shares[n_replies].position, n_chunk);

        const int n_followed =
            n_last_chunk + max_int(n_last_replies - (n_drafts ? n_replies : 0), 0);
        const double drafting_ms =
            n_drafts * ROUND_MS(n_replies) + (drafter == STEP_LOG_MTP ? FOLLOW_MS(n_followed) : 0);
        const double ms = drafting_ms + cost_model_step_ms(&truth, &work);
        step_log_add(log, &(struct pawl_step){now_ms, ms, drafting_ms, shares,
                                              .n_shares = n_replies + (n_chunk > 0)});
        now_ms += ms + (i % 100 ? 0.25 : 5000);
        n_last_replies = n_replies;
        n_last_chunk = n_chunk;
    }
    struct cost_model m = {0};
    cr_assert(step_log_fit(&m, log, drafter, &err));
    mem_free(log);
    return m;
}

Test(fit, a_steps_time_is_divided_among_the_model_the_drafter_and_the_host) {
    const struct cost_model m = fit_steps(STEP_LOG_MTP);
    struct step_work work = {.n_samples = 12};
    for (int i = 0; i < 4; i++) step_work_add(&work, 500, 3);

    cr_expect_float_eq(cost_model_step_ms(&m, &work), cost_model_step_ms(&truth, &work) + 0.25,
                       0.01);
    cr_expect_float_eq(cost_model_draft_ms(&m, 1), ROUND_MS(1), 1e-3);
    cr_expect_float_eq(cost_model_draft_ms(&m, 32), ROUND_MS(32), 1e-3);
    cr_expect_float_eq(cost_model_follow_ms(&m, 512), FOLLOW_MS(512), 1e-2);
}

Test(fit, a_draft_model_follows_at_the_price_of_a_round_and_suffixes_are_no_drafter) {
    const struct cost_model with_model = fit_steps(STEP_LOG_DRAFT_MODEL);
    const struct cost_model without = fit_steps(STEP_LOG_NO_DRAFTER);

    cr_expect_float_eq(cost_model_follow_ms(&with_model, 100), ROUND_MS(100), 1e-2);
    cr_expect(!cost_model_has_drafter(&without) && cost_model_follow_ms(&without, 100) == 0);
}
