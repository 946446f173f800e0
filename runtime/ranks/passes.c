#include "runtime/ranks/passes.h"

enum subject { OF_MODEL, OF_MTP, OF_TRIMMED_HEAD };

static const struct {
    forward_fn *forward;
    enum subject subject;
} passes[] = {
    [PASS_OF_MODEL] = {model_forward, OF_MODEL},
    {model_fold, OF_MODEL},
    {mtp_cache, OF_MTP},
    {mtp_draft, OF_MTP},
    {mtp_chain, OF_MTP},
    {head_copy_rows, OF_TRIMMED_HEAD},
};

static const void *subject_of(const struct setup *s, int number) {
    if (passes[number].subject == OF_MODEL) return s->model;
    if (!s->draft.mtp) return NULL;
    return passes[number].subject == OF_MTP ? (const void *)s->draft.mtp : s->draft.head;
}

int passes_number(const struct setup *s, forward_fn *forward, const void *model) {
    for (int i = 0; i < (int)COUNT_OF(passes); i++)
        if (passes[i].forward == forward && subject_of(s, i) == model) return i;
    return -1;
}

int passes_ranks(const struct setup *s, int number) {
    const struct topology *t = &s->ranks->topology;
    return passes[number].subject == OF_MODEL ? topology_ranks(t) : t->n_shards;
}

bool passes_prepare(const struct setup *s, struct pawl_error *err) {
    struct ranks *r = s->ranks;
    const struct backend *be = s->backend;
    return orders_init(&r->orders, &r->memory, be, err) &&
           ARENA_TAKE(&r->memory, r->part.seqs, be->options.max_seqs, err) &&
           ARENA_TAKE(&r->memory, r->part.stores, be->options.max_rows, err) &&
           ARENA_TAKE(&r->memory, r->part.samples, be->options.max_rows, err) &&
           ARENA_TAKE(&r->memory, r->block, be->pool.block_bytes, err);
}

static bool run_batch(const struct setup *s, struct batch batch, int number,
                      struct pawl_error *err) {
    if (s->model->has_later_stage) batch.n_samples = 0;
    backend_submit(s->backend, &batch, passes[number].forward, subject_of(s, number));
    return backend_wait(s->backend, err);
}

static bool run_parts(const struct setup *s, const struct order *order, struct pawl_error *err) {
    double sampling_ms = 0;
    for (int first = 0; first < order->batch.n_rows;) {
        const struct batch part = parts_cut(&order->batch, first, order->part_rows, s->ranks->part);
        if (!run_batch(s, part, order->pass, err)) return false;
        sampling_ms += s->backend->sampling_ms;
        first += part.n_rows;
    }
    s->backend->sampling_ms = sampling_ms;
    return true;
}

bool passes_run(const struct setup *s, const struct order *order, struct pawl_error *err) {
    struct link *link = s->ranks->link;
    const double started_ms = clock_ms();
    link->waited_ms = 0;
    link->n_sent_bytes = 0;
    const bool ok =
        order->part_rows ? run_parts(s, order, err) : run_batch(s, order->batch, order->pass, err);
    struct pawl_rank_time *spent = &s->ranks->spent;
    spent->compute_ms += fmax(clock_ms() - started_ms - link->waited_ms, 0);
    spent->wait_ms += link->waited_ms;
    spent->n_sent_bytes += link->n_sent_bytes;
    if (!ok) link_fail(link, err); /* the others cannot go on without this one */
    return ok;
}
