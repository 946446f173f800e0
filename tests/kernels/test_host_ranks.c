/* The ops between ranks that compute in host memory. Here each rank is a thread. */
#include "tests/support/piped_links.h"
#include "tests/support/rig.h"

#include <math.h>
#include <pthread.h>

enum { N_ROWS = 5, WIDTH = 96, N_VALUES = N_ROWS * WIDTH };

static struct piped_links links;
static struct rank {
    struct rig rig;
    struct batch batch;
    forward_fn *forward;
    struct tensor *y, *part;
    struct matrix *head;
    struct reduction how;
    float *ys, *parts;
} ranks[PIPED_MAX_RANKS];

static float *first_ys(struct rig *rig) { return rig_floats(rig, N_VALUES, 1, 1); }

/* The last column, which may stand for a mean square, is positive. */
static float *first_parts(struct rig *rig, int rank) {
    float *parts = rig_floats(rig, N_VALUES + N_ROWS, 2 + (uint64_t)rank, (float)(1 + 7 * rank));
    for (int i = WIDTH; i < N_VALUES + N_ROWS; i += WIDTH + 1) parts[i] = fabsf(parts[i]);
    return parts;
}

static void open_ranks(const char *device, int n_ranks, int n_shards, enum tensor_use use) {
    piped_links_open(&links, n_ranks);
    for (int i = 0; i < n_ranks; i++) {
        struct rank *r = &ranks[i];
        const struct backend_options options = {
            device, 1, N_ROWS, .rank = i, .n_shards = n_shards, .link = &links.ranks[i].link};
        *r = (struct rank){rig_open_with(options), .batch.n_rows = N_ROWS};
        r->y = rig_tensor(&r->rig, WIDTH, use);
        r->rig.be->part = r->part = rig_tensor(&r->rig, WIDTH + 1, TENSOR_PLAIN);
        r->ys = first_ys(&r->rig), r->parts = first_parts(&r->rig, i);
    }
}

static void *step(void *rank) {
    struct rank *r = rank;
    struct pawl_error err;
    backend_submit(r->rig.be, &r->batch, r->forward, r);
    return backend_wait(r->rig.be, &err) ? r : NULL;
}

static void load_and_run(int n_ranks, forward_fn *forward) {
    pthread_t threads[PIPED_MAX_RANKS];
    for (int i = 0; i < n_ranks; i++) {
        rig_load(&ranks[i].rig, RIG_NO_POOL);
        ranks[i].forward = forward;
        cr_assert_eq(pthread_create(&threads[i], NULL, step, &ranks[i]), 0);
    }
    for (int i = 0; i < n_ranks; i++) {
        void *finished = NULL;
        pthread_join(threads[i], &finished);
        cr_expect(finished, "%s", links.ranks[i].link.error.message);
    }
}

static void close_ranks(int n_ranks) {
    for (int i = 0; i < n_ranks; i++) rig_close(&ranks[i].rig);
    cr_expect_eq(piped_links_close(&links), 0, "all that was sent has been received");
}

static void reduce(struct backend *be, const void *rank) {
    const struct rank *r = rank;
    op_write(be, r->y, r->ys);
    op_write(be, r->part, r->parts);
    op_reduce(be, r->y, r->part, r->how);
    op_read(be, r->ys, r->y);
    op_read(be, r->parts, r->part);
}

TEST_ON_HOSTS(host_ranks, each_stage_adds_its_own_parts_in_the_order_of_their_ranks) {
    static const float zeros[N_VALUES + N_ROWS];
    open_ranks(device, 6, 3, TENSOR_PLAIN);
    for (int i = 3; i < 6; i++) ranks[i].how.replaces = true;

    load_and_run(6, reduce);

    for (int i = 0; i < 6; i++) {
        float *wanted = first_ys(&ranks[i].rig);
        if (ranks[i].how.replaces) memcpy(wanted, zeros, N_VALUES * sizeof(float));
        for (int shard = 0; shard < 3; shard++) {
            const float *part = first_parts(&ranks[i].rig, i / 3 * 3 + shard);
            for (int at = 0; at < N_VALUES; at++) wanted[at] += part[at + at / WIDTH];
        }
        expect_same_bits(ranks[i].ys, wanted, N_VALUES, "y");
        expect_same_bits(ranks[i].parts, zeros, COUNT_OF(zeros), "part");
    }
    close_ranks(6);
}

