/* The Mamba-2 block: its shapes and its weights. */
#include "runtime/models/families.h"

enum { MAX_HEADS = 1024 };

static void refuse_step_limit(struct builder *b) {
    const json_t *limit = builder_json(b, "time_step_limit");
    const json_t *most = json_array_get(limit, 1);
    if (json_number_value(json_array_get(limit, 0)) > 0 ||
        (json_is_number(most) && json_number_value(most) < 1e30))
        builder_fail(b, "a time_step_limit other than [0, Infinity] is not supported");
}

static struct mamba read_shape(struct builder *b, struct mamba_style style) {
    struct mamba s = {0};
    s.n_heads = builder_count(b, NAME(style.n_heads, "ssm.time_step_rank"), REQUIRED, 1, MAX_HEADS);
    s.n_groups =
        builder_count(b, NAME(style.n_groups, "ssm.group_count"), style.usual_groups, 1, MAX_HEADS);
    s.state_size =
        builder_count(b, NAME(style.state_size, "ssm.state_size"), REQUIRED, 1, BACKEND_MAX_HEAD);
    const int n_values = builder_count(b, NAME(NULL, "ssm.inner_size"), style.n_values, 1, 1 << 20);
    if (b->failed) return s;
    s.head_size = n_values / s.n_heads;
    s.n_norm_groups = style.norms_groups ? s.n_groups : 1;
    builder_require_multiple(b, "width of the Mamba heads together", n_values, s.n_heads);
    if (s.head_size < 1 || s.head_size > BACKEND_MAX_HEAD)
        builder_fail(b, "the Mamba head size is %d, but pawl supports from %d to %d", s.head_size,
                     BACKEND_MAMBA_HEAD_STEP, BACKEND_MAX_HEAD);
    builder_require_multiple(b, "Mamba head size", s.head_size, BACKEND_MAMBA_HEAD_STEP);
    builder_require_multiple(b, "Mamba state size", s.state_size, BACKEND_WIDTH_STEP);
    builder_require_multiple(b, "number of Mamba heads", s.n_heads, s.n_groups);
    builder_require_multiple(b, "width of the Mamba norm", n_values / s.n_norm_groups,
                             BACKEND_WIDTH_STEP);
    refuse_step_limit(b);
    return s;
}

struct recurrent_block block_describe_mamba(struct builder *b, struct model *m,
                                            struct mamba_style style) {
    struct mamba s = read_shape(b, style);
    const int n_values = s.n_heads * s.head_size;
    struct conv c = {.n_channels = mamba_channels(&s), .first_column = n_values};
    c.n_taps = builder_count(b, NAME(style.n_taps, "ssm.conv_kernel"), 4, 2, BACKEND_MAX_TAPS);

    s.eps = m->eps;
    s.outputs = builder_tensor(b, n_values, TENSOR_PLAIN);
    m->act.projected = builder_tensor(b, n_values + c.n_channels + s.n_heads, TENSOR_PLAIN);
    m->act.convolved = builder_tensor(b, c.n_channels, TENSOR_PLAIN);
    m->act.recalled = builder_tensor(b, n_values, TENSOR_MATMUL_INPUT);
    return (struct recurrent_block){.conv = c, .mamba = s};
}

void block_mamba(struct builder *b, struct model *m, struct recurrent_block shape,
                 const char *scope) {
    if (b->failed) return;
    struct mamba *s = &shape.mamba;
    const int n_values = s->n_heads * s->head_size;
    shape.in = builder_weights(b, NAME_IN(scope, "in_proj.weight", "ssm_in.weight"),
                               m->act.projected->width, m->width);
    shape.out =
        builder_weights(b, NAME_IN(scope, "out_proj.weight", "ssm_out.weight"), m->width, n_values);
    shape.conv.taps =
        recurrent_read_taps(b, NAME_IN(scope, "conv1d.weight", "ssm_conv1d.weight"), &shape.conv);
    const struct name bias = NAME_IN(scope, "conv1d.bias", "ssm_conv1d.bias");
    if (builder_find(b, bias)) shape.conv.bias = builder_floats(b, bias, shape.conv.n_channels);

    s->decay_rate = recurrent_read_decay_rate(b, scope, s->n_heads);
    s->step_bias = builder_floats(b, NAME_IN(scope, "dt_bias", "ssm_dt.bias"), s->n_heads);
    s->skip = builder_floats(b, NAME_IN(scope, "D", "ssm_d"), s->n_heads);
    const int n_stored_rows = b->checkpoint->gguf ? s->n_groups : 1;
    struct vector *gain = builder_vector(b, n_values);
    if (gain)
        builder_read(b, gain->values, NAME_IN(scope, "norm.weight", "ssm_norm.weight"),
                     n_stored_rows, n_values / n_stored_rows);
    s->gain = gain;
    recurrent_install(b, m, MIXER_MAMBA, &shape);
}
