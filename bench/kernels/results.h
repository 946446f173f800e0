/* results.h: what a run of the kernel benchmark found. */
#ifndef BENCH_KERNELS_RESULTS_H
#define BENCH_KERNELS_RESULTS_H

#include "bench/kernels/counters.h"
#include "bench/kernels/roofline.h"
#include "bench/kernels/selection.h"

#define RESULT_MOST_WAITED 0.99

/* One variant of one case, which has passed its check. */
struct result {
    struct kernel_case c;
    enum kv_type kv_type;
    const char *variant;
    struct work work;
    struct timing timing;     /* with no samples on the simulator */
    struct counters counters; /* only there */
    double waited_share; /* of the time that timing took, in which another program had the core */
    double cublas_us;    /* or 0 */
};

/* A zeroed struct is an empty one. */
struct results {
    struct ceilings ceilings;
    struct result *items;
    size_t n_items, capacity;
};

struct results_plan {
    struct selection selection;
    struct stand_plan timing;
    const char *simulator_log; /* the file that GPUSIM_LOG names */
};

/* Mounts and checks a case, and appends a result for each of its variants that the plan takes. */
bool results_add_case(struct results *r, struct stand *s, const struct kernel_case *c,
                      const struct results_plan *plan, struct pawl_error *err);
void results_free(struct results *r);

/* The layouts of its matrix, or the type of its pages, or "". */
struct case_text result_type(const struct result *r);

#endif
