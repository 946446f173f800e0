#include "loader/synthetic.h"

#include "base/json_build.h"
#include "base/text.h"
#include "base/util.h"
#include "loader/catalog.h"

#include <string.h>
#include <strings.h>

/* clang-format off */
#define BF16 {VALUES_BF16, SCALING_NONE}
static const struct synthetic_model published[] = {
    /* name          type             vocab   context width ffn    layers attention    recurrent  tied */
    {"qwen3.5-0.8b", "qwen3_5", BF16, 248320, 262144, 1024, 3584,  24,    8,  2, 256,  4, 16, 16, .tied = true},
    {"qwen3.5-9b",   "qwen3_5", BF16, 248320, 262144, 4096, 12288, 32,    16, 4, 256,  4, 32, 16, .tied = false},
    {"qwen3.5-27b",  "qwen3_5", BF16, 248320, 262144, 5120, 17408, 64,    24, 4, 256,  4, 48, 16, .tied = false},
    {"qwen3.5-35b-a3b", "qwen3_5_moe", BF16, 248320, 262144, 2048, 512, 40, 16, 2, 256, 4, 32, 16,
     .n_experts = 256, .n_used = 8, .expert_width = 512},
    {"llama3.2-1b",  "llama",   BF16, 128256, 131072, 2048, 8192,  16,    32, 8, 64,   1, 0,  0,  .tied = true},
};

/* Each family reads its own. */
static json_t *block_config_of(const struct synthetic_model *m) {
    return json_pack("{si si si si si si si si si si}",
        "num_experts", m->n_experts,
        "n_routed_experts", m->n_experts,
        "num_experts_per_tok", m->n_used,
        "moe_intermediate_size", m->expert_width,
        "shared_expert_intermediate_size", m->ffn_width,
        "moe_shared_expert_intermediate_size", m->ffn_width,
        "mamba_num_heads", m->n_value_heads,
        "mamba_head_dim", 64,
        "n_groups", m->n_key_heads,
        "ssm_state_size", 128);
}

static json_t *config_of(const struct synthetic_model *m) {
    return json_pack("{ss si si si si si si si si si si si si sb sf}",
        "model_type", m->type,
        "vocab_size", m->vocab_size,
        "max_position_embeddings", m->context,
        "hidden_size", m->width,
        "intermediate_size", m->ffn_width,
        "num_hidden_layers", m->n_layers,
        "num_attention_heads", m->n_heads,
        "num_key_value_heads", m->n_kv_heads,
        "head_dim", m->head_size,
        "linear_num_value_heads", m->n_value_heads,
        "linear_num_key_heads", m->n_key_heads,
        "linear_key_head_dim", 128,
        "linear_conv_kernel_dim", 4,
        "tie_word_embeddings", m->tied,
        "rope_theta", 1e6);
}
/* clang-format on */

const struct synthetic_model *synthetic_find(const char *name, struct pawl_error *err) {
    struct buf known = {0};
    const struct synthetic_model *found = NULL;
    for (size_t i = 0; i < COUNT_OF(published); i++) {
        if (strcasecmp(published[i].name, name) == 0) found = &published[i];
        const char *before = i + 1 == COUNT_OF(published) ? " or " : ", ";
        buf_printf(&known, "%s%s", i ? before : "", published[i].name);
    }
    if (!found)
        error_field(err, "synthetic", "synthetic must be %s, not %.80s", buf_text(&known), name);
    buf_free(&known);
    return found;
}

static bool list_tensor(struct catalog *c, int layer, const char *name, struct pawl_error *err) {
    static const uint8_t nothing[1];
    const struct checkpoint_tensor t = {
        .name = arena_printf(&c->memory, err, "model.layers.%d.%s", layer, name)};
    return t.name && catalog_add(c, &t, &(struct file_map){nothing, 0}, 0, 0, err);
}

/* The tensor by which a family knows what a layer is, or NULL. */
static const char *sign_of(const struct synthetic_model *m, int layer) {
    const bool is_nemotron = strcmp(m->type, "nemotron_h") == 0;
    if ((layer + 1) % m->attention_interval == 0)
        return m->has_biases ? "self_attn.q_proj.bias" : NULL;
    if (is_nemotron) return layer % 2 ? "mixer.gate.weight" : "mixer.in_proj.weight";
    return strcmp(m->type, "lfm2") == 0 ? "conv.conv.weight" : "linear_attn.conv1d.weight";
}

json_t *synthetic_describe(struct catalog *c, const struct synthetic_model *m,
                           struct pawl_error *err) {
    for (int layer = 0; layer < m->n_layers; layer++) {
        const char *sign = sign_of(m, layer);
        if (sign && !list_tensor(c, layer, sign, err)) return NULL;
    }
    if (!catalog_finish(c, err)) return NULL;
    json_t *config = json_with_members(config_of(m), block_config_of(m));
    if (!config) error_no_memory(err);
    return config;
}

static uint64_t seed_of(const char *tensor_name) {
    uint64_t seed = 0;
    for (const char *c = tensor_name; *c; c++) seed = random_at(seed, (uint8_t)*c);
    return seed;
}

struct random_weights synthetic_matrix(const char *tensor_name, struct layout layout, int n_rows,
                                       int n_cols) {
    return random_weights(layout, n_rows, n_cols, seed_of(tensor_name));
}

void synthetic_floats(float *out, const char *tensor_name, size_t n_values) {
    const uint64_t seed = seed_of(tensor_name);
    if (text_ends_with(tensor_name, "norm.weight") ||
        text_ends_with(tensor_name, "norm_f.weight")) /* near 1, whether or not the family adds 1 */
        random_floats(out, n_values, seed, 0.5f, 0.25f);
    else if (text_ends_with(tensor_name, "conv1d.weight") ||
             text_ends_with(tensor_name, "conv.weight") || text_ends_with(tensor_name, ".bias"))
        random_floats(out, n_values, seed, 0, 0.8f);
    else /* the decay's rate and bias: a state remembers some tens of tokens */
        random_floats(out, n_values, seed, -2, 1);
}
