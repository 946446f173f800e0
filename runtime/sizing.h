/* sizing.h: from a declared model to the sizes that its engine runs with: the pool, the context and
 * the cache's tiers. */
#ifndef RUNTIME_SIZING_H
#define RUNTIME_SIZING_H

#include "runtime/cache/budget.h"
#include "runtime/setup.h"

/* These two are of this rank alone. */
struct backend_memory sizing_measure(const struct setup *s);
bool sizing_divide(struct budget *budget, const struct setup *s, const struct pawl_options *opt,
                   struct pawl_error *err);

/* Fills in the setup's pool and info, and warns of options that will not do what they seem to. */
bool sizing_adopt(struct setup *s, const struct pawl_options *opt, struct budget budget,
                  struct pawl_error *err);

#endif
