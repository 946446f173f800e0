/* Granite 4: Mamba-2 layers with attention in a few, or attention alone; with or without experts.
 */
#include "runtime/models/families.h"

#include <string.h>

static const struct ffn_names dense_names = {
    .gate = {NULL, "ffn_gate.weight", NULL},
    .up = {NULL, "ffn_up.weight", NULL},
    .gate_up = {"input_linear.weight", NULL, "shared_mlp"},
    .down = {"output_linear.weight", "ffn_down.weight", "shared_mlp"},
};

static const struct ffn_names shared_names = {
    .gate = {NULL, "ffn_gate_shexp.weight", NULL},
    .up = {NULL, "ffn_up_shexp.weight", NULL},
    .gate_up = {"input_linear.weight", NULL, "shared_mlp"},
    .down = {"output_linear.weight", "ffn_down_shexp.weight", "shared_mlp"},
};

static const struct experts_style experts_style = {
    .n_experts = {"num_local_experts", "expert_count", NULL},
    .expert_width = {"intermediate_size", "feed_forward_length", NULL},
    .router = {"block_sparse_moe.router.layer.weight", "ffn_gate_inp.weight", NULL},
    .experts = {.gate = {NULL, "ffn_gate_exps.weight", "block_sparse_moe"},
                .up = {NULL, "ffn_up_exps.weight", "block_sparse_moe"},
                .gate_up = {"input_linear.weight", "ffn_gate_up_exps.weight", "block_sparse_moe"},
                .down = {"output_linear.weight", "ffn_down_exps.weight", "block_sparse_moe"}},
};

/* GGUF has no key for this, and borrows one. */
static bool has_rope(struct builder *b) {
    if (b->checkpoint->gguf) return builder_flag(b, NAME(NULL, "rope.scaling.finetuned"), true);
    return strcmp(builder_string(b, NAME("position_embedding_type", NULL), "nope"), "rope") == 0;
}

/* GGUF writes 0 for one that does not apply. */
static double read_multiplier(struct builder *b, struct name key, double otherwise) {
    const double value = builder_number(b, key, 0, b->checkpoint->gguf ? 0 : 1e-9, 1e9);
    return value > 0 ? value : otherwise;
}

static struct recurrent_block describe_mamba(struct builder *b, struct model *m) {
    const int expansion = builder_count(b, NAME("mamba_expand", NULL), 2, 1, 8);
    return block_describe_mamba(b, m,
                                (struct mamba_style){.n_heads = "mamba_n_heads",
                                                     .state_size = "mamba_d_state",
                                                     .n_groups = "mamba_n_groups",
                                                     .n_taps = "mamba_d_conv",
                                                     .n_values = expansion * m->width,
                                                     .usual_groups = 1});
}

/* Every block's result should be multiplied by `residual`. Instead the whole stream is kept that
 * many times smaller, which only the norms' epsilon has to know. */
static void apply_multipliers(struct builder *b, struct model *m, struct vector *final_norm) {
    const double embedding = read_multiplier(b, NAME("embedding_multiplier", "embedding_scale"), 1);
    const double residual = read_multiplier(b, NAME("residual_multiplier", "residual_scale"), 1);
    const double divisor = read_multiplier(b, NAME("logits_scaling", "logit_scale"), 1);
    if (b->failed) return;
    m->embedding_scale = (float)(embedding / residual);
    m->eps = (float)(m->eps / (residual * residual));
    for (int i = 0; i < m->width; i++) final_norm->values[i] /= (float)divisor;
}

void family_granite(struct builder *b, struct model *m) {
    const struct attention_style style = {.gguf_interleaves = true, .rotary_share = has_rope(b)};
    struct attention attention = block_describe_attention(b, m, style);
    attention.scale = (float)read_multiplier(b, NAME("attention_multiplier", "attention.scale"),
                                             b->checkpoint->gguf ? 0 : 1);
    b->layer = 0;
    const bool has_experts = builder_find(b, experts_style.router);
    struct experts_block experts = {0};
    if (has_experts) experts = block_describe_experts(b, m, &experts_style);
    const struct ffn_names *names = has_experts ? &shared_names : &dense_names;
    const struct ffn_block ffn = block_describe_ffn(b, ffn_stored_width(b, names), true);

    struct recurrent_block mamba = {0};
    for (; b->layer < m->n_layers && !b->failed; b->layer++) {
        struct layer *layer = &m->layers[b->layer];
        layer->mixer_norm =
            builder_floats(b, NAME("input_layernorm.weight", "attn_norm.weight"), m->width);
        if (builder_find(b, NAME("mamba.in_proj.weight", "ssm_in.weight"))) {
            if (!m->n_recurrent_layers) mamba = describe_mamba(b, m);
            block_mamba(b, m, mamba, "mamba");
        } else {
            block_attention(b, m, attention, style);
        }
        layer->ffn_norm =
            builder_floats(b, NAME("post_attention_layernorm.weight", "ffn_norm.weight"), m->width);
        block_ffn(b, m, ffn, names);
        if (has_experts) block_experts(b, m, experts, &experts_style);
    }
    b->layer = NO_LAYER;
    struct vector *final_norm =
        builder_floats(b, NAME("norm.weight", "output_norm.weight"), m->width);
    apply_multipliers(b, m, final_norm);
    m->final_norm = final_norm;
}
