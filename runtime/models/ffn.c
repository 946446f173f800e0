/* The dense feed-forward block. */
#include "runtime/models/families.h"

void block_describe_ffn(struct builder *b, struct model *m) {
    const int width =
        builder_count(b, NAME("intermediate_size", "feed_forward_length"), REQUIRED, 1, 1 << 20);
    builder_require_multiple(b, "feed-forward width", width, BACKEND_WIDTH_STEP);
    m->act.ffn = builder_tensor(b, width, TENSOR_MATMUL_INPUT);
}

void block_ffn(struct builder *b, const struct model *m) {
    const int n = m->act.ffn->width;
    struct weights_matrix *gate_up[2];
    gate_up[0] = builder_rows(b, NAME("mlp.gate_proj.weight", "ffn_gate.weight"), n, m->width);
    gate_up[1] = builder_rows(b, NAME("mlp.up_proj.weight", "ffn_up.weight"), n, m->width);
    struct ffn_block *ffn = &m->layers[b->layer].ffn;
    ffn->gate_up = builder_matrix(b, gate_up, 2);
    ffn->down = builder_weights(b, NAME("mlp.down_proj.weight", "ffn_down.weight"), m->width, n);
}
