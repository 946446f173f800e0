/* What the tiers find and bring back, and what they keep when they are full. */
#include "base/util.h"
#include "tests/runtime/cache/shelf.h"
#include "tests/support/rig.h"

TestSuite(tiers, .init = scratch_create, .fini = scratch_destroy);

#define ON_EACH_TIER(name)                                                                         \
    static void name(struct shelf_options (*with)(int n_blocks), enum cache_tier tier);            \
    Test(tiers, name##_in_memory) { name(with_host, TIER_HOST); }                                  \
    Test(tiers, name##_on_disk) { name(with_disk, TIER_DISK); }                                    \
    static void name(struct shelf_options (*with)(int n_blocks), enum cache_tier tier)

static struct shelf_options with_host(int n) { return (struct shelf_options){.n_host = n}; }
static struct shelf_options with_disk(int n) { return (struct shelf_options){.n_disk = n}; }

static struct shelf_options without_state(struct shelf_options options) {
    options.engine.model = TINY("llama");
    return options;
}

static struct shelf s;

Test(tiers, there_are_none_on_a_cpu_unless_asked_for) {
    shelf_open(&s, (struct shelf_options){0});
    cr_expect_null(s.tiers);
    shelf_close(&s);
}

Test(tiers, options_that_contradict_each_other_are_refused) {
    const struct pawl_options bad[] = {{.cache_dir = "x", .no_prefix_cache = true},
                                       {.cache_host_size = 1 << 20, .no_prefix_cache = true},
                                       {.cache_dir_size = 1 << 20},
                                       {.cache_dir = ""}};
    const char *fields[] = {"cache_dir", "cache_host_size", "cache_dir_size", "cache_dir"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct pawl_options options = bad[i];
        options.size = sizeof options;
        struct pawl_error err;
        cr_assert_not(pawl_options_check(&options, &err));
        cr_expect_str_eq(err.field, fields[i]);
    }
}

ON_EACH_TIER(the_last_snapshot_that_fits_the_text_is_restored) {
    shelf_open(&s, with(200));
    const struct text t = text_of(1);
    const int page = s.page_tokens, lengths[] = {3, page, 2 * page + 5, 2 * page + 9};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) shelf_store(&s, &t, lengths[i]);

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const int n = lengths[i];
        const struct tiers_match m = shelf_match(&s, &t, n + 1, 0);
        cr_expect(m.n_restorable == n && m.n_matched == n / page * page && m.tier == tier);
        cr_expect_eq(shelf_match(&s, &t, n - 1, 0).n_restorable, i ? lengths[i - 1] : 0);
        cr_expect(shelf_load(&s, &t, n, 0));
    }
    shelf_close(&s);
}

ON_EACH_TIER(the_next_token_and_the_salt_are_part_of_the_key) {
    shelf_open(&s, with(200));
    const struct text t = text_of(1);
    const int n = 2 * s.page_tokens + 5;
    shelf_store(&s, &t, n);

    struct text other = text_fork(&t, n + 1, 2);
    struct tiers_match m = shelf_match(&s, &other, SHELF_CONTEXT, 0);
    cr_expect(m.n_restorable == n && m.tier == tier);
    other = text_fork(&t, n, 2);
    m = shelf_match(&s, &other, SHELF_CONTEXT, 0);
    cr_expect(m.n_matched == 2 * s.page_tokens && !m.n_restorable && m.tier == TIER_NONE);
    other = text_fork(&t, 2 * s.page_tokens, 2);
    cr_expect_eq(shelf_match(&s, &other, SHELF_CONTEXT, 0).n_matched, s.page_tokens);
    other = t;
    other.salt.words[1] = 1;
    cr_expect_eq(shelf_match(&s, &other, SHELF_CONTEXT, 0).n_matched, 0);
    shelf_close(&s);
}

ON_EACH_TIER(pages_that_the_pool_holds_are_left_alone) {
    shelf_open(&s, with(200));
    const struct text t = text_of(1);
    const int n = 2 * s.page_tokens + 5;
    shelf_store(&s, &t, n);

    for (int n_held = 1; n_held <= 4; n_held++) {
        const struct tiers_match m = shelf_match(&s, &t, SHELF_CONTEXT, n_held);
        cr_expect(m.n_restorable == n && m.tier == tier);
        cr_expect(shelf_load(&s, &t, n, n_held));
    }
    shelf_close(&s);
}

