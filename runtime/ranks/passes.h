/* passes.h: the forward passes that ranks run together, by number, and one rank's part in one. */
#ifndef RUNTIME_RANKS_PASSES_H
#define RUNTIME_RANKS_PASSES_H

#include "runtime/ranks/ranks.h"
#include "runtime/setup.h"

enum { PASS_OF_MODEL = 0 }; /* model_forward, of the model itself */

/* -1 for a pass that is rank 0's alone, as a draft model's are. */
int passes_number(const struct setup *s, forward_fn *forward, const void *model);

/* Ranks 0 .. this - 1 take part in it. */
int passes_ranks(const struct setup *s, int number);

/* Takes the room for orders and parts, once the back end is loaded. */
bool passes_prepare(const struct setup *s, struct pawl_error *err);

/* Carries out an ORDER_PASS, and adds to the time that this rank has spent. */
bool passes_run(const struct setup *s, const struct order *order, struct pawl_error *err);

#endif
