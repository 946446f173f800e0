/* identity.h: a digest of all that decides the bits of a block, apart from the tokens: the weights,
 * the build, the device and the settings. Keys start from it, so that files from any other
 * combination are never found.
 *
 * It reads the weights whole, on a thread of its own while the back end loads them. */
#ifndef RUNTIME_CACHE_TIERS_IDENTITY_H
#define RUNTIME_CACHE_TIERS_IDENTITY_H

#include "runtime/setup.h"

#include <pthread.h>

struct identity {
    const struct setup *setup;
    pthread_t thread;
    bool has_thread, has_sums;
    uint64_t sums[3]; /* of the model, the drafter and the build */
    struct pawl_error error;
};

/* Of pawl and the maths library, as this process has them. */
bool identity_sum_build(uint64_t *sum, struct pawl_error *err);

/* The setup's checkpoints stay open between the two. Without a cache_dir, both do nothing. */
void identity_start(struct identity *id, const struct setup *s);
bool identity_finish(struct identity *id, uint64_t words[2], struct pawl_error *err);

#endif
