/* LFM2: gated short convolutions, with attention in some of the layers. */
#include "runtime/models/families.h"

static const struct attention_style style = {.qk_norm = true, .rotary_share = 1, .rope_theta = 1e6};

static const struct ffn_names ffn_names = {
    .gate = {"w1.weight", "ffn_gate.weight", "feed_forward"},
    .up = {"w3.weight", "ffn_up.weight", "feed_forward"},
    .down = {"w2.weight", "ffn_down.weight", "feed_forward"},
};

void family_lfm2(struct builder *b, struct model *m) {
    const struct attention attention = block_describe_attention(b, m, style);
    const struct recurrent_block conv = block_describe_short_conv(b, m);
    b->layer = 0;
    const struct ffn_block ffn = block_describe_ffn(b, ffn_stored_width(b, &ffn_names), true);

    for (; b->layer < m->n_layers && !b->failed; b->layer++) {
        struct layer *layer = &m->layers[b->layer];
        layer->mixer_norm =
            builder_floats(b, NAME("operator_norm.weight", "attn_norm.weight"), m->width);
        if (builder_find(b, NAME("conv.conv.weight", "shortconv.conv.weight")))
            block_short_conv(b, m, conv);
        else
            block_attention(b, m, attention, style);
        layer->ffn_norm = builder_floats(b, NAME("ffn_norm.weight", "ffn_norm.weight"), m->width);
        block_ffn(b, m, ffn, &ffn_names);
    }
    b->layer = NO_LAYER;
    m->final_norm = /* despite its name */
        builder_floats(b, NAME("embedding_norm.weight", "token_embd_norm.weight"), m->width);
}
