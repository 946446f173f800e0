#include "loader/pile.h"

#include "base/util.h"

static void read_row(const struct weight_source *source, int row, const struct weight_row *out) {
    const struct weight_source *const *parts = ((const struct pile *)source)->parts;
    const int n = parts[0]->n_rows;
    parts[row / n]->read(parts[row / n], row % n, out);
}

static void drop_rows(const struct weight_source *source, int first_row, int n_rows) {
    const struct weight_source *const *parts = ((const struct pile *)source)->parts;
    const int n = parts[0]->n_rows, end = first_row + n_rows;
    for (int row = first_row; row < end; row += n - row % n)
        if (parts[row / n]->done)
            parts[row / n]->done(parts[row / n], row % n, min_int(n - row % n, end - row));
}

struct pile pile_of(const struct weight_source *const parts[], int n_parts) {
    const struct weight_source *first = parts[0];
    return (struct pile){
        {first->layout, n_parts * first->n_rows, first->n_cols, read_row, .done = drop_rows},
        parts};
}
