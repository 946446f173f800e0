/* The attention block: its shapes and its weights. */
#include "runtime/models/families.h"

#include <string.h>

enum { MAX_HEADS = 1024 };

/* llama.cpp's converter writes these under --fuse-qkv. */
static const struct name fused_weights = {.gguf = "attn_qkv.weight"};
static const struct name fused_bias = {.gguf = "attn_qkv.bias"};

static int query_rows(const struct attention *a) {
    return a->n_heads * a->head_size * (a->gated ? 2 : 1);
}

void attention_keep_within_window(struct builder *b, struct model *m, struct name key) {
    const int window = builder_count(b, key, 0, 0, MODEL_MAX_TOKENS);
    if (window) m->trained_context = min_int(m->trained_context, max_int(window, 2));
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
    const char *size_key =
        builder_json(b, "attention_head_dim") ? "attention_head_dim" : "head_dim";
    a.head_size = builder_count(b, NAME(size_key, "attention.key_length"), even_share, 1, 1 << 16);
    if (a.head_size < 1 || a.head_size > BACKEND_MAX_HEAD)
        builder_fail(b, "the attention head size is %d, but pawl supports up to %d", a.head_size,
                     BACKEND_MAX_HEAD);
    builder_require_multiple(b, "attention head size", a.head_size, BACKEND_WIDTH_STEP);
    builder_require_multiple(b, "number of attention heads", a.n_heads, a.n_kv_heads);
    if (builder_flag(b, NAME("use_sliding_window", NULL), false))
        builder_fail(b, "sliding-window attention is not supported");

    a.n_rotary = rope_describe(b, m, a.head_size, style);
    attention_keep_within_window(b, m, NAME(NULL, "attention.sliding_window"));
    if (!b->failed) backend_attention(b->be, &a);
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

static struct vector *read_bias(struct builder *b, const char *scope, const struct attention *a,
                                bool interleaved) {
    const struct name q = NAME_IN(scope, "q_proj.bias", "attn_q.bias");
    const bool is_fused = builder_find(b, fused_bias);
    if (!is_fused && !builder_find(b, q)) return NULL;
    const int n_q = query_rows(a), n_kv = a->n_kv_heads * a->head_size;
    struct vector *bias = builder_vector(b, n_q + 2 * n_kv);
    if (!bias) return NULL;
    float *values = bias->values;
    if (is_fused) {
        builder_read(b, values, fused_bias, 1, n_q + 2 * n_kv);
    } else {
        builder_read(b, values, q, 1, n_q);
        builder_read(b, values + n_q, NAME_IN(scope, "k_proj.bias", "attn_k.bias"), 1, n_kv);
        builder_read(b, values + n_q + n_kv, NAME_IN(scope, "v_proj.bias", "attn_v.bias"), 1, n_kv);
    }
    if (interleaved) deinterleave(values, n_q + n_kv, a->head_size);
    return bias;
}

static struct matrix *read_apart(struct builder *b, const char *scope, const struct attention *a,
                                 int width, bool interleaved) {
    const int n_kv = a->n_kv_heads * a->head_size;
    struct weights_matrix *qkv[3];
    qkv[0] =
        builder_rows(b, NAME_IN(scope, "q_proj.weight", "attn_q.weight"), query_rows(a), width);
    qkv[1] = builder_rows(b, NAME_IN(scope, "k_proj.weight", "attn_k.weight"), n_kv, width);
    qkv[2] = builder_rows(b, NAME_IN(scope, "v_proj.weight", "attn_v.weight"), n_kv, width);
    if (interleaved && !b->failed)
        qkv[0]->interleaved_head_rows = qkv[1]->interleaved_head_rows = a->head_size;
    return builder_matrix(b, qkv, 3);
}

static struct matrix *read_fused(struct builder *b, const struct attention *a, int width,
                                 bool interleaved) {
    const int n_q = query_rows(a), n_kv = a->n_kv_heads * a->head_size;
    const struct weights_matrix *whole = builder_rows(b, fused_weights, n_q + 2 * n_kv, width);
    struct weights_matrix *turned = builder_array(b, 1, sizeof *turned);
    struct weights_slice *parts = builder_array(b, 3, sizeof *parts);
    if (b->failed) return NULL;
    *turned = *whole;
    if (interleaved) turned->interleaved_head_rows = a->head_size;
    parts[0] = weights_slice(&turned->source, 0, n_q, QUANT_AS_STORED);
    parts[1] = weights_slice(&turned->source, n_q, n_kv, QUANT_AS_STORED);
    parts[2] = weights_slice(&whole->source, n_q + n_kv, n_kv, QUANT_AS_STORED);
    return builder_sources(
        b, (const struct weight_source *[]){&parts[0].source, &parts[1].source, &parts[2].source},
        3);
}

void block_attention(struct builder *b, const struct model *m, struct attention shape,
                     struct attention_style style) {
    const int n = shape.head_size;
    const char *scope = style.scope ? style.scope : "self_attn";
    const bool interleaved =
        style.gguf_interleaves && style.rotary_share > 0 && b->checkpoint->gguf;
    if (interleaved && shape.n_rotary != n) builder_fail(b, "RoPE must cover the whole head");
    const struct matrix *qkv = builder_find(b, fused_weights)
                                   ? read_fused(b, &shape, m->width, interleaved)
                                   : read_apart(b, scope, &shape, m->width, interleaved);
    if (b->failed) return;

    if (style.qk_norm) {
        const struct name q =
            builder_either(b, NAME_IN(scope, "q_norm.weight", "attn_q_norm.weight"),
                           NAME_IN(scope, "q_layernorm.weight", NULL));
        const struct name k =
            builder_either(b, NAME_IN(scope, "k_norm.weight", "attn_k_norm.weight"),
                           NAME_IN(scope, "k_layernorm.weight", NULL));
        shape.q_gain = builder_gain(b, q, n, style.zero_centred_norm);
        shape.k_gain = builder_gain(b, k, n, style.zero_centred_norm);
    }
    const struct name out = builder_either(b, NAME_IN(scope, "o_proj.weight", "attn_output.weight"),
                                           NAME_IN(scope, "out_proj.weight", NULL));
    struct layer *layer = &m->layers[b->layer];
    layer->mixer = MIXER_ATTENTION;
    layer->attention.attention = shape;
    layer->attention.qkv = qkv;
    layer->attention.qkv_bias = read_bias(b, scope, &shape, interleaved);
    layer->attention.out = builder_weights(b, out, m->width, shape.n_heads * n);
}
