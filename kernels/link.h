/* link.h: how the processes that run one model, its ranks, pass bytes to each other. MPI carries
 * them between CPU ranks (mpi.h), and NCCL between GPUs (cuda/cuda.h).
 *
 * Bytes from one rank to another arrive in order. The first failure is kept, and later transfers
 * do nothing: the ranks are then out of step for good.
 *
 * Threads: one at a time, but link_fail and link_status are for any. */
#ifndef KERNELS_LINK_H
#define KERNELS_LINK_H

#include "base/error.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { LINK_MAX_RANKS = 32, LINK_MAX_MESSAGES = 2 * LINK_MAX_RANKS };

/* Both ends give the same size. */
struct link_message {
    int peer;
    const void *sent; /* one of these two is NULL */
    void *received;
    size_t n_bytes;
};

static inline struct link_message link_to(int peer, const void *bytes, size_t n_bytes) {
    return (struct link_message){peer, bytes, NULL, n_bytes};
}

static inline struct link_message link_from(int peer, void *bytes, size_t n_bytes) {
    return (struct link_message){peer, NULL, bytes, n_bytes};
}

struct link_options {
    double timeout_ms; /* the longest wait for another rank */

    /* NULL, or called once, at the failure, on whichever thread finds it. */
    void (*on_failure)(void *user, const struct pawl_error *cause);
    void *user;
};

/* The first member of each kind's own struct. */
struct link {
    void (*transfer)(struct link *link, const struct link_message messages[], int n_messages);
    void (*destroy)(struct link *link);
    int rank, n_ranks;
    struct link_options options; /* the timeout may change between transfers */
    bool expects_long_wait;      /* for the next transfer, which should then leave its core idle */

    /* Totals, to which the back end's collectives add. */
    double waited_ms;
    uint64_t n_sent_bytes;

    atomic_bool is_failing, has_failed;
    struct pawl_error error;
};

/* Accepts NULL. */
void link_destroy(struct link *link);

/* Moves up to LINK_MAX_MESSAGES at once, between host memories, and waits for them all. */
void link_transfer(struct link *link, const struct link_message messages[], int n_messages);

/* Each rank gives `own`, and gets all the ranks' in order. */
void link_all_gather(struct link *link, void *all, const void *own, size_t n_bytes);

/* The others' bytes become rank 0's. */
void link_broadcast(struct link *link, void *bytes, size_t n_bytes);

void link_fail(struct link *link, const struct pawl_error *cause);

/* Fails for a wait that has outlasted the timeout. `peer` is -1 if it is not known. */
void link_time_out(struct link *link, int peer);

/* False, with the first failure in `err`, if there has been one. A NULL link has none. */
bool link_status(const struct link *link, struct pawl_error *err);

#endif
