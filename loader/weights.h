/* weights.h: a checkpoint's tensors in the layouts that the kernels know.
 *
 * Shapes are compared with dimensions of 1 left out, so [C, 1, 4] is a [C, 4] matrix and [D] a
 * [1, D] one. A missing tensor, another shape or an unsupported type is PAWL_BAD_MODEL, with the
 * file and the tensor named. */
#ifndef LOADER_WEIGHTS_H
#define LOADER_WEIGHTS_H

#include "loader/checkpoint.h"
#include "loader/random_weights.h"
#include "loader/scales.h"

/* Quantising at load. It only ever shrinks a matrix: one stored in as few bits stays as it is. */
enum weights_quant {
    QUANT_AS_STORED,
    QUANT_Q8_0,
    QUANT_Q4_K, /* Q8_0 where the rows are no multiple of 256 long */
};

struct layout weights_quantised(struct layout stored, int n_cols, enum weights_quant quant);

/* A weight_source over one tensor. It borrows the checkpoint, owns nothing, and may be copied. */
struct weights_matrix {
    union {
        struct weight_source source;
        struct random_weights random; /* in a synthetic checkpoint, which has no tensor for it */
    };
    const struct checkpoint_tensor *tensor;
    struct scales scales;

    /* If not 0, the file interleaves the two halves of each head of this many rows, as GGUF does
     * for llama's q and k. Reading undoes it: row i + b * head / 2 is stored as row 2 * i + b.
     * weights_stack leaves it 0. */
    int interleaved_head_rows;
};

/* The tensor of that name, or NULL. `X.weight` is also found if it is stored as `X.weight_packed`.
 */
const struct checkpoint_tensor *weights_find(const struct checkpoint *c, const char *name);

/* Whether a tensor of this name serves another one: it holds the scales of a quantised weight,
 * which are read with that weight, or of activations or a KV cache, which pawl has no use for. */
bool weights_is_companion(const char *name);

/* Finds and checks a tensor [n_matrices, n_rows, n_cols], seen as [n_matrices * n_rows, n_cols],
 * and reads none of its data. A plain matrix is a stack of one. */
bool weights_stack(struct weights_matrix *out, const struct checkpoint *c, const char *name,
                   int n_matrices, int n_rows, int n_cols, enum weights_quant quant,
                   struct pawl_error *err);

/* A run of another source's rows, perhaps quantised further. It borrows that source. */
struct weights_slice {
    struct weight_source source;
    const struct weight_source *whole;
    int first_row;
};

struct weights_slice weights_slice(const struct weight_source *whole, int first_row, int n_rows,
                                   enum weights_quant quant);

/* Reads a small tensor of any type into out[n_rows * n_cols]. */
bool weights_floats(float *out, const struct checkpoint *c, const char *name, int n_rows,
                    int n_cols, struct pawl_error *err);

#endif
