/* excerpt.h: some of the rows of a weight_source, or some of its columns, as a source of their own.
 * Values and scales are passed on as they are, so nothing is rounded again. */
#ifndef LOADER_EXCERPT_H
#define LOADER_EXCERPT_H

#include "base/util.h"
#include "kernels/layout.h"

/* It borrows the whole and the stretches, which are in order and do not overlap. */
struct excerpt {
    struct weight_source source;
    const struct weight_source *whole;
    const struct stretch *stretches;
    int n_stretches;
};

struct excerpt excerpt_rows(const struct weight_source *whole, const struct stretch stretches[],
                            int n_stretches);

/* Columns that share a scale stay together, so each stretch starts at a multiple of this. It ends
 * at one too, or where the row does. */
int excerpt_column_step(struct layout l);

struct excerpt excerpt_columns(const struct weight_source *whole, const struct stretch stretches[],
                               int n_stretches);

#endif
