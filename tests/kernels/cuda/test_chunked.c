/* Gated DeltaNet by chunks, under fast_prefill, against the reference. */
#include "kernels/cuda/internal.h"
#include "tests/support/rig.h"

#include <math.h>

enum { MAX_ROWS = 2048, MAX_SEQS = 8, N_TABLES = 16, TABLE_BLOCKS = 6 };
enum { LOG = N_TABLES - 1 }; /* a table for logs; the others hold states */

/* Two BF16s keep 16 bits of an operand. This leaves room for a GPU, whose mma rounds towards 0. */
static const double STATE_TOLERANCE = 0x1p-14;

struct problem {
    int n_heads, n_key_heads, head_size;
    bool keys_cycle;
    float rate, step_spread; /* a decay is exp(rate * softplus(x)), with x within the spread */
    float value_size;
    float shared_key; /* added to every item of every key, so that they are alike */
};

struct side {
    struct rig rig;
    const struct problem *p;
    struct delta_net d;
    struct tensor *qkv, *gates, *y;
    float *input, *gate_input, *output;
};

static void forward(struct backend *be, const void *arg) {
    const struct side *s = arg;
    op_write(be, s->qkv, s->input);
    op_write(be, s->gates, s->gate_input);
    op_delta_net(be, s->y, s->qkv, s->gates, &s->d);
    op_read(be, s->output, s->y);
}

static struct side side_open(const char *device, const struct problem *p, int max_rows) {
    struct side s = {rig_open_with((struct backend_options){.device = device,
                                                            .max_rows = max_rows,
                                                            .max_seqs = MAX_SEQS,
                                                            .fast_prefill = is_cuda(device)}),
                     .p = p};
    struct rig *rig = &s.rig;
    const int n = p->head_size, width = (2 * p->n_key_heads + p->n_heads) * n;
    const size_t head = (size_t)n * (size_t)n * sizeof(float);
    const size_t log_row = (size_t)(p->n_heads * delta_net_log_floats(n)) * sizeof(float);
    s.d = (struct delta_net){p->n_heads,
                             p->n_key_heads,
                             n,
                             p->keys_cycle,
                             rig_vector(rig, p->n_heads, 2, p->rate, p->rate / 2),
                             rig_vector(rig, p->n_heads, 3, 0, 1),
                             rig_vector(rig, n, 4, 1, 0.5f),
                             1e-6f,
                             .heads = {head, .per_block = 1, .stride = 1},
                             .log = {log_row, .per_block = 2, .stride = 1}};
    backend_delta_net(rig->be, &s.d);
    s.qkv = rig_tensor(rig, width, TENSOR_PLAIN);
    s.gates = rig_tensor(rig, width + p->n_heads * (n + 2), TENSOR_PLAIN);
    s.y = rig_tensor(rig, p->n_heads * n, TENSOR_MATMUL_INPUT);
    s.input = rig_array(rig, (size_t)max_rows * (size_t)width, sizeof(float));
    s.gate_input = rig_array(rig, (size_t)max_rows * (size_t)s.gates->width, sizeof(float));
    s.output = rig_array(rig, (size_t)max_rows * (size_t)s.y->width, sizeof(float));
    rig_load(rig, (struct pool_shape){head, N_TABLES * TABLE_BLOCKS, .page_tokens = 32});
    return s;
}

static void fill_row(struct side *s, int row, uint64_t seed) {
    const struct problem *p = s->p;
    const int n_keys = p->n_key_heads * p->head_size;
    float *x = s->input + row * s->qkv->width, *gates = s->gate_input + row * s->gates->width;
    for (int i = 0; i < s->qkv->width; i++) {
        x[i] = rig_uniform(seed, (size_t)i) * (i < 2 * n_keys ? 1 : p->value_size);
        if (i / n_keys == 1) x[i] += p->shared_key;
    }
    for (int i = s->qkv->width; i < s->gates->width; i++)
        gates[i] =
            rig_uniform(seed, (size_t)i) * (i < s->gates->width - p->n_heads ? 4 : p->step_spread);
}

static int32_t block_at(int i) { return i * 7 % (N_TABLES * TABLE_BLOCKS); }

/* The sequences and stores name their tables by number, and are given no first rows. */
struct step {
    int n_seqs, n_scans;
    struct batch_seq seqs[MAX_SEQS];
    struct batch_store stores[MAX_SEQS];
};

/* Returns the number of rows. */
static int side_run(struct side *s, struct step step, uint64_t seed) {
    int32_t blocks[N_TABLES * TABLE_BLOCKS];
    for (int i = 0; i < N_TABLES * TABLE_BLOCKS; i++) blocks[i] = block_at(i);
    struct batch b = {.n_seqs = step.n_seqs,
                      .n_blocks = COUNT_OF(blocks),
                      .seqs = step.seqs,
                      .blocks = blocks,
                      .stores = step.stores};
    for (int i = 0; i < MAX_SEQS; i++) {
        step.seqs[i].first_row = b.n_rows;
        step.seqs[i].state_at *= TABLE_BLOCKS;
        step.seqs[i].log_at *= TABLE_BLOCKS;
        step.stores[i].state_at *= TABLE_BLOCKS;
        b.n_rows += step.seqs[i].n_rows;
    }
    for (int row = 0; row < b.n_rows; row++) fill_row(s, row, seed * MAX_ROWS + (uint64_t)row);
    rig_run(&s->rig, &b, forward, s);
    return b.n_rows;
}

