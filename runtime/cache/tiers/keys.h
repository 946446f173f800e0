/* keys.h: the names of pages and snapshots. A key is a SHA-256 digest of the key of the page before
 * and the tokens since, so it stands for the identity, the salt and every token up to there.
 *
 * The keys of the last few texts are remembered, since a text comes back each time it has grown.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_CACHE_TIERS_KEYS_H
#define RUNTIME_CACHE_TIERS_KEYS_H

#include "runtime/cache/tiers.h"
#include "runtime/cache/tiers/index.h"

enum { KEYS_N_CHAINS = 8 };

struct chain {
    struct cache_text text; /* borrowed, from keys_of until its next call */
    int page_tokens;
    int n_pages;           /* that have a key so far */
    struct item_key *keys; /* [1 + n_pages]: the salt's own is first */
    int32_t *tokens;       /* that those stand for */
    uint64_t last_use;
};

struct keys {
    struct item_key identity;
    struct chain chains[KEYS_N_CHAINS];
    int context;
    uint64_t n_uses;
};

/* keys_free accepts a zeroed struct, and one that keys_init failed on. */
bool keys_init(struct keys *k, const struct setup *s, struct pawl_error *err);
void keys_free(struct keys *k);

struct chain *keys_of(struct keys *k, struct cache_text text);

/* The key of the text's first n_pages. */
struct item_key chain_key(struct chain *c, int n_pages);
struct item_id chain_page(struct chain *c, int page);
struct item_id chain_snapshot(struct chain *c, int n_positions);

#endif
