#include "runtime/ranks/device.h"

#include "base/thread.h"
#include "runtime/ranks/passes.h"

enum { LONGEST_BEAT_MS = 1000 };

static int n_ranks_of(const struct ranks *r) { return topology_ranks(&r->topology); }

/* Receives an item from each of the other ranks, into its place in `all`. */
static void collect(struct ranks *r, void *all, size_t item_bytes) {
    struct link_message messages[LINK_MAX_RANKS];
    for (int rank = 1; rank < n_ranks_of(r); rank++)
        messages[rank - 1] = link_from(rank, (char *)all + (size_t)rank * item_bytes, item_bytes);
    link_transfer(r->link, messages, n_ranks_of(r) - 1);
}

/* ---- The heartbeat ---- */

/* Every rank has just answered, so all have had an order. */
static void put_beat_off(struct ranks *r) {
    r->next_beat_ms = clock_ms() + fmin(r->timeout_ms / 4, LONGEST_BEAT_MS);
}

static void call_roll(struct ranks *r, enum order_kind kind) {
    int32_t answers[LINK_MAX_RANKS];
    orders_send(&r->orders, r->link, &(struct order){.kind = kind}, n_ranks_of(r));
    collect(r, answers, sizeof *answers);
    put_beat_off(r);
}

static void beat_if_due(struct ranks *r) {
    if (clock_ms() >= r->next_beat_ms) call_roll(r, ORDER_ANSWER);
}

static void *beat(void *ranks) {
    struct ranks *r = ranks;
    pthread_mutex_lock(&r->lock);
    while (!r->is_stopping) {
        beat_if_due(r);
        const struct timespec until = clock_timespec(r->next_beat_ms);
        pthread_cond_timedwait(&r->wake, &r->lock, &until);
    }
    pthread_mutex_unlock(&r->lock);
    return NULL;
}

bool device_start(const struct setup *s, struct pawl_error *err) {
    struct ranks *r = s->ranks;
    r->is_leading = true;
    put_beat_off(r);
    return r->has_thread = thread_start_without_signals(&r->thread, beat, r, err);
}

void device_stop(const struct setup *s) {
    struct ranks *r = s->ranks;
    if (!r || !r->is_leading) return;
    pthread_mutex_lock(&r->lock);
    r->is_stopping = true;
    pthread_cond_signal(&r->wake);
    pthread_mutex_unlock(&r->lock);
    if (r->has_thread) pthread_join(r->thread, NULL);
    call_roll(r, ORDER_STOP);
}

bool device_check(const struct setup *s, struct pawl_error *err) {
    return !s->ranks || link_status(s->ranks->link, err);
}

/* ---- Orders ---- */

/* Takes the link until end_order. A busy engine may never let the heartbeat's thread have it. */
static void give_order(struct ranks *r, const struct order *order, int n_ranks) {
    if (!r) return;
    pthread_mutex_lock(&r->lock);
    beat_if_due(r);
    orders_send(&r->orders, r->link, order, n_ranks ? n_ranks : n_ranks_of(r));
}

static void end_order(struct ranks *r) {
    if (r) pthread_mutex_unlock(&r->lock);
}

/* Experts make reading dearer: a part reads most of them, and a row multiplies by few. */
static int part_rows_for(const struct setup *s, int n_rows) {
    const struct backend *be = s->backend;
    const struct model_work *w = &s->model->work;
    const double rows_per_reading =
        be->rows_per_reading * model_bytes_read(w, INFINITY) / model_bytes_read(w, 1);
    const int n = parts_choose_rows(n_rows, s->ranks->topology.n_stages, rows_per_reading);
    const bool uses_cublas = be->options.fast_prefill && be->gpu_name;
    return uses_cublas ? max_int(n, BACKEND_FAST_PREFILL_ROWS) : n;
}

static bool run_together(const struct setup *s, const struct batch *batch, int number,
                         struct pawl_error *err) {
    struct ranks *r = s->ranks;
    struct order order = {ORDER_PASS, number,
                          .replays = s->backend->options.replay && !batch->logits, .batch = *batch};
    if (number == PASS_OF_MODEL && r->topology.n_stages > 1)
        order.part_rows = part_rows_for(s, batch->n_rows);
    give_order(r, &order, passes_ranks(s, number));
    if (link_status(r->link, err) && passes_run(s, &order, err) && number == PASS_OF_MODEL) {
        collect(r, r->reported, sizeof *r->reported);
        r->reported[0] = r->spent;
        r->spent = (struct pawl_rank_time){0};
        put_beat_off(r);
    }
    end_order(r);
    return link_status(r->link, err);
}

bool device_run(const struct setup *s, const struct batch *batch, forward_fn *forward,
                const void *model, struct pawl_error *err) {
    const int number = s->ranks ? passes_number(s, forward, model) : -1;
    if (number >= 0) return run_together(s, batch, number, err);
    give_order(s->ranks, NULL, 1); /* to nobody, but a GPU's step counts as a use of the link */
    backend_submit(s->backend, batch, forward, model);
    const bool ok = backend_wait(s->backend, err);
    end_order(s->ranks);
    return ok;
}

void device_add_times(const struct setup *s, struct pawl_rank_time times[]) {
    for (int rank = 0; s->ranks && rank < n_ranks_of(s->ranks); rank++) {
        const struct pawl_rank_time *step = &s->ranks->reported[rank];
        times[rank].compute_ms += step->compute_ms;
        times[rank].wait_ms += step->wait_ms;
        times[rank].n_sent_bytes += step->n_sent_bytes;
    }
}

void device_copy_blocks(const struct setup *s, const int32_t *to, const int32_t *from,
                        int n_blocks) {
    const struct order order = {ORDER_COPY_BLOCKS, .to = to, .from = from, .n_copied = n_blocks};
    if (n_blocks) give_order(s->ranks, &order, 0);
    s->backend->ops->copy_blocks(s->backend, to, from, n_blocks);
    if (n_blocks) end_order(s->ranks);
}

/* The other ranks' shares of a block, which follow this one's in `bytes`. One of the two is NULL.
 */
static void move_shares(struct ranks *r, const char *sent, char *received) {
    if (!r) return;
    struct link_message messages[LINK_MAX_RANKS];
    size_t at = 0;
    for (int rank = 1; rank < n_ranks_of(r); rank++) {
        const size_t n_bytes = r->shares[rank].block_bytes;
        at += r->shares[rank - 1].block_bytes;
        messages[rank - 1] =
            sent ? link_to(rank, sent + at, n_bytes) : link_from(rank, received + at, n_bytes);
    }
    link_transfer(r->link, messages, n_ranks_of(r) - 1);
}

bool device_read_block(const struct setup *s, void *bytes, int32_t block) {
    struct backend *be = s->backend;
    const size_t n_bytes = be->pool.block_bytes;
    struct pawl_error reported_by_the_step;
    give_order(s->ranks, &(struct order){ORDER_READ_BLOCK, .block = block}, 0);
    const bool ok = be->ops->read_pool(be, bytes, (size_t)block * n_bytes, n_bytes);
    move_shares(s->ranks, NULL, bytes);
    end_order(s->ranks);
    return ok && device_check(s, &reported_by_the_step);
}

void device_write_block(const struct setup *s, int32_t block, const void *bytes) {
    struct backend *be = s->backend;
    give_order(s->ranks, &(struct order){ORDER_WRITE_BLOCK, .block = block}, 0);
    move_shares(s->ranks, bytes, NULL);
    be->ops->write_pool(be, (size_t)block * be->pool.block_bytes, bytes, be->pool.block_bytes);
    end_order(s->ranks);
}
