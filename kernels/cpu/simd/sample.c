/* The output head, and picking a token from each row of its logits.
 *
 * Shapes   x: a matmul's input. head: [V, D], any V. Logits: f32 [SAMPLE_ROWS, V], padded with
 *          -INFINITY to whole vectors, for one slice of the sampled rows at a time.
 * Threads  After the matmul, a task is one row; lanes are tokens.
 * Bytes    The head once for each slice, and a few passes over each row in the cache.
 * Order    The softmax's total and the logits' moments are summed by lane in runs of SUM_RUN, and
 *          the runs in a double. Cuts count in integers, so they have no order. */
#include "base/clock.h"
#include "base/half.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/noise.h"

#include <float.h>

enum { SUM_RUN = 1024, DIGIT_BITS = 11, N_DIGITS = 1 << DIGIT_BITS };

#define MASS_UNIT 0x1p36f /* the likeliest token's; 2^24 of them fit in 64 bits */

struct sample_job {
    const struct cpu *cpu;
    int first_sample, n_tokens;
};

/* Runs `body` with `token` set to each index whose logit is at least `floor`, in order. The floor
 * is read anew for each vector, so the body may raise it. */
#define FOR_EACH_AT_LEAST(token, logits, n, floor, body)                                           \
    for (int first_ = 0; first_ < (n); first_ += LANES)                                            \
        for (unsigned bits_ = vat_least(vload((logits) + first_), vsplat(floor)); bits_;           \
             bits_ &= bits_ - 1) {                                                                 \
            const int32_t token = first_ + __builtin_ctz(bits_);                                   \
            body                                                                                   \
        }

static bool all_finite(const float *logits, int n) {
    vfloat nan_if_any = vzero();
    for (int i = 0; i + LANES <= n; i += LANES)
        nan_if_any = (vfloat)((vbits)nan_if_any | (vbits)(vload(logits + i) * 0.0f));
    const int tail = n / LANES * LANES;
    if (tail < n) nan_if_any += vfirst(vload(logits + tail), n - tail, vzero()) * 0.0f;
    return vsum(nan_if_any) == 0;
}

static float find_largest(const float *logits, int n) {
    vfloat largest = vsplat(-INFINITY);
    for (int i = 0; i < n; i += LANES) largest = vmax(largest, vload(logits + i));
    return vlargest(largest);
}

static void apply_mask(float *logits, int n, const uint32_t *mask) {
    for (int i = 0; i < n; i += LANES)
        vstore(logits + i, vwhere(mask[i / 32] >> i % 32, vload(logits + i), vsplat(-INFINITY)));
}

/* ---- Cuts ---- */

