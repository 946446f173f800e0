/* check.h: whether a mounted case computes the right thing.
 *
 * Every output must be finite. The reference is too slow to compute them all at a large model's
 * shapes, so for products it takes a sample of the rows and of the outputs, and for attention a
 * sample of the rows. Both samples include the first and the last. What an op leaves in the pool is
 * checked through a further call that reads it. */
#ifndef BENCH_KERNELS_CHECK_H
#define BENCH_KERNELS_CHECK_H

#include "bench/kernels/mount.h"

/* Each of these sets *wrong if it fails because of the values. The mount needs mount_reset after.
 */
bool check_against_reference(struct mount *m, bool *wrong, struct pawl_error *err);

struct check_variant {
    const char *name;
    struct choices choices;
};

/* For products: every output of each variant has the bits of the default's. */
bool check_variants(struct mount *m, const struct check_variant *variants, int n_variants,
                    bool *wrong, struct pawl_error *err);

#endif
