/* step.h: one turn of the engine: plan, draft, run, commit.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_STEP_H
#define RUNTIME_STEP_H

#include "runtime/request.h"

struct step;

/* Takes the memory for the largest step that the setup allows, and the pool's index. */
struct step *step_create(const struct setup *setup, struct pawl_error *err);
void step_destroy(struct step *s);

/* Plans a step for a list of unfinished requests, oldest first, and hands out their blocks. Returns
 * how many requests then hold blocks, and whether there is anything to run. */
bool step_plan(struct step *s, struct pawl_request *oldest, int *n_running);

/* Runs the plan and emits its results. Fails, with none emitted, if the device does. */
bool step_run(struct step *s, struct pawl_error *err);

/* Takes a request's blocks back. */
void step_release(struct step *s, struct pawl_request *r);

#endif
