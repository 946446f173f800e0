#include "kernels/cuda/plan.h"

enum { MOST_QUERIES_TO_SPREAD = 4 * WALKED_QUERIES };

struct plan_limits plan_limits(int group, int max_seqs) {
    /* A row has 128 spans at a context of 262,144. The extra rows are for short prompts. */
    const int n_row_spans = 128 * min_int(max_seqs + 16, 64);
    return (struct plan_limits){group, n_row_spans, n_row_spans * group};
}

int plan_max_walked(int group, int n_rows, int n_seqs) {
    return n_rows * group / WALKED_QUERIES + n_seqs;
}

static struct attention_item item_of(const struct batch_seq *seq, int group, int first_query,
                                     int most_queries) {
    return (struct attention_item){
        .first_row = seq->first_row,
        .position = seq->position,
        .pages_at = seq->pages_at,
        .first_query = first_query,
        .n_queries = min_int(most_queries, seq->n_rows * group - first_query),
    };
}

static int spans_seen_by(const struct attention_item *item, int group) {
    const int last = item->position + (item->first_query + item->n_queries - 1) / group;
    int n = 1;
    while (span_first_tile(n) <= last / KV_TILE) n++;
    return n;
}

/* Returns false, with the counts unchanged, if there is no room. */
static bool spread(struct plan *plan, int *n_slots, const struct batch_seq *seq,
                   const struct plan_limits *limits) {
    const int n_queries = seq->n_rows * limits->group;
    const bool is_wide = n_queries > SPREAD_QUERIES;
    struct attention_item *items = is_wide ? plan->wide : plan->spread;
    int *n_kept = is_wide ? &plan->n_wide : &plan->n_spread;
    int n_items = *n_kept, slot = *n_slots;
    for (int first = 0; first < n_queries; first += WIDE_QUERIES) {
        struct attention_item item = item_of(seq, limits->group, first, WIDE_QUERIES);
        item.n_spans = spans_seen_by(&item, limits->group);
        item.first_slot = slot;
        slot += item.n_spans * item.n_queries;
        if (slot > limits->max_slots || n_items + item.n_spans > limits->max_spread) return false;
        for (; item.span < item.n_spans; item.span++) items[n_items++] = item;
    }
    *n_kept = n_items;
    *n_slots = slot;
    return true;
}

/* The last queries see the most, so their blocks start first. */
static void walk(struct plan *plan, const struct batch_seq *seq, int group) {
    for (int i = ceil_div(seq->n_rows * group, WALKED_QUERIES) - 1; i >= 0; i--)
        plan->walked[plan->n_walked++] = item_of(seq, group, i * WALKED_QUERIES, WALKED_QUERIES);
}

void plan_attention(struct plan *plan, const struct batch *batch,
                    const struct plan_limits *limits) {
    plan->n_spread = plan->n_wide = plan->n_walked = 0;
    int n_slots = 0;
    for (int decoded = 1; decoded >= 0; decoded--) {
        for (int i = 0; i < batch->n_seqs; i++) {
            const struct batch_seq *seq = &batch->seqs[i];
            if ((seq->n_rows == 1) != decoded) continue;
            const bool few = seq->n_rows * limits->group <= MOST_QUERIES_TO_SPREAD;
            if (!few || !spread(plan, &n_slots, seq, limits)) walk(plan, seq, limits->group);
        }
    }
}

/* A short chunk comes before a snapshot or at the end, and is_chunked leaves few of those. */
int plan_max_chunks(int n_rows) { return n_rows / CHUNK_ROWS + n_rows / CHUNKED_LEAST_ROWS; }

void plan_chunks(struct chunk_plan *plan, const struct batch *batch) {
    for (int i = 0; i < batch->n_seqs; i++) {
        const struct batch_seq *seq = &batch->seqs[i];
        if (!is_chunked(seq)) continue;
        plan->scans[plan->n_scans++] = (struct delta_scan){i, plan->n_chunks};
        for (int s = 0, row = 0; s <= seq->n_stores; s++) {
            const int due =
                s < seq->n_stores ? batch->stores[seq->first_store + s].n_rows : seq->n_rows;
            while (row < due) {
                plan->chunks[plan->n_chunks] = chunk_from(seq, row, due);
                row += plan->chunks[plan->n_chunks++].n_rows;
            }
        }
    }
}