ON_EACH_TIER(eviction_takes_the_end_of_the_least_recent_text) {
    shelf_open(&s, without_state(with(10)));
    const struct text a = text_of(1), b = text_of(2), c = text_of(3);
    const int page = s.page_tokens;
    shelf_store(&s, &a, 4 * page);
    shelf_store(&s, &b, 4 * page);
    cr_assert(shelf_load(&s, &a, 4 * page, 0));
    if (tier == TIER_DISK) shelf_restart(&s);

    shelf_store(&s, &c, 5 * page);

    cr_expect_eq(shelf_match(&s, &a, SHELF_CONTEXT, 0).n_restorable, 4 * page);
    cr_expect_eq(shelf_match(&s, &b, SHELF_CONTEXT, 0).n_restorable, 1 * page);
    cr_expect_eq(shelf_match(&s, &c, SHELF_CONTEXT, 0).n_restorable, 5 * page);
    shelf_close(&s);
}

/* On disk this is also four times the room for blocks in transit. */
ON_EACH_TIER(a_text_larger_than_the_tier_keeps_its_start) {
    shelf_open(&s, without_state(with(12)));
    const struct text t = text_of(1);

    shelf_store(&s, &t, 20 * s.page_tokens);

    const struct tiers_match m = shelf_match(&s, &t, SHELF_CONTEXT, 0);
    cr_assert(m.n_restorable == 12 * s.page_tokens && m.tier == tier);
    cr_expect(shelf_load(&s, &t, m.n_restorable, 0));
    shelf_close(&s);
}

ON_EACH_TIER(blocks_that_are_let_go_are_copied_first) {
    shelf_open(&s, with(400));
    const struct text t = text_of(1);
    const int n = 2 * s.page_tokens + 5;
    shelf_offer(&s, 0, &t, n);
    cr_expect_eq(shelf_match(&s, &t, n, 0).tier, TIER_NONE, "an offer copies nothing");
    for (int i = 0; i < 3; i++) cr_expect(tiers_pump(s.tiers, 0), "a block at a time");

    shelf_wipe(&s, 0);

    cr_expect_eq(shelf_match(&s, &t, n, 0).tier, tier);
    cr_expect(shelf_load(&s, &t, n, 0));
    shelf_close(&s);
}

ON_EACH_TIER(a_load_that_is_ended_early_writes_no_more) {
    shelf_open(&s, with(200));
    const struct text t = text_of(1);
    const int n = 3 * s.page_tokens + 5;
    shelf_store(&s, &t, n);
    shelf_wipe(&s, 1);

    tiers_load_end(s.tiers, shelf_start_load(&s, 1, &t, n, 0));
    shelf_settle(&s);

    shelf_expect_wiped(&s, 1);
    cr_expect_eq(shelf_match(&s, &t, n, 0).tier, tier);
    shelf_close(&s);
}

static bool fail_to_read(struct backend *be, void *bytes, size_t offset, size_t n_bytes) {
    (void)be, (void)bytes, (void)offset, (void)n_bytes;
    return false;
}

Test(tiers, nothing_is_kept_from_a_device_that_has_failed) {
    shelf_open(&s, (struct shelf_options){.n_host = 200, .n_disk = 200});
    static struct backend_ops ops;
    ops = *s.setup.backend->ops;
    ops.read_pool = fail_to_read;
    s.setup.backend->ops = &ops;
    const struct text t = text_of(1);

    shelf_store(&s, &t, 3 * s.page_tokens);

    cr_expect_eq(shelf_match(&s, &t, SHELF_CONTEXT, 0).n_matched, 0);
    cr_expect_eq(shelf_files("*")->n_files, 0);
    shelf_close(&s);
}

