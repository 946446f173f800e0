/* exports.h: what libcuda.so.1 exports. That is the functions of cuda.h that it defines, and one
 * for the stand-in for cuBLAS. */
#ifndef TOOLS_GPUSIM_DRIVER_EXPORTS_H
#define TOOLS_GPUSIM_DRIVER_EXPORTS_H

#include "tools/gpusim/exec/gemm.h"

#include <stdlib.h>

#pragma GCC visibility push(default)
#include <cuda.h>

CUresult gpusim_gemm(CUstream stream, const struct gemm *gemm);
#pragma GCC visibility pop

#endif
