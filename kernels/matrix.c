/* What can be said of a matrix from its shape alone. */
#include "kernels/backend.h"

#include <stdio.h>
#include <string.h>

#define APPEND(text, ...) snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

struct matrix_name matrix_name(const struct matrix *m) {
    bool is_mixed = false;
    for (int i = 1; i < m->n_segments; i++)
        is_mixed |= !layout_is_same(m->segments[i].layout, m->segments[0].layout);

    struct matrix_name name = {"", ""};
    if (m->n_experts) APPEND(name.shape, "%dof%d:", m->n_used, m->n_experts);
    for (int i = 0; i < m->n_segments; i++) {
        const char *plus = i ? "+" : "";
        APPEND(name.shape, "%s%d", plus, m->segments[i].n_rows / max_int(m->n_experts, 1));
        if (is_mixed || !i) APPEND(name.layouts, "%s%s", plus, layout_name(m->segments[i].layout));
    }
    APPEND(name.shape, "x%d", m->n_cols);
    return name;
}

bool matrix_same_shape(const struct matrix *a, const struct matrix *b) {
    if (a->n_cols != b->n_cols || a->n_segments != b->n_segments) return false;
    if (a->n_experts != b->n_experts || a->n_used != b->n_used) return false;
    for (int i = 0; i < a->n_segments; i++)
        if (a->segments[i].n_rows != b->segments[i].n_rows ||
            !layout_is_same(a->segments[i].layout, b->segments[i].layout))
            return false;
    return true;
}

size_t matrix_bytes(const struct matrix *m) {
    size_t n_bytes = 0;
    for (const struct segment *s = m->segments; s < m->segments + m->n_segments; s++)
        n_bytes += (size_t)s->n_rows * (layout_value_bytes(s->layout, m->n_cols) +
                                        layout_scaling_bytes(s->layout, m->n_cols));
    return n_bytes;
}

double matrix_share_used(const struct matrix *m) {
    return m->n_experts ? (double)m->n_used / m->n_experts : 1;
}

double matrix_share_read(const struct matrix *m, double n_rows) {
    return m->n_experts ? 1 - pow(1 - matrix_share_used(m), n_rows) : 1;
}
