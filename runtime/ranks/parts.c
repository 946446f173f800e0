#include "runtime/ranks/parts.h"

#include "base/util.h"

#include <assert.h>
#include <math.h>

enum { MATMUL_BAND_ROWS = 64 }; /* which both back ends take through their weights together */

enum { HIDING_FACTOR = 6 }; /* with so many times rows_per_reading, the reading no longer shows */

/* With M small parts, the step lasts (M + n_stages - 1) * (rows_per_reading + n_rows / M). */
int parts_choose_rows(int n_rows, int n_stages, double rows_per_reading) {
    const double ideal = sqrt((n_stages - 1) * n_rows / rows_per_reading);
    const double least = n_rows / (HIDING_FACTOR * rows_per_reading);
    const int n = ceil_div(n_rows, (int)fmax(round(fmax(ideal, least)), 1));
    if (n == n_rows || 4 * n < 3 * MATMUL_BAND_ROWS) return n;
    return (n + MATMUL_BAND_ROWS / 2) / MATMUL_BAND_ROWS * MATMUL_BAND_ROWS;
}

/* Logged rows leave the state where it was, so a later part could not go on from them. */
static int end_of_part(const struct batch *whole, int end) {
    for (const struct batch_seq *s = whole->seqs; s < whole->seqs + whole->n_seqs; s++)
        if (s->n_logged && is_below(end - 1 - s->first_row, s->n_rows))
            return s->first_row + s->n_rows;
    return min_int(end, whole->n_rows);
}

/* The sequence's rows from `skipped` to `end`, with the stores that follow those rows. */
static struct batch_seq cut_seq(const struct batch *whole, const struct batch_seq *s, int skipped,
                                int end, struct batch_store *stores) {
    struct batch_seq cut = *s;
    cut.n_rows = end - skipped;
    cut.position += skipped;
    cut.n_fold = skipped ? 0 : s->n_fold;
    cut.n_stores = 0;
    for (int i = s->first_store; i < s->first_store + s->n_stores; i++) {
        const struct batch_store store = whole->stores[i];
        if ((store.n_rows > skipped || !skipped) && store.n_rows <= end)
            stores[cut.n_stores++] = (struct batch_store){store.n_rows - skipped, store.state_at};
    }
    return cut;
}

struct batch parts_cut(const struct batch *whole, int first_row, int n_rows,
                       struct part_room room) {
    const int end = end_of_part(whole, first_row + n_rows);
    struct batch part = *whole;
    part.first_row = first_row;
    part.n_rows = end - first_row;
    part.tokens += first_row;
    part.positions += first_row;
    part.seqs = room.seqs, part.stores = room.stores, part.samples = room.samples;
    part.n_seqs = part.n_samples = 0;

    int n_stores = 0;
    for (const struct batch_seq *s = whole->seqs; s < whole->seqs + whole->n_seqs; s++) {
        const int skipped = max_int(first_row - s->first_row, 0);
        const int own_end = min_int(end - s->first_row, s->n_rows);
        if (skipped >= own_end) continue;
        struct batch_seq *cut = &room.seqs[part.n_seqs++];
        *cut = cut_seq(whole, s, skipped, own_end, room.stores + n_stores);
        cut->first_row += skipped - first_row;
        cut->first_store = n_stores;
        n_stores += cut->n_stores;
    }
    for (const struct batch_sample *s = whole->samples; s < whole->samples + whole->n_samples;
         s++) {
        assert(s == whole->samples || s[-1].row <= s->row);
        if (s->row < first_row && part.results) part.results++;
        if (!is_below(s->row - first_row, part.n_rows)) continue;
        room.samples[part.n_samples] = *s;
        room.samples[part.n_samples++].row -= first_row;
    }
    return part;
}
