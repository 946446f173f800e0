/* options.h: which of rank 0's options the other ranks take on. They travel, so a change here
 * raises join.c's PROTOCOL. */
#ifndef RUNTIME_RANKS_OPTIONS_H
#define RUNTIME_RANKS_OPTIONS_H

#include "runtime/ranks/ranks.h"

/* How long ranks wait for each other until the model is loaded. */
double ranks_loading_timeout_ms(const struct pawl_options *opt);

/* All ranks call this together, once they have a link. It fills in the topology and the time
 * limits. On a further rank, the strings of `opt` may then be in r->memory. */
bool ranks_share_options(struct ranks *r, struct pawl_options *opt, struct pawl_error *err);

#endif
