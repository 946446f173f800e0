/* The output head and sampling, on logits of the test's choosing. */
#include "base/half.h"
#include "base/util.h"
#include "kernels/noise.h"
#include "tests/support/rig.h"

enum { WIDTH = 32 };

/* Row r of the input is the r-th unit vector, so its logits are column r of the head. */
struct head {
    struct weight_source source;
    const float *logits; /* [2, n_rows] */
};

static void read_head_row(const struct weight_source *source, int row,
                          const struct weight_row *out) {
    float *weights = memset(out->values, 0, WIDTH * sizeof(float));
    for (int r = 0; r < 2; r++)
        weights[r] = ((const struct head *)source)->logits[r * source->n_rows + row];
}

struct run {
    struct tensor *x;
    struct matrix *head;
};

static void forward(struct backend *be, const void *arg) {
    const struct run *r = arg;
    static const float units[2][WIDTH] = {{1}, {0, 1}};
    op_write(be, r->x, units[0]);
    op_sample(be, r->x, r->head);
}

static void sample_masked(struct batch_result results[], const char *device, const float *logits,
                          int n_tokens, const struct batch_sample samples[], int n_samples,
                          const struct batch_edit edits[], const uint32_t masks[]) {
    struct rig rig = rig_open_with((struct backend_options){
        .device = device, .n_threads = 2, .max_rows = max_int(n_samples, 2), .max_seqs = 64});
    const struct head head = {
        {{VALUES_F32, SCALING_NONE}, n_tokens, WIDTH, read_head_row, .done = NULL}, logits};
    const struct run r = {rig_tensor(&rig, WIDTH, TENSOR_MATMUL_INPUT),
                          rig_matrix(&rig, (const struct weight_source *[]){&head.source}, 1)};
    rig_load(&rig, RIG_NO_POOL);
    const struct batch batch = {.n_rows = 2,
                                .n_samples = n_samples,
                                .samples = samples,
                                .edits = edits,
                                .masks = masks,
                                .results = results};
    rig_run(&rig, &batch, forward, &r);
    rig_close(&rig);
}

static void sample(struct batch_result results[], const char *device, const float *logits,
                   int n_tokens, const struct batch_sample samples[], int n_samples,
                   const struct batch_edit edits[]) {
    sample_masked(results, device, logits, n_tokens, samples, n_samples, edits, NULL);
}

static const struct batch_sample plain = {.given = -1, .n_top = -1, .temperature = 1, .top_p = 1};

/* The logits are weights, which cuda holds as F16. */
TEST_ON_KERNELS(sample, picks_and_scores_as_the_reference_does) {
    enum { N = 200, MOST_TOKENS = 8301 };
    static const int sizes[] = {20, 31, 32, 33, 1024, 2100, MOST_TOKENS};
    static const struct batch_edit edits[] = {
        {3, 1.5f, 0}, {7, 1, 9}, {11, 1, -INFINITY}, {19, 0.5f, 2}};
    static float logits[2 * MOST_TOKENS];
    static uint32_t masks[2 * (MOST_TOKENS / 32 + 1)];
    static struct batch_result got[N], wanted[N];
    for (const int *n = sizes; n < sizes + COUNT_OF(sizes); n++) {
        for (int i = 0; i < *n; i++) { /* one row has many ties, and the other a long tail */
            logits[i] = roundf(8 * rig_uniform(1, (size_t)i)) / 2;
            logits[*n + i] = 60 * powf(rig_uniform(2, (size_t)i), 5) - 20;
            if (is_cuda(device)) logits[*n + i] = float_from_f16(f16_from_float(logits[*n + i]));
        }
        const int n_words = batch_mask_words(*n);
        for (int i = 0; i < n_words; i++) { /* half of the tokens, and one in 32 */
            masks[i] = (uint32_t)random_at(3, (uint64_t)i);
            masks[n_words + i] = 1U << random_at(4, (uint64_t)i) % 8;
        }
        struct batch_sample samples[N];
        for (int i = 0; i < N; i++) {
            const uint64_t dice = random_at((uint64_t)*n, (uint64_t)i);
            const float n_sigmas = (const float[]){0, 0, 0.3f, 1.7f}[dice >> 18 & 3];
            samples[i] =
                (struct batch_sample){.noise_key = dice,
                                      .row = i % 2,
                                      .given = i % 17 ? -1 : i % *n,
                                      .n_top = (int)(dice % 22) - 1,
                                      .n_edits = (int)(dice >> 8 & 1) * 4,
                                      .first_mask_word = (int)(dice >> 20 & 1) * n_words,
                                      .n_mask_words = (int)(dice >> 21 & 1) * n_words,
                                      .temperature = (const float[]){0, 0.3f, 1, 2}[dice >> 10 & 3],
                                      .top_k = (const int[]){0, 1, 5, 700}[dice >> 12 & 3],
                                      .top_p = (const float[]){1, 0.93f, 0.41f, 0}[dice >> 14 & 3],
                                      .min_p = (const float[]){0, 0, 0.07f, 1}[dice >> 16 & 3],
                                      .top_n_sigma = n_sigmas};
        }
        const int n_samples = *n == MOST_TOKENS ? 20 : N;
        sample_masked(got, device, logits, *n, samples, n_samples, edits, masks);
        sample_masked(wanted, "reference", logits, *n, samples, n_samples, edits, masks);

        for (int i = 0; i < n_samples; i++) {
            cr_assert_eq(got[i].token, wanted[i].token, "sample %d of %d tokens", i, *n);
            if (samples[i].n_top < 0) continue;
            const size_t n_top = (size_t)samples[i].n_top;
            expect_close(&got[i].logprob, &wanted[i].logprob, 1, 2e-5, "logprob"); /* up to 120 */
            expect_close(got[i].top_logprobs, wanted[i].top_logprobs, n_top, 2e-5, "top");
            cr_expect(memcmp(got[i].top_tokens, wanted[i].top_tokens, n_top * sizeof(int32_t)) ==
                      0);
        }
    }
}

