/* pack.h: how the CPU back end lays weights out.
 *
 * A tile is as many rows as a vector has lanes, interleaved so that a lane is an output and
 * nothing is ever summed across lanes. A panel is the tiles of PANEL_ROWS rows, the unit of a
 * matmul's work; a segment is padded with zeros to whole panels. A tile is a plane of values, then
 * a plane of scales, each of them a run of vectors:
 *
 *   F32, F16  a vector for each column.
 *   BF16      a vector for each two columns, the even one in the low half of each lane.
 *   integers  `bits` vectors for each 32 columns. Call four neighbouring columns a quad; a lane's
 *             four bytes belong to them.
 *             INT8: vector j is quad j.
 *             Others: vector j < 4 has the low nibbles of quads j and j + 4. For INT5, bit j of
 *             vector 4 is the top bit of quad j. For INT6, bits 2j and 2j + 1 of vectors 4 and 5
 *             are the top bits of quads j and j + 4.
 *   scales    for each group, F16 scales, then F16 offsets if stored. Under SCALING_NESTED, that
 *             for each nest, followed by the same for its groups' int8 factors. */
#ifndef KERNELS_CPU_PACK_H
#define KERNELS_CPU_PACK_H

#include "kernels/layout.h"

enum { PANEL_ROWS = 32 };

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
