/* The attention block: its shapes, its RoPE frequencies and its weights. */
#include "runtime/models/families.h"

#include <stdio.h>
#include <string.h>

enum { MAX_HEADS = 1024 };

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

static struct vector *rope_frequencies(struct builder *b, int n_rotary) {
    const int n = n_rotary / 2;
    char path[64];
    const char *type = builder_string(b, rope_key(b, path, "type", NULL), "default");
    type = builder_string(b, rope_key(b, path, "rope_type", "rope.scaling.type"), type);
    const bool linear = strcmp(type, "linear") == 0, llama3 = strcmp(type, "llama3") == 0;
    if (!linear && !llama3 && strcmp(type, "default") != 0 && strcmp(type, "none") != 0)
        builder_fail(b, "RoPE scaling of type %s is not supported, only linear and llama3", type);

    /* GGUF has no llama3 type: it stores what each frequency is divided by. */
    const struct name stored = NAME(NULL, "rope_freqs.weight");
    float divisors[BACKEND_MAX_HEAD / 2];
    const float factor = linear ? (float)rope_number(b, "factor", "rope.scaling.factor", 1) : 1;
    for (int i = 0; i < n; i++) divisors[i] = 1;
    if (builder_find(b, stored)) {
        builder_read(b, divisors, stored, 1, n);
        b->n_parameters -= (uint64_t)n;
    }

    const double theta = rope_number(b, "rope_theta", "rope.freq_base", 10000);
    struct vector *frequencies = builder_vector(b, n);
    if (!frequencies) return NULL;
    for (int i = 0; i < n; i++)
        frequencies->values[i] = (float)(pow(theta, -(double)i / n) / divisors[i] / factor);
    if (llama3) scale_as_llama3(b, frequencies);
    return frequencies;
}

static int query_rows(const struct attention *a) {
    return a->n_heads * a->head_size * (a->gated ? 2 : 1);
}

struct attention block_describe_attention(struct builder *b, struct model *m,
                                          struct attention_style style) {
    struct attention a = {.gated = style.gated, .eps = m->eps};
    a.n_heads = builder_count(b, NAME("num_attention_heads", "attention.head_count"), REQUIRED, 1,
                              MAX_HEADS);
    if (b->failed) return a;
    a.n_kv_heads = builder_count(b, NAME("num_key_value_heads", "attention.head_count_kv"),
                                 a.n_heads, 1, a.n_heads);
    const int even_share = m->width / a.n_heads;
    a.head_size =
        builder_count(b, NAME("head_dim", "attention.key_length"), even_share, 1, 1 << 16);
    if (a.head_size < 1 || a.head_size > BACKEND_MAX_HEAD)
        builder_fail(b, "the attention head size is %d, but pawl supports up to %d", a.head_size,
                     BACKEND_MAX_HEAD);
    builder_require_multiple(b, "attention head size", a.head_size, BACKEND_WIDTH_STEP);
    builder_require_multiple(b, "number of attention heads", a.n_heads, a.n_kv_heads);
    if (builder_count(b, NAME("use_sliding_window", NULL), 0, 0, 1))
        builder_fail(b, "sliding-window attention is not supported");

    const double share = rope_number(b, "partial_rotary_factor", NULL, style.rotary_share);
    a.n_rotary = builder_count(b, NAME(NULL, "rope.dimension_count"),
                               floor(a.head_size * fmin(share, 1)), 2, a.head_size);
    if (a.n_rotary == 0) builder_fail(b, "partial_rotary_factor leaves no dimension to rotate");
    builder_require_multiple(b, "number of rotary dimensions", a.n_rotary, 2);

    backend_attention(b->be, &a);
    m->frequencies = rope_frequencies(b, a.n_rotary);
    m->act.angles = builder_tensor(b, a.n_rotary, TENSOR_PLAIN);
    m->act.qkv = builder_tensor(b, query_rows(&a) + 2 * a.n_kv_heads * a.head_size, TENSOR_PLAIN);
    m->act.attended = builder_tensor(b, a.n_heads * a.head_size, TENSOR_MATMUL_INPUT);
    return a;
}

/* Does for a bias what weights_matrix does for the rows of its matrix. */
static void deinterleave(float *x, int n_values, int head_size) {
    float stored[BACKEND_MAX_HEAD];
    for (float *head = x; head < x + n_values; head += head_size) {
        memcpy(stored, head, (size_t)head_size * sizeof *head);
        for (int i = 0; i < head_size; i++) head[i / 2 + i % 2 * head_size / 2] = stored[i];
    }
}

static struct vector *read_bias(struct builder *b, const struct attention *a, bool interleaved) {
    const struct name q = NAME("self_attn.q_proj.bias", "attn_q.bias");
    if (!builder_find(b, q)) return NULL;
    const int n_q = query_rows(a), n_kv = a->n_kv_heads * a->head_size;
    struct vector *bias = builder_vector(b, n_q + 2 * n_kv);
    if (!bias) return NULL;
    float *values = bias->values;
    builder_read(b, values, q, 1, n_q);
    builder_read(b, values + n_q, NAME("self_attn.k_proj.bias", "attn_k.bias"), 1, n_kv);
    builder_read(b, values + n_q + n_kv, NAME("self_attn.v_proj.bias", "attn_v.bias"), 1, n_kv);
    if (interleaved) deinterleave(values, n_q + n_kv, a->head_size);
    return bias;
}

void block_attention(struct builder *b, const struct model *m, struct attention shape,
                     struct attention_style style) {
    const int n = shape.head_size, n_q = query_rows(&shape), n_kv = shape.n_kv_heads * n;
    struct weights_matrix *qkv[3];
    qkv[0] = builder_rows(b, NAME("self_attn.q_proj.weight", "attn_q.weight"), n_q, m->width);
    qkv[1] = builder_rows(b, NAME("self_attn.k_proj.weight", "attn_k.weight"), n_kv, m->width);
    qkv[2] = builder_rows(b, NAME("self_attn.v_proj.weight", "attn_v.weight"), n_kv, m->width);
    if (b->failed) return;
    const bool interleaved = style.gguf_interleaves && b->checkpoint->gguf;
    if (interleaved && shape.n_rotary != n) builder_fail(b, "RoPE must cover the whole head");
    if (interleaved) qkv[0]->interleaved_head_rows = qkv[1]->interleaved_head_rows = n;

    if (style.qk_norm) {
        shape.q_gain = builder_gain(b, NAME("self_attn.q_norm.weight", "attn_q_norm.weight"), n,
                                    style.zero_centred_norm);
        shape.k_gain = builder_gain(b, NAME("self_attn.k_norm.weight", "attn_k_norm.weight"), n,
                                    style.zero_centred_norm);
    }
    struct layer *layer = &m->layers[b->layer];
    layer->mixer = MIXER_ATTENTION;
    layer->attention.attention = shape;
    layer->attention.qkv = builder_matrix(b, qkv, 3);
    layer->attention.qkv_bias = read_bias(b, &shape, interleaved);
    layer->attention.out = builder_weights(b, NAME("self_attn.o_proj.weight", "attn_output.weight"),
                                           m->width, shape.n_heads * n);
}