TEST_ON_HOSTS(host_ranks, pieces_that_were_normed_apart_add_up_as_if_normed_together) {
    open_ranks(device, 4, 4, TENSOR_PLAIN);
    float *wanted = first_ys(&ranks[0].rig);
    for (int at = 0; at < N_VALUES; at++) {
        const int own = at + at / WIDTH, last = at / WIDTH * (WIDTH + 1) + WIDTH;
        for (int i = 0; i < 4; i++) {
            const float mean_square = (ranks[i].parts[last] + ranks[i ^ 1].parts[last]) / 2;
            wanted[at] += ranks[i].parts[own] * sqrtf(ranks[i].parts[last]) / sqrtf(mean_square);
        }
    }
    for (int i = 0; i < 4; i++) ranks[i].how.n_sharing_norm = 2;

    load_and_run(4, reduce);

    expect_close(ranks[0].ys, wanted, N_VALUES, 3e-5, "y"); /* a few roundings of sums up to 60 */
    for (int i = 1; i < 4; i++) expect_same_bits(ranks[i].ys, ranks[0].ys, N_VALUES, "each y");
    close_ranks(4);
}

static void hand_on(struct backend *be, const void *rank) {
    const struct rank *r = rank;
    op_write(be, r->part, r->parts);
    if (backend_previous_rank(be) < be->options.link->n_ranks) op_receive(be, r->part);
    if (backend_next_rank(be) >= 0) op_send(be, r->part);
    op_read(be, r->parts, r->part);
}

TEST_ON_HOSTS(host_ranks, rows_go_to_the_same_shard_of_each_later_stage) {
    open_ranks(device, 6, 2, TENSOR_PLAIN);

    load_and_run(6, hand_on);

    for (int i = 0; i < 6; i++)
        expect_same_bits(ranks[i].parts, first_parts(&ranks[i].rig, 4 + i % 2), N_VALUES + N_ROWS,
                         "rows");
    close_ranks(6);
}

static void sample(struct backend *be, const void *rank) {
    const struct rank *r = rank;
    op_write(be, r->y, r->ys);
    op_sample(be, r->y, r->head);
}

/* The fourth rank has the whole head, and so needs no other. */
TEST_ON_HOSTS(host_ranks, rank_0_picks_from_the_logits_that_a_whole_head_gives) {
    enum { N_SHARDS = 3, N_TOKENS = 200, N_SAMPLES = 2 };
    static const struct batch_sample samples[N_SAMPLES] = {{.row = 1, .given = -1, .n_top = -1},
                                                           {.row = 4, .given = -1, .n_top = -1}};
    struct batch_result results[N_SHARDS + 1][N_SAMPLES];
    float logits[N_SHARDS + 1][N_SAMPLES * N_TOKENS];
    open_ranks(device, N_SHARDS + 1, N_SHARDS, TENSOR_MATMUL_INPUT);
    for (int i = 0; i <= N_SHARDS; i++) {
        struct rank *r = &ranks[i];
        const struct weight_source *s = rig_source(&r->rig, rig_layouts[10], N_TOKENS, WIDTH, 1);
        r->batch = (struct batch){N_ROWS, .n_samples = N_SAMPLES, .samples = samples,
                                  .results = i % N_SHARDS ? NULL : results[i], .logits = logits[i]};
        r->head = i == N_SHARDS ? rig_matrix(&r->rig, &s, 1)
                                : rig_share(&r->rig, s, stretch_share(N_TOKENS, i, N_SHARDS));
    }

    load_and_run(N_SHARDS + 1, sample);

    expect_same_bits(logits[0], logits[N_SHARDS], COUNT_OF(logits[0]), "logits");
    for (int i = 0; i < N_SAMPLES; i++)
        cr_expect_eq(results[0][i].token, results[N_SHARDS][i].token);
    close_ranks(N_SHARDS + 1);
}
