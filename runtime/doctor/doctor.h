/* doctor.h: whether a device computes what the reference does, on made-up models or on a real one.
 *
 * A device that departs from the reference is a result. Only a check that cannot be made, or a
 * device that reports an error, is a failure of these calls. */
#ifndef RUNTIME_DOCTOR_DOCTOR_H
#define RUNTIME_DOCTOR_DOCTOR_H

#include "runtime/doctor/probe.h"
#include "runtime/setup.h"

enum { DOCTOR_MAX_OPS = 16 };

/* One call of an op, and where it was made. */
struct doctor_call {
    struct probe_finding finding;
    const char *weights; /* in a kernel check, the type of the made-up model's; else NULL */
    const char *block;   /* "embedding", a mixer such as "attention", "feed-forward" or "head" */
    int layer;           /* -1 outside the layers */
    int n_rows;          /* in the step */
};

/* A zeroed struct is an empty one. */
struct doctor_result {
    int n_calls, n_failed;
    struct doctor_call first_failed;

    /* For each op, the call that came nearest to its tolerance or went furthest beyond it. */
    struct doctor_call worst[DOCTOR_MAX_OPS];
    int n_ops;
};

/* backend_create, or another source of back ends. */
typedef struct backend *doctor_create_fn(const struct backend_options *options,
                                         struct pawl_error *err);

/* Runs every op on small models, one in each weight layout. Of the options, only `device`,
 * `threads` and `fast_prefill` count. */
bool doctor_check_kernels(struct doctor_result *out, doctor_create_fn *create,
                          const struct pawl_options *options, struct pawl_error *err);

/* One model, loaded on a device and on the reference. */
struct doctor_pair {
    struct setup device, reference;
    int n_prompt_tokens;
};

/* Sets the options' context, max_batch and chunk itself. A model that the reference cannot hold is
 * PAWL_NO_MEMORY. The pair starts zeroed, must not move, and is to be closed after a failure too.
 */
bool doctor_open_pair(struct doctor_pair *pair, const struct pawl_options *options,
                      int n_prompt_tokens, struct pawl_error *err);
void doctor_close_pair(struct doctor_pair *pair);

/* Runs a prompt of random tokens, and then a decode step. */
bool doctor_check_model(struct doctor_result *out, const struct doctor_pair *pair,
                        struct pawl_error *err);

#endif
