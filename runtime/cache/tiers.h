/* tiers.h: the cache below the pool: the host's memory under a GPU, and a folder on disk.
 *
 * The tiers copy what the pool publishes, in the background, so that they have it when the pool
 * lets it go or the process dies. They hold whole pages, and snapshots, each with the part of a
 * page that leads up to it. Nothing here is needed for a right answer: any failure is a miss.
 *
 * Threads: the engine thread only. Files are read and written on a thread of their own. */
#ifndef RUNTIME_CACHE_TIERS_H
#define RUNTIME_CACHE_TIERS_H

#include "runtime/cache/text.h"
#include "runtime/setup.h"

struct tiers;
struct tiers_load;

struct tiers_wake {
    void (*call)(void *user); /* from the file thread, when tiers_pump has something to do */
    void *user;
};

/* Gives *out = NULL if the setup has no lower tier. A snapshot has s->table.spare_state_at blocks,
 * and a model without recurrent state has none. tiers_destroy first finishes what was offered. */
bool tiers_create(struct tiers **out, const struct setup *s, struct tiers_wake wake,
                  struct pawl_error *err);
void tiers_destroy(struct tiers *t);

/* Queues copies of what the tiers lack, and counts the rest as just used. pages[] covers the text.
 * `snapshot`, if not NULL, lists the blocks of the state after all of it. The blocks must keep that
 * content until tiers_let_go. Copies nothing yet, and allocates nothing. */
void tiers_offer(struct tiers *t, struct cache_text text, const int32_t *pages,
                 const int32_t *snapshot);

/* The block is about to be used for something else. If a copy of it is still queued, makes it now
 * or, for want of room, gives it up. Quick for any other block. */
void tiers_let_go(struct tiers *t, int32_t block);

/* Between steps: moves blocks to and from the pool for about budget_ms, loads first, and at least
 * one block if any can move. Returns whether more could be moved at once. */
bool tiers_pump(struct tiers *t, double budget_ms);

struct tiers_match {
    int n_matched;        /* positions in whole pages that are here */
    int n_restorable;     /* as far as a snapshot, if the model needs one */
    enum cache_tier tier; /* the lowest that a load would read; TIER_NONE if n_restorable is 0 */
};

/* The first n_held_pages are in the pool, so they need not be here; n_matched counts them. A
 * snapshot can lie within them, or in the page after n_matched. */
struct tiers_match tiers_match(struct tiers *t, struct cache_text text, int n_held_pages);

/* Starts to fill pages[n_held_pages ...] and `state` for all of the text, whose length tiers_match
 * has just given. Borrows the arrays until tiers_load_end. There can be --max-batch loads at once.
 */
struct tiers_load *tiers_load_start(struct tiers *t, struct cache_text text, int n_held_pages,
                                    const int32_t *pages, const int32_t *state);

/* After LOAD_FAILED, tiers_match no longer finds what could not be read. */
enum load_state { LOAD_RUNNING, LOAD_DONE, LOAD_FAILED };
enum load_state tiers_load_state(const struct tiers_load *load);

/* In any state, and without waiting. The load's blocks are not touched after this. */
void tiers_load_end(struct tiers *t, struct tiers_load *load);

#endif
