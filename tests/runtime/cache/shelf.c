#include "tests/runtime/cache/shelf.h"

#include "base/checksum.h"
#include "base/util.h"
#include "runtime/cache/tiers/internal.h"

#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>

enum { WIPED = 0 }; /* a pattern */

static void wake(void *shelf) { sem_post(&((struct shelf *)shelf)->woken); }

static void create_tiers(struct shelf *s) {
    struct pawl_error err;
    cr_assert(tiers_create(&s->tiers, &s->setup, (struct tiers_wake){wake, s}, &err), "%s",
              err.message);
}

static void fill(struct shelf *s, int32_t block, uint64_t pattern) {
    const size_t n_bytes = s->setup.pool.block_bytes;
    for (size_t i = 0; i < n_bytes / 8; i++) s->block[i] = pattern + i;
    s->setup.backend->ops->write_pool(s->setup.backend, (size_t)block * n_bytes, s->block, n_bytes);
}

static bool holds(struct shelf *s, int32_t block, uint64_t pattern) {
    const size_t n_bytes = s->setup.pool.block_bytes;
    s->setup.backend->ops->read_pool(s->setup.backend, s->block, (size_t)block * n_bytes, n_bytes);
    for (size_t i = 0; i < n_bytes / 8; i++)
        if (s->block[i] != pattern + i) return false;
    return true;
}

void shelf_open(struct shelf *s, struct shelf_options options) {
    struct pawl_options o = options.engine;
    o.size = sizeof o;
    o.model = o.model ? o.model : TINY("qwen3_5");
    o.device = o.device ? o.device : "cpu";
    o.draft = o.draft ? o.draft : "none";
    o.threads = 1;
    o.context = SHELF_CONTEXT;
    o.max_batch = SHELF_N_PLACES;
    struct pawl_error err;
    struct pawl_info *info = pawl_inspect(&o, &err);
    cr_assert(info, "%s", err.message);
    *s = (struct shelf){0};
    o.memory = info->weight_bytes + info->scratch_bytes + 2 * info->pool_bytes;
    o.cache_dir = options.n_disk ? scratch_path("cache") : NULL;
    pawl_free(info);
    cr_assert(setup_open(&s->setup, &o, &err) && setup_load(&s->setup, &err), "%s", err.message);

    const struct pool_shape pool = s->setup.pool;
    s->file_bytes = folder_file_bytes(&(struct folder){.block_bytes = pool.block_bytes}, 1);
    s->setup.info.cache_host_bytes = (size_t)options.n_host * pool.block_bytes;
    s->setup.info.cache_dir_bytes = (size_t)options.n_disk * s->file_bytes;
    s->page_tokens = pool.page_tokens;
    s->n_pages = SHELF_CONTEXT / pool.page_tokens;
    s->n_state = s->setup.table.spare_state_at;
    cr_assert(s->n_pages <= SHELF_MAX_BLOCKS && s->n_state <= SHELF_MAX_BLOCKS);
    cr_assert_leq(SHELF_N_PLACES * (s->n_pages + s->n_state), pool.n_blocks);
    cr_assert((s->block = mem_alloc(pool.block_bytes, &err)));
    sem_init(&s->woken, 0, 0);
    create_tiers(s);
    for (int p = 0; p < SHELF_N_PLACES && s->tiers; p++) {
        for (int i = 0; i < s->n_state; i++) s->places[p].state[i] = i * SHELF_N_PLACES + p;
        for (int i = 0; i < s->n_pages; i++)
            s->places[p].pages[i] = (s->n_state + i) * SHELF_N_PLACES + p;
    }
}

void shelf_close(struct shelf *s) {
    tiers_destroy(s->tiers);
    setup_close(&s->setup);
    mem_free(s->block);
}

void shelf_restart(struct shelf *s) {
    tiers_destroy(s->tiers);
    create_tiers(s);
}

struct text text_fork(const struct text *t, int n_common_tokens, uint64_t seed) {
    struct text fork = *t;
    for (int i = n_common_tokens; i <= SHELF_CONTEXT; i++)
        fork.tokens[i] = (int32_t)(random_at(seed, (uint64_t)i) >> 40);
    return fork;
}

struct text text_of(uint64_t seed) {
    return text_fork(&(struct text){0}, 0, seed);
}

static struct cache_text start_of(const struct text *t, int n_positions) {
    return (struct cache_text){t->salt, t->tokens, n_positions};
}

/* Block -1 is the page that ends at n_positions, and the others are the state's. */
static uint64_t pattern_of(const struct text *t, int n_positions, int block) {
    const uint64_t salt = checksum((uint64_t)block, &t->salt, sizeof t->salt);
    return checksum(salt, t->tokens, ((size_t)n_positions + 1) * sizeof *t->tokens);
}

