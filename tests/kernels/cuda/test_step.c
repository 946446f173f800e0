/* Graph replay, against plain launches. */
#include "kernels/cuda/internal.h"
#include "runtime/setup.h"
#include "tests/support/reply.h"
#include "tests/support/rig.h"

enum { N_SEQS = 3, MAX_ROWS = 160 };

static int n_graphs(struct backend *be) {
    int n = 0;
    for (int i = 0; i < MAX_GRAPHS; i++) n += cuda_of(be)->graphs[i].ready != NULL;
    return n;
}

/* Rows for each sequence. Shapes come back with other rows, sequences and positions in them. */
static const int steps[][N_SEQS] = {{3, 0, 0}, {1, 1, 1},   {1, 0, 0}, {0, 0, 1},   {2, 1, 1},
                                    {1, 2, 0}, {1, 140, 1}, {0, 1, 0}, {1, 1, 135}, {1, 1, 1}};
enum { N_STEPS = COUNT_OF(steps) };

/* Returns the number of graphs that it took. */
static int run_steps(struct batch_result results[N_STEPS][N_SEQS], bool replay) {
    struct pawl_error err;
    struct setup s = {0};
    const struct pawl_options options = {.size = sizeof options,
                                         .model = TINY("qwen3_5"),
                                         .device = "cuda",
                                         .context = 256,
                                         .max_batch = N_SEQS};
    cr_assert(setup_open(&s, &options, &err) && setup_load(&s, &err), "%s", err.message);
    s.backend->options.replay = replay;
    struct rig rig = {.be = s.backend};
    int32_t *blocks = rig_array(&rig, (size_t)s.pool.n_blocks, sizeof *blocks);
    for (int i = 0; i < s.pool.n_blocks; i++) blocks[i] = i;

    int lengths[N_SEQS] = {0};
    for (int step = 0; step < N_STEPS; step++) {
        int32_t tokens[MAX_ROWS], positions[MAX_ROWS];
        struct batch_seq seqs[N_SEQS];
        struct batch_sample samples[N_SEQS];
        struct batch b = {.n_blocks = s.pool.n_blocks,
                          .tokens = tokens,
                          .positions = positions,
                          .seqs = seqs,
                          .blocks = blocks,
                          .samples = samples,
                          .results = results[step]};
        for (int i = 0; i < N_SEQS; i++) {
            if (!steps[step][i]) continue;
            const int table = i * (s.pool.n_blocks / N_SEQS);
            seqs[b.n_seqs++] =
                (struct batch_seq){b.n_rows, steps[step][i], lengths[i],
                                   table + s.model->footprint.state_blocks, .state_at = table};
            for (int row = 0; row < steps[step][i]; row++, b.n_rows++) {
                tokens[b.n_rows] = (int32_t)(random_at((uint64_t)step, (uint64_t)b.n_rows) % 300);
                positions[b.n_rows] = lengths[i]++;
            }
            samples[b.n_samples++] =
                (struct batch_sample){.row = b.n_rows - 1, .given = -1, .n_top = BATCH_MAX_TOP};
        }
        rig_run(&rig, &b, model_forward, s.model);
    }
    const int n = n_graphs(s.backend);
    arena_free(&rig.memory);
    setup_close(&s);
    return n;
}

Test(cuda_step, replaying_a_graph_equals_plain_launches_on_cuda) {
    rig_require("cuda");
    static struct batch_result replayed[N_STEPS][N_SEQS], plain[N_STEPS][N_SEQS];

    cr_expect_eq(run_steps(replayed, true), 3, "one for each of 1, 4 and 192 rows");
    cr_expect_eq(run_steps(plain, false), 0);

    for (int i = 0; i < N_STEPS * N_SEQS; i++) {
        const struct batch_result *got = &replayed[i / N_SEQS][i % N_SEQS];
        const struct batch_result *wanted = &plain[i / N_SEQS][i % N_SEQS];
        cr_expect_eq(got->token, wanted->token);
        expect_same_bits(got->top_logprobs, wanted->top_logprobs, BATCH_MAX_TOP, "logprobs");
    }
    cr_expect_lt(plain[N_STEPS - 1][N_SEQS - 1].top_logprobs[1], 0, "something was computed");
}

struct small_model {
    struct tensor *x, *h;
    struct matrix *table;
    struct vector *gain;
    float eps;
};

static void forward(struct backend *be, const void *arg) {
    const struct small_model *m = arg;
    op_embed(be, m->x, m->table);
    op_rmsnorm(be, m->h, m->x, m->gain, m->eps);
    op_sample(be, m->h, m->table);
}

Test(cuda_step, a_graph_that_was_dropped_is_recorded_again_on_cuda) {
    enum { N = MAX_GRAPHS + 3, WIDTH = 32 };
    struct rig rig = rig_open_with(
        (struct backend_options){.device = rig_require("cuda"), .max_rows = 1, .replay = true});
    const struct layout f16 = {VALUES_F16, SCALING_NONE};
    const struct small_model first = {
        rig_tensor(&rig, WIDTH, TENSOR_PLAIN), rig_tensor(&rig, WIDTH, TENSOR_MATMUL_INPUT),
        rig_matrix(&rig, (const struct weight_source *[]){rig_source(&rig, f16, 20, WIDTH, 1)}, 1),
        rig_vector(&rig, WIDTH, 2, 1, 0.5f), 0};
    rig_load(&rig, RIG_NO_POOL);

    struct small_model models[N];
    float logprobs[2][N];
    for (int turn = 0; turn < 2 * N; turn++) {
        const int i = turn < N ? turn : 2 * N - 1 - turn;
        models[i] = first;
        models[i].eps = (float)i;
        struct batch_result result;
        const struct batch batch = {.n_rows = 1,
                                    .n_samples = 1,
                                    .tokens = (int32_t[]){3},
                                    .samples = &(struct batch_sample){.given = 3},
                                    .results = &result};
        rig_run(&rig, &batch, forward, &models[i]);
        logprobs[turn / N][i] = result.logprob;
    }

    cr_expect_eq(n_graphs(rig.be), MAX_GRAPHS);
    expect_same_bits(logprobs[1], logprobs[0], N, "logprob");
    for (int i = 1; i < N; i++) cr_expect_neq(logprobs[0][i], logprobs[0][i - 1]);
    rig_close(&rig);
}