static void check_both_tiers(const char *device) {
    shelf_open(&s, (struct shelf_options){.n_host = 200, .n_disk = 200, .engine.device = device});
    const struct text t = text_of(1);
    const int n = 3 * s.page_tokens + 5;
    shelf_store(&s, &t, n);

    cr_expect_eq(shelf_match(&s, &t, n, 0).tier, TIER_HOST);
    cr_expect(shelf_load(&s, &t, n, 0));
    shelf_restart(&s);
    cr_expect_eq(shelf_match(&s, &t, n, 0).tier, TIER_DISK);
    cr_expect(shelf_load(&s, &t, n, 0));
    shelf_close(&s);
}

Test(tiers, memory_comes_before_disk) { check_both_tiers("cpu"); }
Test(tiers, memory_comes_before_disk_on_cuda) { check_both_tiers(rig_require("cuda")); }

/* ---- Everything at once ---- */

struct trial {
    uint64_t seed, n_draws;
    struct text texts[12];
    struct loading {
        struct tiers_load *load;
        const struct text *text;
        int n_positions, n_held;
    } at[SHELF_N_PLACES];
    int n_loaded, n_missed;
};

static int draw(struct trial *r, int n) {
    return (int)(random_at(r->seed, r->n_draws++) % (uint64_t)n);
}

static void end_load(struct trial *r, int place, bool waits) {
    struct loading *l = &r->at[place];
    if (!l->load) return;
    const enum load_state state = waits ? shelf_await(&s, l->load) : tiers_load_state(l->load);
    tiers_load_end(s.tiers, l->load);
    l->load = NULL;
    cr_assert(state != LOAD_FAILED || s.setup.cache_dir, "only a file can go during a load");
    if (state != LOAD_DONE) return;
    shelf_expect(&s, place, l->text, l->n_positions, l->n_held);
    r->n_loaded++;
}

static void act(struct trial *r) {
    const int place = draw(r, SHELF_N_PLACES), action = draw(r, 100);
    const struct text *t = &r->texts[draw(r, COUNT_OF(r->texts))];
    if (action < 30) {
        for (int n = draw(r, 3 * s.n_state + 20); n > 0; n--) tiers_pump(s.tiers, 0);
        return;
    }
    end_load(r, place, draw(r, 4) > 0);
    if (action < 60) {
        shelf_offer(&s, place, t, (1 + draw(r, 20)) * s.page_tokens / 4 + draw(r, 2));
    } else if (action < 95) {
        shelf_wipe(&s, place);
        const int n_held = draw(r, 3), n = shelf_match(&s, t, SHELF_CONTEXT, n_held).n_restorable;
        if (n)
            r->at[place] =
                (struct loading){shelf_start_load(&s, place, t, n, n_held), t, n, n_held};
        r->n_missed += !n;
    } else if (action < 99) {
        shelf_settle(&s);
        cr_assert_leq(shelf_files("*")->n_bytes, s.setup.info.cache_dir_bytes);
    } else {
        for (int p = 0; p < SHELF_N_PLACES; p++) end_load(r, p, false);
        shelf_restart(&s);
    }
}

static void run_trial(uint64_t seed, struct shelf_options options) {
    shelf_open(&s, options);
    s.n_pages = 6; /* the texts need no more, and wiping takes most of the time */
    static struct trial r;
    r = (struct trial){seed, .texts[0] = text_of(seed)};
    for (int i = 1; i < (int)COUNT_OF(r.texts); i++) {
        const struct text *parent = &r.texts[draw(&r, i)];
        r.texts[i] = text_fork(parent, draw(&r, 4 * s.page_tokens), seed + (uint64_t)i);
        r.texts[i].salt.words[0] = i % 5 == 0;
    }

    for (int i = 0; i < 800; i++) act(&r);

    for (int p = 0; p < SHELF_N_PLACES; p++) end_load(&r, p, true);
    cr_expect(r.n_loaded > 30 && r.n_missed > 30, "%d loads, %d misses", r.n_loaded, r.n_missed);
    shelf_close(&s);
}

Test(tiers, random_use_of_small_tiers_brings_back_only_what_was_stored) {
    run_trial(100, with_host(60));
    run_trial(200, with_disk(60));
    run_trial(300, (struct shelf_options){.n_host = 25, .n_disk = 70});
    run_trial(400, without_state((struct shelf_options){.n_host = 4, .n_disk = 12}));
}
