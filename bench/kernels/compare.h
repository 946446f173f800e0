/* compare.h: what has changed since an earlier run.
 *
 * Samples show the noise within a run, but not how the machine drifts between two. So a change must
 * exceed a margin: COMPARE_MARGIN, plus what waiting for a core could explain, plus on the same
 * device as much as the ceiling that bounds the case has moved. The risk of a false verdict is
 * shared out among all the cases compared. */
#ifndef BENCH_KERNELS_COMPARE_H
#define BENCH_KERNELS_COMPARE_H

#include "bench/kernels/saved.h"

#define COMPARE_MARGIN 0.05
#define COMPARE_RISK 0.01

struct change {
    /* "faster", "slower", "noise", "too busy" or "too few samples"; for counters, "same" or
     * "changed". "new" if the earlier run lacks the result, and then the rest is 0. */
    const char *verdict;
    double old_us, margin;
    struct counters old_counters;
};

bool compare_same_device(const struct saved *old, const struct backend *be);

/* Fills out[i] for each result. Both runs are simulated, or neither. Returns how many were in both.
 */
size_t compare_results(struct change *out, const struct results *r, const struct saved *old,
                       bool same_device);

#endif
