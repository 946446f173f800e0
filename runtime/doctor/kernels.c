/* kernels.c: the kernel checks. Each weight layout gets a small synthetic model, and they differ in
 * their mixers and prompts so that between them they cover the head sizes and the tiles' edges. */
#include "base/util.h"
#include "loader/synthetic.h"
#include "runtime/doctor/trial.h"

#include <string.h>

enum { SECOND_PROMPT = 3, LONG = BACKEND_FAST_PREFILL_ROWS };

struct check {
    struct synthetic_model model;
    int n_prompt_tokens;
};

/* A model has one attention layer, after a recurrent one if it has such heads. */
/* clang-format off */
#define CHECK(weights, family, values, scaling, vocab, d, ffn, q, kv, size, v, k, is_tied,         \
              biases, prompt)                                                                      \
    {{.name = (weights), .type = (family), .layout = {VALUES_##values, SCALING_##scaling},         \
      .vocab_size = (vocab), .context = 2 * LONG, .width = (d), .ffn_width = (ffn),                \
      .n_layers = (v) ? 2 : 1, .attention_interval = (v) ? 2 : 1,                                  \
      .n_heads = (q), .n_kv_heads = (kv), .head_size = (size),                                     \
      .n_value_heads = (v), .n_key_heads = (k), .tied = (is_tied), .has_biases = (biases)},        \
     (prompt)}

static const struct check checks[] = {
    /*    weights family     layout         vocab width ffn   attention  delta  tied   biases prompt */
    CHECK("F32",  "qwen2",   F32,  NONE,    100,  96,   160,  3, 1, 32,  0, 0,  false, true,  9),
    CHECK("F16",  "llama",   F16,  NONE,    3001, 96,   96,   3, 1, 64,  0, 0,  false, false, 270),
    CHECK("BF16", "qwen3_5", BF16, NONE,    77,   160,  96,   3, 1, 128, 3, 1,  true,  false, 34),
    CHECK("Q8_0", "qwen3_5", INT8, CENTRED, 130,  128,  288,  2, 1, 256, 4, 2,  false, false, 67),
    CHECK("Q4_0", "qwen3",   INT4, CENTRED, 64,   128,  224,  4, 2, 128, 0, 0,  true,  false, 13),
    CHECK("Q4_1", "qwen2",   INT4, OFFSET,  90,   224,  64,   4, 4, 64,  0, 0,  false, true,  14),
    CHECK("Q5_0", "llama",   INT5, CENTRED, 33,   288,  128,  8, 1, 64,  0, 0,  true,  false, 30),
    CHECK("Q5_1", "qwen3",   INT5, OFFSET,  50,   64,   352,  2, 2, 128, 0, 0,  false, false, 65),
    CHECK("Q4_K", "qwen3_5", INT4, NESTED,  200,  256,  512,  2, 1, 256, 2, 2,  false, false, 18),
    CHECK("Q5_K", "llama",   INT5, NESTED,  45,   512,  256,  4, 2, 64,  0, 0,  true,  false, 5),
    CHECK("Q6_K", "qwen3",   INT6, NESTED,  257,  256,  768,  2, 1, 128, 0, 0,  true,  false, 40),
    CHECK("FP8",  "llama",   FP8,  F32,     40,   160,  64,   2, 1, 64,  0, 0,  true,  false, 6),
    CHECK("NVFP4", "llama",  FP4,  FP8,     40,   96,   64,   2, 1, 64,  0, 0,  true,  false, 6),
    CHECK("IQ4_NL", "llama", IQ4,  CENTRED, 40,   96,   64,   2, 1, 64,  0, 0,  true,  false, 6),
    CHECK("IQ4_XS", "llama", IQ4,  NESTED,  40,   256,  256,  2, 1, 128, 0, 0,  true,  false, 6),
    CHECK("IQ3_S", "llama",  ODD4, NESTED,  40,   256,  256,  2, 1, 128, 0, 0,  true,  false, 6),
    CHECK("Q3_K", "llama",   FP4,  NESTED,  40,   256,  256,  2, 1, 128, 0, 0,  true,  false, 6),
    CHECK("Q2_K", "llama",   INT2, NESTED,  40,   256,  256,  2, 1, 128, 0, 0,  true,  false, 6),
};

/* The blocks that those lack. The last layer has attention. */
#define BLOCKS(weights, family, values, scaling, d, layers, heads, groups, experts, used, prompt)  \
    {{.name = (weights), .type = (family), .layout = {VALUES_##values, SCALING_##scaling},         \
      .vocab_size = 40, .context = 2 * LONG, .width = (d), .ffn_width = (d),                       \
      .n_layers = (layers), .attention_interval = (layers),                                        \
      .n_heads = 2, .n_kv_heads = 1, .head_size = 128, .n_value_heads = (heads),                   \
      .n_key_heads = (groups), .n_experts = (experts), .n_used = (used), .expert_width = (d)},     \
     (prompt)}

static const struct check block_checks[] = {
    /*     weights family         layout         width layers recurrent experts prompt */
    BLOCKS("Q4_K", "qwen3_5_moe", INT4, NESTED,  256,  1,     1, 1,     5, 2,   21),
    BLOCKS("Q8_0", "nemotron_h",  INT8, CENTRED, 96,   3,     4, 2,     6, 3,   37),
    BLOCKS("BF16", "lfm2",        BF16, NONE,    96,   2,     0, 0,     0, 0,   19),
};

/* A GPU keeps other kernels for long steps, and fast_prefill starts only there. */
static const struct check gpu_checks[] = {
    CHECK("Q8_0", "qwen3",   INT8, CENTRED, 40,   64,   2432, 1, 1, 256, 0, 0,  true,  false, LONG),
    CHECK("BF16", "qwen3",   BF16, NONE,    40,   64,   64,   4, 1, 128, 0, 0,  true,  false, 70),
};

static const struct check fast_prefill_check =
    CHECK("BF16", "qwen3_5", BF16, NONE,    40,   64,   64,   1, 1, 64,  2, 1,  true,  false, LONG);
/* clang-format on */

struct side {
    struct backend *be;
    struct model *model;
};

static bool open_side(struct side *side, doctor_create_fn *create, struct backend_options options,
                      const struct checkpoint *checkpoint, struct pawl_error *err) {
    side->be = create(&options, err);
    side->model = side->be ? model_create(side->be, checkpoint, QUANT_AS_STORED, err) : NULL;
    if (!side->model) return false;
    footprint_assign(&side->model, 1, side->be->options.kv_type);
    const struct footprint *f = &side->model->footprint;
    const int n_blocks = f->state_blocks + ceil_div(options.max_rows, f->page_tokens);
    backend_measure(side->be);
    return backend_load(
        side->be,
        (struct pool_shape){f->block_bytes, TRIAL_SEQS * n_blocks, .page_tokens = f->page_tokens},
        err);
}

static void close_side(struct side *side) {
    model_destroy(side->model);
    backend_destroy(side->be);
}

static bool run_check(struct doctor_result *result, const struct check *c, doctor_create_fn *create,
                      struct backend_options options, struct pawl_error *err) {
    /* No sequence gets longer than the first step. */
    const int steps[][TRIAL_SEQS] = {{c->n_prompt_tokens, SECOND_PROMPT}, {1, 2}, {1, 0}};
    options.max_rows = c->n_prompt_tokens + SECOND_PROMPT;
    const struct backend_options plain = {
        .device = "reference", .max_rows = options.max_rows, .kv_type = options.kv_type};

    struct side device = {0}, reference = {0};
    struct checkpoint *checkpoint = checkpoint_open_synthetic(&c->model, err);
    bool ok = checkpoint && open_side(&device, create, options, checkpoint, err) &&
              open_side(&reference, backend_create, plain, checkpoint, err);
    const struct trial trial = {
        .device = {device.be, device.model},
        .reference = {reference.be, reference.model},
        .weights = c->model.name,
        .steps = steps,
        .n_steps = COUNT_OF(steps),
        .draws = c->model.layout.values == VALUES_F16, /* no device rounds these */
    };
    ok = ok && trial_run(result, &trial, err);
    close_side(&device);
    close_side(&reference);
    checkpoint_close(checkpoint);
    return ok;
}

bool doctor_check_kernels(struct doctor_result *out, doctor_create_fn *create,
                          const struct pawl_options *opt, struct pawl_error *err) {
    struct backend_options options = {.device = opt->device,
                                      .n_threads = opt->threads,
                                      .max_seqs = TRIAL_SEQS,
                                      .fast_prefill = opt->fast_prefill};
    *out = (struct doctor_result){0};
    if (!kv_type_read(&options.kv_type, opt->kv_type, err)) return false;

    /* A GPU is slow to start, and stays started for as long as any back end has it. */
    struct backend *keeper = create(&options, err);
    bool ok = keeper != NULL;
    for (size_t i = 0; i < COUNT_OF(checks) && ok; i++)
        ok = run_check(out, &checks[i], create, options, err);
    for (size_t i = 0; i < COUNT_OF(block_checks) && ok; i++)
        ok = run_check(out, &block_checks[i], create, options, err);
    const bool is_gpu = ok && strcmp(keeper->name, "cuda") == 0;
    for (size_t i = 0; i < COUNT_OF(gpu_checks) && ok && is_gpu; i++)
        ok = run_check(out, &gpu_checks[i], create, options, err);
    if (ok && is_gpu && options.fast_prefill)
        ok = run_check(out, &fast_prefill_check, create, options, err);
    backend_destroy(keeper);
    return ok;
}
