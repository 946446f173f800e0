/* layout.h: the few forms that weights take once loaded. Kernels know these, never file types.
 *
 * A matrix is [n_rows, n_cols], one row per output. An integer layout stores a small unsigned q
 * for each weight, and a scale and an offset for each group of columns:
 *
 *   weight = scale * q + offset
 *
 * The loader hands a back end one row at a time in the plain form of `struct weight_row`, with no
 * loss. How the back end packs those rows is its own affair. */
#ifndef KERNELS_LAYOUT_H
#define KERNELS_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum layout_values {
    VALUES_F32,
    VALUES_F16,
    VALUES_BF16,
    VALUES_INT4, /* groups of 32; any scaling */
    VALUES_INT5, /* groups of 32; any scaling */
    VALUES_INT6, /* groups of 16; SCALING_NESTED, always centred */
    VALUES_INT8, /* groups of 32; SCALING_CENTRED */
};

/* How a group's scale and offset are stored. "Centred" means offset = -2^(bits - 1) * scale. */
enum layout_scaling {
    SCALING_NONE,    /* floats */
    SCALING_CENTRED, /* an F16 scale for each group */
    SCALING_OFFSET,  /* an F16 scale and an F16 offset for each group */
    SCALING_NESTED, /* an F16 scale and offset for each 256 columns, times an int8 for each group */
};

enum { LAYOUT_BLOCK = 32, LAYOUT_NEST = 256 };

struct layout {
    enum layout_values values;
    enum layout_scaling scaling;
};

/* One row. The arrays have room for any layout; those that a layout does not use are ignored. */
struct weight_row {
    void *values;          /* [n_cols] of float, of 16-bit floats, or of q as uint8_t */
    uint16_t *scale;       /* F16, by group; by nest under SCALING_NESTED */
    uint16_t *offset;      /* likewise, unless centred */
    int8_t *scale_factor;  /* SCALING_NESTED, by group */
    int8_t *offset_factor; /* likewise, unless centred */
    float *work;           /* [n_cols], for whoever fills the row to use as it likes */
};

/* A matrix on its way to a back end. Embed it as the first member of a larger struct. */
struct weight_source {
    struct layout layout;
    int n_rows, n_cols; /* n_cols is a multiple of layout_column_step */

    /* Fills `out` with one row. Called from several threads at once. */
    void (*read)(const struct weight_source *source, int row, const struct weight_row *out);

    /* Says that these rows will not be read again, so that their memory can go. May be NULL. */
    void (*done)(const struct weight_source *source, int first_row, int n_rows);
};

static inline bool layout_is_integer(struct layout l) { return l.values >= VALUES_INT4; }

static inline int layout_bits(struct layout l) {
    static const int bits[] = {32, 16, 16, 4, 5, 6, 8};
    return bits[l.values];
}

static inline int layout_group(struct layout l) { return l.values == VALUES_INT6 ? 16 : 32; }

static inline bool layout_is_centred(struct layout l) {
    return l.scaling == SCALING_CENTRED || l.values == VALUES_INT6;
}

static inline int layout_column_step(struct layout l) {
    return l.scaling == SCALING_NESTED ? LAYOUT_NEST : layout_is_integer(l) ? LAYOUT_BLOCK : 1;
}

static inline bool layout_is_same(struct layout a, struct layout b) {
    return a.values == b.values && a.scaling == b.scaling;
}

/* "q4_k": the file type that it is known by. */
const char *layout_name(struct layout l);

/* Bytes of a row when packed with no waste: its values, then its scales and offsets. */
size_t layout_value_bytes(struct layout l, int n_cols);
size_t layout_scaling_bytes(struct layout l, int n_cols);

/* Lays a row's arrays out in weight_row_bytes of memory that is aligned for floats. */
size_t weight_row_bytes(int n_cols);
struct weight_row weight_row_at(void *memory, int n_cols);

/* The weights that a row stands for. `out` may be row->work. */
void weight_row_to_floats(float *out, const struct weight_row *row, struct layout l, int n_cols);

#endif
