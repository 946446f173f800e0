#include "kernels/cuda/plan.h"

#include <criterion/criterion.h>

enum { GROUP = 3, MAX_ROWS = 256, MAX_ITEMS = 8192 };

static struct attention_item spread[MAX_ITEMS], wide[MAX_ITEMS], walked[MAX_ITEMS];

static struct plan plan_for(const struct batch_seq seqs[], int n_seqs) {
    const struct plan_limits limits = plan_limits(GROUP, MAX_ROWS);
    struct plan plan = {.spread = spread, .wide = wide, .walked = walked};
    plan_attention(&plan, &(struct batch){.seqs = seqs, .n_seqs = n_seqs}, &limits);
    return plan;
}

Test(cuda_plan, spans_grow_without_gaps_and_stay_few) {
    for (int span = 1; span < 128; span++) {
        const int n_before = span_first_tile(span) - span_first_tile(span - 1);
        const int n = span_first_tile(span + 1) - span_first_tile(span);
        cr_assert(n == n_before || n == 2 * n_before, "span %d", span);
    }
    cr_expect_eq(span_first_tile(128) * KV_TILE, 262144);
}

Test(cuda_plan, a_decoded_row_is_spread_over_its_spans_and_a_prompt_is_walked) {
    const struct batch_seq seqs[] = {{.n_rows = 1, .position = 127},
                                     {.first_row = 1, .n_rows = 1, .position = 128},
                                     {.first_row = 2, .n_rows = 0, .position = 9},
                                     {.first_row = 2, .n_rows = 100}};

    const struct plan plan = plan_for(seqs, 4);

    cr_assert_eq(plan.n_spread, 1 + 2);
    cr_expect(spread[2].first_row == 1 && spread[2].span == 1 && spread[2].first_slot == GROUP);
    cr_assert_eq(plan.n_walked, 5);
    cr_expect(walked[0].first_query == 256 && walked[0].n_queries == 44, "the longest is first");
}

Test(cuda_plan, a_token_and_its_drafts_share_one_item_for_each_span) {
    const struct batch_seq seqs[] = {{.n_rows = 5, .position = 200},
                                     {.first_row = 5, .n_rows = 17, .position = 300}};

    const struct plan plan = plan_for(seqs, 2);

    cr_expect(plan.n_spread == 2 && spread[1].n_queries == 5 * GROUP);
    cr_expect(plan.n_wide == 3 && wide[2].n_queries == 17 * GROUP);
    cr_expect_eq(wide[0].first_slot, 2 * 5 * GROUP, "both kinds draw on the same slots");
}

Test(cuda_plan, a_short_prompt_takes_no_slots_from_a_decoded_row) {
    const struct batch_seq seqs[] = {{.n_rows = 64, .position = 262000},
                                     {.first_row = 64, .n_rows = 1, .position = 262000}};

    cr_expect_eq(plan_for(seqs, 1).n_walked, 0, "alone, it takes every slot");
    cr_expect_eq(plan_for(seqs, 2).n_spread, 128);
    cr_expect_eq(spread[0].first_row, 64);
}

Test(cuda_plan, rows_that_find_no_slots_are_walked) {
    struct batch_seq seqs[MAX_ROWS];
    for (int i = 0; i < MAX_ROWS; i++)
        seqs[i] = (struct batch_seq){.first_row = i, .n_rows = 1, .position = 262143};

    const struct plan plan = plan_for(seqs, MAX_ROWS);

    const int n_fitting = plan_limits(GROUP, MAX_ROWS).max_slots / (128 * GROUP);
    cr_expect_eq(plan.n_spread, 128 * n_fitting);
    cr_expect_eq(plan.n_walked, MAX_ROWS - n_fitting);
    cr_expect_leq(plan.n_walked, plan_max_walked(GROUP, MAX_ROWS, MAX_ROWS));
}

Test(cuda_plan, chunks_end_at_snapshots_and_stay_within_their_bound) {
    const struct batch_store stores[] = {{1, 0}, {34, 0}, {67, 0}};
    const struct batch_seq seqs[] = {
        {.n_rows = 4 * CHUNKED_LEAST_ROWS, .n_stores = 3},
        {.first_row = 256, .n_rows = 4 * CHUNKED_LEAST_ROWS - 1, .n_stores = 3},
        {.first_row = 511, .n_rows = CHUNKED_LEAST_ROWS + 1}};
    struct delta_chunk chunks[32];
    struct delta_scan scans[COUNT_OF(seqs)];
    struct chunk_plan plan = {.chunks = chunks, .scans = scans};

    plan_chunks(&plan, &(struct batch){.seqs = seqs, .n_seqs = COUNT_OF(seqs), .stores = stores});

    static const int lengths[] = {1, 32, 1, 32, 1, 32, 32, 32, 32, 32, 29, 32, 32, 1};
    cr_assert_eq(plan.n_chunks, COUNT_OF(lengths));
    for (int i = 0; i < plan.n_chunks; i++) cr_expect_eq(chunks[i].n_rows, lengths[i], "%d", i);
    cr_expect(plan.n_scans == 2 && scans[1].seq == 2 &&
              chunks[scans[1].first_chunk].first_row == 511);
    cr_expect_leq(plan.n_chunks, plan_max_chunks(seqs[0].n_rows + seqs[2].n_rows));
}
