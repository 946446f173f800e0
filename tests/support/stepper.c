#include "tests/support/stepper.h"

#include "runtime/emit.h"
#include "tests/support/rig.h"

#include <float.h>
#include <math.h>

static const double TURN_MS = 0.1, PASS_MS = 0.4, ROW_MS = 0.02;

static void ignore_wake(void *user) { (void)user; }

static bool wait_and_tick(struct backend *be, struct pawl_error *err) {
    struct stepper *s = (struct stepper *)((char *)be->ops - offsetof(struct stepper, ops));
    s->now_ms += PASS_MS + ROW_MS * be->batch->n_rows;
    return s->wait(be, err);
}

void stepper_open(struct stepper *s, struct pawl_options options) {
    struct pawl_error err;
    *s = (struct stepper){.now_ms = 1}; /* to a request, 0 means never */
    options.size = sizeof options;
    if (!options.chunk_ms) options.chunk_ms = 1e9f; /* so that chunks are whole */
    if (!options.device) options.device = "cpu";
    cr_assert(
        setup_open(&s->setup, &options, &err) && setup_load(&s->setup, &err) &&
            (s->step = step_create(&s->setup, (struct tiers_wake){.call = ignore_wake}, &err)),
        "%s", err.message);
    s->ops = *s->setup.backend->ops;
    s->wait = s->ops.wait, s->ops.wait = wait_and_tick;
    s->setup.backend->ops = &s->ops;
    s->setup.virtual_ms = &s->now_ms;
}

void stepper_close(struct stepper *s) {
    cr_expect_null(s->live);
    struct cache *c = &s->step->cache;
    cr_expect_eq(c->pool.n_held, 0);
    if (!s->setup.info.has_prefix_cache) cr_expect_eq(c->pool.n_free, c->pool.n_blocks);
    while (c->tree.root.children) tree_remove_page(&c->tree, c->tree.root.children);
    cr_expect_eq(c->pool.n_free, c->pool.n_blocks, "no block has leaked");
    step_destroy(s->step);
    setup_close(&s->setup);
}

void stepper_submit(struct stepper *s, struct reply *r) {
    struct pawl_error err;
    struct pawl_request **end = &s->live;
    while (*end) end = &(*end)->next;
    r->request = *end = request_create(&s->setup, &r->options, &err);
    cr_assert(*end, "%s", err.message);
    news_arrived(&s->step->plan, *end);
}

static void retire_finished(struct stepper *s) {
    for (struct pawl_request **link = &s->live, *r; (r = *link);) {
        if (!r->stats.stop && atomic_load(&r->cancelled)) r->stats.stop = PAWL_STOP_CANCELLED;
        if (!r->stats.stop) {
            link = &r->next;
            continue;
        }
        *link = r->next;
        scheduler_release(&s->step->plan, r);
        emit_end(r);
        news_ended(&s->step->plan, r);
        request_free(r);
    }
}

static void check_invariants(const struct stepper *s) {
    struct block_table tables[STEPPER_MOST_RUNNING];
    int n_tables = 0;
    for (const struct pawl_request *r = s->live; r; r = r->next)
        if (r->table.n_blocks) tables[n_tables++] = r->table;
    struct pawl_error err;
    if (!pool_check(&s->step->cache.pool, tables, n_tables, &err) ||
        !tree_check(&s->step->cache.tree, &err))
        cr_assert_fail("%s", err.message);
}

/* The tiers spend their share of a step by the real clock. So they get either no time, in which
 * they move one block, or all that they need. */
static bool pump(struct stepper *s) {
    s->step->last_ms = s->n_turns % 4 ? DBL_MIN : INFINITY;
    return step_pump(s->step);
}

bool stepper_step(struct stepper *s) {
    struct pawl_error err;
    s->n_turns++;
    s->now_ms += TURN_MS;
    retire_finished(s);
    bool busy = scheduler_plan(&s->step->plan, s->live);
    check_invariants(s);
    if (busy && !step_run(s->step, &err)) cr_assert_fail("%s", err.message);
    busy |= pump(s);
    for (const struct pawl_request *r = s->live; r; r = r->next) busy |= r->cache.load != NULL;
    retire_finished(s);
    check_invariants(s);
    return busy;
}

void stepper_run(struct stepper *s, struct reply *r) {
    stepper_submit(s, r);
    while (stepper_step(s)) continue;
}

static uint64_t hash_piece(uint64_t hash, const struct stepper *s, const struct pawl_request *r,
                           const struct pieces *p, int item) {
    struct backend *be = s->setup.backend;
    uint64_t *words = malloc(p->piece_bytes);
    if (!words) abort();
    be->ops->read_pool(be, words, pieces_locate(p, r->table.blocks, item, be->pool.block_bytes),
                       p->piece_bytes);
    for (size_t i = 0; i < p->piece_bytes / sizeof *words; i++) hash = mix64(hash ^ words[i]);
    free(words);
    return hash;
}

uint64_t stepper_state_hash(const struct stepper *s, const struct pawl_request *r) {
    const struct model *m = s->setup.model;
    uint64_t hash = 1;
    for (const struct layer *l = m->layers; l < m->layers + m->n_layers; l++) {
        if (!mixer_is_recurrent(l->mixer)) continue;
        const struct recurrence kept = layer_recurrence(l);
        hash = hash_piece(hash, s, r, &l->recurrent.conv.window, 0);
        for (int head = 0; head < kept.n_heads; head++)
            hash = hash_piece(hash, s, r, &kept.heads, head);
    }
    return hash;
}
