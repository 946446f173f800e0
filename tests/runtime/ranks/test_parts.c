#include "runtime/ranks/parts.h"

#include <criterion/criterion.h>

enum { CPU_READING = 12, GPU_READING = 128, MOST = 4 };

Test(parts, a_short_step_stays_whole_and_a_longer_one_is_halved) {
    cr_expect_eq(parts_choose_rows(26, 2, CPU_READING), 26);
    cr_expect_eq(parts_choose_rows(28, 2, CPU_READING), 14);
    cr_expect_eq(parts_choose_rows(287, 2, GPU_READING), 287);
    cr_expect_eq(parts_choose_rows(300, 2, GPU_READING), 128, "to whole bands of a matmul");
}

Test(parts, parts_grow_only_until_they_hide_the_reading) {
    cr_expect_eq(parts_choose_rows(4096, 2, CPU_READING), 64);
    cr_expect_eq(parts_choose_rows(16384, 2, GPU_READING), 768);
}

/* A reply with 3 drafts, and then 10 tokens of a prompt, with snapshots after 0, 2 and 10. */
static const int32_t tokens[14], positions[14];
static const struct batch_seq seqs[] = {
    {.n_rows = 4, .position = 50, .n_fold = 1, .n_logged = 3},
    {.first_row = 4, .n_rows = 10, .position = 100, .n_fold = 2, .n_stores = 3}};
static const struct batch_store stores[] = {{0, 70}, {2, 80}, {10, 90}};
static const struct batch_sample samples[] = {{.row = 0}, {.row = 3}, {.row = 13}};
static struct batch_result results[3];

static struct batch cut(int first_row, int n_rows) {
    static struct batch_seq own_seqs[MOST];
    static struct batch_store own_stores[MOST];
    static struct batch_sample own_samples[MOST];
    const struct batch whole = {.n_rows = 14,
                                .n_seqs = 2,
                                .n_samples = 3,
                                .tokens = tokens,
                                .positions = positions,
                                .seqs = seqs,
                                .stores = stores,
                                .samples = samples,
                                .results = results};
    return parts_cut(&whole, first_row, n_rows,
                     (struct part_room){own_seqs, own_stores, own_samples});
}

Test(parts, a_reply_s_drafts_stay_together) {
    const struct batch part = cut(0, 2);

    cr_expect_eq(part.n_rows, 4);
    cr_assert_eq(part.n_seqs, 1);
    cr_expect_eq(part.seqs->n_logged, 3);
    cr_expect_eq(part.n_samples, 2);
}

Test(parts, the_start_of_a_prompt_has_its_fold_and_the_snapshots_up_to_the_cut) {
    const struct batch part = cut(0, 6);

    cr_assert_eq(part.n_seqs, 2);
    cr_expect_eq(part.seqs[1].n_rows, 2);
    cr_expect_eq(part.seqs[1].n_fold, 2);
    cr_assert_eq(part.seqs[1].n_stores, 2);
    cr_expect_eq(part.stores[part.seqs[1].first_store + 1].state_at, 80);
}

Test(parts, the_rest_of_a_prompt_goes_on_from_the_cut) {
    const struct batch part = cut(6, 100);

    cr_assert(part.n_rows == 8 && part.n_seqs == 1 && part.n_samples == 1);
    cr_expect(part.tokens == tokens + 6 && part.positions == positions + 6);
    cr_expect(part.seqs->first_row == 0 && part.seqs->position == 102 && part.seqs->n_fold == 0);
    cr_assert_eq(part.seqs->n_stores, 1);
    cr_expect(part.stores->n_rows == 8 && part.stores->state_at == 90);
    cr_expect_eq(part.samples->row, 7);
    cr_expect_eq(part.results, results + 2);
}
