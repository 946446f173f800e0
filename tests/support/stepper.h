/* stepper.h: an engine without its thread, so that a test can look between steps.
 *
 * Its clock is virtual, so the same calls give the same plans, however busy the machine is. */
#ifndef TESTS_SUPPORT_STEPPER_H
#define TESTS_SUPPORT_STEPPER_H

#include "runtime/step.h"
#include "tests/support/reply.h"

enum { STEPPER_MOST_RUNNING = 64 };

struct stepper {
    struct setup setup;
    struct backend_ops ops; /* the back end's table, for the test to change */
    struct step *step;
    struct pawl_request *live;
    bool (*wait)(struct backend *be, struct pawl_error *err); /* the back end's own */
    double now_ms;
    int n_turns;
};

/* Takes options as engine_with does. The stepper must not move after this. */
void stepper_open(struct stepper *s, struct pawl_options options);

/* Checks that no block has leaked. */
void stepper_close(struct stepper *s);

void stepper_submit(struct stepper *s, struct reply *r);

/* Runs one step, ends and frees the requests that it finished, and checks the invariants of the
 * pool and the tree. False if there was no work. */
bool stepper_step(struct stepper *s);

/* Submits a request, and steps until all have ended. */
void stepper_run(struct stepper *s, struct reply *r);

/* A hash of every bit of the recurrent state that the request has stored, windows included. */
uint64_t stepper_state_hash(const struct stepper *s, const struct pawl_request *r);

#endif
