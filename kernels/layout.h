/* layout.h: the few forms that weights take once loaded. Kernels know these, never file types.
 *
 * A matrix is [n_rows, n_cols], one row per output. An integer layout stores a small unsigned q
 * for each weight, and a scale and an offset for each group of columns:
 *
 *   weight = scale * q + offset      or, where q is a code,      weight = scale * table[q]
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
    VALUES_FP8,  /* E4M3, but for its NaN; groups of 128, the last maybe short; SCALING_F32 */
    VALUES_INT4, /* groups of 32; SCALING_CENTRED, _OFFSET or _NESTED */
    VALUES_INT5, /* likewise */
    VALUES_INT6, /* groups of 16; SCALING_NESTED, always centred */
    VALUES_INT8, /* groups of 32; SCALING_CENTRED */
    VALUES_INT2, /* groups of 16; SCALING_NESTED, with factors from 0 to 15 */

    /* Codes of 4 bits, which layout_table turns into integers. Always centred. */
    VALUES_FP4,  /* twice E2M1; groups of 16; SCALING_NESTED or SCALING_FP8 */
    VALUES_IQ4,  /* -127 to 113, densest near 0; groups of 32; SCALING_CENTRED or _NESTED */
    VALUES_ODD4, /* 2q - 15; groups of 32; SCALING_NESTED */
};

/* How a group's scale and offset are stored. "Centred" means that no offset is: it is
 * -2^(bits - 1) * scale for plain integers, and otherwise 0. */
enum layout_scaling {
    SCALING_NONE,    /* floats of 16 bits or more */
    SCALING_CENTRED, /* an F16 scale for each group */
    SCALING_OFFSET,  /* an F16 scale and an F16 offset for each group */
    SCALING_NESTED, /* an F16 scale and offset for each 256 columns, times an int8 for each group */
    SCALING_FP8,    /* an F32 scale for the row, times an E4M3 (not NaN) for each group */
    SCALING_F32,    /* an F32 scale for each group */
};

enum { LAYOUT_BLOCK = 32, LAYOUT_FP8_GROUP = 128, LAYOUT_NEST = 256, LAYOUT_COUNT = 18 };

struct layout {
    enum layout_values values;
    enum layout_scaling scaling;
};

/* One row. The arrays have room for any layout; those that a layout does not use are ignored. */
struct weight_row {
    void *values;          /* [n_cols] of float, of 16-bit floats, or of E4M3 or q as uint8_t */
    uint16_t *scale;       /* F16, by group; by nest under SCALING_NESTED */
    uint16_t *offset;      /* likewise, unless centred */
    int8_t *scale_factor;  /* SCALING_NESTED, by group; under SCALING_FP8 the bits of the E4M3 */
    int8_t *offset_factor; /* SCALING_NESTED, by group, unless centred */
    float *f32_scale;      /* SCALING_F32, by group; under SCALING_FP8 the row's one */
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

    int n_whole_cols; /* if not 0, a row is cut from one so long, which `out` must have room for */
};

static inline int weight_source_room(const struct weight_source *s) {
    return s->n_whole_cols ? s->n_whole_cols : s->n_cols;
}

static inline bool layout_is_integer(struct layout l) { return l.values >= VALUES_INT4; }
static inline bool layout_is_coded(struct layout l) { return l.values >= VALUES_FP4; }

static inline int layout_bits(struct layout l) {
    static const int bits[] = {32, 16, 16, 8, 4, 5, 6, 8, 2, 4, 4, 4};
    return bits[l.values];
}

static inline int layout_group(struct layout l) {
    if (l.values == VALUES_FP8) return LAYOUT_FP8_GROUP;
    return l.values == VALUES_INT6 || l.values == VALUES_INT2 || l.values == VALUES_FP4 ? 16 : 32;
}

static inline int layout_n_groups(struct layout l, int n_cols) {
    return (n_cols + layout_group(l) - 1) / layout_group(l);
}

static inline bool layout_is_centred(struct layout l) {
    if (l.values == VALUES_INT6 || layout_is_coded(l)) return true;
    return l.scaling == SCALING_CENTRED || l.scaling == SCALING_F32;
}

static inline int layout_column_step(struct layout l) {
    return l.scaling == SCALING_NESTED ? LAYOUT_NEST : l.scaling == SCALING_NONE ? 1 : LAYOUT_BLOCK;
}

static inline bool layout_is_same(struct layout a, struct layout b) {
    return a.values == b.values && a.scaling == b.scaling;
}

/* The layouts that exist, numbered from 0 to LAYOUT_COUNT - 1. */
struct layout layout_numbered(int number);
int layout_number(struct layout l);

/* The 16 integers that a coded layout's q stand for. */
const int8_t *layout_table(struct layout l);

/* An E4M3 number. The two codes that mean NaN, 0x7f and 0xff, give 480 and -480. */
float float_from_fp8(uint8_t bits);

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