static const float *state_of(struct side *s, int table, int head) {
    struct backend *be = s->rig.be;
    const size_t n_bytes = s->d.heads.piece_bytes;
    float *state = rig_array(&s->rig, n_bytes, 1);
    be->ops->read_pool(be, state, (size_t)block_at(table * TABLE_BLOCKS + head) * n_bytes, n_bytes);
    return state;
}

/* The length of the difference, over that of the reference's state. Cuda's order is at slab_of. */
static double state_error(struct side *cuda, struct side *reference, int table, int head) {
    const float *got = state_of(cuda, table, head), *wanted = state_of(reference, table, head);
    const int n = cuda->d.head_size;
    double error = 0, size = 0;
    for (int i = 0; i < n * n; i++) {
        const int row = i / n, column = i % n, slab = column / SLAB_COLS * SLAB_COLS * n;
        const int at = slab + (row / 16 * SLAB_COLS + column % SLAB_COLS) * 16 + row % 16;
        error += pow((double)got[at] - wanted[i], 2);
        size += pow(wanted[i], 2);
    }
    return sqrt(error / size);
}

/* Compares each step's outputs, and then the states in the first n_tables tables. */
static void expect_the_reference_s(const struct problem *p, const struct step *steps, int n_steps,
                                   int max_rows, int n_tables) {
    struct side cuda = side_open(rig_require("cuda"), p, max_rows);
    struct side reference = side_open("reference", p, max_rows);
    for (int i = 0; i < n_steps; i++) {
        const int n_rows = side_run(&cuda, steps[i], (uint64_t)i);
        side_run(&reference, steps[i], (uint64_t)i);
        cr_expect_eq(cuda_of(cuda.rig.be)->chunk_plan.n_scans, steps[i].n_scans, "step %d", i);
        /* The norm magnifies the error where a query happens to recall next to nothing. */
        expect_near(cuda.output, reference.output, (size_t)n_rows * (size_t)cuda.y->width, 3e-4,
                    input_rounding("cuda"), "y");
    }
    double worst = 0;
    for (int i = 0; i < n_tables * p->n_heads; i++) {
        const double error = state_error(&cuda, &reference, i / p->n_heads, i % p->n_heads);
        cr_expect_leq(error, STATE_TOLERANCE, "table %d: %g", i / p->n_heads, error);
        worst = fmax(worst, error);
    }
    cr_log_info("heads of %d, rate %g, values of %g, shared key %g: state error %.2g", p->head_size,
                p->rate, p->value_size, p->shared_key, worst);
    rig_close(&cuda.rig);
    rig_close(&reference.rig);
}

Test(cuda_chunked, a_ragged_step_with_snapshots_and_logs_matches_the_reference_on_cuda) {
    static const struct problem problems[] = {
        {6, 2, 64, false, -0.05f, 2, 1, 0},
        {4, 2, 128, true, -0.05f, 2, 1, 0},
        {1, 1, 192, false, -0.05f, 2, 1, 0}, /* too large for chunks */
    };
    /* clang-format off */
    static const struct step steps[] = {
        {3, 0, .seqs = {
            {.n_rows = 5, .state_at = 0},
            {.n_rows = 4, .state_at = 1, .log_at = LOG, .n_logged = 3},
            {.n_rows = 2, .state_at = 2}}},
        {6, 2, .seqs = {
            {.n_rows = 1, .position = 2, .state_at = 2},
            {.n_rows = 323, .position = 5, .state_at = 0, .n_stores = 4},
            {.n_rows = 64, .position = 3, .state_at = 1, .log_at = LOG, .n_fold = 2},
            {.n_rows = 0, .state_at = 14},
            {.n_rows = 65, .state_at = 3},
            {.n_rows = 66, .state_at = 4, .log_at = LOG - 2, .n_logged = 2}},
         .stores = {{0, 5}, {45, 6}, {109, 7}, {323, 8}}},
        /* Token by token, from a snapshot and from two states that the chunks left. */
        {4, 0, .seqs = {
            {.n_rows = 2, .position = 50, .state_at = 6},
            {.n_rows = 1, .position = 328, .state_at = 0},
            {.n_rows = 3, .position = 65, .state_at = 3},
            {.n_rows = 1, .position = 66, .state_at = 4, .log_at = LOG - 2, .n_fold = 2}}},
    };
    /* clang-format on */
    for (size_t i = 0; i < COUNT_OF(problems); i++)
        expect_the_reference_s(&problems[i], steps, COUNT_OF(steps), 519, 9);
}

Test(cuda_chunked, the_state_keeps_its_accuracy_at_any_decay_and_size_on_cuda) {
    static const struct {
        struct problem p;
        int n_rows;
    } cases[] = {
        {{1, 1, 128, false, -1e-6f, 2, 1, 0}, MAX_ROWS}, /* nothing is forgotten */
        {{1, 1, 128, false, -1e-3f, 2, 1, 3}, 512},      /* keys are within 15 degrees */
        {{1, 1, 128, false, -20, 60, 1, 0}, 512},        /* decays of 1 and of 0, side by side */
        {{1, 1, 128, false, -0.05f, 2, 1e7f, 0}, 512},   /* beyond F16, either way */
        {{1, 1, 128, false, -0.05f, 2, 1e-9f, 0}, 512},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct step step = {1, 1, .seqs = {{.n_rows = cases[i].n_rows}}};
        expect_the_reference_s(&cases[i].p, &step, 1, cases[i].n_rows, 1);
    }
}
