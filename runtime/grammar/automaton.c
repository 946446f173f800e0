#include "runtime/grammar/automaton.h"

#include "base/mem.h"
#include "base/utf8.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

enum { STATE_STEPS = 24, EDGE_STEPS = 8 };

const struct automaton automaton_any = {
    .n_states = 1,
    .starts = (const uint32_t[]){0, 2},
    .edges =
        (const struct edge[]){{0, FIRST_SURROGATE - 1, 0}, {LAST_SURROGATE + 1, LAST_CHARACTER, 0}},
    .distances = (const uint32_t[]){0},
};

const struct edge *automaton_seek(const struct automaton *a, uint32_t state, uint32_t code) {
    uint32_t low = a->starts[state], high = a->starts[state + 1];
    while (low < high) {
        const uint32_t middle = low + (high - low) / 2;
        if (a->edges[middle].last < code)
            low = middle + 1;
        else
            high = middle;
    }
    return a->edges + low;
}

bool automaton_accepts(const struct automaton *a, const char *text, size_t n_bytes) {
    if (a->n_states == 0) return false;
    uint32_t state = 0, code;
    for (size_t at = 0; at < n_bytes;) {
        at += (size_t)utf8_decode(text + at, n_bytes - at, &code);
        const struct edge *e = automaton_seek(a, state, code);
        if (e == automaton_edges(a, state + 1) || e->first > code) return false;
        state = e->to;
    }
    return a->distances[state] == 0;
}

/* ---- Exploring ---- */

struct found_state {
    uint32_t start, end; /* of its edges */
    uint32_t distance, final_number;
};

struct explorer {
    struct compiler *c;
    struct table keys;
    struct found_state *states; /* the last is the one whose edges are being added */
    struct edge *edges;
    size_t n_states, states_capacity, n_edges, edges_capacity;
};

static bool add_edge(struct explorer *x, struct edge e) {
    if (e.first > e.last) return true;
    if (x->n_edges > x->states[x->n_states - 1].start) {
        struct edge *before = &x->edges[x->n_edges - 1];
        if (before->to == e.to && before->last + 1 == e.first) {
            before->last = e.last;
            return true;
        }
    }
    if (!mem_grow(&x->edges, &x->edges_capacity, x->n_edges + 1, sizeof e, x->c->err)) return false;
    x->edges[x->n_edges++] = e;
    return true;
}

bool explorer_edge(struct explorer *x, uint32_t first, uint32_t last, const void *key,
                   size_t n_bytes) {
    if (first > last || (first >= FIRST_SURROGATE && last <= LAST_SURROGATE)) return true;
    if (!compiler_spend(x->c, EDGE_STEPS + n_bytes / 4)) return false;
    const int32_t to = table_add(&x->keys, key, n_bytes, x->c->err);
    return to >= 0 && add_edge(x, (struct edge){first, min_size(last, FIRST_SURROGATE - 1), to}) &&
           add_edge(x, (struct edge){max_size(first, LAST_SURROGATE + 1), last, to});
}

static bool find_states(struct explorer *x, explore_fn *explore, void *context) {
    struct buf key = {0}; /* a copy, as the table moves when it grows */
    bool ok = true;
    for (int32_t q = 0; ok && q < x->keys.n_entries; q++) {
        buf_truncate(&key, 0);
        buf_add(&key, table_key(&x->keys, q), x->keys.entries[q].n_bytes);
        ok = buf_check(&key, x->c->err) && compiler_spend(x->c, STATE_STEPS) &&
             mem_grow(&x->states, &x->states_capacity, q + 1, sizeof *x->states, x->c->err);
        if (!ok) break;
        struct found_state *s = &x->states[x->n_states++];
        bool accepts = false;
        s->start = (uint32_t)x->n_edges;
        ok = explore(x, context, key.data, key.n_bytes, &accepts);
        s->end = (uint32_t)x->n_edges;
        s->distance = accepts ? 0 : AUTOMATON_NEVER;
    }
    buf_free(&key);
    return ok;
}

/* Most edges lead to later states, so a few sweeps from the last state settle the distances. */
static bool find_distances(struct explorer *x) {
    for (bool changed = true; changed;) {
        if (!compiler_spend(x->c, x->n_states + x->n_edges / 2)) return false;
        changed = false;
        for (size_t q = x->n_states; q-- > 0;) {
            struct found_state *s = &x->states[q];
            for (uint32_t i = s->start; i < s->end; i++) {
                const uint32_t beyond = x->states[x->edges[i].to].distance;
                if (beyond == AUTOMATON_NEVER || beyond + 1 >= s->distance) continue;
                s->distance = beyond + 1;
                changed = true;
            }
        }
    }
    return true;
}

static const struct automaton *keep_live_states(struct explorer *x) {
    uint32_t n_live = 0, n_edges = 0;
    for (size_t q = 0; q < x->n_states; q++)
        if (x->states[q].distance != AUTOMATON_NEVER) x->states[q].final_number = n_live++;

    struct automaton *a = arena_array(x->c->kept, 1, sizeof *a, x->c->err);
    uint32_t *starts = arena_array(x->c->kept, n_live + 1, sizeof *starts, x->c->err);
    uint32_t *distances = arena_array(x->c->kept, n_live, sizeof *distances, x->c->err);
    struct edge *edges = arena_array(x->c->kept, x->n_edges, sizeof *edges, x->c->err);
    if (!a || !starts || !distances || !edges) return NULL;

    for (const struct found_state *s = x->states; s < x->states + x->n_states; s++) {
        if (s->distance == AUTOMATON_NEVER) continue;
        for (const struct edge *e = x->edges + s->start; e < x->edges + s->end; e++)
            if (x->states[e->to].distance != AUTOMATON_NEVER)
                edges[n_edges++] = (struct edge){e->first, e->last, x->states[e->to].final_number};
        distances[s->final_number] = s->distance;
        starts[s->final_number + 1] = n_edges;
    }
    *a = (struct automaton){n_live, starts, edges, distances};
    return a;
}

