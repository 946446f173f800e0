/* lexeme.c: the tables of a lexeme, and what they tell about lengths. */
#include "runtime/grammar/lexeme.h"

#include "base/digest.h"
#include "base/util.h"

#include <string.h>

bool lexeme_is_viable(const struct lexeme *l, uint32_t state, uint32_t length) {
    if (length == UNBOUNDED) return true;
    const uint32_t n_needed = length < l->min_length ? l->min_length - length : 0;
    uint32_t row = n_needed;
    if (row >= l->n_rows)
        row = l->first_repeated + (row - l->first_repeated) % (l->n_rows - l->first_repeated);
    const uint32_t excess = l->excess[(size_t)row * l->automaton->n_states + state];
    return excess != AUTOMATON_NEVER && (uint64_t)length + n_needed + excess <= l->max_length;
}

void lexeme_forget_length(const struct lexeme *l, struct cursor *at, uint32_t n_characters) {
    if (at->length >= l->min_length &&
        (uint64_t)at->length + n_characters + l->most_excess < l->max_length)
        at->length = UNBOUNDED;
}

/* Adds rows to `rows` until there is one for min_length, or one comes again. */
static bool find_rows(struct compiler *c, struct lexeme *l, struct table *rows) {
    const struct automaton *a = l->automaton;
    uint32_t *row = compiler_array(c, a->n_states, sizeof *row);
    if (!row || table_add(rows, a->distances, a->n_states * sizeof *row, c->err) < 0) return false;
    for (uint32_t k = 1; k <= l->min_length; k++) {
        if (!compiler_spend(c, 4 * a->n_states + a->starts[a->n_states])) return false;
        const uint32_t *before = table_key(rows, (int32_t)k - 1);
        for (uint32_t q = 0; q < a->n_states; q++) {
            row[q] = AUTOMATON_NEVER;
            for (const struct edge *e = automaton_edges(a, q); e < automaton_edges(a, q + 1); e++)
                row[q] = min_size(row[q], before[e->to]);
        }
        const int32_t id = table_add(rows, row, a->n_states * sizeof *row, c->err);
        if (id < 0) return false;
        l->first_repeated = (uint32_t)id;
        if (l->first_repeated < k) break;
    }
    return true;
}

static bool find_excess(struct compiler *c, struct lexeme *l) {
    const size_t n_states = l->automaton->n_states;
    struct table rows = {0};
    uint32_t *excess = find_rows(c, l, &rows)
                           ? arena_array(c->kept, rows.n_entries * n_states, sizeof *excess, c->err)
                           : NULL;
    for (int32_t k = 0; excess && k < rows.n_entries; k++) {
        uint32_t *row = memcpy(excess + k * n_states, table_key(&rows, k), n_states * sizeof *row);
        for (size_t q = 0; q < n_states; q++)
            if (row[q] != AUTOMATON_NEVER) l->most_excess = max_size(l->most_excess, row[q]);
    }
    l->excess = excess;
    l->n_rows = (uint32_t)rows.n_entries;
    table_free(&rows);
    return excess != NULL;
}

static uint32_t plain_from(uint32_t code) {
    code = max_size(code, ' ');
    while (code < 0x80 && strchr(LEXEME_NOT_PLAIN, (int)code)) code++;
    return code >= FIRST_SURROGATE && code <= LAST_SURROGATE ? LAST_SURROGATE + 1 : code;
}

/* The least openness among the states that plain characters lead to; none, if one is refused. */
static uint8_t openness_beyond(const struct automaton *a, const uint8_t openness[], uint32_t q) {
    uint8_t least = OPEN_ACCEPTS;
    uint32_t code = plain_from(0);
    for (const struct edge *e = automaton_edges(a, q); e < automaton_edges(a, q + 1); e++) {
        if (e->first > code) break;
        if (e->last < code) continue;
        least = min_int(least, openness[e->to]);
        code = plain_from(e->last + 1);
    }
    return code > LAST_CHARACTER ? least : OPEN_NOT;
}

static bool find_openness(struct compiler *c, struct lexeme *l) {
    const struct automaton *a = l->automaton;
    uint8_t *openness = arena_array(c->kept, a->n_states, 1, c->err);
    if (!openness) return false;
    for (uint32_t q = 0; q < a->n_states; q++)
        openness[q] = a->distances[q] == 0 ? OPEN_ACCEPTS : OPEN_SURVIVES;
    for (bool changed = true; changed;) {
        if (!compiler_spend(c, a->n_states + a->starts[a->n_states])) return false;
        changed = false;
        for (uint32_t q = a->n_states; q-- > 0;) {
            const uint8_t beyond = openness_beyond(a, openness, q);
            changed |= beyond < openness[q];
            openness[q] = min_int(openness[q], beyond);
        }
    }
    l->openness = openness;
    return true;
}

static bool find_digest(struct compiler *c, struct lexeme *l) {
    const struct automaton *a = l->automaton;
    struct digest d = digest_start(DIGEST_SHA256);
    digest_add(&d, &a->n_states, sizeof a->n_states);
    digest_add(&d, a->starts, (a->n_states + 1) * sizeof *a->starts);
    digest_add(&d, a->distances, a->n_states * sizeof *a->distances);
    digest_add(&d, a->edges, a->starts[a->n_states] * sizeof *a->edges);
    digest_words(l->digest, d);
    return compiler_spend(c, d.n_bytes);
}

const struct lexeme *lexeme_create(struct compiler *c, const struct automaton *a,
                                   enum spelling spelling, uint32_t min_length,
                                   uint32_t max_length) {
    const uint64_t key[] = {(uintptr_t)a, spelling, min_length, max_length};
    const int32_t id = table_add(&c->lexemes, key, sizeof key, c->err);
    if (id < 0) return NULL;
    if (c->lexemes.entries[id].pointer) return c->lexemes.entries[id].pointer;

    struct lexeme *l = arena_array(c->kept, 1, sizeof *l, c->err);
    if (!l) return NULL;
    *l = (struct lexeme){a, spelling, min_length, .max_length = max_length};
    if (!find_excess(c, l)) return NULL;
    if (spelling != SPELLING_BARE && !(find_openness(c, l) && find_digest(c, l))) return NULL;
    return c->lexemes.entries[id].pointer = l;
}

const struct lexeme *lexeme_respelt(struct compiler *c, const struct lexeme *l,
                                    enum spelling spelling) {
    struct lexeme *copy =
        compiler_spend(c, sizeof *l / 2) ? arena_array(c->kept, 1, sizeof *l, c->err) : NULL;
    if (!copy) return NULL;
    *copy = *l;
    copy->spelling = spelling;
    return copy;
}
