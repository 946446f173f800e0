/* parts.h: cutting a batch into runs of rows, so that a pipeline's stages work on several at once.
 * A row's bits do not depend on where the cuts fall. Pure functions. */
#ifndef RUNTIME_RANKS_PARTS_H
#define RUNTIME_RANKS_PARTS_H

#include "kernels/batch.h"

/* The rows in a part that get a step through soonest. More parts leave the stages idle for less of
 * it, but each reads the weights again, which costs as much as rows_per_reading rows. */
int parts_choose_rows(int n_rows, int n_stages, double rows_per_reading);

/* Room for one part, as much as the whole batch could need. */
struct part_room {
    struct batch_seq *seqs;
    struct batch_store *stores;
    struct batch_sample *samples;
};

/* The n_rows from first_row on, or as many as are left, and those after them that must not be cut
 * off. Every sequence of the whole has rows, and its samples are in the order of theirs. The part's
 * results are the whole's. */
struct batch parts_cut(const struct batch *whole, int first_row, int n_rows, struct part_room room);

#endif
