#include "runtime/models/shard.h"

#include "base/buf.h"
#include "loader/excerpt.h"
#include "runtime/models/cutter.h"

#include <stdio.h>

/* ---- Which numbers of shards the shapes allow ---- */

struct objection {
    char text[160]; /* empty if there is none */
};

#define OBJECT(o, ...) ((o)->text[0] || snprintf((o)->text, sizeof(o)->text, __VA_ARGS__))

static void need_even(struct objection *o, int n_items, const char *items, int n) {
    if (n_items % n) (void)OBJECT(o, "its %d %s do not divide evenly", n_items, items);
}

/* Shards may have copies of one group. */
static void need_even_or_copies(struct objection *o, int n_groups, const char *groups, int n) {
    if (n % n_groups) need_even(o, n_groups, groups, n);
}

static int column_step(const struct matrix *m) { return excerpt_column_step(m->segments->layout); }

/* Each shard takes its share of every run of so many of the matrix's columns. */
static void need_whole_scales(struct objection *o, const struct matrix *out, int run_cols, int n) {
    if (run_cols % (n * column_step(out)))
        (void)OBJECT(o,
                     "a shard would get runs of %d columns of a %s matrix, which takes them %d at "
                     "a time",
                     run_cols / n, layout_name(out->segments->layout), column_step(out));
}

/* How often the key heads come round among the value heads. */
static int n_cycles(const struct delta_net *d) {
    return d->keys_cycle ? d->n_heads / d->n_key_heads : 1;
}

static void check_layer(struct objection *o, const struct layer *l, int n) {
    const struct recurrent_block *w = &l->recurrent;
    int n_runs = 1;
    if (l->mixer == MIXER_ATTENTION) {
        need_even(o, l->attention.attention.n_heads, "attention heads", n);
        need_even_or_copies(o, l->attention.attention.n_kv_heads, "KV heads", n);
        need_whole_scales(o, l->attention.out, l->attention.out->n_cols, n);
    } else if (l->mixer == MIXER_DELTA_NET) {
        need_even(o, w->delta_net.n_key_heads, "recurrent key heads", n);
        n_runs = n_cycles(&w->delta_net);
    } else if (l->mixer == MIXER_MAMBA) {
        need_even(o, w->mamba.n_heads, "Mamba heads", n);
        need_even_or_copies(o, w->mamba.n_groups, "Mamba groups", n);
    } else if (l->mixer == MIXER_SHORT_CONV) {
        need_even(o, w->conv.n_channels, "convolution channels", n);
    }
    if (mixer_is_recurrent(l->mixer)) need_whole_scales(o, w->out, w->out->n_cols / n_runs, n);
    if (l->experts.router && l->experts.experts.routing->n_experts < n)
        (void)OBJECT(o, "it has only %d experts", l->experts.experts.routing->n_experts);
}

static struct objection object_to(const struct model *m, const struct mtp *mtp, int n) {
    struct objection o = {""};
    if (n == 1) return o;
    for (int i = 0; i < m->n_layers; i++) check_layer(&o, &m->layers[i], n);
    if (mtp) check_layer(&o, mtp->own.layers, n);
    if (m->vocab_size < n) (void)OBJECT(&o, "it has only %d tokens", m->vocab_size);
    return o;
}

bool shard_check(const struct model *m, const struct mtp *mtp, int n_shards,
                 struct pawl_error *err) {
    const struct objection o = object_to(m, mtp, n_shards);
    if (!o.text[0]) return true;
    int allowed[LINK_MAX_RANKS], n_allowed = 0;
    for (int n = 1; n <= LINK_MAX_RANKS; n++)
        if (!object_to(m, mtp, n).text[0]) allowed[n_allowed++] = n;
    struct buf list = {0};
    for (int i = 0; i < n_allowed; i++)
        buf_printf(&list, "%s%d", i == 0 ? "" : i + 1 < n_allowed ? ", " : " or ", allowed[i]);
    error_format(
        err, PAWL_BAD_INPUT, "tensor_parallel",
        "tensor_parallel must be %s for this model, not %d: %s. --pipeline-parallel can be "
        "up to %d",
        buf_text(&list), n_shards, o.text, min_int(m->n_layers, LINK_MAX_RANKS));
    buf_free(&list);
    return false;
}

/* ---- Cutting ---- */

struct sharer {
    struct cutter cutter;
    struct backend *be;
    int shard, n_shards;
    int ffn_step; /* of all the layers that share their tensors */
};

/* With fewer groups than shards, neighbours have copies of one. */
static struct stretch own(const struct sharer *s, int n_groups) {
    const struct stretch share = stretch_share(n_groups, s->shard, s->n_shards);
    return (struct stretch){share.first, max_int(share.n, 1)};
}

