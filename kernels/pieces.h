/* pieces.h: the pool, whose blocks of one size hold KV pages, recurrent states and logs. */
#ifndef KERNELS_PIECES_H
#define KERNELS_PIECES_H

#include "base/util.h"

struct pool_shape {
    size_t block_bytes;
    int n_blocks;
    int page_tokens; /* a block holds the keys and values of so many tokens, for all layers */
    int n_repeated;  /* the most entries of a step's tables that list a block again */
};

PORTABLE int pool_most_listed(const struct pool_shape *p) { return p->n_blocks + p->n_repeated; }

/* Where a layer keeps its items (heads, a window, log rows) in a table of blocks. Equal pieces
 * fill the table from first_block on, and none straddles two blocks. Item i lies `offset` bytes
 * into piece number first + i * stride. */
struct pieces {
    size_t piece_bytes, offset;
    int first_block, per_block;
    int first, stride;
};

/* The item's distance from the start of the pool. */
PORTABLE size_t pieces_locate(const struct pieces *p, const int32_t *table, int i,
                              size_t block_bytes) {
    const int piece = p->first + i * p->stride;
    return (size_t)table[p->first_block + piece / p->per_block] * block_bytes +
           (size_t)(piece % p->per_block) * p->piece_bytes + p->offset;
}

#endif
