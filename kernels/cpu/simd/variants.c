/* The matmul's variants, and the rule that picks one where no tuning table has. */
#include "kernels/cpu/simd/panel.h"

static bool has_integers(const struct backend *be, const struct matrix *w, int n_rows) {
    (void)be, (void)n_rows;
    for (int i = 0; i < w->n_segments; i++)
        if (layout_is_integer(w->segments[i].layout)) return true;
    return false;
}

#ifdef HAS_WORD_DOT
static bool has_int8(const struct backend *be, const struct matrix *w, int n_rows) {
    (void)be, (void)n_rows;
    for (int i = 0; i < w->n_segments; i++)
        if (w->segments[i].layout.values == VALUES_INT8) return true;
    return false;
}
#endif

static const struct {
    struct variant about;
    panel_fn *multiply;
} variants[] = {
    {{"held", has_integers}, ISA(panel_held)},
    {{"staged", has_integers}, ISA(panel_staged)},
    {{"streamed", has_integers}, ISA(panel_streamed)},
#ifdef HAS_WORD_DOT
    {{"paired", has_int8}, ISA(panel_paired)},
#endif
};

const struct variant *ISA(matmul_variant)(const struct backend *be, int index) {
    (void)be;
    return index < (int)COUNT_OF(variants) ? &variants[index].about : NULL;
}

panel_fn *ISA(panel_choose)(const struct matrix *w, int n_rows) {
    const int chosen = chosen_variant(&w->choices, n_rows);
    if (chosen >= 0) return variants[chosen].multiply;
    if ((int)HELD_TILES == PANEL_TILES) return ISA(panel_held);
    if (n_rows <= 4) return ISA(panel_streamed);
#ifdef HAS_WORD_DOT
    /* Zen 1 and Zen 2 multiply integers in one pipe, and add them in three. */
    if (__builtin_cpu_is("amdfam17h")) return ISA(panel_paired);
#endif
    return ISA(panel_staged);
}
