/* The forward passes. T: rows in the step. D: the model's width. They look at neither the batch nor
 * any tensor's data, so a back end may record them once and replay them. */
#include "runtime/models/model.h"

static void project_and_cache(struct backend *be, const struct attention_block *w,
                              const struct activations *a) {
    op_matmul(be, a->qkv, a->h, w->qkv, w->qkv_bias);
    op_rope_and_cache(be, a->qkv, a->angles, &w->attention);
}

/* x += Wout softmax(Q K^T / sqrt(head_size)) V, with Q, K and V projected from h */
static void attention(struct backend *be, const struct attention_block *w,
                      const struct activations *a) {
    project_and_cache(be, w, a);
    op_attention(be, a->attended, a->qkv, &w->attention);
    op_matmul_add(be, a->x, a->attended, w->out);
}

/* x += Wout (norm(S^T q) * silu(z)), after the delta rule has written (k, v) into the state S */
static void delta_net(struct backend *be, const struct delta_net_block *w,
                      const struct activations *a) {
    op_matmul(be, a->projected, a->h, w->in, NULL);
    op_conv(be, a->convolved, a->projected, &w->conv);
    op_delta_net(be, a->recalled, a->convolved, a->projected, &w->delta_net);
    op_matmul_add(be, a->x, a->recalled, w->out);
}

/* x += Wdown (silu(Wgate h) * Wup h) */
static void feed_forward(struct backend *be, const struct ffn_block *w,
                         const struct activations *a) {
    op_swiglu(be, a->ffn, a->h, w->gate_up);
    op_matmul_add(be, a->x, a->ffn, w->down);
}

/* From x to the samples. x is left as the last layer wrote it, for a drafter to read. */
static void decode(struct backend *be, const struct model *m) {
    const struct activations *a = &m->act;
    op_rope_angles(be, a->angles, m->frequencies);
    for (const struct layer *w = m->layers; w < m->layers + m->n_layers; w++) {
        op_rmsnorm(be, a->h, a->x, w->mixer_norm, m->eps);
        switch (w->mixer) {
        case MIXER_ATTENTION: attention(be, &w->attention, a); break;
        case MIXER_DELTA_NET: delta_net(be, &w->delta_net, a); break;
        }
        op_rmsnorm(be, a->h, a->x, w->ffn_norm, m->eps);
        feed_forward(be, &w->ffn, a);
    }
    op_rmsnorm(be, a->h, a->x, m->final_norm, m->eps);
    op_sample(be, a->h, m->head);
}

void model_forward(struct backend *be, const void *model) {
    const struct model *m = model;
    op_embed(be, m->act.x, m->embedding); /* [T, D] */
    decode(be, m);
}

void model_fold(struct backend *be, const void *model) {
    const struct model *m = model;
    const struct activations *a = &m->act;
    for (const struct layer *w = m->layers; w < m->layers + m->n_layers; w++) {
        if (w->mixer != MIXER_DELTA_NET) continue;
        op_conv(be, a->convolved, a->projected, &w->delta_net.conv);
        op_delta_net(be, a->recalled, a->convolved, a->projected, &w->delta_net.delta_net);
    }
}

/* x = Wmix (norm(embedding) | norm(hidden)), with `from`'s hidden states after its final norm */
static void mtp_input(struct backend *be, const struct mtp *m, const struct model *from) {
    struct join join = m->join;
    join.final_gain = from->final_norm;
    op_embed(be, m->embedded, m->main->embedding);
    op_join(be, m->joined, m->embedded, from->act.x, &join); /* [T, 2 D] */
    op_matmul(be, m->own.act.x, m->joined, m->mix, NULL);
}

void mtp_cache(struct backend *be, const void *mtp) {
    const struct mtp *m = mtp;
    const struct activations *a = &m->own.act;
    mtp_input(be, m, m->main);
    op_rope_angles(be, a->angles, m->own.frequencies);
    op_rmsnorm(be, a->h, a->x, m->own.layers->mixer_norm, m->own.eps);
    project_and_cache(be, &m->own.layers->attention, a);
}

void mtp_draft(struct backend *be, const void *mtp) {
    const struct mtp *m = mtp;
    mtp_input(be, m, m->main);
    decode(be, &m->own);
}

void mtp_chain(struct backend *be, const void *mtp) {
    const struct mtp *m = mtp;
    mtp_input(be, m, &m->own);
    decode(be, &m->own);
}
