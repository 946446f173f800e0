/* The Gated DeltaNet block: its shapes and its weights. */
#include "runtime/models/families.h"

enum { MAX_HEADS = 1024, HEAD_SIZE_STEP = 64 };

struct recurrent_block block_describe_delta_net(struct builder *b, struct model *m) {
    /* GGUF stores the value heads in another order, the same in all their tensors. */
    struct delta_net d = {.keys_cycle = b->checkpoint->gguf != NULL, .eps = m->eps};
    d.n_heads = builder_count(b, NAME("linear_num_value_heads", "ssm.time_step_rank"), REQUIRED, 1,
                              MAX_HEADS);
    d.n_key_heads =
        builder_count(b, NAME("linear_num_key_heads", "ssm.group_count"), REQUIRED, 1, d.n_heads);
    d.head_size = builder_count(b, NAME("linear_key_head_dim", "ssm.state_size"), REQUIRED, 1,
                                BACKEND_MAX_HEAD);
    builder_require_multiple(b, "recurrent head size", d.head_size, HEAD_SIZE_STEP);
    builder_require_multiple(b, "number of value heads", d.n_heads, d.n_key_heads);
    builder_count(b, NAME("linear_value_head_dim", NULL), d.head_size, d.head_size, d.head_size);

    struct conv c = {.n_channels = (2 * d.n_key_heads + d.n_heads) * d.head_size};
    c.n_taps = builder_count(b, NAME("linear_conv_kernel_dim", "ssm.conv_kernel"), REQUIRED, 2,
                             BACKEND_MAX_TAPS);

    backend_delta_net(b->be, &d);
    const int n_values = d.n_heads * d.head_size;
    m->act.projected = builder_tensor(b, c.n_channels + n_values + 2 * d.n_heads, TENSOR_PLAIN);
    m->act.convolved = builder_tensor(b, c.n_channels, TENSOR_PLAIN);
    m->act.recalled = builder_tensor(b, n_values, TENSOR_MATMUL_INPUT);
    return (struct recurrent_block){.conv = c, .delta_net = d};
}

/* The order is q, k and v, then z, then the inputs to beta and to the decay. Newer GGUF files have
 * joined the four projections into two pairs. */
static struct matrix *read_projections(struct builder *b, const struct recurrent_block *shape,
                                       int width) {
    const int n_heads = shape->delta_net.n_heads;
    const int n_rows[2][2] = {{shape->conv.n_channels, n_heads * shape->delta_net.head_size},
                              {n_heads, n_heads}};
    const struct name joined[2] = {NAME(NULL, "attn_qkv_gate.weight"),
                                   NAME(NULL, "ssm_beta_alpha.weight")};
    const struct name apart[2][2] = {
        {NAME("linear_attn.in_proj_qkv.weight", "attn_qkv.weight"),
         NAME("linear_attn.in_proj_z.weight", "attn_gate.weight")},
        {NAME("linear_attn.in_proj_b.weight", "ssm_beta.weight"),
         NAME("linear_attn.in_proj_a.weight", "ssm_alpha.weight")},
    };
    struct weights_matrix *parts[4];
    int n_parts = 0;
    for (int pair = 0; pair < 2; pair++) {
        if (builder_find(b, joined[pair])) {
            parts[n_parts++] =
                builder_rows(b, joined[pair], n_rows[pair][0] + n_rows[pair][1], width);
            continue;
        }
        for (int i = 0; i < 2; i++)
            parts[n_parts++] = builder_rows(b, apart[pair][i], n_rows[pair][i], width);
    }
    return builder_matrix(b, parts, n_parts);
}

void block_delta_net(struct builder *b, struct model *m, struct recurrent_block shape) {
    struct delta_net *d = &shape.delta_net;
    const int n_heads = d->n_heads;
    shape.in = read_projections(b, &shape, m->width);
    shape.out = builder_weights(b, NAME("linear_attn.out_proj.weight", "ssm_out.weight"), m->width,
                                n_heads * d->head_size);
    shape.conv.taps =
        recurrent_read_taps(b, NAME("linear_attn.conv1d.weight", "ssm_conv1d.weight"), &shape.conv);
    d->decay_rate = recurrent_read_decay_rate(b, "linear_attn", n_heads);
    d->decay_bias = builder_floats(
        b, builder_either(b, NAME("linear_attn.dt_bias", "ssm_dt.bias"), NAME(NULL, "ssm_dt")),
        n_heads); /* the second is Ollama's */
    d->gain = builder_floats(b, NAME("linear_attn.norm.weight", "ssm_norm.weight"), d->head_size);
    recurrent_install(b, m, MIXER_DELTA_NET, &shape);
}