static uint64_t page_pattern(const struct shelf *s, const struct text *t, int n, int page) {
    return pattern_of(t, min_int(n, (page + 1) * s->page_tokens), -1);
}

void shelf_wipe(struct shelf *s, int place) {
    const struct place *p = &s->places[place];
    for (int i = 0; i < s->n_pages + s->n_state; i++) {
        const int32_t block = i < s->n_pages ? p->pages[i] : p->state[i - s->n_pages];
        tiers_let_go(s->tiers, block);
        fill(s, block, WIPED);
    }
}

void shelf_offer(struct shelf *s, int place, const struct text *t, int n_positions) {
    const struct place *p = &s->places[place];
    shelf_wipe(s, place);
    for (int i = 0; i < ceil_div(n_positions, s->page_tokens); i++)
        fill(s, p->pages[i], page_pattern(s, t, n_positions, i));
    for (int i = 0; i < s->n_state; i++) fill(s, p->state[i], pattern_of(t, n_positions, i));
    tiers_offer(s->tiers, start_of(t, n_positions), p->pages, s->n_state ? p->state : NULL);
}

void shelf_settle(struct shelf *s) {
    while (tiers_pump(s->tiers, 1) || tiers_collect(s->tiers, true)) continue;
}

void shelf_store(struct shelf *s, const struct text *t, int n_positions) {
    shelf_offer(s, 0, t, n_positions);
    shelf_settle(s);
    shelf_wipe(s, 0);
}

struct tiers_match shelf_match(struct shelf *s, const struct text *t, int n_positions, int n_held) {
    return tiers_match(s->tiers, start_of(t, n_positions), n_held);
}

struct tiers_load *shelf_start_load(struct shelf *s, int place, const struct text *t,
                                    int n_positions, int n_held) {
    const struct place *p = &s->places[place];
    return tiers_load_start(s->tiers, start_of(t, n_positions), n_held, p->pages, p->state);
}

enum load_state shelf_await(struct shelf *s, const struct tiers_load *load) {
    while (tiers_load_state(load) == LOAD_RUNNING) {
        if (tiers_pump(s->tiers, 0) || tiers_load_state(load) != LOAD_RUNNING) continue;
        struct timespec limit;
        clock_gettime(CLOCK_REALTIME, &limit);
        limit.tv_sec += 60;
        cr_assert_eq(sem_timedwait(&s->woken, &limit), 0, "the load is stuck");
    }
    return tiers_load_state(load);
}

void shelf_expect(struct shelf *s, int place, const struct text *t, int n_positions, int n_held) {
    const struct place *p = &s->places[place];
    for (int i = 0; i < s->n_pages; i++) {
        const bool is_loaded = i >= n_held && i < ceil_div(n_positions, s->page_tokens);
        if (!holds(s, p->pages[i], is_loaded ? page_pattern(s, t, n_positions, i) : WIPED))
            cr_assert_fail("page %d, of %d positions with %d pages held", i, n_positions, n_held);
    }
    for (int i = 0; i < s->n_state; i++)
        if (!holds(s, p->state[i], n_positions ? pattern_of(t, n_positions, i) : WIPED))
            cr_assert_fail("state block %d, at %d positions", i, n_positions);
}

void shelf_expect_wiped(struct shelf *s, int place) { shelf_expect(s, place, NULL, 0, 0); }

bool shelf_load(struct shelf *s, const struct text *t, int n_positions, int n_held) {
    shelf_wipe(s, 1);
    struct tiers_load *load = shelf_start_load(s, 1, t, n_positions, n_held);
    const bool is_done = shelf_await(s, load) == LOAD_DONE;
    tiers_load_end(s->tiers, load);
    if (is_done) shelf_expect(s, 1, t, n_positions, n_held);
    return is_done;
}

const struct shelf_files *shelf_files(const char *pattern) {
    static struct shelf_files files;
    files.n_files = 0;
    files.n_bytes = 0;
    char path[256];
    snprintf(path, sizeof path, "%s/%s", scratch_path("cache"), pattern);
    glob_t found = {0};
    glob(path, 0, NULL, &found);
    cr_assert_leq(found.gl_pathc, COUNT_OF(files.paths));
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat st;
        if (lstat(found.gl_pathv[i], &st) != 0) continue;
        snprintf(files.paths[files.n_files++], sizeof files.paths[0], "%s", found.gl_pathv[i]);
        files.n_bytes += (size_t)st.st_size;
    }
    globfree(&found);
    return &files;
}
