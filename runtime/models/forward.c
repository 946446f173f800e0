/* The forward pass. T: rows in the step. D: the model's width. It looks at neither the batch nor
 * any tensor's data, so a back end may record it once and replay it. */
#include "runtime/models/model.h"

/* x += Wout softmax(Q K^T / sqrt(head_size)) V, with Q, K and V projected from h */
static void attention(struct backend *be, const struct attention_block *w,
                      const struct activations *a) {
    op_matmul(be, a->qkv, a->h, w->qkv, w->qkv_bias);
    op_rope_and_cache(be, a->qkv, a->angles, &w->attention);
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

void model_forward(struct backend *be, const void *model) {
    const struct model *m = model;
    const struct activations *a = &m->act;

    op_embed(be, a->x, m->embedding); /* [T, D] */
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