/* Keeps this shard's share of the next n_groups groups, n_times over. */
static void add(struct sharer *s, struct kept *k, int n_times, int n_groups, int group_items) {
    for (int i = 0; i < n_times; i++)
        kept_add(&s->cutter, k, own(s, n_groups), n_groups, group_items);
}

static struct kept only(struct sharer *s, int n_times, int n_groups, int group_items) {
    struct kept k = {0};
    add(s, &k, n_times, n_groups, group_items);
    return k;
}

static void share_attention(struct sharer *s, struct attention_block *w,
                            const struct activations *act) {
    struct attention *a = &w->attention;
    struct kept rows = only(s, 1, a->n_heads, a->head_size * (a->gated ? 2 : 1));
    add(s, &rows, 2, a->n_kv_heads, a->head_size);
    const struct kept values = only(s, 1, a->n_heads, a->head_size);
    cutter_keep_rows(&s->cutter, w->qkv, &rows);
    cutter_keep_values(&s->cutter, w->qkv_bias, &rows);
    cutter_keep_columns(&s->cutter, w->out, &values);
    a->n_heads = own(s, a->n_heads).n;
    a->n_kv_heads = own(s, a->n_kv_heads).n;
    act->qkv->width = rows.n_kept;
    act->attended->width = values.n_kept;
}

/* What is kept of a recurrent block's projection, of its convolution and of its result. */
struct recurrent_share {
    struct kept rows, channels, values;
};

/* A value head goes where its key head does. */
static void add_value_heads(struct sharer *s, struct kept *k, const struct delta_net *d,
                            int n_times, int head_items) {
    add(s, k, n_times * n_cycles(d), d->n_heads / n_cycles(d), head_items);
}

static void share_delta_net(struct sharer *s, struct recurrent_share *r, struct delta_net *d) {
    struct kept heads = {0};
    add_value_heads(s, &heads, d, 1, 1);
    add(s, &r->channels, 2, d->n_key_heads, d->head_size);
    add_value_heads(s, &r->channels, d, 1, d->head_size);
    add(s, &r->rows, 2, d->n_key_heads, d->head_size);
    add_value_heads(s, &r->rows, d, 2, d->head_size); /* v and z */
    add_value_heads(s, &r->rows, d, 2, 1);            /* beta and the decay */
    add_value_heads(s, &r->values, d, 1, d->head_size);
    cutter_keep_values(&s->cutter, d->decay_rate, &heads);
    cutter_keep_values(&s->cutter, d->decay_bias, &heads);
    d->n_heads /= s->n_shards;
    d->n_key_heads /= s->n_shards;
}

static void share_mamba(struct sharer *s, struct recurrent_share *r, struct mamba *m) {
    const struct kept heads = only(s, 1, m->n_heads, 1);
    add(s, &r->channels, 1, m->n_heads, m->head_size);
    add(s, &r->channels, 2, m->n_groups, m->state_size);
    add(s, &r->rows, 2, m->n_heads, m->head_size); /* z and v */
    add(s, &r->rows, 2, m->n_groups, m->state_size);
    add(s, &r->rows, 1, m->n_heads, 1);
    add(s, &r->values, 1, m->n_heads, m->head_size);
    cutter_keep_values(&s->cutter, m->decay_rate, &heads);
    cutter_keep_values(&s->cutter, m->step_bias, &heads);
    cutter_keep_values(&s->cutter, m->skip, &heads);
    cutter_keep_values(&s->cutter, m->gain, &r->values);
    m->n_sharing_norm = s->n_shards / m->n_norm_groups;
    if (m->n_sharing_norm > 1) m->part = s->be->part;
    m->n_heads /= s->n_shards;
    m->n_groups = own(s, m->n_groups).n;
    m->n_norm_groups = own(s, m->n_norm_groups).n;
    m->outputs->width = r->values.n_kept;
}

static void share_recurrent(struct sharer *s, struct layer *l, const struct activations *act) {
    struct recurrent_block *w = &l->recurrent;
    struct recurrent_share r = {0};
    if (l->mixer == MIXER_DELTA_NET) share_delta_net(s, &r, &w->delta_net);
    if (l->mixer == MIXER_MAMBA) share_mamba(s, &r, &w->mamba);
    if (l->mixer == MIXER_SHORT_CONV) {
        r.channels = r.values = only(s, 1, w->conv.n_channels, 1);
        r.rows = only(s, 3, w->conv.n_channels, 1);
    }
    cutter_keep_rows(&s->cutter, w->in, &r.rows);
    cutter_keep_values(&s->cutter, w->conv.taps, &r.channels);
    cutter_keep_values(&s->cutter, w->conv.bias, &r.channels);
    cutter_keep_columns(&s->cutter, w->out, &r.values);
    w->conv.n_channels = r.channels.n_kept;
    w->conv.first_column /= s->n_shards;
    act->projected->width = r.rows.n_kept;
    if (act->convolved) act->convolved->width = r.channels.n_kept;
    act->recalled->width = r.values.n_kept;
}

