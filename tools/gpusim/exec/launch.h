/* launch.h: running a kernel, a block at a time and within it a warp at a time.
 *
 * Threads: one at a time. */
#ifndef TOOLS_GPUSIM_EXEC_LAUNCH_H
#define TOOLS_GPUSIM_EXEC_LAUNCH_H

#include "tools/gpusim/ptx/module.h"

enum { MAX_BLOCK_THREADS = 1024 };

/* The instructions that can be run, for kernel_create. */
extern const struct op_row *const launch_tables[];

struct launch {
    struct kernel *kernel;
    uint32_t grid[3], block[3], dynamic_bytes;
    char *params;
    bool starts_early; /* it was launched so that it may, before the last kernel has ended */

    /* Launches count from 1. The number also seeds the order in which blocks and warps run. */
    uint32_t number, first_unfinished;
};

enum fault { FAULT_NONE, FAULT_ADDRESS, FAULT_ALIGNMENT, FAULT_OTHER, FAULT_HOST_MEMORY };

/* Its pointers last until the next launch. */
struct outcome {
    enum fault fault;
    char message[3000];

    uint64_t n_instructions, n_mmas, n_barriers, n_conflicts, n_uninitialised;
    uint64_t *conflicts;        /* for each instruction */
    struct allocation *touched; /* a list; whoever reads their traffic clears it */
};

void launch_run(struct outcome *out, const struct launch *launch);

#endif
