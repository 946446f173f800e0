/* evict.h: what the prefix cache gives up when blocks are short. It touches no device.
 *
 * What goes first has the greatest age for its worth. Worth is the tokens that a hit would save for
 * each block that they take, so a short prompt's snapshot is worth little. That is multiplied by
 * the square root of those tokens, because one long wait hurts more than several short ones. Pages
 * go from their ends, and at once if no snapshot makes them restorable. */
#ifndef RUNTIME_CACHE_EVICT_H
#define RUNTIME_CACHE_EVICT_H

#include "runtime/cache/tree.h"

/* Evicts until n_blocks are free, which must be no more than are available. Blocks that are held do
 * not become free, so that is how a caller protects a page or a snapshot. */
void evict_for_blocks(struct tree *t, int n_blocks);

/* The same for a new snapshot, but evicts nothing that is better than it. Returns whether there is
 * room. */
bool evict_for_snapshot(struct tree *t, int position, enum snapshot_kind kind);

#endif
