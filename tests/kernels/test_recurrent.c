/* The convolution, alone and before Gated DeltaNet or Mamba-2, with their logs and snapshots. */
#include "base/util.h"
#include "tests/support/rig.h"

enum { LENGTH = 60, MAX_ROWS = 2 * LENGTH, TABLE_BLOCKS = 12, MAX_LOGGED = 9, PART_WIDTH = 33 };
enum table { STATE, OTHER_STATE, SNAPSHOT, SECOND_SNAPSHOT, LOG, N_TABLES };

enum kind { DELTA_NET, MAMBA, SHORT_CONV };

struct shape {
    enum kind kind;
    int n_heads, n_key_heads, head_size, n_taps; /* Mamba's groups count as key heads */
    bool keys_cycle;
    int state_size, n_norm_groups;
    bool shares_norm;
};

static const struct shape shapes[] = {
    {DELTA_NET, 1, 1, 64, 2, .keys_cycle = false},
    {DELTA_NET, 6, 2, 128, 4, .keys_cycle = false},
    {DELTA_NET, 4, 2, 64, 3, .keys_cycle = true},
    {DELTA_NET, 2, 1, 256, 4, .keys_cycle = true},
    {DELTA_NET, 1, 1, 192, 4, .keys_cycle = false},
    {MAMBA, 2, 1, 16, 2, .state_size = 32, .n_norm_groups = 1},
    {MAMBA, 4, 2, 80, 4, .state_size = 128, .n_norm_groups = 2},
    {MAMBA, 6, 3, 32, 4, .state_size = 256, .n_norm_groups = 1},
    {SHORT_CONV, 1, 0, 96, .n_taps = 3},
    {SHORT_CONV, 1, 0, 1056, .n_taps = 4},
};

/* A sequence in the state table of its choice, beside a bystander in OTHER_STATE. */
struct bench {
    struct rig rig;
    enum kind kind;
    struct conv conv;
    struct delta_net d;
    struct mamba m;
    int n_heads; /* in the state */
    struct pieces heads;
    struct tensor *projected, *convolved, *y;
    float *input, *output, *part;
    int32_t blocks[N_TABLES * TABLE_BLOCKS];
    int bystander_position;
    float *outputs; /* [LENGTH, width], by position */
};

static void forward(struct backend *be, const void *arg) {
    const struct bench *b = arg;
    op_write(be, b->projected, b->input);
    op_conv(be, b->kind == SHORT_CONV ? b->y : b->convolved, b->projected, &b->conv);
    if (b->kind == DELTA_NET) op_delta_net(be, b->y, b->convolved, b->projected, &b->d);
    if (b->part) op_write(be, b->m.part, b->part);
    if (b->kind == MAMBA) op_mamba(be, b->y, b->convolved, b->projected, &b->m);
    if (b->part) op_read(be, b->part, b->m.part);
    op_read(be, b->output, b->y);
}

