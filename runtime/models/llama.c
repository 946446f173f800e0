/* Llama, and the families that differ from it only in their attention or in having experts. */
#include "runtime/models/families.h"

static void build(struct builder *b, struct model *m, struct attention_style style,
                  const struct experts_block *experts) {
    const struct attention attention = block_describe_attention(b, m, style);
    struct ffn_block ffn = {0};
    for (b->layer = 0; b->layer < m->n_layers && !b->failed; b->layer++) {
        struct layer *layer = &m->layers[b->layer];
        layer->mixer_norm =
            builder_floats(b, NAME("input_layernorm.weight", "attn_norm.weight"), m->width);
        block_attention(b, m, attention, style);
        layer->ffn_norm =
            builder_floats(b, NAME("post_attention_layernorm.weight", "ffn_norm.weight"), m->width);
        if (experts && !builder_find(b, usual_ffn_names.down)) {
            block_experts(b, m, *experts, &qwen_experts);
            continue;
        }
        if (!ffn.inside) ffn = block_describe_usual_ffn(b);
        block_ffn(b, m, ffn, &usual_ffn_names);
    }
    b->layer = NO_LAYER;
    m->final_norm = builder_floats(b, NAME("norm.weight", "output_norm.weight"), m->width);
}

void family_llama(struct builder *b, struct model *m) {
    build(b, m, (struct attention_style){.gguf_interleaves = true, .rotary_share = 1}, NULL);
}

/* Its first version has a sliding window. */
void family_mistral(struct builder *b, struct model *m) {
    family_llama(b, m);
    attention_keep_within_window(b, m, NAME("sliding_window", NULL));
}

/* Its biases on q, k and v are picked up wherever a checkpoint has them. */
void family_qwen2(struct builder *b, struct model *m) {
    build(b, m, (struct attention_style){.rotary_share = 1}, NULL);
}

static const struct attention_style qwen3_style = {.qk_norm = true, .rotary_share = 1};

void family_qwen3(struct builder *b, struct model *m) { build(b, m, qwen3_style, NULL); }

void family_qwen3_moe(struct builder *b, struct model *m) {
    struct experts_block experts = block_describe_experts(b, m, &qwen_experts);
    experts.experts.normalised = builder_flag(b, NAME("norm_topk_prob", NULL), b->checkpoint->gguf);
    build(b, m, qwen3_style, &experts);
}
