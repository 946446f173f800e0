/* scalar_ops.h: the CPU back end's ops that gain nothing from SIMD, and so serve every instruction
 * set. */
#ifndef KERNELS_CPU_SCALAR_OPS_H
#define KERNELS_CPU_SCALAR_OPS_H

#include "kernels/backend.h"

void cpu_add_scalar_ops(struct backend_ops *ops);

#endif
