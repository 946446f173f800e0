/* Nemotron-H and Nemotron 3. A layer is just one block: Mamba-2, attention without RoPE, an ungated
 * feed-forward block, or experts. The MTP head is an attention layer and one of experts. */
#include "runtime/models/families.h"

#include <string.h>

static const struct attention_style style = {.scope = "mixer"};

static const struct ffn_names dense_names = {
    .up = {"up_proj.weight", "ffn_up.weight", "mixer"},
    .down = {"down_proj.weight", "ffn_down.weight", "mixer"},
};

static const struct ffn_names shared_names = {
    .up = {"up_proj.weight", "ffn_up_shexp.weight", "mixer.shared_experts"},
    .down = {"down_proj.weight", "ffn_down_shexp.weight", "mixer.shared_experts"},
};

static const struct experts_style experts_style = {
    .n_experts = {"n_routed_experts", "expert_count", NULL},
    .expert_width = {"moe_intermediate_size", "expert_feed_forward_length", NULL},
    .sigmoid = true,
    .router = {"gate.weight", "ffn_gate_inp.weight", "mixer"},
    .bias = {"gate.e_score_correction_bias", "exp_probs_b.bias", "mixer"},
    .narrow = {"fc1_latent_proj.weight", "ffn_latent_down.weight", "mixer"},
    .widen = {"fc2_latent_proj.weight", "ffn_latent_up.weight", "mixer"},
    .experts = {.up = {"up_proj.weight", "ffn_up_exps.weight", "mixer.experts"},
                .down = {"down_proj.weight", "ffn_down_exps.weight", "mixer.experts"}},
};

static struct recurrent_block describe_mamba(struct builder *b, struct model *m) {
    const double fallback = b->checkpoint->gguf ? 0 : REQUIRED;
    const int n_heads = builder_count(b, NAME("mamba_num_heads", NULL), fallback, 1, 1 << 10);
    const int head_size = builder_count(b, NAME("mamba_head_dim", NULL), fallback, 1, 1 << 10);
    const char *groups_key = builder_json(b, "mamba_n_groups") ? "mamba_n_groups" : "n_groups";
    return block_describe_mamba(b, m,
                                (struct mamba_style){.n_heads = "mamba_num_heads",
                                                     .state_size = "ssm_state_size",
                                                     .n_groups = groups_key,
                                                     .n_taps = "conv_kernel",
                                                     .n_values = n_heads * head_size,
                                                     .usual_groups = 8,
                                                     .norms_groups = true});
}

static struct layer describe_mixture(struct builder *b, const struct model *m) {
    struct layer like = {.experts = block_describe_experts(b, m, &experts_style)};
    struct experts *e = &like.experts.experts;
    e->normalised =
        builder_flag(b, NAME("norm_topk_prob", "expert_weights_norm"), !b->checkpoint->gguf);
    e->scale = (float)builder_number(b, NAME("routed_scaling_factor", "expert_weights_scale"), 1,
                                     1e-6, 1e6);
    const int shared_width = ffn_read_width(
        b, NAME("moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length"));
    like.ffn = block_describe_ffn(b, shared_width, false);
    return like;
}

static void build_mixture(struct builder *b, const struct model *m, const struct layer *like) {
    block_ffn(b, m, like->ffn, &shared_names);
    block_experts(b, m, like->experts, &experts_style);
}

static void build_mtp(struct builder *b, struct mtp *mtp) {
    const struct model *main = mtp->main;
    struct model *m = &mtp->own;
    const int n = m->width;
    mtp->mix = builder_weights(b, NAME("eh_proj.weight", "nextn.eh_proj.weight"), n, 2 * n);
    mtp->join.embedding_gain = builder_floats(b, NAME("enorm.weight", "nextn.enorm.weight"), n);
    mtp->join.hidden_gain = builder_floats(b, NAME("hnorm.weight", "nextn.hnorm.weight"), n);
    m->layers->mixer_norm = builder_floats(b, NAME("norm.weight", "attn_norm.weight"), n);
    block_attention(b, m, model_attention(main), style);
    if (!b->checkpoint->gguf) { /* GGUF has the two layers as one */
        builder_finish(b, 1);
        b->first_layer++;
    }

    const struct layer *like = main->layers;
    while (!like->experts.router) like++;
    m->layers->ffn_norm = builder_floats(b, NAME("norm.weight", "post_attention_norm.weight"), n);
    build_mixture(b, m, like);
    m->final_norm =
        builder_floats(b, NAME("final_layernorm.weight", "nextn.shared_head_norm.weight"), n);
}

static void require_activation(struct builder *b, const char *key, const char *wanted) {
    const char *found = builder_string(b, NAME(key, NULL), wanted);
    if (strcmp(found, wanted) != 0)
        builder_fail(b, "%s is %s, but pawl supports only %s there", key, found, wanted);
}

/* Files say in several ways which layer is which. Their tensors leave no doubt. */
void family_nemotron_h(struct builder *b, struct model *m) {
    require_activation(b, "mlp_hidden_act", "relu2");
    require_activation(b, "mamba_hidden_act", "silu");
    const struct attention attention = block_describe_attention(b, m, style);
    const struct recurrent_block mamba = describe_mamba(b, m);
    struct layer mixture = {0};
    struct ffn_block dense = {0};

    for (b->layer = 0; b->layer < m->n_layers && !b->failed; b->layer++) {
        if (builder_find(b, NAME("mixer.in_proj.weight", "ssm_in.weight"))) {
            block_mamba(b, m, mamba, "mixer");
        } else if (builder_find(b, experts_style.router)) {
            if (!mixture.ffn.inside) mixture = describe_mixture(b, m);
            build_mixture(b, m, &mixture);
        } else if (builder_find(b, dense_names.up)) {
            if (!dense.inside)
                dense = block_describe_ffn(b, ffn_stored_width(b, &dense_names), false);
            block_ffn(b, m, dense, &dense_names);
        } else {
            block_attention(b, m, attention, style);
        }
        struct layer *layer = &m->layers[b->layer];
        *(layer->mixer == MIXER_NONE ? &layer->ffn_norm : &layer->mixer_norm) =
            builder_floats(b, NAME("norm.weight", "attn_norm.weight"), m->width);
    }
    b->layer = NO_LAYER;
    m->final_norm = builder_floats(b, NAME("norm_f.weight", "output_norm.weight"), m->width);
    if (mixture.ffn.inside) m->build_mtp = build_mtp;
    m->may_lack_mtp =
        !builder_count(b, NAME("num_nextn_predict_layers", "nextn_predict_layers"), 0, 0, 1 << 10);
}
