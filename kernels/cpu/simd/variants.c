/* The matmul's variants, and the rule that picks one where no tuning table has. */
#include "kernels/cpu/simd/panel.h"

static bool has_integers(const struct backend *be, const struct matrix *w, int n_rows) {
    (void)be, (void)n_rows;
    for (int i = 0; i < w->n_segments; i++)
        if (layout_is_integer(w->segments[i].layout)) return true;
    return false;
}

#ifdef HAS_WORD_DOT
static bool has_bytes(const struct backend *be, const struct matrix *w, int n_rows) {
    (void)be, (void)n_rows;
    for (int i = 0; i < w->n_segments; i++)
        if (unpacks_to_bytes(w->segments[i].layout)) return true;
    return false;
}
#endif

static bool has_one_band(const struct backend *be, const struct matrix *w, int n_rows) {
    (void)be, (void)w;
    return n_rows <= BAND_ROWS;
}

static bool has_two_bands(const struct backend *be, const struct matrix *w, int n_rows) {
    return !has_one_band(be, w, n_rows);
}

static bool has_three_bands(const struct backend *be, const struct matrix *w, int n_rows) {
    return has_two_bands(be, w, n_rows - BAND_ROWS);
}

static const struct {
    struct variant about;
    panel_fn *multiply; /* or NULL for the rule's */
    struct blocking blocking;
} variants[] = {
    {{"held", has_integers}, ISA(panel_held), {1, 1}},
    {{"staged", has_integers}, ISA(panel_staged), {1, 1}},
    {{"tall", has_integers}, ISA(panel_tall), {1, 1}},
    {{"streamed", has_integers}, ISA(panel_streamed), {1, 1}},
#ifdef HAS_WORD_DOT
    {{"paired", has_bytes}, ISA(panel_paired), {1, 1}},
#endif
    {{"panels4", has_one_band}, NULL, {1, 4}},
    {{"bands2", has_two_bands}, NULL, {2, 1}},
    {{"bands4", has_three_bands}, NULL, {4, 1}},
    {{"bands8", has_three_bands}, NULL, {8, 1}},
};

const struct variant *ISA(matmul_variant)(const struct backend *be, int index) {
    (void)be;
    return index < (int)COUNT_OF(variants) ? &variants[index].about : NULL;
}

panel_fn *ISA(panel_choose)(const struct matrix *w, int n_rows) {
    const int chosen = chosen_variant(&w->choices, n_rows);
    if (chosen >= 0 && variants[chosen].multiply) return variants[chosen].multiply;
    if ((int)HELD_TILES == PANEL_TILES) return ISA(panel_held);
    if (n_rows <= 4) return ISA(panel_streamed);
#ifdef HAS_WORD_DOT
    /* Zen 1 and Zen 2 multiply integers in one pipe, and add them in three. */
    return __builtin_cpu_is("amdfam17h") ? ISA(panel_paired) : ISA(panel_tall);
#else
    return ISA(panel_staged);
#endif
}

struct blocking ISA(blocking_choose)(const struct matrix *w, int n_rows) {
    const int chosen = chosen_variant(&w->choices, n_rows);
    return chosen >= 0 ? variants[chosen].blocking : (struct blocking){1, 1};
}