/* Draws from probabilities 0.4, 0.3, 0.2 and 0.1 on tokens 5, 0, 18 and 9, and compares the counts
 * with shares[] by chi-squared, at the level that a true sampler fails once in 10,000 seeds. */
static void expect_shares(const char *device, struct batch_sample how, const double shares[4]) {
    enum { N = 6000, N_TOKENS = 20 };
    static const int tokens[] = {5, 0, 18, 9};
    static struct batch_sample samples[N];
    static struct batch_result results[N];
    float logits[2 * N_TOKENS];
    for (int i = 0; i < 2 * N_TOKENS; i++) logits[i] = -200;
    for (int i = 0; i < 4; i++) logits[tokens[i]] = 3 + logf(0.4f - 0.1f * (float)i);
    for (int i = 0; i < N; i++) {
        samples[i] = how;
        samples[i].noise_key = noise_key(i % 10, i / 10 % 10, i / 100);
    }
    sample(results, device, logits, N_TOKENS, samples, N, NULL);

    double total = 0, chi_squared = 0;
    int n_seen = 0;
    for (int t = 0; t < 4; t++) total += shares[t];
    for (int t = 0; t < 4 && shares[t] > 0; t++) {
        int count = 0;
        for (int i = 0; i < N; i++) count += results[i].token == tokens[t];
        chi_squared += pow(count - N * shares[t] / total, 2) / (N * shares[t] / total);
        n_seen += count;
    }
    cr_expect_eq(n_seen, N, "no token outside the cut is drawn");
    cr_expect_lt(chi_squared, 21.1);
}

TEST_ON_DEVICES(sample, draws_follow_the_softmax_and_its_cuts) {
    struct batch_sample how = plain;
    expect_shares(device, how, (double[]){4, 3, 2, 1});
    how.temperature = 0.5f;
    expect_shares(device, how, (double[]){16, 9, 4, 1});
    how.min_p = 0.2f; /* after the temperature: 4/16 stays, 1/16 goes */
    expect_shares(device, how, (double[]){16, 9, 4, 0});
    how = plain;
    how.top_p = 0.75f;
    expect_shares(device, how, (double[]){4, 3, 2, 0});
    how.top_k = 3; /* first, so that two tokens now hold 7/9 */
    expect_shares(device, how, (double[]){4, 3, 0, 0});
}

/* Tokens 0 to 3 have the logits 5, 4, 3 and 2 after the edits, the last 15 are banned, and the rest
 * have 0. That makes sigma 0.1604, or 0.4% less if the banned were counted as 0. Returns a bit for
 * each token that is drawn. */
static unsigned drawn_tokens(const char *device, struct batch_sample how, float offset) {
    enum { N = 60, N_TOKENS = 2106, N_BANNED = 15 };
    static float logits[2 * N_TOKENS];
    for (int i = 0; i < N_TOKENS; i++) logits[i] = offset + (float)(i > 0 && i < 4 ? 5 - i : 0);
    struct batch_edit edits[1 + N_BANNED] = {{0, 1, 5}};
    for (int i = 1; i <= N_BANNED; i++) edits[i] = (struct batch_edit){N_TOKENS - i, 1, -INFINITY};
    how.n_edits = 1 + N_BANNED;
    struct batch_sample samples[N];
    struct batch_result results[N];
    for (int i = 0; i < N; i++) samples[i] = how, samples[i].noise_key = noise_key(1, 0, i);
    sample(results, device, logits, N_TOKENS, samples, N, edits);

    unsigned drawn = 0;
    for (int i = 0; i < N; i++) drawn |= 1U << min_int(results[i].token & INT32_MAX, 31);
    return drawn;
}

TEST_ON_DEVICES(sample, top_n_sigma_cuts_the_edited_logits_first_at_any_temperature) {
    const double sigma = sqrt(54.0 / 2091 - pow(14.0 / 2091, 2));
    struct batch_sample how = plain;
    how.top_n_sigma = (float)(1.999 / sigma);
    cr_expect_eq(drawn_tokens(device, how, 0), 0x3);
    how.temperature = 2;
    cr_expect_eq(drawn_tokens(device, how, 1000), 0x3, "a large mean does not blur sigma");
    how.top_n_sigma = (float)(2.001 / sigma);
    cr_expect_eq(drawn_tokens(device, how, -1000), 0x7);
    how.top_p = 0.7f; /* of what is left, the first two have 0.81 */
    cr_expect_eq(drawn_tokens(device, how, 0), 0x3);
}

