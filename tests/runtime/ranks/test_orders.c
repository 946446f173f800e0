#include "runtime/ranks/orders.h"
#include "tests/support/piped_links.h"

#include <criterion/criterion.h>
#include <string.h>

enum { N_RANKS = 3, MAX_ROWS = 300, MAX_SEQS = 7, N_BLOCKS = 500, N_REPEATED = 41 };
enum { MOST_LISTED = N_BLOCKS + N_REPEATED };

static struct piped_links links;
static struct arena memory;
static struct orders orders[N_RANKS];

static void open_ranks(void) {
    const struct backend be = {.options = {.max_rows = MAX_ROWS, .max_seqs = MAX_SEQS},
                               .pool = {.n_blocks = N_BLOCKS, .n_repeated = N_REPEATED}};
    struct pawl_error err;
    piped_links_open(&links, N_RANKS);
    for (int i = 0; i < N_RANKS; i++) cr_assert(orders_init(&orders[i], &memory, &be, &err));
}

static void close_ranks(void) {
    cr_expect_eq(piped_links_close(&links), 0, "all that was sent has been received");
    arena_free(&memory);
}

static void give(const struct order *order, int n_ranks) {
    orders_send(&orders[0], &links.ranks[0].link, order, n_ranks);
}

static struct order take(int rank) {
    struct order order;
    cr_assert(orders_receive(&orders[rank], &links.ranks[rank].link, &order));
    return order;
}

static void *random_items(int n_items, size_t item_bytes) {
    static uint64_t n_drawn;
    struct pawl_error err;
    uint8_t *bytes = arena_array(&memory, (size_t)n_items, item_bytes, &err);
    cr_assert(bytes);
    for (size_t i = 0; i < (size_t)n_items * item_bytes; i++) bytes[i] = (uint8_t)mix64(++n_drawn);
    return bytes;
}

/* With a sample and a store for each row. */
static struct batch random_batch(int n_rows, int n_seqs, int n_blocks) {
    struct batch_seq *seqs = random_items(n_seqs, sizeof *seqs);
    for (int i = 0; i < n_seqs; i++) {
        const struct stretch stores = stretch_share(n_rows, i, n_seqs);
        seqs[i].first_store = stores.first, seqs[i].n_stores = stores.n;
    }
    return (struct batch){.n_rows = n_rows,
                          .n_seqs = n_seqs,
                          .n_samples = n_rows,
                          .n_blocks = n_blocks,
                          .tokens = random_items(n_rows, sizeof(int32_t)),
                          .positions = random_items(n_rows, sizeof(int32_t)),
                          .sources = random_items(n_rows, sizeof(int32_t)),
                          .seqs = seqs,
                          .blocks = random_items(n_blocks, sizeof(int32_t)),
                          .stores = random_items(n_rows, sizeof(struct batch_store)),
                          .samples = random_items(n_rows, sizeof(struct batch_sample)),
                          .heads_per_kv = 6};
}

#define SAME(a, b, items, n) (memcmp((a)->items, (b)->items, (size_t)(n) * sizeof *(a)->items) == 0)

static void expect_arrived(const struct batch *got, const struct batch *sent) {
    cr_assert(got->n_rows == sent->n_rows && got->n_seqs == sent->n_seqs &&
              got->n_samples == sent->n_samples && got->n_blocks == sent->n_blocks);
    cr_expect_eq(got->heads_per_kv, sent->heads_per_kv);
    cr_expect(SAME(got, sent, tokens, sent->n_rows) && SAME(got, sent, positions, sent->n_rows));
    cr_expect(sent->sources ? SAME(got, sent, sources, sent->n_rows) : !got->sources);
    cr_expect(SAME(got, sent, seqs, sent->n_seqs) && SAME(got, sent, stores, sent->n_rows));
    cr_expect(SAME(got, sent, blocks, sent->n_blocks));
    bool has_rows_alone = true;
    for (int i = 0; i < sent->n_samples; i++)
        has_rows_alone &= got->samples[i].row == sent->samples[i].row && !got->samples[i].n_edits &&
                          !got->samples[i].n_mask_words;
    cr_expect(has_rows_alone, "samples name no edits or masks, since those stay behind");
}

Test(orders, a_pass_arrives_whole_up_to_the_largest_that_a_back_end_takes) {
    open_ranks();
    struct order order = {ORDER_PASS, .pass = 2, .part_rows = 64};
    order.batch = random_batch(MAX_ROWS, MAX_SEQS, MOST_LISTED);

    give(&order, N_RANKS);

    for (int rank = 1; rank < N_RANKS; rank++) {
        const struct order got = take(rank);
        cr_expect(got.kind == ORDER_PASS && got.pass == 2 && got.part_rows == 64);
        expect_arrived(&got.batch, &order.batch);
    }
    close_ranks();
}

Test(orders, stay_apart_at_each_length_around_that_of_the_first_message) {
    open_ranks();
    for (int n_blocks = 400; n_blocks <= MOST_LISTED; n_blocks++) {
        struct order order = {ORDER_PASS, .batch = random_batch(2, 1, n_blocks)};
        order.batch.sources = NULL;

        give(&order, 2);
        give(&(struct order){ORDER_READ_BLOCK, .block = n_blocks}, 2);

        const struct order first = take(1);
        expect_arrived(&first.batch, &order.batch);
        const struct order second = take(1);
        cr_assert(second.kind == ORDER_READ_BLOCK && second.block == n_blocks);
    }
    close_ranks();
}

Test(orders, copies_of_all_the_blocks_fit) {
    open_ranks();
    const struct order order = {ORDER_COPY_BLOCKS, .to = random_items(MOST_LISTED, sizeof(int32_t)),
                                .from = random_items(MOST_LISTED, sizeof(int32_t)),
                                .n_copied = MOST_LISTED};

    give(&order, 2);

    const struct order got = take(1);
    cr_assert(got.kind == ORDER_COPY_BLOCKS && got.n_copied == MOST_LISTED);
    cr_expect(SAME(&got, &order, to, MOST_LISTED) && SAME(&got, &order, from, MOST_LISTED));
    close_ranks();
}

Test(orders, a_rank_that_is_left_out_hears_nothing_and_names_whom_it_waited_for) {
    open_ranks();
    struct link *link = &links.ranks[1].link;
    link->options.timeout_ms = 1;
    struct order order = {.kind = ORDER_STOP};

    give(&order, 1);

    struct pawl_error err;
    cr_expect_not(orders_receive(&orders[1], link, &order));
    cr_assert_not(link_status(link, &err));
    cr_expect(strstr(err.message, "rank 1 has waited 0.001 s for rank 0"), "%s", err.message);
    close_ranks();
}