/* Returns the floats of one head's entry in a row of the log. */
static int describe(struct bench *b, const struct shape *s) {
    struct rig *rig = &b->rig;
    const int n = s->head_size, n_values = s->n_heads * n;
    b->conv = (struct conv){.n_channels = n_values, .n_taps = s->n_taps};
    if (s->kind == SHORT_CONV) {
        b->conv.gated = true;
        b->projected = rig_tensor(rig, 3 * n_values, TENSOR_PLAIN);
        return 0;
    }
    const struct vector *rate = rig_vector(rig, s->n_heads, 2, -0.3f, 0.25f);
    const struct vector *bias = rig_vector(rig, s->n_heads, 3, -2, 1);
    b->n_heads = s->n_heads;
    b->heads.piece_bytes =
        (size_t)n * (size_t)(s->kind == MAMBA ? s->state_size : n) * sizeof(float);
    if (s->kind == DELTA_NET) {
        b->d = (struct delta_net){s->n_heads,
                                  s->n_key_heads,
                                  n,
                                  s->keys_cycle,
                                  rate,
                                  bias,
                                  rig_vector(rig, n, 4, 1, 0.5f),
                                  .eps = 1e-6f};
        b->conv.n_channels += 2 * s->n_key_heads * n;
        b->projected = rig_tensor(rig, b->conv.n_channels + s->n_heads * (n + 2), TENSOR_PLAIN);
        return delta_net_log_floats(n);
    }
    b->m = (struct mamba){s->n_heads,
                          n,
                          s->n_key_heads,
                          s->state_size,
                          s->n_norm_groups,
                          rate,
                          bias,
                          rig_vector(rig, s->n_heads, 7, 1, 0.5f),
                          rig_vector(rig, n_values, 4, 1, 0.5f),
                          1e-6f,
                          .outputs = rig_tensor(rig, n_values, TENSOR_PLAIN)};
    if (s->shares_norm) {
        b->m.n_sharing_norm = 2;
        b->m.part = rig_tensor(rig, PART_WIDTH, TENSOR_PLAIN);
        b->part = rig_floats(rig, (size_t)MAX_ROWS * PART_WIDTH, 9, 1);
    }
    b->conv.n_channels = mamba_channels(&b->m);
    b->conv.first_column = n_values;
    b->conv.bias = rig_vector(rig, b->conv.n_channels, 8, 0, 1);
    b->projected = rig_tensor(rig, n_values + b->conv.n_channels + s->n_heads, TENSOR_PLAIN);
    return mamba_log_floats(&b->m);
}

static void bench_open(struct bench *b, const char *device, const struct shape *s, int n_threads) {
    *b = (struct bench){.rig = rig_open(device, n_threads, MAX_ROWS),
                        .kind = s->kind,
                        .heads = {.per_block = 2, .first = 1, .stride = 1}};
    struct rig *rig = &b->rig;
    const int entry_floats = describe(b, s), n_channels = b->conv.n_channels;
    const size_t head = b->heads.piece_bytes, row = (size_t)n_channels * sizeof(float);
    const size_t log_row = row + (size_t)(b->n_heads * entry_floats) * sizeof(float);
    b->conv.taps = rig_vector(rig, n_channels * s->n_taps, 1, 0, 1);
    b->conv.window = (struct pieces){3 * row, 0, .first_block = 5, .per_block = 1, .stride = 1};
    b->conv.log = (struct pieces){log_row, 0, .per_block = 2, .first = 1, .stride = 2};
    b->d.heads = b->m.heads = b->heads;
    b->d.log = b->m.log = b->conv.log;
    b->d.log.offset = b->m.log.offset = row;
    b->convolved = rig_tensor(rig, n_channels, TENSOR_PLAIN);
    b->y = rig_tensor(rig, s->n_heads * s->head_size, TENSOR_MATMUL_INPUT);
    b->input = rig_array(rig, (size_t)MAX_ROWS * (size_t)b->projected->width, sizeof(float));
    b->output = rig_array(rig, (size_t)MAX_ROWS * (size_t)b->y->width, sizeof(float));
    b->outputs = rig_array(rig, (size_t)LENGTH * (size_t)b->y->width, sizeof(float));
    for (int i = 0; i < N_TABLES * TABLE_BLOCKS; i++)
        b->blocks[i] = i * 7 % (N_TABLES * TABLE_BLOCKS);
    rig_load(rig,
             (struct pool_shape){round_up_size(max_size(2 * max_size(head, log_row), 3 * row), 64),
                                 N_TABLES * TABLE_BLOCKS, .page_tokens = 32});
}

