/* The block of routed experts: its shapes, and its weights in each of the forms that files have. */
#include "loader/pile.h"
#include "runtime/models/families.h"

#include <stdio.h>
#include <string.h>

enum { MAX_WIDTH = 1 << 17, PART_BYTES = 96 };

const struct experts_style qwen_experts = {
    .n_experts = {"num_experts", "expert_count", NULL},
    .expert_width = {"moe_intermediate_size", "expert_feed_forward_length", NULL},
    .router = {"mlp.gate.weight", "ffn_gate_inp.weight", NULL},
    .experts = {.gate = {"gate_proj.weight", "ffn_gate_exps.weight", "mlp.experts"},
                .up = {"up_proj.weight", "ffn_up_exps.weight", "mlp.experts"},
                .gate_up = {"gate_up_proj.weight", "ffn_gate_up_exps.weight", "mlp.experts"},
                .down = {"down_proj.weight", "ffn_down_exps.weight", "mlp.experts"}},
};

/* ---- Shapes ---- */

static struct routing read_shape(struct builder *b, const struct model *m,
                                 const struct experts_style *style) {
    struct name count = style->n_experts; /* transformers 5 renames it as it saves */
    if (!builder_json(b, count.hf) && builder_json(b, "num_local_experts"))
        count.hf = "num_local_experts";
    struct routing r = {.width = m->width};
    r.n_experts = builder_count(b, count, REQUIRED, 1, BACKEND_MAX_EXPERTS);
    r.n_used = builder_count(b, NAME("num_experts_per_tok", "expert_used_count"), REQUIRED, 1,
                             min_int(r.n_experts, BACKEND_MAX_USED));
    r.expert_width = builder_count(b, style->expert_width, REQUIRED, 1, MAX_WIDTH);
    builder_require_multiple(b, "experts' width", r.expert_width, BACKEND_WIDTH_STEP);

    const int n_groups = builder_count(b, NAME("n_group", "expert_group_count"), 1, 0, r.n_experts);
    if (builder_count(b, NAME("topk_group", "expert_group_used_count"), 1, 0, r.n_experts) <
            n_groups &&
        n_groups > 1)
        builder_fail(b, "choosing experts from some of %d groups is not supported", n_groups);
    return r;
}

struct experts_block block_describe_experts(struct builder *b, const struct model *m,
                                            const struct experts_style *style) {
    struct routing r = read_shape(b, m, style);
    struct experts_block w = {
        .experts = {.sigmoid = style->sigmoid, .normalised = true, .scale = 1}};
    const int latent_width =
        style->narrow.hf
            ? builder_count(b, NAME("moe_latent_size", "moe_latent_size"), 0, 0, MAX_WIDTH)
            : 0;
    if (latent_width) {
        r.width = latent_width;
        builder_require_multiple(b, "experts' latent width", r.width, BACKEND_WIDTH_STEP);
        w.narrowed = builder_tensor(b, r.width, TENSOR_PLAIN);
        w.latent = builder_tensor(b, r.width, TENSOR_MATMUL_INPUT);
    }
    if (style->shared_gate.hf) w.shared = builder_tensor(b, m->width, TENSOR_PLAIN);
    w.scores = builder_tensor(b, r.n_experts + (w.shared != NULL), TENSOR_PLAIN);
    if (b->failed) return w;
    w.experts.routing = backend_routing(b->be, r, b->err);
    b->failed = !w.experts.routing;
    return w;
}

/* ---- Weights ---- */

/* Of one expert's matrix. */
struct extent {
    int n_experts, n_rows, n_cols;
};

static struct name single_name(struct name name, int expert, char scope[PART_BYTES]) {
    snprintf(scope, PART_BYTES, "%s.%d", name.scope, expert);
    return NAME_IN(scope, name.hf, NULL);
}

static struct name stack_name(const struct builder *b, struct name name, char bare[PART_BYTES]) {
    if (!name.hf) return name;
    snprintf(bare, PART_BYTES, "%.*s", (int)strcspn(name.hf, "."), name.hf);
    return builder_either(b, name, NAME_IN(name.scope, bare, NULL));
}

static const struct weight_source *pile_up(struct builder *b, const struct weight_source **parts,
                                           int n_parts) {
    struct pile *p = builder_array(b, 1, sizeof *p);
    if (!p) return NULL;
    *p = pile_of(parts, n_parts);
    return &p->source;
}

