/* packed.h: how the CUDA back end lays weights out. For the host and the kernels alike.
 *
 * A strip is 16 rows, and a step is 64 columns; a segment is padded with zeros to whole ones. A
 * strip's steps lie one after another, each as a record, in the order in which mma.m16n8k16 wants
 * its A operand. Lane 4g + t of a warp holds 16 pairs of neighbouring weights. Pair i = 4j + r is
 * in row g + 8 * (r % 2), at column 16j + 8 * (r / 2) + 2t.
 *
 * A record starts with planes that give each lane 16 bytes (less in the plane of top bits):
 *
 *   16 bits  word r of plane j is pair i, as F16. All float layouts take this form.
 *   8 bits   bytes 2 * (i % 8) and the next, of plane i / 8.
 *   4 bits   the nibbles at 4r and 16 + 4r in word j.
 *   5, 6     those, then the top bits: at i and 16 + i of one word, or at 2 * (i % 8) and 16 more
 *            in word i / 8 of two.
 *
 * For integers it ends in a table of 8 bytes for each g. Every item of a table is a pair, for rows
 * g and g + 8. Some layouts have a second table, in an array of its own:
 *
 *            in the record                                 second table
 *   CENTRED  F16 scales of the 2 groups
 *   OFFSET   the same                                      for each step, their F16 offsets
 *   NESTED   factors + 128 of the 2 scales and 2 offsets,  for each nest, the F16 scale and offset
 *            or with 6 bits of the 4 scales */
#ifndef KERNELS_CUDA_PACKED_H
#define KERNELS_CUDA_PACKED_H

#include "base/util.h"
#include "kernels/layout.h"

enum {
    STRIP_ROWS = 16,
    STEP_COLS = 64,
    NEST_STEPS = LAYOUT_NEST / STEP_COLS,
    PLANE_BYTES = 512,
    TABLE_BYTES = 64,
};

struct strips {
    uint8_t *records, *seconds;
    int bits;
    enum layout_scaling scaling;
    int n_rows, n_steps;
};

#define VALUE_BYTES(bits) (STRIP_ROWS * STEP_COLS / 8 * (bits))
#define RECORD_BYTES(bits) (VALUE_BYTES(bits) + ((bits) < 16 ? TABLE_BYTES : 0))

/* How many second tables a strip has. */
PORTABLE int strips_n_seconds(const struct strips *w) {
    return w->scaling == SCALING_OFFSET   ? w->n_steps
           : w->scaling == SCALING_NESTED ? w->n_steps / NEST_STEPS
                                          : 0;
}

PORTABLE size_t strips_record_bytes(const struct strips *w, int n_strips) {
    return (size_t)n_strips * (size_t)w->n_steps * (size_t)RECORD_BYTES(w->bits);
}

PORTABLE size_t strips_second_bytes(const struct strips *w, int n_strips) {
    return (size_t)n_strips * (size_t)strips_n_seconds(w) * TABLE_BYTES;
}

#ifndef __CUDACC__

/* With no data yet. */
struct strips strips_describe(struct layout l, int n_rows, int n_cols);

/* Writes a row into strips in host memory, which start as zeros. One thread to a strip. Returns
 * false if a float is too large for F16. */
bool strips_write_row(const struct strips *w, int row, const struct weight_row *in, struct layout l,
                      int n_cols);

#endif
#endif