/* Runs `seq`, of whose rows only the first n_right hold the sequence's true inputs. */
static void step(struct bench *b, struct batch_seq seq, int n_right,
                 const struct batch_store *stores) {
    const int n_before = b->bystander_position % 3 + 1, width = b->projected->width;
    const struct batch_seq bystander = {.n_rows = n_before,
                                        .position = b->bystander_position,
                                        .state_at = OTHER_STATE * TABLE_BLOCKS};
    b->bystander_position += n_before;
    seq.first_row = n_before;
    seq.log_at = LOG * TABLE_BLOCKS;
    for (int row = -n_before; row < seq.n_rows; row++)
        for (int i = 0; i < width; i++)
            b->input[(n_before + row) * width + i] =
                2 * rig_uniform(row >= 0 && row < n_right ? 5 : 6,
                                (size_t)(seq.position + row + 3) * (size_t)width + (size_t)i);

    const struct batch batch = {.n_rows = n_before + seq.n_rows,
                                .n_seqs = 2,
                                .n_blocks = COUNT_OF(b->blocks),
                                .seqs = (struct batch_seq[]){bystander, seq},
                                .blocks = b->blocks,
                                .stores = stores};
    rig_run(&b->rig, &batch, forward, b);
    memcpy(b->outputs + seq.position * b->y->width, b->output + n_before * b->y->width,
           (size_t)n_right * (size_t)b->y->width * sizeof(float));
}

static void advance(struct bench *b, enum table table, int from, int to, int chunk) {
    for (int at = from; at < to; at += chunk) {
        const int n = min_int(chunk, to - at);
        step(b,
             (struct batch_seq){.n_rows = n, .position = at, .state_at = (int)table * TABLE_BLOCKS},
             n, NULL);
    }
}

static const float *piece(struct bench *b, const struct pieces *p, enum table table, int i) {
    struct backend *be = b->rig.be;
    float *copy = rig_array(&b->rig, p->piece_bytes, 1);
    const int32_t *blocks = b->blocks + (int)table * TABLE_BLOCKS;
    be->ops->read_pool(be, copy, pieces_locate(p, blocks, i, be->pool.block_bytes), p->piece_bytes);
    return copy;
}

static void expect_same_state(struct bench *got, enum table table, struct bench *wanted) {
    for (int head = 0; head < got->n_heads; head++)
        expect_same_bits(piece(got, &got->heads, table, head),
                         piece(wanted, &wanted->heads, STATE, head),
                         got->heads.piece_bytes / sizeof(float), "state");
    expect_same_bits(piece(got, &got->conv.window, table, 0),
                     piece(wanted, &wanted->conv.window, STATE, 0),
                     (size_t)(got->conv.n_taps - 1) * (size_t)got->conv.n_channels, "window");
}

static void expect_same_and_close(struct bench *got, enum table table, struct bench *wanted) {
    expect_same_bits(got->outputs, wanted->outputs, (size_t)LENGTH * (size_t)got->y->width,
                     "output");
    expect_same_state(got, table, wanted);
    rig_close(&got->rig);
    rig_close(&wanted->rig);
}

TEST_ON_KERNELS(recurrent, matches_the_reference) {
    for (const struct shape *s = shapes; s < shapes + COUNT_OF(shapes); s++) {
        struct bench got, wanted;
        bench_open(&got, device, s, 2);
        bench_open(&wanted, "reference", s, 1);
        advance(&got, STATE, 0, LENGTH, 17);
        advance(&wanted, STATE, 0, LENGTH, LENGTH);

        /* Float rounding, which the norm magnifies while the state is still small. */
        expect_near(got.outputs, wanted.outputs, (size_t)LENGTH * (size_t)got.y->width, 1e-4,
                    input_rounding(device), "y");
        rig_close(&got.rig);
        rig_close(&wanted.rig);
    }
}

