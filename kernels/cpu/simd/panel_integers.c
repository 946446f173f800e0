/* A panel of integer weights, as in panel.h, multiplied byte by byte. The variants differ in what
 * stays in registers. */
#include "kernels/cpu/simd/panel_block.h"

enum { MOST_ROWS = 4 };

/* ---- One block ---- */

/* dots[r][t] += quads first .. end - 1 of tile t times those of row r. */
KERNEL void add_dots(vint dots[MOST_ROWS][PANEL_TILES], const struct held *held, int n_tiles,
                     const struct int8_block *x, int n_rows, int first, int end, bool staged,
                     enum layout_values form) {
    const int bits = dot_bits(form), run = min_int(dot_run(bits), end - first);
    vint partial[MOST_ROWS][PANEL_TILES];
    UNROLL
    for (int j = first; j < end; j++) {
        UNROLL
        for (int t = 0; t < n_tiles; t++) {
            const vint quad = quad_of(&held[t], j, staged, form);
            UNROLL
            for (int r = 0; r < n_rows; r++) {
                if (j % run == 0) partial[r][t] = vdot_start(dots[r][t], bits);
                partial[r][t] = vdot(partial[r][t], quad, vsplat_quad(x[r].q + 4 * j), bits);
                if (j % run == run - 1) dots[r][t] = vdot_finish(dots[r][t], partial[r][t], bits);
            }
        }
    }
}

/* What takes the weights' centre out of the product with group g, if no offset does. */
KERNEL vint centre_of(const struct int8_block *x, int g, enum layout_values form) {
    if (form == VALUES_FP4) return vsplat_int(x->centre6[g]) >> 1;
    if (form == VALUES_INT6) return vsplat_int(x->centre6[g]);
    return vsplat_int(dot_bits(form) == 8 && !SIGNED_INT8 ? x->centre8 : 0);
}

/* Adds the products of n_tiles and n_rows to their sums. As little as can be waits for the dots. */
KERNEL void add_block(vfloat *sums, const struct held *held, int n_tiles,
                      const struct int8_block *x, int n_rows, bool staged,
                      enum layout_values form) {
    const int n_groups = has_two_groups(form) ? 2 : 1;
    vfloat first_group[MOST_ROWS][PANEL_TILES];
    UNROLL
    for (int g = 0; g < n_groups; g++) {
        vint dots[MOST_ROWS][PANEL_TILES];
        UNROLL
        for (int i = 0; i < n_rows * n_tiles; i++)
            dots[i / n_tiles][i % n_tiles] = centre_of(&x[i / n_tiles], g, form);
        add_dots(dots, held, n_tiles, x, n_rows, g * 8 / n_groups, (g + 1) * 8 / n_groups, staged,
                 form);
        UNROLL
        for (int i = 0; i < n_rows * n_tiles; i++) {
            const int r = i / n_tiles, t = i % n_tiles;
            const vfloat dot = vfrom_int(dots[r][t]), x_scale = vsplat(x[r].scale);
            vfloat *sum = &sums[r * PANEL_TILES + t];
            if (has_block_offset(form)) *sum = vfma(held[t].second, vsplat(x[r].sum), *sum);
            if (n_groups == 1) {
                *sum = add_scaled(*sum, dot, held[t].scale, x_scale);
                continue;
            }
            vfloat so_far = g ? vfma(dot, held[t].second, first_group[r][t]) : dot * held[t].scale;
            if (form == VALUES_INT2)
                so_far = vfma(held[t].offsets[g], vfrom_int(vsplat_int(x[r].centre6[g])), so_far);
            if (g == 0)
                first_group[r][t] = so_far;
            else
                *sum = vfma(so_far, x_scale, *sum);
        }
    }
}

/* ---- The variants ---- */

/* Defines a variant as kernel(sums, p, ..., form). Each form has a function of its own, so that
 * none bears on how registers are shared out in another. */
#define DEFINE_FORM(name, form, kernel, ...)                                                       \
    __attribute__((noinline)) static void name##_##form(vfloat *sums, const struct panel *p) {     \
        kernel(sums, *p, __VA_ARGS__, VALUES_##form);                                              \
    }
#define DEFINE_VARIANT(name, ...)                                                                  \
    DEFINE_FORM(name, INT2, __VA_ARGS__)                                                           \
    DEFINE_FORM(name, INT4, __VA_ARGS__)                                                           \
    DEFINE_FORM(name, INT5, __VA_ARGS__)                                                           \
    DEFINE_FORM(name, INT6, __VA_ARGS__)                                                           \
    DEFINE_FORM(name, INT8, __VA_ARGS__)                                                           \
    DEFINE_FORM(name, FP4, __VA_ARGS__)                                                            \
    DEFINE_FORM(name, IQ4, __VA_ARGS__)                                                            \
    void ISA(name)(vfloat * sums, struct panel p) {                                                \
        switch (p.w.layout.values) {                                                               \
        case VALUES_INT2: name##_INT2(sums, &p); break;                                            \
        case VALUES_INT4: name##_INT4(sums, &p); break;                                            \
        case VALUES_INT5: name##_INT5(sums, &p); break;                                            \
        case VALUES_INT6: name##_INT6(sums, &p); break;                                            \
        case VALUES_INT8: name##_INT8(sums, &p); break;                                            \
        case VALUES_FP4: name##_FP4(sums, &p); break;                                              \
        default: name##_IQ4(sums, &p); break;                                                      \
        }                                                                                          \
    }

