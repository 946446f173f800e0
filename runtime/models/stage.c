#include "runtime/models/stage.h"

enum { LAYER_MATRICES = 9 };

/* Those that the layer lacks are NULL. */
struct layer_matrices {
    const struct matrix *all[LAYER_MATRICES];
};

static struct layer_matrices matrices_of(const struct layer *l) {
    const bool attends = l->mixer == MIXER_ATTENTION;
    const struct experts_block *w = &l->experts;
    return (struct layer_matrices){{attends ? l->attention.qkv : l->recurrent.in,
                                    attends ? l->attention.out : l->recurrent.out, l->ffn.up,
                                    l->ffn.down, w->router, w->narrow, w->widen, w->experts.up,
                                    w->experts.down}};
}

size_t layer_weight_bytes(const struct layer *l) {
    const struct layer_matrices m = matrices_of(l);
    size_t n_bytes = 0;
    for (int i = 0; i < LAYER_MATRICES; i++) n_bytes += m.all[i] ? matrix_bytes(m.all[i]) : 0;
    return n_bytes;
}

#define FORGET_VECTORS(be, ...)                                                                    \
    do {                                                                                           \
        const struct vector *const vectors[] = {__VA_ARGS__};                                      \
        for (size_t i = 0; i < COUNT_OF(vectors); i++) backend_forget_vector(be, vectors[i]);      \
    } while (0)

static void forget_layer(struct backend *be, struct layer *l) {
    const struct layer_matrices m = matrices_of(l);
    for (int i = 0; i < LAYER_MATRICES; i++) backend_forget_matrix(be, m.all[i]);

    const struct attention_block *a = &l->attention;
    const struct recurrent_block *r = &l->recurrent;
    FORGET_VECTORS(be, l->mixer_norm, l->ffn_norm, l->experts.experts.bias);
    if (l->mixer == MIXER_ATTENTION)
        FORGET_VECTORS(be, a->qkv_bias, a->attention.q_gain, a->attention.k_gain);
    if (mixer_is_recurrent(l->mixer)) FORGET_VECTORS(be, r->conv.taps, r->conv.bias);
    if (l->mixer == MIXER_DELTA_NET)
        FORGET_VECTORS(be, r->delta_net.decay_rate, r->delta_net.decay_bias, r->delta_net.gain);
    if (l->mixer == MIXER_MAMBA)
        FORGET_VECTORS(be, r->mamba.decay_rate, r->mamba.step_bias, r->mamba.skip, r->mamba.gain);
    *l = (struct layer){0};
}

bool stage_take(struct backend *be, struct model *m, struct stretch layers, bool has_mtp,
                struct pawl_error *err) {
    for (int i = 0; i < m->n_layers; i++)
        if (!is_below(i - layers.first, layers.n)) forget_layer(be, &m->layers[i]);
    m->has_earlier_stage = layers.first > 0;
    m->has_later_stage = layers.first + layers.n < m->n_layers;

    const struct matrix *ends[] = {m->embedding, m->head};
    if (m->has_earlier_stage && !has_mtp) m->embedding = NULL;
    if (m->has_later_stage) m->head = NULL;
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (ends[i] != m->embedding && ends[i] != m->head) backend_forget_matrix(be, ends[i]);

    if (!m->has_earlier_stage || !has_mtp) return true;
    return (m->act.kept = backend_tensor(be, m->width, TENSOR_PLAIN, err)) != NULL;
}
