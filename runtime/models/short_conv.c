/* The gated short convolution, a block whose only memory is its last few inputs. */
#include "runtime/models/families.h"

struct recurrent_block block_describe_short_conv(struct builder *b, struct model *m) {
    struct conv c = {.n_channels = m->width, .gated = true};
    c.n_taps = builder_count(b, NAME("conv_L_cache", "shortconv.l_cache"), 3, 2, BACKEND_MAX_TAPS);
    m->act.projected = builder_tensor(b, 3 * m->width, TENSOR_PLAIN);
    m->act.recalled = builder_tensor(b, m->width, TENSOR_MATMUL_INPUT);
    return (struct recurrent_block){.conv = c};
}

void block_short_conv(struct builder *b, struct model *m, struct recurrent_block shape) {
    const int n = m->width;
    shape.in =
        builder_weights(b, NAME("conv.in_proj.weight", "shortconv.in_proj.weight"), 3 * n, n);
    shape.out = builder_weights(b, NAME("conv.out_proj.weight", "shortconv.out_proj.weight"), n, n);
    shape.conv.taps =
        recurrent_read_taps(b, NAME("conv.conv.weight", "shortconv.conv.weight"), &shape.conv);
    recurrent_install(b, m, MIXER_SHORT_CONV, &shape);
}
