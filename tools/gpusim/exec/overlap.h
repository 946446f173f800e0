/* overlap.h: the checks on a kernel that may start before the earlier ones have ended.
 *
 * Here kernels run one after the other, so a missing griddepcontrol.wait would never show in a
 * result. Instead such a kernel may touch nothing but weights before its wait, whatever ran before
 * it. Weights are all but the working allocations: those in which a kernel that lets the next start
 * early has ever written. Each word also remembers the last launch that wrote it, for weights that
 * a kernel has just written, and for read-only loads, which may be moved above the wait. */
#ifndef TOOLS_GPUSIM_EXEC_OVERLAP_H
#define TOOLS_GPUSIM_EXEC_OVERLAP_H

#include "tools/gpusim/exec/address.h"

/* Checks and records an access that lies within `in`. */
void overlap_access(struct warp *w, const struct access *a, struct allocation *in,
                    const uint64_t addresses[], uint32_t lanes);

/* After the last block, with any of its warps. */
void overlap_check_end(const struct warp *w);

#endif
