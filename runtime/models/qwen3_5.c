/* Qwen3.5 and its dense successors: Gated DeltaNet layers, with gated attention in every few.
 * The vision tower and the draft head that their checkpoints carry are left unread. */
#include "runtime/models/families.h"

void family_qwen3_5(struct builder *b, struct model *m) {
    const struct attention_style style = {
        .gated = true, .qk_norm = true, .zero_centred_norm = true, .rotary_share = 0.25};
    const struct attention attention = block_describe_attention(b, m, style);
    const struct delta_net_block delta_net = block_describe_delta_net(b, m);
    block_describe_ffn(b, m);

    for (b->layer = 0; b->layer < m->n_layers && !b->failed; b->layer++) {
        struct layer *layer = &m->layers[b->layer];
        layer->mixer_norm =
            builder_gain(b, NAME("input_layernorm.weight", "attn_norm.weight"), m->width, true);

        /* Files say in several ways which layers are recurrent, but their tensors leave no doubt.
         */
        if (builder_find(b, NAME("linear_attn.conv1d.weight", "ssm_conv1d.weight")) ||
            builder_find(b, NAME("linear_attn.out_proj.weight", "ssm_out.weight")))
            block_delta_net(b, m, delta_net);
        else
            block_attention(b, m, attention, style);

        layer->ffn_norm =
            builder_gain(b, NAME("post_attention_layernorm.weight", "post_attention_norm.weight"),
                         m->width, true);
        block_ffn(b, m);
    }
    b->layer = NO_LAYER;
    m->final_norm = builder_gain(b, NAME("norm.weight", "output_norm.weight"), m->width, true);
    if (m->n_recurrent_layers == m->n_layers) builder_fail(b, "no layer has attention");
}