TEST_ON_DEVICES(sample, greedy_takes_the_lowest_id_and_logprobs_ignore_edits) {
    const float logits[2 * 40] = {[6] = 2, [22] = 2, [39] = 2};
    const struct batch_edit edits[] = {{6, 2, 0}, {22, 1, -INFINITY}};
    struct batch_sample samples[2] = {{.given = -1, .n_top = 2},
                                      {.given = -1, .n_top = 0, .n_edits = 2}};
    struct batch_result results[2];

    sample(results, device, logits, 40, samples, 2, edits);

    cr_expect(results[0].token == 6 && results[1].token == 39);
    cr_expect(results[0].top_tokens[0] == 6 && results[0].top_tokens[1] == 22);
    cr_expect_float_eq(results[1].logprob, 2 - log(3 * exp(2) + 37), 1e-6);
    expect_same_bits(results[0].top_logprobs, &results[0].logprob, 1, "the top logprob");
}

TEST_ON_DEVICES(sample, a_mask_bans_whatever_the_edits_and_leaves_logprobs_alone) {
    const float logits[2 * 40] = {[6] = 2, [22] = 2, [39] = -3};
    const struct batch_edit edits[] = {{6, 1, 50}, {22, 1, -INFINITY}};
    const uint32_t masks[] = {1U << 22, ~0U << 7}; /* 22, 39, and tokens that do not exist */
    const struct batch_sample samples[] = {
        {.given = -1, .n_top = 1, .n_mask_words = 2},
        {.given = -1, .n_top = 0, .n_mask_words = 2, .n_edits = 2},
        {.given = 6, .n_top = 0, .n_mask_words = 2}};
    struct batch_result results[3];

    sample_masked(results, device, logits, 40, samples, 3, edits, masks);

    cr_expect(results[0].token == 22 && results[1].token == 39 && results[2].token == 6);
    cr_expect_eq(results[0].top_tokens[0], 6, "the alternatives are the model's own");
    const double log_total = log(2 * exp(2) + exp(-3) + 37);
    cr_expect_float_eq(results[0].logprob, 2 - log_total, 1e-6);
    cr_expect_float_eq(results[1].logprob, -3 - log_total, 1e-6);
    cr_expect_float_eq(results[2].logprob, 2 - log_total, 1e-6);
}

TEST_ON_DEVICES(sample, a_step_may_have_its_most_masks_and_an_empty_one_yields_no_token) {
    enum { N = 4 * 64 + 16, N_WORDS = 9, N_TOKENS = N - 1 };
    cr_assert(batch_most_masks(64) == N && batch_mask_words(N_TOKENS) == N_WORDS);
    static const float logits[2 * N_TOKENS];
    uint32_t masks[N][N_WORDS] = {0};
    struct batch_sample samples[N];
    struct batch_result results[N];
    for (int i = 0; i < N; i++) {
        masks[i][i / 32] = 1U << i % 32;
        samples[i] = plain;
        samples[i].first_mask_word = i * N_WORDS, samples[i].n_mask_words = N_WORDS;
    }

    sample_masked(results, device, logits, N_TOKENS, samples, N, NULL, masks[0]);

    for (int i = 0; i < N; i++) cr_assert_eq(results[i].token, i < N_TOKENS ? i : -1);
}

TEST_ON_KERNELS(sample, a_step_may_edit_every_token_of_a_large_vocabulary) {
    enum { N = 70000, SPARED = N - 5 };
    static float logits[2 * N];
    static struct batch_edit edits[N];
    for (int i = 0; i < N; i++) edits[i] = (struct batch_edit){i, 1, i == SPARED ? 0 : -INFINITY};
    struct batch_sample how = plain;
    how.n_edits = N;
    struct batch_result result;

    sample(&result, device, logits, N, &how, 1, edits);

    cr_expect_eq(result.token, SPARED);
}

TEST_ON_DEVICES(sample, a_logit_that_is_not_finite_yields_no_token) {
    for (int at = 0; at < 35; at += 17) {
        float logits[2 * 35] = {0};
        logits[at] = at % 2 ? INFINITY : NAN;
        struct batch_result result;
        sample(&result, device, logits, 35, &plain, 1, NULL);
        cr_expect_eq(result.token, -1);
    }
}

Test(sample, the_noise_stays_within_its_bounds) {
    int n_outside = 0;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 1 + bits / 512) {
        const float noise = noise_gumbel((uint32_t)bits);
        n_outside += !(noise <= noise_bound((uint32_t)bits) && noise <= NOISE_MAX && noise > -3);
    }
    cr_expect_eq(n_outside, 0);
    cr_expect_gt(noise_gumbel(UINT32_MAX), -3);
}