/* The shares may differ by a step, and those of a narrow block may be empty. */
static void share_ffn(struct sharer *s, struct layer *l) {
    struct ffn_block *w = &l->ffn;
    const int width = w->down->n_cols;
    const struct stretch steps = stretch_share(ceil_div(width, s->ffn_step), s->shard, s->n_shards);
    const int first = steps.first * s->ffn_step;
    const struct stretch share = {first, min_int(steps.n * s->ffn_step, width - first)};
    if (!share.n) {
        backend_forget_matrix(s->be, w->up);
        backend_forget_matrix(s->be, w->down);
        *w = (struct ffn_block){0};
        l->experts.shared = NULL;
        return;
    }
    struct kept rows = {0}, columns = {0};
    for (int i = 0; i < w->up->n_segments; i++) kept_add(&s->cutter, &rows, share, width, 1);
    kept_add(&s->cutter, &columns, share, width, 1);
    cutter_keep_rows(&s->cutter, w->up, &rows);
    cutter_keep_columns(&s->cutter, w->down, &columns);
    w->inside->width = share.n;
    if (w->raw) w->raw->width = share.n;
}

static void share_layers(struct sharer *s, struct model *m) {
    m->act.part = s->be->part;
    for (struct layer *l = m->layers; l < m->layers + m->n_layers; l++) {
        if (l->mixer == MIXER_ATTENTION) share_attention(s, &l->attention, &m->act);
        if (mixer_is_recurrent(l->mixer)) share_recurrent(s, l, &m->act);
        if (l->ffn.up) share_ffn(s, l);
        if (!l->experts.router) continue;
        cutter_keep_experts(&s->cutter, l->experts.experts.up, l->experts.experts.routing->held);
        cutter_keep_experts(&s->cutter, l->experts.experts.down, l->experts.experts.routing->held);
    }
    const struct matrix *ends[] = {m->embedding, m->head};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (ends[i]) cutter_keep_share(&s->cutter, ends[i], s->shard, s->n_shards);
}

/* Looks for what all the layers must agree on, and says which experts the shard holds. Returns
 * whether a norm spans several shards. */
static bool survey(struct sharer *s, const struct model *m) {
    bool shares_norm = false;
    for (const struct layer *l = m->layers; l < m->layers + m->n_layers; l++) {
        if (l->ffn.up) s->ffn_step = max_int(s->ffn_step, column_step(l->ffn.down));
        shares_norm |= l->mixer == MIXER_MAMBA && l->recurrent.mamba.n_norm_groups < s->n_shards;
        for (struct routing *r = s->be->routings; r; r = r->next)
            if (r == l->experts.experts.routing) r->held = own(s, r->n_experts);
    }
    return shares_norm;
}

/* The model's shares, and so its bits, must not depend on whether there is a head. So a head whose
 * weights call for other shares cannot use the model's tensors. */
static bool take_own_tensors(struct backend *be, struct ffn_block *w, struct pawl_error *err) {
    const int width = w->down->n_cols;
    return (w->inside = backend_tensor(be, width, w->inside->use, err)) &&
           (!w->raw || (w->raw = backend_tensor(be, width, w->raw->use, err)));
}

static bool share_mtp(struct sharer *s, struct mtp *mtp, struct pawl_error *err) {
    const int main_step = s->ffn_step;
    survey(s, &mtp->own);
    if (s->ffn_step != main_step && !take_own_tensors(s->be, &mtp->own.layers->ffn, err))
        return false;
    share_layers(s, &mtp->own);
    return true;
}

bool shard_take(struct backend *be, struct model *m, struct mtp *mtp, struct pawl_error *err) {
    if (be->options.n_shards == 1) return true;
    struct sharer s = {{&m->memory, .err = err},
                       be,
                       backend_shard(be),
                       be->options.n_shards,
                       .ffn_step = LAYOUT_BLOCK};
    const bool shares_norm = survey(&s, m);
    be->part = backend_tensor(be, m->width + shares_norm, TENSOR_PLAIN, err);
    if (!be->part) return false;
    share_layers(&s, m);
    return (!mtp || share_mtp(&s, mtp, err)) && !s.cutter.failed;
}