const struct automaton *automaton_explore(struct compiler *c, explore_fn *explore, void *context,
                                          const void *start_key, size_t n_bytes) {
    struct explorer x = {.c = c};
    const bool ok = mem_grow(&x.edges, &x.edges_capacity, 1, sizeof *x.edges, c->err) &&
                    table_add(&x.keys, start_key, n_bytes, c->err) == 0 &&
                    find_states(&x, explore, context) && find_distances(&x);
    const struct automaton *a = ok ? keep_live_states(&x) : NULL;
    table_free(&x.keys);
    mem_free(x.states);
    mem_free(x.edges);
    return a;
}

/* ---- Words ---- */

struct word_list {
    const struct word *words;
    bool all_but;
};

/* The words from `first` up to `end` share n_bytes. All zero: the text has left every word. */
struct word_key {
    size_t first, end, n_bytes;
};

static int compare_words(const void *left, const void *right) {
    const struct word *a = left, *b = right;
    const int order = memcmp(a->text, b->text, min_size(a->n_bytes, b->n_bytes));
    return order ? order : (a->n_bytes > b->n_bytes) - (a->n_bytes < b->n_bytes);
}

static bool explore_words(struct explorer *x, void *context, const void *key, size_t n_bytes,
                          bool *accepts) {
    const struct word_list *list = context;
    const struct word *words = list->words;
    const struct word_key *k = key, other = {0};
    size_t i = k->first;
    while (i < k->end && words[i].n_bytes == k->n_bytes) i++;
    *accepts = (i > k->first) != list->all_but;

    uint32_t code, unused = 0; /* the first character that has no edge yet */
    while (i < k->end) {
        const char *text = words[i].text + k->n_bytes;
        const size_t n_more = (size_t)utf8_decode(text, words[i].n_bytes - k->n_bytes, &code);
        struct word_key next = {i, i, k->n_bytes + n_more};
        while (i < k->end && words[i].n_bytes >= next.n_bytes &&
               memcmp(words[i].text + k->n_bytes, text, n_more) == 0)
            next.end = ++i;
        if (list->all_but && code > 0 && !explorer_edge(x, unused, code - 1, &other, n_bytes))
            return false;
        if (!explorer_edge(x, code, code, &next, n_bytes)) return false;
        unused = code + 1;
    }
    return !list->all_but || explorer_edge(x, unused, LAST_CHARACTER, &other, n_bytes);
}

const struct automaton *automaton_of_words(struct compiler *c, struct word words[], size_t n_words,
                                           bool all_but) {
    for (size_t i = 0; i < n_words; i++)
        if (!compiler_spend(c, words[i].n_bytes + STATE_STEPS)) return NULL;
    if (n_words) qsort(words, n_words, sizeof *words, compare_words);
    struct word_list list = {words, all_but};
    const struct word_key start = {.end = n_words};
    return automaton_explore(c, explore_words, &list, &start, sizeof start);
}

/* ---- Lines ---- */

/* The key is how much of the tag the line consists of so far, or -1 if it holds something else. */
static bool explore_lines(struct explorer *x, void *context, const void *key, size_t n_bytes,
                          bool *accepts) {
    const char *tag = context;
    const int n_matched = *(const int *)key;
    *accepts = true;
    for (uint32_t code = 0; code < 0x80; code++) {
        const bool goes_on = n_matched >= 0 && code == (uint32_t)tag[n_matched];
        if (goes_on && !tag[n_matched + 1]) continue;
        const int next = code == '\n' ? 0 : goes_on ? n_matched + 1 : -1;
        if (!explorer_edge(x, code, code, &next, n_bytes)) return false;
    }
    return explorer_edge(x, 0x80, LAST_CHARACTER, &(int){-1}, n_bytes);
}

const struct automaton *automaton_without_line(struct compiler *c, const char *tag) {
    return automaton_explore(c, explore_lines, (void *)tag, &(int){0}, sizeof(int));
}

/* ---- Intersections ---- */

static bool explore_pair(struct explorer *x, void *context, const void *key, size_t n_bytes,
                         bool *accepts) {
    const struct automaton *const *pair = context, *a = pair[0], *b = pair[1];
    const uint32_t *states = key;
    *accepts = a->distances[states[0]] == 0 && b->distances[states[1]] == 0;
    const struct edge *e = automaton_edges(a, states[0]), *f = automaton_edges(b, states[1]);
    while (e < automaton_edges(a, states[0] + 1) && f < automaton_edges(b, states[1] + 1)) {
        const uint32_t next[] = {e->to, f->to}, last = min_size(e->last, f->last);
        if (!compiler_spend(x->c, 1) ||
            !explorer_edge(x, max_size(e->first, f->first), last, next, n_bytes))
            return false;
        e += e->last == last;
        f += f->last == last;
    }
    return true;
}

const struct automaton *automaton_intersect(struct compiler *c, const struct automaton *a,
                                            const struct automaton *b) {
    if (a == b || a->n_states == 0 || b == &automaton_any) return a;
    if (b->n_states == 0 || a == &automaton_any) return b;
    const struct automaton *pair[] = {a, b};
    const int32_t id = table_add(&c->intersections, pair, sizeof pair, c->err);
    if (id < 0) return NULL;
    const uint32_t start[2] = {0};
    struct table_entry *known = &c->intersections.entries[id];
    if (!known->pointer)
        known->pointer = automaton_explore(c, explore_pair, pair, start, sizeof start);
    return known->pointer;
}
