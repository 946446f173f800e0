/* random_weights.h: a matrix of random weights in any layout, made row by row as it is read.
 *
 * Random bits go straight into the layout's fields, so a row costs little more than copying it.
 * A row is a function of the seed and its number. The weights have a mean of 0 and a deviation near
 * 1 / sqrt(n_cols), so the matrix keeps its input's size. Threads: any. */
#ifndef LOADER_RANDOM_WEIGHTS_H
#define LOADER_RANDOM_WEIGHTS_H

#include "kernels/layout.h"

struct random_weights {
    struct weight_source source;
    uint64_t seed;
};

/* n_cols is a multiple of LAYOUT_BLOCK and of the layout's column step. */
struct random_weights random_weights(struct layout layout, int n_rows, int n_cols, uint64_t seed);

/* Uniform within `reach` of `centre`. */
void random_floats(float *out, size_t n_values, uint64_t seed, float centre, float reach);

#endif
