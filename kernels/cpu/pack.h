/* pack.h: how the CPU back end lays weights out.
 *
 * A tile is as many rows as a vector has lanes, interleaved so that a lane is an output and
 * nothing is ever summed across lanes. A panel is the tiles of PANEL_ROWS rows, the unit of a
 * matmul's work; a segment is padded with zeros to whole panels. A tile is a plane of values, then
 * a plane of scales, each of them a run of vectors:
 *
 *   F32, F16  a vector for each column.
 *   BF16      a vector for each two columns, the even one in the low half of each lane.
 *   FP8       half a vector for each two columns, with a pair of bytes for each lane.
 *   integers  `bits` vectors for each 32 columns. Call four neighbouring columns a quad; a lane's
 *             four bytes belong to them.
 *             Quad j < bits is the low bits of vector j. The others are kept in the bits that
 *             are left over, as at struct pack_field.
 *   scales    for each group, F16 scales, then F16 offsets if stored. Under SCALING_NESTED, that
 *             for each nest, followed by the same for its groups' int8 factors. INT2 keeps a
 *             group's two factors in one byte, the offset's in the high half.
 *             SCALING_F32: a vector for each group. SCALING_FP8: a vector of the rows' scales,
 *             then the groups' as if they were columns of FP8. */
#ifndef KERNELS_CPU_PACK_H
#define KERNELS_CPU_PACK_H

#include "kernels/layout.h"

enum { PANEL_ROWS = 32 };

/* A quad from `bits` upwards is the exclusive or of its fields' shifted vectors, cut to `bits`
 * bits. The shifts bring other quads' bits along, which packing cancels in advance. So unpacking
 * needs one mask for a quad, and none for a field. */
struct pack_field {
    int quad, vector, shift;
    unsigned supplies; /* these bits of the quad */
};

enum { PACK_FIELDS = 7 };

/* By the number of bits. No field disturbs the bits that an earlier one supplies. */
static const struct pack_field pack_fields[7][PACK_FIELDS] = {
    [2] = {{2, 0, 2, 3}, {3, 1, 2, 3}, {4, 0, 4, 3}, {5, 1, 4, 3}, {6, 0, 6, 3}, {7, 1, 6, 3}},
    [4] = {{4, 0, 4, 15}, {5, 1, 4, 15}, {6, 2, 4, 15}, {7, 3, 4, 15}},
    [5] = {{5, 0, 3, 28},
           {5, 1, 6, 3},
           {6, 2, 3, 28},
           {6, 3, 6, 3},
           {7, 1, 5, 1},
           {7, 3, 4, 2},
           {7, 4, 3, 28}},
    [6] = {{6, 0, 2, 48}, {6, 1, 4, 12}, {6, 2, 6, 3}, {7, 3, 2, 48}, {7, 4, 4, 12}, {7, 5, 6, 3}},
};

#define EACH_BYTE(byte) (0x01010101U * (byte))

/* What an instruction set asks of the packing. */
struct pack_style {
    int n_lanes;
    bool signed_int8; /* store INT8 as q - 128 */
};

struct packed {
    struct pack_style style;
    struct layout layout;
    int n_rows, n_cols;
    size_t value_bytes, tile_bytes; /* a tile's first plane, and both */
    uint8_t *data;
};

/* With no data yet. */
struct packed packed_describe(struct pack_style style, struct layout l, int n_rows, int n_cols);
size_t packed_bytes(const struct packed *p);

void packed_write_row(const struct packed *p, int row, const struct weight_row *in);
void packed_read_row(const struct packed *p, int row, const struct weight_row *out);

#endif
