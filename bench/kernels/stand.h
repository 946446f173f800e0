/* stand.h: a test stand, on which one case at a time is set up, checked and timed.
 *
 *   stand_mount(stand, &c, err)                 random weights, caches and states, many times over
 *   n = stand_variants(stand, variants)
 *   stand_check(stand, variants, n, err)        against the reference, and against each other
 *   stand_time(timings, stand, variants, n, &plan, err)
 *
 * Threads: one at a time. */
#ifndef BENCH_KERNELS_STAND_H
#define BENCH_KERNELS_STAND_H

#include "bench/kernels/cases.h"
#include "bench/kernels/timing.h"
#include "runtime/doctor/doctor.h"

/* A variant is an index for ops->matmul_variant, or STAND_DEFAULT for the back end's own choice. */
enum { STAND_DEFAULT = -1, STAND_MAX_VARIANTS = 64 };

struct stand_options {
    struct backend_options backend; /* max_rows and max_seqs are the most that any case has */

    /* Calls go round copies of the weights, cache or state that add up to this many bytes. 0 takes
     * four times the device's last-level cache. */
    size_t rotate_bytes;
    doctor_create_fn *create; /* NULL for backend_create */
};

struct stand *stand_create(const struct stand_options *options, struct pawl_error *err);
void stand_destroy(struct stand *s);

/* A back end of the stand's kind that holds nothing, for its name, detail, options and variants. */
struct backend *stand_backend(const struct stand *s);
size_t stand_rotate_bytes(const struct stand *s);
size_t stand_past_cache_bytes(const struct stand *s); /* the default for that */

bool stand_is_gpu(const struct stand *s);

/* Takes the place of the case before. Weights are kept if only the batch differs, so go through a
 * shape's batches before the next shape. */
bool stand_mount(struct stand *s, const struct kernel_case *c, struct pawl_error *err);

/* STAND_DEFAULT, then every variant that suits the mounted case. Returns their number. */
int stand_variants(const struct stand *s, int variants[STAND_MAX_VARIANTS]);

/* "default" for that one, and NULL beyond the back end's last. */
const char *stand_variant_name(const struct stand *s, int variant);

/* The default must write only finite values, and agree with the reference on a sample of the rows
 * and outputs. Each of `variants` must give all the default's bits. If not, this fails with a
 * message that names the case, the variant and the value, and stand_found_fault is true. */
bool stand_check(struct stand *s, const int *variants, int n_variants, struct pawl_error *err);
bool stand_found_fault(const struct stand *s);

struct stand_plan {
    int n_samples;    /* up to TIMING_MAX_SAMPLES */
    double sample_ms; /* a sample is the mean of as many calls as last this long, at least one */
};

/* Fills out[i] for variants[i]. Each round takes one sample of every variant, so that a change in
 * the machine's speed falls on all alike. */
bool stand_time(struct timing *out, struct stand *s, const int *variants, int n_variants,
                const struct stand_plan *plan, struct pawl_error *err);

/* One step with a single call, and nothing else on the device. */
bool stand_call_once(struct stand *s, int variant, struct pawl_error *err);

#endif
