/* scales.h: the tensors that hold the scales of an FP8 or NVFP4 weight `X.weight`.
 *
 *   producer             FP8                  NVFP4, for 16 columns   NVFP4, for the matrix
 *   transformers, Qwen   X.weight_scale_inv
 *   ModelOpt             X.weight_scale       X.weight_scale          X.weight_scale_2
 *   compressed-tensors   X.weight_scale       X.weight_scale          X.weight_global_scale
 *   GGUF                 X.scale, or none     within the weight       X.scale, or none
 *
 * All multiply, but for X.weight_global_scale, which divides. A stack of matrices may have one
 * scale in all, or else its scales have the stack's first dimension too. */
#ifndef LOADER_SCALES_H
#define LOADER_SCALES_H

#include "kernels/layout.h"
#include "loader/checkpoint.h"

/* Borrows the checkpoint. Zeroed for a weight of any other type. */
struct scales {
    const struct checkpoint_tensor *groups; /* E4M3, one for 16 columns; or NULL */
    const struct checkpoint_tensor *floats; /* [matrices][n_rows][n_cols]; NULL stands for 1 */
    int n_rows, n_cols;                     /* n_cols is 1, or one for 128 columns */
    int rows_per_scale, rows_per_matrix;    /* of the weight; 0 if `floats` is one number */
    bool divides;
};

/* Safetensors has no type for NVFP4, and stores it as U8 in rows of half the length. While a
 * checkpoint opens, this gives such tensors their true type and shape. */
void scales_reveal_nvfp4(struct catalog *catalog);

/* Finds and checks the scales of a weight, whose type pawl reads and whose rows have n_cols. Scales
 * that could not be applied are refused. */
bool scales_find(struct scales *out, const struct checkpoint *c,
                 const struct checkpoint_tensor *weight, int n_cols, struct pawl_error *err);

/* Completes a row that its type has decoded into `layout`. A NaN among the values or the scales,
 * which no layout holds, becomes a scale of NaN. */
void scales_read(const struct weight_row *out, const struct scales *s, struct layout layout,
                 int row, int n_cols);

#endif