/* Unsigned numbers in the order of the floats. */
static uint32_t rank_of(float x) {
    const uint32_t bits = float_bits(x + 0.0f); /* so that -0 and 0 tie */
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

/* With no temperature, each token counts as one. */
static uint64_t mass_of(float logit, float largest, float temperature) {
    return temperature == 0 ? 1 : (uint64_t)(MASS_UNIT * expf((logit - largest) / temperature));
}

/* The largest of the values such that those at or above it have a mass of at least `wanted`, or
 * else the smallest. A radix selection, which consumes the values. */
static float find_edge(float *values, int n, uint64_t wanted, float largest, float temperature) {
    for (int shift = 32 - DIGIT_BITS; shift > -DIGIT_BITS && n > 1; shift -= DIGIT_BITS) {
        const int low_bit = max_int(shift, 0);
        uint64_t mass[N_DIGITS] = {0};
        uint32_t least = N_DIGITS - 1, digit = N_DIGITS - 1;
        for (int i = 0; i < n; i++) {
            const uint32_t d = rank_of(values[i]) >> low_bit & (N_DIGITS - 1);
            mass[d] += mass_of(values[i], largest, temperature);
            least = d < least ? d : least;
        }
        for (; digit > least && mass[digit] < wanted; digit--) wanted -= mass[digit];
        int n_kept = 0;
        for (int i = 0; i < n; i++)
            if ((rank_of(values[i]) >> low_bit & (N_DIGITS - 1)) == digit)
                values[n_kept++] = values[i];
        n = n_kept;
    }
    return values[0];
}

static int gather(float *values, const float *logits, int n, float floor) {
    int n_values = 0;
    FOR_EACH_AT_LEAST(token, logits, n, floor, values[n_values++] = logits[token];)
    return n_values;
}

/* The sum of e^((logit - largest) / temperature) over the logits at or above `floor`. */
static double total_weight(const float *logits, int n, float largest, float temperature,
                           float floor) {
    double total = 0;
    for (int first = 0; first < n; first += SUM_RUN) {
        vfloat sum = vzero();
        for (int i = first; i < min_int(n, first + SUM_RUN); i += LANES) {
            const vfloat x = vload(logits + i);
            sum += (vfloat)((vint)vexp((x - largest) * (1 / temperature)) & (x >= vsplat(floor)));
        }
        total += vsum(sum);
    }
    return total;
}

struct moments {
    double count, sum, squares;
};

/* Of the logits that are not banned, each less `origin`. */
static struct moments moments_about(const float *logits, int n, float origin) {
    struct moments m = {0};
    for (int first = 0; first < n; first += SUM_RUN) {
        vfloat count = vzero(), sum = vzero(), squares = vzero();
        for (int i = first; i < min_int(n, first + SUM_RUN); i += LANES) {
            const vfloat x = vload(logits + i);
            const vint counts = x > vsplat(-INFINITY);
            const vfloat offset = (vfloat)((vint)(x - origin) & counts);
            count += (vfloat)((vint)vsplat(1) & counts);
            sum += offset;
            squares += offset * offset;
        }
        m.count += vsum(count), m.sum += vsum(sum), m.squares += vsum(squares);
    }
    return m;
}

/* The least logit that survives top_n_sigma. Two passes, so that nothing cancels. */
static float sigma_floor(const float *logits, int n, float largest, float n_sigmas) {
    struct moments m = moments_about(logits, n, largest);
    m = moments_about(logits, n, largest + (float)(m.sum / m.count));
    return fmaxf(-FLT_MAX, largest - n_sigmas * (float)sqrt(m.squares / m.count));
}

/* The least logit that survives top_k. Looks ever further below the best, since the k likeliest
 * tokens are usually a tiny part of the vocabulary. */
static float top_k_floor(float *values, const float *logits, int n, float largest, int k) {
    int n_values = gather(values, logits, n, largest - 8);
    if (n_values < k) n_values = gather(values, logits, n, largest - 16);
    if (n_values < k) n_values = gather(values, logits, n, -FLT_MAX);
    return find_edge(values, n_values, (uint64_t)k, largest, 0);
}

/* The same for top_p, among the logits at or above `floor`. */
static float top_p_floor(float *values, const float *logits, int n, float largest, float floor,
                         const struct batch_sample *s) {
    const double total = total_weight(logits, n, largest, s->temperature, floor);

    /* Tokens below this have less than 1 - top_p of the total, even if that is all n of them. */
    const float negligible = largest + s->temperature * logf((1 - s->top_p) / (float)n);
    const int n_values = gather(values, logits, n, fmaxf(floor, negligible));
    const uint64_t wanted = (uint64_t)fmax(1, s->top_p * total * MASS_UNIT);
    return find_edge(values, n_values, wanted, largest, s->temperature);
}

/* ---- Picking ---- */

static int32_t pick(const float *logits, float *values, int n, const struct batch *batch,
                    const struct batch_sample *s) {
    const float largest = find_largest(logits, n);
    if (!isfinite(largest)) return -1;
    if (s->temperature == 0) FOR_EACH_AT_LEAST(token, logits, n, largest, return token;)

    float floor = s->top_n_sigma > 0 ? sigma_floor(logits, n, largest, s->top_n_sigma) : -FLT_MAX;
    if (s->top_k > 0 && s->top_k < n)
        floor = fmaxf(floor, top_k_floor(values, logits, n, largest, s->top_k));
    if (s->top_p < 1) floor = top_p_floor(values, logits, n, largest, floor, s);
    if (s->min_p > 0) floor = fmaxf(floor, largest + s->temperature * logf(s->min_p));

    /* The likeliest token scores at least -3, so no noise can lift a token from below this. */
    floor = fmaxf(floor, largest - s->temperature * (NOISE_MAX + 3));
    int32_t best = -1;
    float best_score = -INFINITY;
    FOR_EACH_AT_LEAST(token, logits, n, floor, {
        const float scaled = (logits[token] - largest) / s->temperature;
        const uint32_t bits =
            noise_bits(s->noise_key, noise_token(token, n, batch->aliases, batch->n_aliases));
        if (scaled + noise_bound(bits) < best_score) continue;
        const float score = scaled + noise_gumbel(bits);
        if (score <= best_score) continue;
        best = token;
        best_score = score;
    })
    return best;
}

static void report_logprobs(struct batch_result *result, const float *logits, int n, int n_top) {
    const float largest = find_largest(logits, n);
    const float log_total = (float)log(total_weight(logits, n, largest, 1, -FLT_MAX));
    result->logprob = logits[result->token] - largest - log_total;
    if (n_top == 0) return;

    int32_t *top = result->top_tokens;
    int n_found = 0;
    float floor = -FLT_MAX;
    FOR_EACH_AT_LEAST(token, logits, n, floor, {
        if (n_found == n_top && logits[token] <= floor) continue;
        int i = n_found < n_top ? n_found++ : n_top - 1;
        for (; i > 0 && logits[top[i - 1]] < logits[token]; i--) top[i] = top[i - 1];
        top[i] = token;
        if (n_found == n_top) floor = logits[top[n_top - 1]];
    })
    for (int i = 0; i < n_top; i++) result->top_logprobs[i] = logits[top[i]] - largest - log_total;
}

static void sample_task(const void *arg, int task, int thread) {
    const struct sample_job *job = arg;
    const struct batch *batch = job->cpu->host.be.batch;
    const int n = job->n_tokens, index = job->first_sample + task;
    const struct batch_sample *s = &batch->samples[index];
    struct batch_result *result = &batch->results[index];
    const size_t stride = plain_stride(n);
    float *logits = job->cpu->logits + (size_t)task * stride;
    float *values = cpu_scratch(job->cpu, thread), *edited = logits;

    if (batch->logits)
        memcpy(batch->logits + (size_t)index * (size_t)n, logits, (size_t)n * sizeof *logits);
    result->token = -1;
    if (!all_finite(logits, n)) return;
    for (int i = n; i % LANES; i++) logits[i] = -INFINITY;

    if ((s->n_edits || s->n_mask_words) && s->n_top >= 0)
        edited = memcpy(values + stride, logits, stride * sizeof *logits);
    host_edit_logits(edited, batch, s);
    if (s->n_mask_words) apply_mask(edited, n, batch->masks + s->first_mask_word);
    result->token = s->given >= 0 ? s->given : pick(edited, values, n, batch, s);
    if (s->n_top >= 0 && result->token >= 0) report_logprobs(result, logits, n, s->n_top);
}

static void copy_row(const struct input *to, int to_rows, int to_row, const struct input *from,
                     int from_rows, int from_row) {
    for (int block = 0; block < from->n_blocks; block++) {
        const size_t i = input_index(to, to_rows, to_row, block);
        const size_t j = input_index(from, from_rows, from_row, block);
        if (from->int8) to->int8[i] = from->int8[j];
        if (from->floats) to->floats[i] = from->floats[j];
    }
}

void ISA(sample)(struct backend *be, const struct tensor *x, const struct matrix *head) {
    const struct cpu *cpu = (struct cpu *)be;
    const struct batch *batch = be->batch;
    struct input sampled = cpu->sampled;
    sampled.n_blocks = x->width / LAYOUT_BLOCK;
    for (int first = 0; first < batch->n_samples; first += SAMPLE_ROWS) {
        const int n = min_int(SAMPLE_ROWS, batch->n_samples - first);
        for (int i = 0; i < n; i++)
            copy_row(&sampled, n, i, x->data, batch->n_rows, batch->samples[first + i].row);
        ISA(matmul_rows)(cpu, cpu->logits, plain_stride(head->n_rows), &sampled, n, head);

        bool picks = true;
        for (int i = 0; i < n; i++)
            picks =
                host_gather_logits(be, cpu->logits + (size_t)i * plain_stride(head->n_rows), head);
        if (!picks) continue;

        const struct sample_job job = {cpu, first, head->n_rows};
        const double start_ms = clock_ms();
        threads_run(cpu->threads, sample_task, &job, n);
        be->sampling_ms += clock_ms() - start_ms;
    }
}
