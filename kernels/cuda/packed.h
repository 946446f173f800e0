/* packed.h: how the CUDA back end lays weights out. For the host and the kernels alike.
 *
 * A strip is 16 rows, and a step is 64 columns; a segment is padded with zeros to whole ones. A
 * strip's steps lie one after another, each as a record, in the order in which mma.m16n8k16 wants
 * its A operand. Lane 4g + t of a warp holds 16 pairs of neighbouring weights. Pair i = 4j + r is
 * in row g + 8 * (r % 2), at column 16j + 8 * (r / 2) + 2t.
 *
 * A record starts with planes that give each lane 16 bytes, or less in the plane of odd bits. By
 * the segment's form:
 *
 *   16       word r of plane j is pair i, as F16. F32 and BF16 take this form too.
 *   8, FP8   bytes 2 * (i % 8) and the next, of plane i / 8.
 *   4        the nibbles at 4r and 16 + 4r in word j.
 *   5, 6     those, then the odd bits, which are the top ones: at i and 16 + i of one word, or at
 *            2 * (i % 8) and 16 more in word i / 8 of two.
 *   2        only odd bits, as for 6.
 *   CODES    byte r of word j, with the first of the pair in the low nibble.
 *
 * For integers it ends in a table of 8 bytes for each g. Every item of a table is a pair, for rows
 * g and g + 8. Some layouts have a second table, in an array of its own:
 *
 *            in the record                                 second table
 *   CENTRED  F16 scales of the 2 groups
 *   OFFSET   the same                                      for each step, their F16 offsets
 *   NESTED   factors + 128 of the 2 scales and 2 offsets,  for each nest, the F16 scale and offset
 *            or if centred of the scale of each 16 columns;
 *            with 2 bits, 4 scales' + 16 * their offsets'
 *   FP8      E4M3 scales of the 4 groups                   for the strip, the F32 scale
 *   F32                                                    for each group, the F32 scale */
#ifndef KERNELS_CUDA_PACKED_H
#define KERNELS_CUDA_PACKED_H

#include "base/util.h"
#include "kernels/layout.h"

enum {
    STRIP_ROWS = 16,
    STEP_COLS = 64,
    NEST_STEPS = LAYOUT_NEST / STEP_COLS,
    FP8_STEPS = LAYOUT_FP8_GROUP / STEP_COLS,
    PLANE_BYTES = 512,
    TABLE_BYTES = 64,
};

/* A form is what a kernel is compiled for. It is the number of bits, or one of these. */
enum { FORM_CODES = 32 + 4, FORM_FP8 = 32 + 8 };

struct strips {
    uint8_t *records, *seconds;
    int form;
    enum layout_scaling scaling;
    int n_rows, n_steps;
    uint32_t codes[4]; /* FORM_CODES: 128 plus each of the 16 integers, as bytes */
};

#define FORM_BITS(form) ((form) % 32)
#define HAS_TABLE(form) ((form) != 16 && (form) != FORM_FP8)
#define MAY_HAVE_SECOND(form) ((form) != 16 && (form) != 8)
#define VALUE_BYTES(form) (STRIP_ROWS * STEP_COLS / 8 * FORM_BITS(form))
#define RECORD_BYTES(form) (VALUE_BYTES(form) + (HAS_TABLE(form) ? TABLE_BYTES : 0))

/* How many second tables a strip has. */
PORTABLE int strips_n_seconds(const struct strips *w) {
    return w->scaling == SCALING_OFFSET   ? w->n_steps
           : w->scaling == SCALING_NESTED ? w->n_steps / NEST_STEPS
           : w->scaling == SCALING_F32    ? (w->n_steps + FP8_STEPS - 1) / FP8_STEPS
                                          : w->scaling == SCALING_FP8;
}

PORTABLE size_t strips_record_bytes(const struct strips *w, int n_strips) {
    return (size_t)n_strips * (size_t)w->n_steps * (size_t)RECORD_BYTES(w->form);
}

PORTABLE size_t strips_second_bytes(const struct strips *w, int n_strips) {
    return (size_t)n_strips * (size_t)strips_n_seconds(w) * TABLE_BYTES;
}

#ifndef __CUDACC__

/* With no data yet. */
struct strips strips_describe(struct layout l, int n_rows, int n_cols);

/* Writes a row into strips in host memory, which start as zeros. One thread to a strip. Returns
 * false if a float or a scale is too large for F16. */
bool strips_write_row(const struct strips *w, int row, const struct weight_row *in, struct layout l,
                      int n_cols);

#endif
#endif
