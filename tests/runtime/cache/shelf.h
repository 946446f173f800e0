/* shelf.h: the lower tiers on a tiny model's pool, with no engine. Blocks are filled with patterns
 * that follow from the tokens, so that whatever a load brings back can be checked. */
#ifndef TESTS_RUNTIME_CACHE_SHELF_H
#define TESTS_RUNTIME_CACHE_SHELF_H

#include "runtime/cache/tiers.h"
#include "tests/support/reply.h"
#include "tests/support/scratch.h"

#include <criterion/criterion.h>
#include <semaphore.h>

enum { SHELF_CONTEXT = 1024, SHELF_N_PLACES = 4, SHELF_MAX_BLOCKS = 64 };

/* The tiers' limits are in blocks, or files of one block. 0 leaves the tier out. */
struct shelf_options {
    int n_host, n_disk;
    struct pawl_options engine; /* the model is TINY("qwen3_5") by default */
};

/* Where in the pool a text lies. */
struct place {
    int32_t pages[SHELF_MAX_BLOCKS], state[SHELF_MAX_BLOCKS];
};

struct shelf {
    struct setup setup;
    struct tiers *tiers;
    sem_t woken;
    int page_tokens, n_pages, n_state; /* the last two are a place's */
    size_t file_bytes;                 /* what a page counts for on disk */
    struct place places[SHELF_N_PLACES];
    uint64_t *block;
};

struct text {
    struct cache_salt salt;
    int32_t tokens[SHELF_CONTEXT + 1];
};

/* Its folder is the scratch folder "cache". The shelf must not move. */
void shelf_open(struct shelf *s, struct shelf_options options);
void shelf_close(struct shelf *s);

/* Destroys the tiers, which finishes their files, and creates them again. */
void shelf_restart(struct shelf *s);

struct text text_of(uint64_t seed);
struct text text_fork(const struct text *t, int n_common_tokens, uint64_t seed);

/* Lets go of a place's blocks, and overwrites them. */
void shelf_wipe(struct shelf *s, int place);

/* Computes n_positions in a wiped place, as it were, and offers them with their snapshot. */
void shelf_offer(struct shelf *s, int place, const struct text *t, int n_positions);

/* Pumps until nothing is queued or being written. */
void shelf_settle(struct shelf *s);

/* All three, in place 0. */
void shelf_store(struct shelf *s, const struct text *t, int n_positions);

struct tiers_match shelf_match(struct shelf *s, const struct text *t, int n_positions, int n_held);
struct tiers_load *shelf_start_load(struct shelf *s, int place, const struct text *t,
                                    int n_positions, int n_held);

/* Pumps, sleeping until woken as the engine does, while the load runs. */
enum load_state shelf_await(struct shelf *s, const struct tiers_load *load);

/* That the place has what a load should bring, and is otherwise still wiped. */
void shelf_expect(struct shelf *s, int place, const struct text *t, int n_positions, int n_held);
void shelf_expect_wiped(struct shelf *s, int place);

/* Loads into place 1. Returns whether that succeeded, and then checks the content. */
bool shelf_load(struct shelf *s, const struct text *t, int n_positions, int n_held);

/* The paths in the folder that match the pattern; and the sum of their lengths. */
struct shelf_files {
    char paths[256][256];
    int n_files;
    size_t n_bytes;
};
const struct shelf_files *shelf_files(const char *pattern);

#endif
