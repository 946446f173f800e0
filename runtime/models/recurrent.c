/* What the recurrent blocks have in common. */
#include "runtime/models/families.h"

/* Files store [channels, taps]; the kernels want a tap's channels side by side. */
struct vector *recurrent_read_taps(struct builder *b, struct name name, const struct conv *c) {
    const int n = c->n_channels * c->n_taps;
    struct vector *taps = builder_vector(b, n);
    float *stored = builder_array(b, (size_t)n, sizeof *stored);
    builder_read(b, stored, name, c->n_channels, c->n_taps);
    for (int i = 0; i < n && !b->failed; i++)
        taps->values[i % c->n_taps * c->n_channels + i / c->n_taps] = stored[i];
    return taps;
}

/* GGUF stores the rate itself. */
struct vector *recurrent_read_decay_rate(struct builder *b, const char *scope, int n_heads) {
    struct vector *rate = builder_floats(b, NAME_IN(scope, "A_log", "ssm_a"), n_heads);
    if (rate && !b->checkpoint->gguf)
        for (int i = 0; i < n_heads; i++) rate->values[i] = -expf(rate->values[i]);
    return rate;
}

void recurrent_install(struct builder *b, struct model *m, enum mixer mixer,
                       const struct recurrent_block *block) {
    m->layers[b->layer].mixer = mixer;
    m->layers[b->layer].recurrent = *block;
    m->n_recurrent_layers++;
}
