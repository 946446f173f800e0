/* trial.h: a few steps of one model on a device and on the reference, added to a doctor_result.
 * Private to this folder. */
#ifndef RUNTIME_DOCTOR_TRIAL_H
#define RUNTIME_DOCTOR_TRIAL_H

#include "runtime/doctor/doctor.h"

enum { TRIAL_SEQS = 2 };

struct trial {
    struct probe_side device, reference;
    const char *weights; /* as in struct doctor_call */

    /* How many rows each sequence has in each step; the second may have none. Its table starts
     * half way through the pool's blocks, so the first may have them all if it is alone. */
    const int (*steps)[TRIAL_SEQS];
    int n_steps;

    /* Draw tokens with noise, cuts and edits too. That takes logits that agree very closely. */
    bool draws;
};

bool trial_run(struct doctor_result *result, const struct trial *t, struct pawl_error *err);

#endif