static const struct weight_source *read_singles(struct builder *b, struct name name,
                                                struct extent e) {
    const struct weight_source **parts = builder_array(b, (size_t)e.n_experts, sizeof(void *));
    for (int i = 0; i < e.n_experts && !b->failed; i++) {
        char scope[PART_BYTES];
        const struct weights_matrix *part =
            builder_rows(b, single_name(name, i, scope), e.n_rows, e.n_cols);
        if (!part) return NULL;
        parts[i] = &part->source;
        if (!layout_is_same(parts[i]->layout, parts[0]->layout))
            builder_fail(b,
                         "tensor %s is %s, but that of the layer's first expert is %s; they must "
                         "be of one type",
                         part->tensor->name, layout_name(parts[i]->layout),
                         layout_name(parts[0]->layout));
    }
    return pile_up(b, parts, e.n_experts);
}

static const struct weight_source *read_experts(struct builder *b, struct name name,
                                                struct extent e) {
    char text[PART_BYTES];
    if (builder_find(b, single_name(name, 0, text))) return read_singles(b, name, e);
    const struct weights_matrix *stack =
        builder_stack(b, stack_name(b, name, text), e.n_experts, e.n_rows, e.n_cols);
    return stack ? &stack->source : NULL;
}

/* Each expert has its gate's rows, and then as many others. */
static void read_fused(const struct weight_source *halves[2], struct builder *b, struct name name,
                       struct extent e) {
    const struct weights_matrix *whole =
        builder_stack(b, name, e.n_experts, 2 * e.n_rows, e.n_cols);
    for (int half = 0; half < 2; half++) {
        struct weights_slice *slices = builder_array(b, (size_t)e.n_experts, sizeof *slices);
        const struct weight_source **parts = builder_array(b, (size_t)e.n_experts, sizeof(void *));
        for (int i = 0; i < e.n_experts && !b->failed; i++) {
            slices[i] =
                weights_slice(&whole->source, (2 * i + half) * e.n_rows, e.n_rows, QUANT_AS_STORED);
            parts[i] = &slices[i].source;
        }
        halves[half] = pile_up(b, parts, e.n_experts);
    }
}

static struct matrix *declare(struct builder *b, const struct weight_source *const sources[],
                              int n_sources, const struct routing *r) {
    struct matrix *w = builder_sources(b, sources, n_sources);
    if (w) w->n_experts = r->n_experts, w->n_used = r->n_used;
    return w;
}

static struct matrix *read_up(struct builder *b, const struct ffn_names *names,
                              const struct routing *r) {
    const struct extent e = {r->n_experts, r->expert_width, r->width};
    const struct weight_source *sources[2];
    char bare[PART_BYTES];
    const struct name fused = stack_name(b, names->gate_up, bare);
    if (builder_find(b, fused) || (!b->checkpoint->gguf && !names->up.hf)) {
        read_fused(sources, b, fused, e);
        return declare(b, sources, 2, r);
    }
    int n = 0;
    if (names->gate.gguf) sources[n++] = read_experts(b, names->gate, e);
    sources[n++] = read_experts(b, names->up, e);
    return declare(b, sources, n, r);
}

/* It is small, and its rounding would change which experts run, so it is never quantised. */
static struct matrix *read_router(struct builder *b, const struct model *m,
                                  const struct experts_block *w,
                                  const struct experts_style *style) {
    const enum weights_quant quant = b->quant;
    b->quant = QUANT_AS_STORED;
    struct weights_matrix *parts[2];
    parts[0] = builder_rows(b, style->router, w->experts.routing->n_experts, m->width);
    if (w->shared) parts[1] = builder_rows(b, style->shared_gate, 1, m->width);
    b->quant = quant;
    return builder_matrix(b, parts, w->shared ? 2 : 1);
}

void block_experts(struct builder *b, const struct model *m, struct experts_block shape,
                   const struct experts_style *style) {
    if (b->failed) return;
    const struct routing *r = shape.experts.routing;
    shape.router = read_router(b, m, &shape, style);
    if (style->bias.hf) shape.experts.bias = builder_floats(b, style->bias, r->n_experts);
    if (shape.latent) {
        shape.narrow = builder_weights(b, style->narrow, r->width, m->width);
        shape.widen = builder_weights(b, style->widen, m->width, r->width);
    }
    shape.experts.up = read_up(b, &style->experts, r);
    const struct weight_source *down = read_experts(
        b, style->experts.down, (struct extent){r->n_experts, r->width, r->expert_width});
    shape.experts.down = declare(b, &down, 1, r);
    m->layers[b->layer].experts = shape;
}
