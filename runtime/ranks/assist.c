/* The life of every rank but the first: it loads its share, and does as it is told. */
#include "runtime/ranks/passes.h"

static void tell_first(struct ranks *r, const void *bytes, size_t n_bytes) {
    const struct link_message m = link_to(0, bytes, n_bytes);
    link_transfer(r->link, &m, 1);
}

static void run_pass(const struct setup *s, const struct order *order) {
    struct ranks *r = s->ranks;
    struct pawl_error kept_by_the_link;
    s->backend->options.replay = order->replays;
    if (!passes_run(s, order, &kept_by_the_link) || order->pass != PASS_OF_MODEL) return;
    tell_first(r, &r->spent, sizeof r->spent);
    r->spent = (struct pawl_rank_time){0};
}

static void send_block(struct ranks *r, struct backend *be, int32_t block) {
    const size_t n_bytes = be->pool.block_bytes;
    struct pawl_error cause;
    if (!be->ops->read_pool(be, r->block, (size_t)block * n_bytes, n_bytes)) {
        error_format(&cause, PAWL_FAILED, "", "the device of rank %d has failed", r->rank);
        link_fail(r->link, &cause);
    }
    tell_first(r, r->block, n_bytes);
}

static void receive_block(struct ranks *r, struct backend *be, int32_t block) {
    const struct link_message m = link_from(0, r->block, be->pool.block_bytes);
    link_transfer(r->link, &m, 1);
    be->ops->write_pool(be, (size_t)block * m.n_bytes, r->block, m.n_bytes);
}

static void obey(const struct setup *s) {
    struct ranks *r = s->ranks;
    struct backend *be = s->backend;
    struct order order = {.kind = ORDER_ANSWER};
    while (order.kind != ORDER_STOP) {
        r->link->expects_long_wait = order.kind == ORDER_ANSWER; /* the engine is idle */
        if (!orders_receive(&r->orders, r->link, &order)) return;
        switch (order.kind) {
        case ORDER_PASS: run_pass(s, &order); break;
        case ORDER_COPY_BLOCKS:
            be->ops->copy_blocks(be, order.to, order.from, order.n_copied);
            break;
        case ORDER_READ_BLOCK: send_block(r, be, order.block); break;
        case ORDER_WRITE_BLOCK: receive_block(r, be, order.block); break;
        case ORDER_ANSWER:
        case ORDER_STOP: tell_first(r, &(int32_t){r->rank}, sizeof(int32_t)); break;
        }
    }
}

enum pawl_assist_end pawl_assist(const struct pawl_options *options, struct pawl_error *err) {
    struct setup s = {.assists = true};
    enum pawl_assist_end end = PAWL_ASSIST_FAILED;
    if (setup_open(&s, options, err) && setup_load(&s, err)) {
        obey(&s);
        if (link_status(s.ranks->link, err)) end = PAWL_ASSIST_DONE;
    } else if (s.ranks && s.ranks->has_agreed_failure) {
        end = PAWL_ASSIST_REFUSED;
    }
    setup_close(&s);
    return end;
}
