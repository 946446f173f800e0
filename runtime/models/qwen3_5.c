/* Qwen3.5 and its dense successors: Gated DeltaNet layers, with gated attention in every few, and
 * an MTP head of one attention layer. The vision tower that checkpoints carry is left unread. */
#include "runtime/models/families.h"

static const struct attention_style style = {
    .gated = true, .qk_norm = true, .zero_centred_norm = true, .rotary_share = 0.25};

static void build_layer_norms(struct builder *b, const struct model *m) {
    struct layer *layer = &m->layers[b->layer];
    layer->mixer_norm =
        builder_gain(b, NAME("input_layernorm.weight", "attn_norm.weight"), m->width, true);
    layer->ffn_norm = builder_gain(
        b, NAME("post_attention_layernorm.weight", "post_attention_norm.weight"), m->width, true);
}

static void build_mtp(struct builder *b, struct mtp *mtp) {
    struct model *m = &mtp->own;
    const int n = m->width;
    mtp->mix = builder_weights(b, NAME("/mtp.fc.weight", "nextn.eh_proj.weight"), n, 2 * n);
    mtp->join.embedding_gain =
        builder_gain(b, NAME("/mtp.pre_fc_norm_embedding.weight", "nextn.enorm.weight"), n, true);
    mtp->join.hidden_gain =
        builder_gain(b, NAME("/mtp.pre_fc_norm_hidden.weight", "nextn.hnorm.weight"), n, true);
    m->final_norm =
        builder_gain(b, NAME("/mtp.norm.weight", "nextn.shared_head_norm.weight"), n, true);

    build_layer_norms(b, m);
    block_attention(b, m, model_attention(mtp->main), style);
    block_ffn(b, m);
}

void family_qwen3_5(struct builder *b, struct model *m) {
    const struct attention attention = block_describe_attention(b, m, style);
    const struct delta_net_block delta_net = block_describe_delta_net(b, m);
    block_describe_ffn(b, m);

    for (b->layer = 0; b->layer < m->n_layers && !b->failed; b->layer++) {
        build_layer_norms(b, m);
        /* Files say in several ways which layers are recurrent. Their tensors leave no doubt. */
        if (builder_find(b, NAME("linear_attn.conv1d.weight", "ssm_conv1d.weight")) ||
            builder_find(b, NAME("linear_attn.out_proj.weight", "ssm_out.weight")))
            block_delta_net(b, m, delta_net);
        else
            block_attention(b, m, attention, style);
        block_ffn(b, m);
    }
    b->layer = NO_LAYER;
    m->final_norm = builder_gain(b, NAME("norm.weight", "output_norm.weight"), m->width, true);
    m->build_mtp = build_mtp;
    if (m->n_recurrent_layers == m->n_layers) builder_fail(b, "no layer has attention");
}
