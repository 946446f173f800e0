/* device.h: all that the engine does to its device, which may be one back end or several ranks.
 *
 * All ranks number their blocks alike, and each holds its own share of every block. To the engine a
 * block is those shares one after the other, of pool.block_bytes in all.
 *
 * Threads: the engine thread only, but device_check is for any. */
#ifndef RUNTIME_RANKS_DEVICE_H
#define RUNTIME_RANKS_DEVICE_H

#include "runtime/setup.h"

/* On rank 0, once all ranks are loaded: from here on the others wait for orders, and a heartbeat
 * finds out if one is lost while there are none. device_stop ends them, if they were started. */
bool device_start(const struct setup *s, struct pawl_error *err);
void device_stop(const struct setup *s);

/* Submits a batch and waits for it. A failure lasts. */
bool device_run(const struct setup *s, const struct batch *batch, forward_fn *forward,
                const void *model, struct pawl_error *err);

/* Adds what each rank spent on the model's last pass, and on the drafts before it. */
void device_add_times(const struct setup *s, struct pawl_rank_time times[]);

/* These are as in the back end's table. */
void device_copy_blocks(const struct setup *s, const int32_t *to, const int32_t *from,
                        int n_blocks);
bool device_read_block(const struct setup *s, void *bytes, int32_t block);
void device_write_block(const struct setup *s, int32_t block, const void *bytes);

/* Fails once a rank is lost. */
bool device_check(const struct setup *s, struct pawl_error *err);

#endif