TEST_ON_KERNELS(recurrent, a_shared_norm_leaves_its_mean_square_in_the_last_column_alone) {
    enum { N_ROWS = 20 }; /* with the bystander's one */
    const struct shape s = {
        MAMBA, 2, 1, 80, 4, .state_size = 32, .n_norm_groups = 1, .shares_norm = true};
    struct bench got, wanted;
    bench_open(&got, device, &s, 2);
    bench_open(&wanted, "reference", &s, 1);
    got.m.eps = wanted.m.eps = 0.5f; /* so that it shows */
    const float *before = rig_floats(&got.rig, (size_t)MAX_ROWS * PART_WIDTH, 9, 1);

    advance(&got, STATE, 0, N_ROWS - 1, LENGTH);
    advance(&wanted, STATE, 0, N_ROWS - 1, LENGTH);

    expect_near(got.part, wanted.part, (size_t)N_ROWS * PART_WIDTH, 0, 1e-4, "part");
    for (int at = 0; at < N_ROWS * PART_WIDTH; at += PART_WIDTH) {
        expect_same_bits(got.part + at, before + at, PART_WIDTH - 1, "the other columns");
        cr_expect_gt(got.part[at + PART_WIDTH - 1], got.m.eps);
    }
    rig_close(&got.rig);
    rig_close(&wanted.rig);
}

TEST_ON_DEVICES(recurrent, has_the_same_bits_at_any_chunk_size_on_any_threads) {
    static const int chunks[] = {7, 16, 33, LENGTH, 15};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct bench chunked, single;
        bench_open(&chunked, device, &shapes[i], 3);
        bench_open(&single, device, &shapes[i], 1);
        advance(&chunked, STATE, 0, LENGTH, chunks[i % COUNT_OF(chunks)]);
        advance(&single, STATE, 0, LENGTH, 1);
        expect_same_and_close(&chunked, STATE, &single);
    }
}

TEST_ON_DEVICES(recurrent, folding_the_accepted_rows_of_a_log_equals_plain_steps) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct bench drafted, plain;
        bench_open(&drafted, device, &shapes[i], 2);
        bench_open(&plain, device, &shapes[i], 1);
        advance(&plain, STATE, 0, LENGTH, LENGTH);

        int position = 0, n_accepted = 0;
        for (uint64_t turn = 0; position < LENGTH; turn++) {
            const uint64_t dice = random_at(i, turn);
            const int n_sure = min_int(turn ? (int)(dice % 3) : 0, LENGTH - position);
            const int n_logged =
                min_int((int)(dice / 3 % (MAX_LOGGED + 1)), LENGTH - position - n_sure);
            const struct batch_seq seq = {.n_rows = n_sure + n_logged,
                                          .position = position,
                                          .n_fold = n_accepted,
                                          .n_logged = n_logged};
            n_accepted = (int)(dice / 64 % (uint64_t)(n_logged + 1));
            step(&drafted, seq, n_sure + n_accepted, NULL);
            position += n_sure + n_accepted;
        }
        step(&drafted, (struct batch_seq){.position = LENGTH, .n_fold = n_accepted}, 0, NULL);
        expect_same_and_close(&drafted, STATE, &plain);
    }
}

TEST_ON_DEVICES(recurrent, a_snapshot_in_mid_chunk_equals_a_run_that_stopped_there) {
    static const int cuts[][2] = {{0, 1}, {2, 19}, {16, 36}, {37, 40}, {15, 17}}; /* after 5 rows */
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct bench b, plain;
        bench_open(&b, device, &shapes[i], 2);
        bench_open(&plain, device, &shapes[i], 1);
        const int *cut = cuts[i % COUNT_OF(cuts)];
        const struct batch_store stores[] = {{cut[0], SNAPSHOT * TABLE_BLOCKS},
                                             {cut[1], SECOND_SNAPSHOT * TABLE_BLOCKS}};
        advance(&b, STATE, 0, 5, 5);
        step(&b, (struct batch_seq){.n_rows = 40, .position = 5, .n_logged = 4, .n_stores = 2}, 40,
             stores);

        advance(&plain, STATE, 0, 5 + cut[0], LENGTH);
        expect_same_state(&b, SNAPSHOT, &plain);
        advance(&plain, STATE, 5 + cut[0], LENGTH, LENGTH);
        advance(&b, SECOND_SNAPSHOT, 5 + cut[1], LENGTH, LENGTH);
        expect_same_and_close(&b, SECOND_SNAPSHOT, &plain);
    }
}
