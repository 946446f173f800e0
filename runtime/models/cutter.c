#include "runtime/models/cutter.h"

#include "loader/excerpt.h"

#include <assert.h>
#include <string.h>

static void *take(struct cutter *c, int n_items, size_t item_bytes) {
    void *items = c->failed ? NULL : arena_array(c->arena, (size_t)n_items, item_bytes, c->err);
    c->failed = !items;
    return items;
}

/* A model holds its weights as constant, since its passes must not change them. */
static struct matrix *unlocked(const struct matrix *m) { return (struct matrix *)m; }

void kept_add(struct cutter *c, struct kept *k, struct stretch groups, int n_groups,
              int group_items) {
    if (k->n_stretches == k->capacity) {
        struct stretch *more = take(c, 2 * k->capacity + 4, sizeof *more);
        if (!more) return;
        if (k->capacity) memcpy(more, k->stretches, (size_t)k->capacity * sizeof *more);
        k->stretches = more;
        k->capacity = 2 * k->capacity + 4;
    }
    k->stretches[k->n_stretches++] =
        (struct stretch){k->n_passed + groups.first * group_items, groups.n * group_items};
    k->n_passed += n_groups * group_items;
    k->n_kept += groups.n * group_items;
}

/* `k` counts rows from the matrix's first. */
static void keep_of_segment(struct cutter *c, struct segment *s, const struct kept *k) {
    struct stretch *own = take(c, k->n_stretches, sizeof *own);
    struct excerpt *excerpt = take(c, 1, sizeof *excerpt);
    if (c->failed) return;
    int n = 0;
    for (const struct stretch *rows = k->stretches; rows < k->stretches + k->n_stretches; rows++) {
        const int first = max_int(rows->first - s->first_row, 0);
        const int end = min_int(rows->first + rows->n - s->first_row, s->n_rows);
        if (first < end) own[n++] = (struct stretch){first, end - first};
    }
    assert(n > 0);
    *excerpt = excerpt_rows(s->source, own, n);
    s->source = &excerpt->source;
    s->n_rows = excerpt->source.n_rows;
}

void cutter_keep_rows(struct cutter *c, const struct matrix *whole, const struct kept *k) {
    struct matrix *m = unlocked(whole);
    assert(c->failed || k->n_passed == m->n_rows);
    m->n_rows = 0;
    for (struct segment *s = m->segments; s < m->segments + m->n_segments; s++) {
        keep_of_segment(c, s, k);
        s->first_row = m->n_rows;
        m->n_rows += s->n_rows;
    }
}

void cutter_keep_columns(struct cutter *c, const struct matrix *whole, const struct kept *k) {
    struct matrix *m = unlocked(whole);
    struct excerpt *excerpts = take(c, m->n_segments, sizeof *excerpts);
    if (!excerpts) return;
    assert(k->n_passed == m->n_cols);
    for (int i = 0; i < m->n_segments; i++) {
        excerpts[i] = excerpt_columns(m->segments[i].source, k->stretches, k->n_stretches);
        m->segments[i].source = &excerpts[i].source;
    }
    m->n_cols = k->n_kept;
}

void cutter_keep_values(struct cutter *c, const struct vector *whole, const struct kept *k) {
    struct vector *v = (struct vector *)whole;
    if (!v || c->failed) return;
    int n = 0;
    for (const float *from = v->values; from < v->values + v->n_values; from += k->n_passed) {
        for (const struct stretch *s = k->stretches; s < k->stretches + k->n_stretches; s++) {
            memmove(v->values + n, from + s->first, (size_t)s->n * sizeof *from);
            n += s->n;
        }
    }
    memset(v->values + n, 0, (size_t)(v->n_values - n) * sizeof *v->values); /* now its padding */
    v->n_values = n;
}

void cutter_keep_experts(struct cutter *c, const struct matrix *m, struct stretch experts) {
    struct kept rows = {0};
    for (int i = 0; i < m->n_segments; i++)
        kept_add(c, &rows, experts, m->n_experts, m->segments[i].n_rows / m->n_experts);
    cutter_keep_rows(c, m, &rows);
    unlocked(m)->n_used = ceil_div(m->n_used * experts.n, m->n_experts); /* on average */
    unlocked(m)->n_experts = experts.n;
}

void cutter_keep_share(struct cutter *c, const struct matrix *whole, int shard, int n_shards) {
    struct matrix *m = unlocked(whole);
    if (matrix_is_shared(m)) return;
    for (struct segment *s = m->segments; s < m->segments + m->n_segments; s++) {
        const struct stretch share = stretch_share(s->n_rows, shard, n_shards);
        struct kept rows = {.n_passed = s->first_row};
        kept_add(c, &rows, share, s->n_rows, 1);
        s->n_whole_rows = s->n_rows;
        keep_of_segment(c, s, &rows);
        s->n_before = share.first;
        s->first_row += share.first;
    }
}
