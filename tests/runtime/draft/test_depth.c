/* The choice of depth, on imaginary machines with a virtual clock. It is compared with plain
 * decoding and with the best fixed depth, neither of which it is told about. */
#include "base/util.h"
#include "runtime/draft/depth.h"

#include <criterion/criterion.h>
#include <math.h>

enum { MOST_SEQS = 32, N_STEPS = 600 };

/* A pass takes as long as reading its weights or as computing its rows, and a bit of the other. */
struct machine {
    double read_ms, row_ms;
    double drafter_share; /* of the model's size */
};

static const struct machine cpu = {25, 1.7, 0.07}, gpu = {5, 0.02, 0.07};

struct world {
    struct machine machine;
    int n_seqs;
    double hit_rates[MOST_SEQS];
    bool is_blank; /* the drafter has nothing to say */
    uint64_t n_drawn;
    struct depth depth;
    struct draft_sequence seqs[MOST_SEQS];
    bool hits[MOST_SEQS][PAWL_MAX_DRAFTS];
    int n_verified[MOST_SEQS], n_rounds;
};

static double uniform(struct world *w) {
    return (double)(random_at(7, w->n_drawn++) >> 11) * 0x1p-53;
}

static double mean_ms(struct machine m, int n_rows) {
    return fmax(m.read_ms, m.row_ms * n_rows) + 0.3 * fmin(m.read_ms, m.row_ms * n_rows);
}

/* With noise of 5%, and a stall in every fiftieth. */
static double pass_ms(struct world *w, int n_rows) {
    const double noise = (0.92 + 0.16 * uniform(w)) * (uniform(w) < 0.02 ? 2 : 1) / 1.02;
    return mean_ms(w->machine, n_rows) * noise;
}

/* The drafter is as sure of itself when it is wrong. */
static double draft(struct world *w) {
    struct draft_sequence *open[MOST_SEQS];
    for (int i = 0; i < w->n_seqs; i++) {
        open[i] = &w->seqs[i];
        open[i]->n_drafts = open[i]->n_first = open[i]->n_verified = 0;
        depth_weigh(&w->depth, open[i], 0);
    }
    double total_ms = 0;
    bool is_trial;
    for (int n = w->n_seqs, round = 0;
         round < PAWL_MAX_DRAFTS && (n = depth_choose_round(&w->depth, open, n, &is_trial));
         round++) {
        for (int i = 0; i < n; i++) {
            const long seq = open[i] - w->seqs;
            w->hits[seq][round] = uniform(w) < w->hit_rates[seq];
            if (w->is_blank) {
                depth_note_blank(&w->depth, open[i]);
                continue;
            }
            open[i]->confidence[round] = 0.9f;
            open[i]->n_first = ++open[i]->n_drafts;
            depth_weigh(&w->depth, open[i], round);
        }
        const double ms = w->machine.drafter_share * pass_ms(w, n);
        depth_note_round(&w->depth, n, ms, is_trial);
        total_ms += ms;
        w->n_rounds++;
        if (w->is_blank) break;
    }
    return total_ms;
}

/* Returns tokens a millisecond. */
static double run(struct world *w) {
    double total_ms = 0, n_tokens = 0;
    w->depth.n_seqs = w->n_seqs;
    for (int step = 0; step < N_STEPS; step++) {
        struct step_time time = {.n_seqs = w->n_seqs, .drafting_ms = draft(w)};
        struct draft_sequence *all[MOST_SEQS];
        for (int i = 0; i < w->n_seqs; i++) all[i] = &w->seqs[i];
        depth_choose_rows(&w->depth, all, w->n_seqs, 512);
        for (int i = 0; i < w->n_seqs; i++) {
            for (int j = 0; j < min_int(all[i]->n_drafts, all[i]->n_verified + 1); j++) {
                depth_note_draft(&w->depth, all[i], j, w->hits[i][j]);
                if (!w->hits[i][j]) break;
                time.n_accepted += j < all[i]->n_verified;
            }
            time.n_drafts += all[i]->n_verified;
            w->n_verified[i] += all[i]->n_verified;
        }
        time.ms = pass_ms(w, w->n_seqs + time.n_drafts);
        depth_note_step(&w->depth, time);
        total_ms += time.ms + time.drafting_ms;
        n_tokens += w->n_seqs + time.n_accepted;
    }
    return n_tokens / total_ms;
}

static struct world *world_of(struct machine machine, int n_seqs, double hit_rate) {
    static struct world w;
    w = (struct world){.machine = machine, .n_seqs = n_seqs};
    for (int i = 0; i < n_seqs; i++) w.hit_rates[i] = hit_rate;
    return &w;
}

static double at_fixed_depth(struct machine m, int n_seqs, double hit_rate, int depth) {
    const double n_tokens = n_seqs * (1 - pow(hit_rate, depth + 1)) / (1 - hit_rate);
    return n_tokens /
           (mean_ms(m, n_seqs * (1 + depth)) + depth * m.drafter_share * mean_ms(m, n_seqs));
}

Test(depth, it_comes_near_the_best_fixed_depth_and_never_far_below_none) {
    static const double hit_rates[] = {0, 0.3, 0.6, 0.8, 0.95};
    static const int batches[] = {1, 2, 8, 32};
    for (int m = 0; m < 2; m++)
        for (const int *n = batches; n < batches + COUNT_OF(batches); n++)
            for (const double *p = hit_rates; p < hit_rates + COUNT_OF(hit_rates); p++) {
                const struct machine machine = m ? gpu : cpu;
                const double plain = at_fixed_depth(machine, *n, *p, 0);
                double best = plain;
                for (int depth = 1; depth <= PAWL_MAX_DRAFTS; depth++)
                    best = fmax(best, at_fixed_depth(machine, *n, *p, depth));

                const double chosen = run(world_of(machine, *n, *p));

                cr_expect(chosen > 0.95 * plain && chosen > 0.9 * best,
                          "machine %d, %d sequences, %g: %.2fx, where the best is %.2fx", m, *n, *p,
                          chosen / plain, best / plain);
            }
}

Test(depth, each_sequence_gets_its_own) {
    struct world *w = world_of(cpu, 4, 0.05);
    w->hit_rates[2] = 0.95;

    run(w);

    cr_expect_gt(w->n_verified[2], 3 * N_STEPS);
    cr_expect_lt(w->n_verified[0], N_STEPS / 4);
}

Test(depth, a_drafter_that_was_given_up_on_is_taken_up_again) {
    const double plain = at_fixed_depth(cpu, 1, 0, 0);
    struct world *w = world_of(cpu, 1, 0);
    run(w);
    cr_expect_lt(w->n_rounds, N_STEPS / 4);

    w->hit_rates[0] = 0.9;

    cr_expect_gt(run(w), 2 * plain);
}

Test(depth, a_slow_drafter_that_finds_nothing_is_seldom_asked) {
    struct world *w = world_of((struct machine){25, 1.7, .drafter_share = 0.5}, 1, 0);
    w->is_blank = true;

    cr_expect_gt(run(w), 0.97 * at_fixed_depth(cpu, 1, 0, 0));
}

Test(depth, slow_prompts_warn_that_rows_are_dear_before_any_has_been_tried) {
    struct cost cost = {0};
    cost_note_step(&cost, (struct step_time){.n_seqs = 1, .ms = 50});
    cr_expect_lt(cost_of_row(&cost, 32, 1), 0.8 * cost_of_token(&cost, 32));

    cost.prompt_row_ms = 20;

    cr_expect_gt(cost_of_row(&cost, 32, 1), 0.95 * cost_of_token(&cost, 32));
}
