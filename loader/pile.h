/* pile.h: weight_sources of one shape and layout, one below the other, as a source of their own. */
#ifndef LOADER_PILE_H
#define LOADER_PILE_H

#include "kernels/layout.h"

/* It borrows the parts and their list. */
struct pile {
    struct weight_source source;
    const struct weight_source *const *parts;
};

/* There is at least one part. */
struct pile pile_of(const struct weight_source *const parts[], int n_parts);

#endif
