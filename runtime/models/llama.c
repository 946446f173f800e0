/* Llama, and the two Qwen families that differ from it only in their attention. */
#include "runtime/models/families.h"

static void build(struct builder *b, struct model *m, struct attention_style style) {
    const struct attention shape = block_describe_attention(b, m, style);
    block_describe_ffn(b, m);
    for (b->layer = 0; b->layer < m->n_layers && !b->failed; b->layer++) {
        struct layer *layer = &m->layers[b->layer];
        layer->mixer_norm =
            builder_floats(b, NAME("input_layernorm.weight", "attn_norm.weight"), m->width);
        block_attention(b, m, shape, style);
        layer->ffn_norm =
            builder_floats(b, NAME("post_attention_layernorm.weight", "ffn_norm.weight"), m->width);
        block_ffn(b, m);
    }
    b->layer = NO_LAYER;
    m->final_norm = builder_floats(b, NAME("norm.weight", "output_norm.weight"), m->width);
}

void family_llama(struct builder *b, struct model *m) {
    build(b, m, (struct attention_style){.gguf_interleaves = true, .rotary_share = 1});
}

/* Its biases on q, k and v are picked up wherever a checkpoint has them. */
void family_qwen2(struct builder *b, struct model *m) {
    build(b, m, (struct attention_style){.rotary_share = 1});
}

void family_qwen3(struct builder *b, struct model *m) {
    build(b, m, (struct attention_style){.qk_norm = true, .rotary_share = 1});
}
