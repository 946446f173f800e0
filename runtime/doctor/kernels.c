/* kernels.c: the kernel checks. Each weight layout gets a small synthetic model, and they differ in
 * their mixers and prompts so that between them they cover the head sizes and the tiles' edges. */
#include "base/util.h"
#include "loader/synthetic.h"
#include "runtime/doctor/trial.h"

#include <string.h>

enum { SECOND_PROMPT = 3 };

/* clang-format off */
static const struct check {
    struct synthetic_model model;
    int n_prompt_tokens;
} checks[] = {
    /*        type       layout                           vocab ctx  width ffn layers attention  recurrent  tied   biases  prompt */
    {{"F32",  "qwen2",   {VALUES_F32,  SCALING_NONE},     100,  512, 96,  160, 1,     3, 1, 32,  1, 0, 0,   false, true},  9},
    {{"F16",  "llama",   {VALUES_F16,  SCALING_NONE},     3001, 512, 96,  96,  1,     3, 1, 64,  1, 0, 0,   false, false}, 270},
    {{"BF16", "qwen3_5", {VALUES_BF16, SCALING_NONE},     77,   512, 160, 96,  2,     3, 1, 128, 2, 3, 1,   true,  false}, 34},
    {{"Q8_0", "qwen3_5", {VALUES_INT8, SCALING_CENTRED},  130,  512, 128, 288, 2,     2, 1, 256, 2, 4, 2,   false, false}, 67},
    {{"Q4_0", "qwen3",   {VALUES_INT4, SCALING_CENTRED},  64,   512, 128, 224, 1,     4, 2, 128, 1, 0, 0,   true,  false}, 13},
    {{"Q4_1", "qwen2",   {VALUES_INT4, SCALING_OFFSET},   90,   512, 224, 64,  1,     4, 4, 64,  1, 0, 0,   false, true},  14},
    {{"Q5_0", "llama",   {VALUES_INT5, SCALING_CENTRED},  33,   512, 288, 128, 1,     8, 1, 64,  1, 0, 0,   true,  false}, 30},
    {{"Q5_1", "qwen3",   {VALUES_INT5, SCALING_OFFSET},   50,   512, 64,  352, 1,     2, 2, 128, 1, 0, 0,   false, false}, 65},
    {{"Q4_K", "qwen3_5", {VALUES_INT4, SCALING_NESTED},   200,  512, 256, 512, 2,     2, 1, 256, 2, 2, 2,   false, false}, 18},
    {{"Q5_K", "llama",   {VALUES_INT5, SCALING_NESTED},   45,   512, 512, 256, 1,     4, 2, 64,  1, 0, 0,   true,  false}, 5},
    {{"Q6_K", "qwen3",   {VALUES_INT6, SCALING_NESTED},   257,  512, 256, 768, 1,     2, 1, 128, 1, 0, 0,   true,  false}, 40},
};

/* A GPU keeps other kernels for long steps, and fast_prefill starts only there. */
static const struct check gpu_checks[] = {
    {{"Q8_0", "qwen3",   {VALUES_INT8, SCALING_CENTRED},  40,   1024, 64, 2432, 1,    1, 1, 256, 1, 0, 0,   true,  false}, BACKEND_FAST_PREFILL_ROWS},
    {{"BF16", "qwen3",   {VALUES_BF16, SCALING_NONE},     40,   512,  64, 64,   1,    4, 1, 128, 1, 0, 0,   true,  false}, 70},
};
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
    const struct footprint *f = &side->model->footprint;
    const int n_blocks = f->state_blocks + ceil_div(options.max_rows, f->page_tokens);
    backend_measure(side->be);
    return backend_load(
        side->be, (struct pool_shape){f->block_bytes, TRIAL_SEQS * n_blocks, f->page_tokens}, err);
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
    const struct backend_options plain = {.device = "reference", .max_rows = options.max_rows};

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
    const struct backend_options options = {.device = opt->device,
                                            .n_threads = opt->threads,
                                            .max_seqs = TRIAL_SEQS,
                                            .fast_prefill = opt->fast_prefill};
    *out = (struct doctor_result){0};

    /* A GPU is slow to start, and stays started for as long as any back end has it. */
    struct backend *keeper = create(&options, err);
    bool ok = keeper != NULL;
    for (size_t i = 0; i < COUNT_OF(checks) && ok; i++)
        ok = run_check(out, &checks[i], create, options, err);
    for (size_t i = 0; i < COUNT_OF(gpu_checks) && ok && strcmp(keeper->name, "cuda") == 0; i++)
        ok = run_check(out, &gpu_checks[i], create, options, err);
    backend_destroy(keeper);
    return ok;
}
