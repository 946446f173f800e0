/* shared.h: the checks and counters of shared memory. */
#ifndef TOOLS_GPUSIM_EXEC_SHARED_H
#define TOOLS_GPUSIM_EXEC_SHARED_H

#include "tools/gpusim/exec/address.h"

/* Forgets the last block's contents and history. */
void shared_start(struct block *b);

/* False once the block has passed nearly as many barriers as can be told apart. */
bool shared_has_time(const struct block *b);

/* A barrier of the block opens once, and then each warp passes it. */
void shared_open_barrier(struct block *b);
void shared_pass_barrier(struct warp *w);
void shared_sync_lanes(struct warp *w, uint32_t lanes);

/* Checks an access that is within bounds against earlier ones, records it and counts its bank
 * conflicts. */
void shared_access(struct warp *w, const struct access *a, const uint32_t offsets[],
                   uint32_t lanes);

/* Records that `lanes` have waited for their part of a copy. */
void shared_complete(struct warp *w, const struct copy *copy, uint32_t lanes);

#endif
