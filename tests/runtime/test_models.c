/* Every family against the logits that transformers computed for its tiny model. */
#include "base/file.h"
#include "base/util.h"
#include "runtime/setup.h"
#include "tests/support/reply.h"
#include "tests/support/rig.h"

#include <math.h>
#include <stdio.h>

/* The first N_HEAD_SIZES have every size of attention head between them. */
static const char *const models[] = {
    "llama",
    "qwen2",
    "qwen3",
    "qwen3_5",
    "qwen3_moe",
    "qwen3_5_moe",
    "granitemoehybrid",
    "granite_dense",
    "nemotron_h",
    "nemotron_h_moe",
    "nemotron_h_latent",
    "lfm2",
};
enum { N_HEAD_SIZES = 4 };

/* Prefills two thirds of the tokens in one step, and decodes the rest one at a time. */
static void compute_logits(float *logits, struct setup *s, const int32_t *tokens, int n) {
    struct rig rig = {.be = s->backend};
    const int n_state = s->model->footprint.state_blocks;
    int32_t *blocks = rig_array(&rig, (size_t)s->pool.n_blocks, sizeof *blocks);
    int32_t *positions = rig_array(&rig, (size_t)n, sizeof *positions);
    struct batch_sample *samples = rig_array(&rig, (size_t)n, sizeof *samples);
    struct batch_result *results = rig_array(&rig, (size_t)n, sizeof *results);
    for (int i = 0; i < s->pool.n_blocks; i++) blocks[i] = i;
    for (int i = 0; i < n; i++) {
        positions[i] = i;
        samples[i] = (struct batch_sample){.row = i, .n_top = -1};
    }
    for (int done = 0, n_rows = 2 * n / 3; done < n; done += n_rows, n_rows = 1) {
        const struct batch_seq seq = {.n_rows = n_rows, .position = done, .pages_at = n_state};
        const struct batch batch = {.n_rows = n_rows,
                                    .n_seqs = 1,
                                    .n_samples = n_rows,
                                    .n_blocks = s->pool.n_blocks,
                                    .tokens = tokens + done,
                                    .positions = positions + done,
                                    .seqs = &seq,
                                    .blocks = blocks,
                                    .samples = samples,
                                    .results = results,
                                    .logits = logits + done * s->info.vocab_size};
        rig_run(&rig, &batch, model_forward, s->model);
    }
    arena_free(&rig.memory);
}

/* Checks each logit's error against `tolerance`, and returns their root mean square. */
static double compare(const char *model, const char *form, struct pawl_options options,
                      double tolerance) {
    char path[128], reference_path[128];
    snprintf(path, sizeof path, TINY("%s%s"), model, form);
    snprintf(reference_path, sizeof reference_path, TINY("%s.logits"), model);
    struct pawl_error err;
    struct file_map file;
    struct setup s = {0};
    options.size = sizeof options;
    options.model = path;
    cr_assert(file_map(&file, reference_path, &err) && setup_open(&s, &options, &err) &&
                  setup_load(&s, &err),
              "%s", err.message);
    const int32_t *header = (const int32_t *)file.data, *tokens = header + 2;
    const float *wanted = (const float *)(tokens + header[0]);
    cr_assert_eq(s.info.vocab_size, header[1]);

    const size_t n = (size_t)header[0] * (size_t)header[1];
    float *got = calloc(n, sizeof *got);
    compute_logits(got, &s, tokens, header[0]);
    expect_close(got, wanted, n, tolerance, path);
    double squares = 0;
    for (size_t i = 0; i < n; i++) squares += pow(got[i] - wanted[i], 2);
    free(got);
    setup_close(&s);
    file_unmap(&file);
    return sqrt(squares / (double)n);
}

Test(models, the_reference_matches_transformers) {
    const struct pawl_options options = {.device = "reference", .kv_type = "f32"};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        compare(models[i], "", options, 1e-3);
        compare(models[i], ".gguf", options, 1e-3);
    }
    compare("qwen3_5", "-fused.gguf", options, 1e-3);
}

/* What remains is the rounding to F16 of keys and values, and on cuda of matmuls' inputs. */
TEST_ON_KERNELS(models, the_kernels_match_transformers) {
    const struct pawl_options options = {.device = device};
    const double tolerance = is_cuda(device) ? 3e-2 : 1e-2;
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        if (!is_cuda(device)) compare(models[i], "", options, tolerance); /* the same weights */
        compare(models[i], ".gguf", options, tolerance);
    }
    compare("qwen3_5", "-fused.gguf", options, tolerance);
}

