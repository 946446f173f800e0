/* runs.h: taking one head of a recurrent state through a sequence's new rows, a run at a time.
 *
 * A run ends wherever the state is wanted: at a snapshot, and before the logged rows. */
#ifndef KERNELS_CPU_SIMD_RUNS_H
#define KERNELS_CPU_SIMD_RUNS_H

#include "kernels/cpu/simd/kernels.h"

enum { RUN_ROWS = 16 };

struct runs {
    const struct host_backend *host;
    const struct batch_seq *seq;
    const struct pieces *heads;
    int head, n_stored;
    size_t state_bytes;
    float *spare; /* for the state as it goes on through the logged rows */

    /* The run at hand takes the state through these rows, and leaves it at `to`. */
    int first, end;
    int first_logged; /* the place in the log of row `first`; negative if the run is not logged */
    const float *from;
    float *to;
};

/* Before the first run `to` is the head's own state, to which the caller applies the fold. */
static inline struct runs runs_start(const struct host_backend *host, const struct batch_seq *seq,
                                     const struct pieces *heads, int head, int n_floats,
                                     float *spare) {
    struct runs r = {host,
                     seq,
                     heads,
                     head,
                     .state_bytes = (size_t)n_floats * sizeof(float),
                     .spare = spare,
                     .to = host_piece(host, heads, seq->state_at, head)};
    if (seq->position == seq->n_fold) memset(r.to, 0, r.state_bytes);
    return r;
}

/* Stores the snapshots that are due. Returns false if no rows are left. */
static inline bool runs_next(struct runs *r) {
    const struct batch_seq *seq = r->seq;
    const int n_advanced = seq->n_rows - seq->n_logged;
    r->first = r->end, r->from = r->to;
    r->first_logged = r->first - n_advanced;
    r->end = min_int(r->first + RUN_ROWS, r->first_logged < 0 ? n_advanced : seq->n_rows);
    for (; r->n_stored < seq->n_stores; r->n_stored++) {
        const struct batch_store *s = &r->host->be.batch->stores[seq->first_store + r->n_stored];
        if (s->n_rows != r->first) {
            r->end = min_int(r->end, s->n_rows);
            break;
        }
        memcpy(host_piece(r->host, r->heads, s->state_at, r->head), r->from, r->state_bytes);
    }
    if (r->first_logged >= 0) r->to = r->spare;
    return r->first < seq->n_rows;
}

#endif
