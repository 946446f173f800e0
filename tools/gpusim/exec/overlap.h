/* overlap.h: the checks on a kernel that may start before the earlier ones have ended.
 *
 * Here kernels run one after the other, so a missing griddepcontrol.wait would never show in a
 * result. Instead each word of global memory remembers the last launch that wrote it. */
#ifndef TOOLS_GPUSIM_EXEC_OVERLAP_H
#define TOOLS_GPUSIM_EXEC_OVERLAP_H

#include "tools/gpusim/exec/address.h"

/* Checks and records an access that lies within `in`. */
void overlap_access(struct warp *w, const struct access *a, struct allocation *in,
                    const uint64_t addresses[], uint32_t lanes);

/* After the last block, with any of its warps. */
void overlap_check_end(const struct warp *w);

#endif