/* The reference rounds only the weights to 8 bits. The cpu kernels round the activations as
 * finely, which should multiply the error by about the root of 2. */
TEST_ON_KERNELS(models, int8_activations_cost_no_more_than_int8_weights) {
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        struct pawl_options options = {.device = "reference", .quant = "q8_0"};
        const double weights_only = compare(models[i], "", options, 0.5);
        options.device = device;
        const double both = compare(models[i], "", options, 0.5);
        cr_expect_gt(weights_only, 3e-3, "quantising took place");
        cr_expect_lt(both, 2 * weights_only, "%s: %g and %g", models[i], both, weights_only);
    }
}

#define QUANTIZED(name) "../quantized/" name

Test(models, fp8_and_nvfp4_give_the_logits_of_their_dequantised_weights) {
    const struct pawl_options options = {.device = "reference", .kv_type = "f32"};
    compare(QUANTIZED("fp8"), "", options, 1e-3);
    compare(QUANTIZED("nvfp4"), "", options, 1e-3);
    compare(QUANTIZED("modelopt"), "", options, 1e-3);
    compare(QUANTIZED("modelopt"), ".gguf", options, 1e-3);
}

/* FP8 is multiplied as floats are. For NVFP4 the cpu kernels round the activations to 8 bits, which
 * should cost about as much as rounding weights does. */
TEST_ON_KERNELS(models, the_kernels_run_fp8_and_nvfp4) {
    const struct pawl_options options = {.device = device};
    const struct pawl_options q8 = {.device = "reference", .quant = "q8_0"};
    const double int8_weights = compare("llama", "", q8, 0.5);

    compare(QUANTIZED("fp8"), "", options, is_cuda(device) ? 3e-2 : 1e-2);
    cr_expect_lt(compare(QUANTIZED("nvfp4"), "", options, 0.5), int8_weights);
    cr_expect_lt(compare(QUANTIZED("modelopt"), ".gguf", options, 0.5), int8_weights);
}

/* A group's largest value is about 2.3 standard deviations, so steps of 1/127 of it leave an error
 * of 0.5%. That is 25 times F16's. Int8 weights are as coarse, but touch far more numbers. */
Test(models, a_q8_0_cache_costs_more_than_f16_and_less_than_int8_weights) {
    for (size_t i = 0; i < N_HEAD_SIZES; i++) {
        struct pawl_options options = {.device = "reference"};
        const double f16 = compare(models[i], "", options, 1e-2);
        options.kv_type = "q8_0";
        const double q8 = compare(models[i], "", options, 25 * 1e-2);
        options.kv_type = "f16", options.quant = "q8_0";
        const double weights = compare(models[i], "", options, 0.5);

        cr_expect(q8 > 10 * f16 && q8 < 50 * f16, "%s: %g and %g", models[i], q8, f16);
        cr_expect_lt(q8, weights, "%s: %g and %g", models[i], q8, weights);
    }
}

/* The kernels round other numbers up or down, but by as much. cuda adds its own error of F16. */
TEST_ON_KERNELS(models, a_q8_0_cache_costs_the_kernels_what_it_costs_the_reference) {
    for (size_t i = 0; i < N_HEAD_SIZES; i++) {
        struct pawl_options options = {.device = "reference", .kv_type = "q8_0"};
        const double wanted = compare(models[i], "", options, 25 * 1e-2);
        options.device = device;
        const double got = compare(models[i], "", options, 25 * 1e-2);

        cr_expect_float_eq(got, wanted, 0.2 * wanted + (is_cuda(device) ? 1.5e-3 : 0),
                           "%s: %g and %g", models[i], got, wanted);
    }
}

Test(models, a_q8_0_cache_takes_17_bytes_for_each_32_of_f16) {
    struct pawl_options options = {.size = sizeof options, .model = TINY("qwen3_5")};
    struct pawl_error err;
    struct pawl_info *f16 = pawl_inspect(&options, &err);
    options.kv_type = "q8_0";
    struct pawl_info *q8 = pawl_inspect(&options, &err);

    cr_assert(f16 && q8, "%s", err.message);
    cr_expect_str_eq(f16->kv_type, "f16");
    cr_expect_str_eq(q8->kv_type, "q8_0");
    cr_expect_eq(32 * q8->kv_bytes_per_token, 17 * f16->kv_bytes_per_token);
    pawl_free(f16);
    pawl_free(q8);
}
