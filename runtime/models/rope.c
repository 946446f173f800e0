/* RoPE's frequencies, and the ways in which models stretch them over a longer context. */
#include "runtime/models/families.h"

#include <stdio.h>
#include <string.h>

/* transformers keeps RoPE's settings in rope_parameters, and before version 5 in rope_scaling. */
static struct name rope_key(struct builder *b, char path[64], const char *hf, const char *gguf) {
    snprintf(path, 64, "rope_scaling.%s", hf);
    if (!builder_json(b, path)) snprintf(path, 64, "rope_parameters.%s", hf);
    return NAME(builder_json(b, path) ? path : hf, gguf);
}

static double rope_number(struct builder *b, const char *hf, const char *gguf, double fallback) {
    char path[64];
    return builder_number(b, rope_key(b, path, hf, gguf), fallback, 1e-6, 1e15);
}

/* One that may be left out, or be 0, which is the same. */
static double optional_number(struct builder *b, const char *hf, const char *gguf,
                              double fallback) {
    char path[64];
    const double value =
        builder_number(b, hf ? rope_key(b, path, hf, gguf) : NAME(NULL, gguf), 0, 0, 1e15);
    return value > 0 ? value : fallback;
}

/* Slows the long waves down by `factor`, leaves the short ones, and blends those between. */
static void scale_as_llama3(struct builder *b, struct vector *frequencies) {
    const double factor = rope_number(b, "factor", NULL, REQUIRED);
    const double low = rope_number(b, "low_freq_factor", NULL, REQUIRED);
    const double high = rope_number(b, "high_freq_factor", NULL, REQUIRED);
    const double context = rope_number(b, "original_max_position_embeddings", NULL, REQUIRED);
    for (int i = 0; i < frequencies->n_values && !b->failed; i++) {
        const double f = frequencies->values[i], n_turns = context * f / (2 * M_PI);
        const double kept = fmin(1, fmax(0, (n_turns - low) / (high - low)));
        frequencies->values[i] = (float)(f * (kept + (1 - kept) / factor));
    }
}

/* YaRN also sharpens the attention, the more the further it stretches. */
static double yarn_rope_scale(struct builder *b, double factor) {
    const double gain = factor > 1 ? 0.1 * log(factor) : 0;
    const double above = optional_number(b, "mscale", NULL, 0);
    const double below = optional_number(b, "mscale_all_dim", NULL, 0);
    const double usual =
        above > 0 && below > 0 ? (1 + gain * above) / (1 + gain * below) : 1 + gain;
    return optional_number(b, "attention_factor", "rope.scaling.yarn_attn_factor", usual) *
           optional_number(b, NULL, "rope.scaling.attn_factor", 1);
}

/* As Llama 3 does, but blending by a wave's number, between those that turn beta_fast and beta_slow
 * times within the original context. */
static void scale_as_yarn(struct builder *b, struct model *m, struct vector *frequencies,
                          double theta) {
    char path[64];
    const int n = frequencies->n_values;
    const double context =
        optional_number(b, "original_max_position_embeddings",
                        "rope.scaling.original_context_length", m->trained_context);
    const double factor =
        optional_number(b, "factor", "rope.scaling.factor", m->trained_context / context);
    const double fast = optional_number(b, "beta_fast", "rope.scaling.yarn_beta_fast", 32);
    const double slow = optional_number(b, "beta_slow", "rope.scaling.yarn_beta_slow", 1);
    double first = n * log(context / (2 * M_PI * fast)) / log(theta);
    double last = n * log(context / (2 * M_PI * slow)) / log(theta);
    if (builder_flag(b, rope_key(b, path, "truncate", "rope.scaling.yarn_truncate"), true))
        first = floor(first), last = ceil(last);
    first = fmax(first, 0), last = fmin(last, 2 * n - 1);
    for (int i = 0; i < n; i++) {
        const double slowed = fmin(1, fmax(0, (i - first) / (last == first ? 1e-3 : last - first)));
        frequencies->values[i] = (float)(frequencies->values[i] * (1 - slowed + slowed / factor));
    }
    m->rope_scale = (float)yarn_rope_scale(b, factor);

    /* People add YaRN to a config.json and leave its max_position_embeddings alone. */
    m->trained_context = (int)fmax(m->trained_context, fmin(context * factor, MODEL_MAX_TOKENS));
}

static struct vector *read_frequencies(struct builder *b, struct model *m, int n, double theta) {
    char path[64];
    const char *type = builder_string(b, rope_key(b, path, "type", NULL), "default");
    type = builder_string(b, rope_key(b, path, "rope_type", "rope.scaling.type"), type);
    const bool linear = strcmp(type, "linear") == 0, llama3 = strcmp(type, "llama3") == 0;
    const bool yarn = strcmp(type, "yarn") == 0;
    if (!linear && !llama3 && !yarn && strcmp(type, "default") != 0 && strcmp(type, "none") != 0)
        builder_fail(b, "RoPE scaling of type %s is not supported, only linear, llama3 and yarn",
                     type);

    /* GGUF has no llama3 type: it stores what each frequency is divided by. */
    const struct name stored = NAME(NULL, "/rope_freqs.weight");
    float divisors[BACKEND_MAX_HEAD / 2];
    const float factor = linear ? (float)rope_number(b, "factor", "rope.scaling.factor", 1) : 1;
    for (int i = 0; i < n; i++) divisors[i] = 1;
    if (builder_find(b, stored)) {
        builder_read(b, divisors, stored, 1, n);
        b->n_parameters -= (uint64_t)n;
    }

    struct vector *frequencies = builder_vector(b, n);
    if (!frequencies) return NULL;
    for (int i = 0; i < n; i++)
        frequencies->values[i] = (float)(pow(theta, -(double)i / n) / divisors[i] / factor);
    if (llama3) scale_as_llama3(b, frequencies);
    if (yarn) scale_as_yarn(b, m, frequencies, theta);
    return frequencies;
}

int rope_describe(struct builder *b, struct model *m, int head_size, struct attention_style style) {
    if (style.rotary_share == 0) { /* one pair turns, by an angle of 0, which changes no bit */
        m->frequencies = builder_vector(b, 1);
        return 2;
    }
    const double share = rope_number(b, "partial_rotary_factor", NULL, style.rotary_share);
    const int n_rotary = builder_count(b, NAME(NULL, "rope.dimension_count"),
                                       floor(head_size * fmin(share, 1)), 2, head_size);
    if (n_rotary == 0) builder_fail(b, "partial_rotary_factor leaves no dimension to rotate");
    builder_require_multiple(b, "number of rotary dimensions", n_rotary, 2);
    const double theta = rope_number(b, "rope_theta", "rope.freq_base",
                                     style.rope_theta > 0 ? style.rope_theta : 1e4);
    if (!b->failed) m->frequencies = read_frequencies(b, m, n_rotary / 2, theta);
    return n_rotary;
}
