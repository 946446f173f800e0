/* The dense feed-forward block. */
#include "runtime/models/families.h"

enum { MAX_WIDTH = 1 << 20 };

const struct ffn_names usual_ffn_names = {
    .gate = {"gate_proj.weight", "ffn_gate.weight", "mlp"},
    .up = {"up_proj.weight", "ffn_up.weight", "mlp"},
    .down = {"down_proj.weight", "ffn_down.weight", "mlp"},
};

int ffn_read_width(struct builder *b, struct name key) {
    return builder_count(b, key, REQUIRED, 1, MAX_WIDTH);
}

/* A synthetic model has only the setting. Elsewhere a tensor that is missing or misshapen fails
 * when it is read. */
int ffn_stored_width(struct builder *b, const struct ffn_names *names) {
    const struct checkpoint_tensor *down = builder_find(b, names->down);
    const int64_t n = down && down->n_dims == 2 ? down->dims[1] : 0;
    if (n >= 1 && n <= MAX_WIDTH) return (int)n;
    return builder_count(b, NAME("intermediate_size", NULL), BACKEND_WIDTH_STEP, 1, MAX_WIDTH);
}

struct ffn_block block_describe_ffn(struct builder *b, int width, bool gated) {
    builder_require_multiple(b, "feed-forward width", width, BACKEND_WIDTH_STEP);
    struct ffn_block shape = {.inside = builder_tensor(b, width, TENSOR_MATMUL_INPUT)};
    if (!gated) shape.raw = builder_tensor(b, width, TENSOR_PLAIN);
    return shape;
}

struct ffn_block block_describe_usual_ffn(struct builder *b) {
    const int width = ffn_read_width(b, NAME("intermediate_size", "feed_forward_length"));
    return block_describe_ffn(b, width, true);
}

static struct matrix *read_halves(struct builder *b, struct name name, int n_rows, int n_cols) {
    const struct weights_matrix *whole = builder_rows(b, name, 2 * n_rows, n_cols);
    struct weights_slice *halves = builder_array(b, 2, sizeof *halves);
    if (b->failed) return NULL;
    for (int i = 0; i < 2; i++)
        halves[i] = weights_slice(&whole->source, i * n_rows, n_rows, QUANT_AS_STORED);
    return builder_sources(
        b, (const struct weight_source *[]){&halves[0].source, &halves[1].source}, 2);
}

void block_ffn(struct builder *b, const struct model *m, struct ffn_block shape,
               const struct ffn_names *names) {
    if (b->failed) return;
    const int n = shape.inside->width;
    if (!(b->checkpoint->gguf ? names->up.gguf : names->up.hf)) {
        shape.up = read_halves(b, names->gate_up, n, m->width);
    } else {
        struct weights_matrix *parts[2];
        int n_parts = 0;
        if (!shape.raw) parts[n_parts++] = builder_rows(b, names->gate, n, m->width);
        parts[n_parts++] = builder_rows(b, names->up, n, m->width);
        shape.up = builder_matrix(b, parts, n_parts);
    }
    shape.down = builder_weights(b, names->down, m->width, n);
    m->layers[b->layer].ffn = shape;
}
