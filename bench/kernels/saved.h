/* saved.h: results as JSON, and an earlier run's to compare with. docs/benchmarks.md has the
 * format.
 */
#ifndef BENCH_KERNELS_SAVED_H
#define BENCH_KERNELS_SAVED_H

#include "base/json.h"
#include "bench/kernels/results.h"

#define SAVED_FORMAT "bench kernels"
enum { SAVED_VERSION = 1 };

/* These return NULL without memory. */
json_t *saved_ceilings(const struct ceilings *c);
json_t *saved_result(const struct result *r, const struct ceilings *c);

/* An earlier run. A zeroed struct is an empty one. */
struct saved {
    json_t *root;
    json_t *by_name; /* its results */
    struct ceilings ceilings;
    bool is_simulated;
    const char *device_detail;
    int n_threads;
};

/* Checks all that a comparison will read. Free the struct after a failure too. */
bool saved_read(struct saved *out, const char *path, struct pawl_error *err);
void saved_free(struct saved *s);

/* Fills in what was measured of the same case and variant. False if there is none. */
bool saved_find(struct result *out, const struct saved *s, const struct result *like);

#endif