/* Makes the compiler keep an array in memory, and read it anew from here on. */
KERNEL void keep_in_memory(const void *array) { __asm__("" : : "r"(array) : "memory"); }

/* Unpacks a block of n_tiles once, and passes all the rows by it, n_abreast at a time. */
KERNEL void rows_pass_by(vfloat *sums, struct panel p, int n_tiles, int n_abreast, bool staged,
                         enum layout_values form) {
    const vint table = table_of(&p.w, form);
    if (has_two_groups(form)) n_abreast = max_int(1, n_abreast / 2); /* two sums a row */
    struct nest nests[PANEL_TILES] = {0};
    for (size_t block = 0; block < (size_t)p.w.n_cols / LAYOUT_BLOCK; block++, p.x += p.n_rows) {
        for (int first_tile = 0; first_tile < PANEL_TILES; first_tile += n_tiles) {
            struct held held[PANEL_TILES];
            UNROLL
            for (int t = 0; t < n_tiles; t++)
                unpack(&held[t], &nests[first_tile + t], &p.w, table, first_tile + t, block,
                       PANEL_TILES, staged, form);
            vfloat *out = sums + first_tile;
            const struct int8_block *row = p.x, *end = p.x + p.n_rows;
            UNROLL
            for (int halvings = 0; halvings < 3; halvings++) {
                const int n = n_abreast >> halvings;
                for (; n && end - row >= n; row += n, out += n * PANEL_TILES) {
                    if (staged) keep_in_memory(held);
                    add_block(out, held, n_tiles, row, n, staged, form);
                }
            }
        }
    }
}

/* The weights are held in registers. */
DEFINE_VARIANT(panel_held, rows_pass_by, HELD_TILES, INT8_ROWS, false)

/* The weights wait in the L1 cache, so that all the panel's tiles share each load of the input. */
DEFINE_VARIANT(panel_staged, rows_pass_by, PANEL_TILES, 2, true)

/* The same with half the tiles and twice the rows, which share what is done to each weight. */
DEFINE_VARIANT(panel_tall, rows_pass_by, PANEL_TILES / 2, 4, true)

KERNEL void stream_tiles(vfloat *sums, struct panel p, int n_rows, enum layout_scaling scaling,
                         enum layout_values form) {
    const int bits = stored_bits(form);
    const vint table = table_of(&p.w, form);
    p.w.layout.scaling = scaling;
    /* Tiles side by side keep more in flight: a lone row of INT8 waits for memory, and a few rows
     * of the narrower kinds for their own results. */
    const int n_tiles = bits < 8      ? (n_rows <= 2 ? 2 : 1)
                        : n_rows == 1 ? min_int(4, PANEL_TILES)
                                      : 1;
    for (int first = 0; first < PANEL_TILES; first += n_tiles) {
        vfloat own[MOST_ROWS * PANEL_TILES] = {0};
        struct nest nests[4] = {0};
        const struct int8_block *x = p.x;
        for (size_t block = 0; block < (size_t)p.w.n_cols / LAYOUT_BLOCK; block++, x += p.n_rows) {
            struct held held[4];
            UNROLL
            for (int t = 0; t < n_tiles; t++) {
                unpack(&held[t], &nests[t], &p.w, table, first + t, block, n_tiles, false, form);
                if (bits == 8) add_block(own + t, held + t, 1, x, n_rows, false, form);
            }
            if (bits < 8) add_block(own, held, n_tiles, x, n_rows, false, form);
        }
        UNROLL
        for (int i = 0; i < n_rows * n_tiles; i++) {
            const int at = i / n_tiles * PANEL_TILES + i % n_tiles;
            sums[first + at] = own[at];
        }
    }
}

/* With few rows the scales are much of the work, so the commonest kind has a loop of its own. */
KERNEL void stream(vfloat *sums, struct panel p, int n_rows, enum layout_values form) {
    const bool has_scalings = stored_bits(form) == 4 || stored_bits(form) == 5;
    if (n_rows <= 2 && has_scalings && p.w.layout.scaling == SCALING_NESTED)
        stream_tiles(sums, p, n_rows, SCALING_NESTED, form);
    else
        stream_tiles(sums, p, n_rows, p.w.layout.scaling, form);
}

KERNEL void stream_all(vfloat *sums, struct panel p, int n_abreast, enum layout_values form) {
    for (int left = p.n_rows; left > 0;
         left -= n_abreast, p.x += n_abreast, sums += n_abreast * PANEL_TILES) {
        _Static_assert(MOST_ROWS == 4, "a case for each");
        switch (min_int(left, n_abreast)) {
        case 1: stream(sums, p, 1, form); break;
        case 2: stream(sums, p, 2, form); break;
        case 3: stream(sums, p, 3, form); break;
        default: stream(sums, p, 4, form); break;
        }
    }
}

/* The sums are held in registers, while a tile is read from end to end. More than MOST_ROWS
 * take further passes, and unpack again. */
DEFINE_VARIANT(panel_streamed, stream_all, MOST_ROWS)
