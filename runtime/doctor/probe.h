/* probe.h: one step on a device and on the reference, compared op by op.
 *
 * The device runs the forward pass as it always does, and each op's output is read back. The
 * reference then runs it too, but after each op its output is replaced by the device's. So every op
 * has the same inputs on both sides, and an error shows in the op that made it and in no later one.
 * Only the KV cache and the recurrent states are each side's own: a wrong write to them shows in
 * the op that reads them.
 *
 * Threads: those of the two back ends, one at a time. */
#ifndef RUNTIME_DOCTOR_PROBE_H
#define RUNTIME_DOCTOR_PROBE_H

#include "runtime/models/model.h"

/* What one call of an op came to. */
struct probe_finding {
    const char *op;            /* its name in struct backend_ops */
    const struct vector *gain; /* for rmsnorm: the reference's */

    /* The worst value's error, as a share of the largest value that the op computed in its row.
     * Infinite for a value that is not finite, and for a wrong token. */
    double error, tolerance;
    int row, column; /* for a wrong token, the sample and PROBE_TOKEN */
    float got, wanted;

    struct probe_finding *next;
};

enum { PROBE_TOKEN = -1, PROBE_LOGPROB = -2 };

static inline bool probe_passed(const struct probe_finding *f) { return f->error <= f->tolerance; }

/* What rounding explains in an op of `be` that writes `y` with `w`. Either may be NULL. */
double probe_tolerance(const struct backend *be, const char *op, const struct tensor *y,
                       const struct matrix *w);
double probe_experts_tolerance(const struct backend *be, const struct tensor *y,
                               const struct matrix *up, const struct matrix *down);

/* Keeps the row's worst error in `f`, if it is the worst so far. `before` is what the op added to,
 * or NULL. Returns the size that the errors are shares of. */
double probe_compare_row(struct probe_finding *f, int row, const float *got, const float *wanted,
                         const float *before, int n);

/* A loaded back end that does not replay, and a model that was declared to it. */
struct probe_side {
    struct backend *be;
    const struct model *model;
};

/* Both sides hold the same model. The batch needs no results or logits. Returns the findings in the
 * ops' order; they live in `memory`. */
struct probe_finding *probe_step(struct probe_side device, struct probe_side reference,
                                 const struct batch *batch, struct arena *memory,
                                 struct pawl_error *err);

#endif
