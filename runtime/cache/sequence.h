/* sequence.h: what the prefix cache keeps for each request. */
#ifndef RUNTIME_CACHE_SEQUENCE_H
#define RUNTIME_CACHE_SEQUENCE_H

#include "runtime/cache/marks.h"

/* What a waiting request would start from. */
struct cache_offer {
    int n_matched, n_restorable;
    int n_in_pool; /* of those, the positions that need no lower tier */
    enum cache_tier tier;
    const struct cache_page *prefix; /* the last full page from the pool, or NULL */
};

struct cache_sequence {
    struct cache_salt salt; /* without a prefix cache, one that no other request has */
    uint64_t id;
    struct marks marks;
    int n_ring_snapshots, ring_interval;

    struct cache_offer offer;
    uint64_t offer_version; /* of the tree, plus 1 */

    struct tiers_load *load; /* while it is being restored from a lower tier */
    struct snapshot *taken;  /* in this step, in order */
    bool is_tainted;         /* it has given a logit that is not finite, so nothing more is kept */
    bool owns_entries;       /* that are of no use to others */
};

#endif
