/* ranks.h: the processes that run one model together, as one of them sees it.
 *
 * They start in step with each other: join.c makes the link, and share.c cuts the model up. Each
 * stage of that ends with ranks_agree, so that a failure of one rank is a failure of all. After
 * that rank 0 gives orders (device.c) and the others carry them out (assist.c).
 *
 * Threads: one at a time, beside the heartbeat, which `lock` keeps apart from it. */
#ifndef RUNTIME_RANKS_RANKS_H
#define RUNTIME_RANKS_RANKS_H

#include "kernels/backend.h"
#include "runtime/ranks/orders.h"
#include "runtime/ranks/parts.h"
#include "runtime/ranks/topology.h"

#include <pthread.h>

_Static_assert((int)PAWL_MAX_RANKS == (int)LINK_MAX_RANKS, "one limit");

/* What a rank has, as it tells the others before the model is cut up. */
struct rank_means {
    uint64_t host, core_set;         /* the same for ranks that share memory, and cores */
    uint64_t model_file, draft_file; /* the same where ranks read one file */
    uint64_t free_bytes, budget_bytes;
    bool has_own_memory;
};

/* What its share comes to. */
struct rank_share {
    struct pawl_rank_info info;
    uint64_t build; /* which the disk cache goes by; 0 if it cannot be told */
    uint64_t block_bytes;
    int n_blocks, context; /* that it has room for */
};

struct ranks {
    struct link *link; /* NULL if the ranks are only described, one after the other */
    int rank;
    struct topology topology;
    struct rank_means means[PAWL_MAX_RANKS];
    struct rank_share shares[PAWL_MAX_RANKS];
    char device[32];   /* this rank's own, as in "cuda:3" */
    double timeout_ms; /* once they run */
    bool has_agreed_failure;
    struct arena memory;

    /* Once they run. */
    struct orders orders;
    struct part_room part;
    char *block;                                    /* room for this rank's share of one */
    struct pawl_rank_time spent;                    /* by this rank since its last report */
    struct pawl_rank_time reported[PAWL_MAX_RANKS]; /* of the last step, on rank 0 */

    /* Rank 0's heartbeat. */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t thread;
    double next_beat_ms;
    bool is_leading, has_thread, is_stopping;
};

/* ---- join.c ---- */

/* Meets the other ranks, and gives `opt` the device that is this rank's. On all but rank 0 it also
 * takes the options that they must share from there. `assists` says which kind this is. Destroy
 * *out even after a failure. */
bool ranks_join(struct ranks **out, struct pawl_options *opt, bool assists, struct pawl_error *err);

/* Instead of that, on a rank under mpirun that has failed already: meets the others only to
 * make `cause` the error of all. False if they were not told. */
bool ranks_decline(const struct link_options *options, const struct pawl_error *cause);

/* Ranks that never run, for pawl_inspect. */
struct ranks *ranks_imagine(const struct topology *t, struct pawl_error *err);

/* Rank 0 calls device_stop first. Accepts NULL. */
void ranks_destroy(struct ranks *r);

/* All ranks call this together, each with whether it got this far. True if all did; otherwise each
 * has the error of the first that did not. Without other ranks, it returns `ok`. */
bool ranks_agree(struct ranks *r, bool ok, struct pawl_error *err);

/* Each rank's item of `all` goes to the others. */
bool ranks_tell(struct ranks *r, void *all, size_t item_bytes, struct pawl_error *err);

#endif
