/* Qwen3.5 and its successors: Gated DeltaNet layers, with gated attention in every few, and
 * an MTP head of one attention layer. Either all layers have experts, or none. The vision tower
 * that checkpoints carry is left unread. */
#include "runtime/models/families.h"

static const struct attention_style style = {
    .gated = true, .qk_norm = true, .zero_centred_norm = true, .rotary_share = 0.25};

static const struct ffn_names shared_expert = {
    .gate = {"gate_proj.weight", "ffn_gate_shexp.weight", "mlp.shared_expert"},
    .up = {"up_proj.weight", "ffn_up_shexp.weight", "mlp.shared_expert"},
    .down = {"down_proj.weight", "ffn_down_shexp.weight", "mlp.shared_expert"},
};

static struct experts_style experts_style(void) {
    struct experts_style experts = qwen_experts;
    experts.shared_gate = NAME("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight");
    return experts;
}

/* In the shapes that `like` has. */
static void build_feed_forward(struct builder *b, const struct model *m, const struct layer *like) {
    const bool has_experts = like->experts.scores;
    const struct experts_style experts = experts_style();
    block_ffn(b, m, like->ffn, has_experts ? &shared_expert : &usual_ffn_names);
    if (has_experts) block_experts(b, m, like->experts, &experts);
}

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
    build_feed_forward(b, m, mtp->main->layers);
}

static void build(struct builder *b, struct model *m, const struct layer *like) {
    const struct attention attention = block_describe_attention(b, m, style);
    const struct recurrent_block delta_net = block_describe_delta_net(b, m);

    for (b->layer = 0; b->layer < m->n_layers && !b->failed; b->layer++) {
        build_layer_norms(b, m);
        /* Files say in several ways which layers are recurrent. Their tensors leave no doubt. */
        if (builder_find(b, NAME("linear_attn.conv1d.weight", "ssm_conv1d.weight")) ||
            builder_find(b, NAME("linear_attn.out_proj.weight", "ssm_out.weight")))
            block_delta_net(b, m, delta_net);
        else
            block_attention(b, m, attention, style);
        build_feed_forward(b, m, like);
    }
    b->layer = NO_LAYER;
    m->final_norm = builder_gain(b, NAME("norm.weight", "output_norm.weight"), m->width, true);
    m->build_mtp = build_mtp;
}

void family_qwen3_5(struct builder *b, struct model *m) {
    build(b, m, &(struct layer){.ffn = block_describe_usual_ffn(b)});
}

void family_qwen3_5_moe(struct builder *b, struct model *m) {
    const struct experts_style experts = experts_style();
    struct layer like = {.experts = block_describe_experts(b, m, &experts)};
    const int shared_width = ffn_read_width(
        b, NAME("shared_expert_intermediate_size", "expert_shared_feed_forward_length"));
    like.ffn = block_describe_ffn(b, shared_width, true);
    build(b, m, &like);
}
