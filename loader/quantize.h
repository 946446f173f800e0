/* quantize.h: rows of floats to the integer layouts, for --quant.
 *
 * A block with a weight that is not finite, or too large for an F16 scale, gets a scale of NaN: a
 * damaged model must not pass for a sound one. `x` may be out->work. Threads: any. */
#ifndef LOADER_QUANTIZE_H
#define LOADER_QUANTIZE_H

#include "kernels/layout.h"

/* To VALUES_INT8 under SCALING_CENTRED. n_cols is a multiple of LAYOUT_BLOCK. */
void quantize_int8(const struct weight_row *out, const float *x, int n_cols);

/* To VALUES_INT4 under SCALING_NESTED, with each group's scale and offset searched for the least
 * squared error. The factors use the whole of their int8. n_cols is a multiple of LAYOUT_NEST. */
void quantize_int4(const struct weight_row *out, const float *x, int n_cols);

#endif
