/* variants.h: the ways in which a back end can run one op on one shape.
 *
 * The variants of an op differ in tiles, stages and blocks, and all give the same bits. So which
 * one runs may depend on the machine and on the number of rows, and the promise still holds. A back
 * end has a rule of its own for picking one, which `struct choices` overrides. */
#ifndef KERNELS_VARIANTS_H
#define KERNELS_VARIANTS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

struct backend;
struct matrix;

/* The first member of a row in a back end's table. Tuning tables store the name. `suits` is asked
 * before the weights are loaded, so it goes by their counts and layouts. */
struct variant {
    const char *name;
    bool (*suits)(const struct backend *be, const struct matrix *w, int n_rows);
};

/* Steps of 1, 2, 3 and 4 rows, of up to 8, 16, 32, 64 and 128, and of more. A variant suits all the
 * steps of a class, or none. */
enum { N_ROW_CLASSES = 10 };

static inline int row_class(int n_rows) {
    if (n_rows <= 4) return n_rows > 0 ? n_rows - 1 : 0;
    int c = 4;
    while (c < N_ROW_CLASSES - 1 && n_rows > 8 << (c - 4)) c++;
    return c;
}

static inline int row_class_most(int c) {
    return c < 4 ? c + 1 : c < N_ROW_CLASSES - 1 ? 8 << (c - 4) : INT_MAX;
}

static inline int row_class_least(int c) { return c ? row_class_most(c - 1) + 1 : 1; }

/* For each class: 1 + the index of a variant that suits it, or 0 to leave it to the back end. */
struct choices {
    uint8_t by_class[N_ROW_CLASSES];
};

/* The index, or -1. */
static inline int chosen_variant(const struct choices *c, int n_rows) {
    return c->by_class[row_class(n_rows)] - 1;
}

#endif
