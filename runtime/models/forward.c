/* The forward passes. T: rows in the step. D: the model's width. They look at neither the batch nor
 * any tensor's data, so a back end may record them once and replay them. */
#include "runtime/models/model.h"

/* Where a block adds its result. A shard has only a part of that, which `complete` then adds to x
 * with the other shards' parts. */
static struct tensor *sum_of(const struct activations *a) { return a->part ? a->part : a->x; }

static void complete(struct backend *be, const struct activations *a, int n_sharing_norm) {
    if (a->part) op_reduce(be, a->x, a->part, (struct reduction){.n_sharing_norm = n_sharing_norm});
}

/* y = each token's row of the embedding, which just one of the shards has */
static void look_up(struct backend *be, struct tensor *y, const struct model *m) {
    struct tensor *part = m->act.part;
    op_embed(be, part ? part : y, m->embedding);
    if (part) op_reduce(be, y, part, (struct reduction){.replaces = true});
}

static void project_and_cache(struct backend *be, const struct attention_block *w,
                              const struct activations *a) {
    op_matmul(be, a->qkv, a->h, w->qkv, w->qkv_bias);
    op_rope_and_cache(be, a->qkv, a->angles, &w->attention);
}

/* x += Wout softmax(scale * Q K^T) V, with Q, K and V projected from h */
static void attention(struct backend *be, const struct attention_block *w,
                      const struct activations *a) {
    project_and_cache(be, w, a);
    op_attention(be, a->attended, a->qkv, &w->attention);
    op_matmul_add(be, sum_of(a), a->attended, w->out);
    complete(be, a, 1);
}

/* From `projected` to `recalled`, through all that the layer remembers. */
static void recall(struct backend *be, const struct layer *l, const struct activations *a) {
    const struct recurrent_block *w = &l->recurrent;
    op_conv(be, l->mixer == MIXER_SHORT_CONV ? a->recalled : a->convolved, a->projected, &w->conv);
    if (l->mixer == MIXER_DELTA_NET)
        op_delta_net(be, a->recalled, a->convolved, a->projected, &w->delta_net);
    if (l->mixer == MIXER_MAMBA) op_mamba(be, a->recalled, a->convolved, a->projected, &w->mamba);
}

/* x += Wout recall(Win h) */
static void recurrent(struct backend *be, const struct layer *l, const struct activations *a) {
    op_matmul(be, a->projected, a->h, l->recurrent.in, NULL);
    recall(be, l, a);
    op_matmul_add(be, sum_of(a), a->recalled, l->recurrent.out);
    complete(be, a, l->mixer == MIXER_MAMBA ? l->recurrent.mamba.n_sharing_norm : 1);
}

/* x += Wdown (silu(Wgate h) * Wup h), or Wdown relu(Wup h)^2. It goes to `held` instead, if given.
 */
static void dense(struct backend *be, struct tensor *held, const struct ffn_block *w,
                  const struct activations *a) {
    if (w->raw) {
        op_matmul(be, w->raw, a->h, w->up, NULL);
        op_activate(be, w->inside, w->raw, ACTIVATION_RELU2, 1);
    } else {
        op_swiglu(be, w->inside, a->h, w->up);
    }
    if (held)
        op_matmul(be, held, w->inside, w->down, NULL);
    else
        op_matmul_add(be, sum_of(a), w->inside, w->down);
}

/* x += the weighted sum of the experts that Wrouter h picks, each a dense block of its own */
static void mixture(struct backend *be, const struct experts_block *w,
                    const struct activations *a) {
    op_matmul(be, w->scores, a->h, w->router, NULL);
    if (!w->narrow) {
        op_experts(be, sum_of(a), a->h, w->scores, w->shared, &w->experts);
        return;
    }
    op_matmul(be, w->narrowed, a->h, w->narrow, NULL);
    op_activate(be, w->latent, w->narrowed, ACTIVATION_NONE, 1);
    op_experts(be, w->latent, w->latent, w->scores, NULL, &w->experts);
    op_matmul_add(be, sum_of(a), w->latent, w->widen);
}

static void make_angles(struct backend *be, const struct model *m) {
    struct tensor *angles = m->act.angles;
    op_rope_angles(be, angles, m->frequencies);
    if (m->rope_scale != 1) op_activate(be, angles, angles, ACTIVATION_NONE, m->rope_scale);
}

static void run_layers(struct backend *be, const struct model *m) {
    const struct activations *a = &m->act;
    make_angles(be, m);
    for (const struct layer *w = m->layers; w < m->layers + m->n_layers; w++) {
        if (w->mixer_norm) op_rmsnorm(be, a->h, a->x, w->mixer_norm, m->eps);
        if (w->mixer == MIXER_ATTENTION) attention(be, &w->attention, a);
        if (mixer_is_recurrent(w->mixer)) recurrent(be, w, a);

        if (w->ffn_norm) op_rmsnorm(be, a->h, a->x, w->ffn_norm, m->eps);
        if (w->ffn.up) dense(be, w->experts.shared, &w->ffn, a);
        if (w->experts.router) mixture(be, &w->experts, a);
        if (w->ffn_norm) complete(be, a, 1);
    }
}

/* From x to the samples. x is left as the last layer wrote it, for a drafter to read. */
static void predict(struct backend *be, const struct model *m) {
    const struct activations *a = &m->act;
    if (a->kept) op_keep(be, a->kept, a->x);
    op_rmsnorm(be, a->h, a->x, m->final_norm, m->eps);
    op_sample(be, a->h, m->head);
}

void model_forward(struct backend *be, const void *model) {
    const struct model *m = model;
    struct tensor *x = m->act.x;
    if (m->has_earlier_stage) {
        op_receive(be, x);
    } else {
        look_up(be, x, m); /* [T, D] */
        if (m->embedding_scale != 1) op_activate(be, x, x, ACTIVATION_NONE, m->embedding_scale);
    }
    run_layers(be, m);
    if (m->has_later_stage)
        op_send(be, x);
    else
        predict(be, m);
}

void model_fold(struct backend *be, const void *model) {
    const struct model *m = model;
    for (const struct layer *w = m->layers; w < m->layers + m->n_layers; w++)
        if (mixer_is_recurrent(w->mixer)) recall(be, w, &m->act);
}

/* x = Wmix (norm(embedding) | norm(hidden)), with `from`'s hidden states after its final norm */
static void mtp_input(struct backend *be, const struct mtp *m, const struct model *from) {
    struct join join = m->join;
    join.final_gain = from->final_norm;
    const struct tensor *hidden = from->act.kept ? from->act.kept : from->act.x;
    look_up(be, m->embedded, m->main);
    op_join(be, m->joined, m->embedded, hidden, &join); /* [T, 2 D] */
    op_matmul(be, m->own.act.x, m->joined, m->mix, NULL);
}

void mtp_cache(struct backend *be, const void *mtp) {
    const struct mtp *m = mtp;
    const struct activations *a = &m->own.act;
    mtp_input(be, m, m->main);
    make_angles(be, &m->own);
    op_rmsnorm(be, a->h, a->x, m->own.layers->mixer_norm, m->own.eps);
    project_and_cache(be, &m->own.layers->attention, a);
}

void mtp_draft(struct backend *be, const void *mtp) {
    const struct mtp *m = mtp;
    mtp_input(be, m, m->main);
    run_layers(be, &m->own);
    predict(be, &m->own);
}

void mtp_chain(struct backend *be, const void *mtp) {
    const struct mtp *m = mtp;
    mtp_input(be, m, &m->own);
    run_layers(be, &m->own);
    predict(be, &m->own);
}
