#include "runtime/grammar/walk.h"

#include "base/mem.h"

#include <string.h>

/* A row holds, for each byte, the row of the state that it leads to; or one of the first two. */
enum { REFUSED, UNKNOWN, FIRST_ROW, SPARE_ROWS = 2048 };

enum { LEXEME_ROWS = 1024 }; /* with more, they cost more to fill in than they save */

struct walker {
    uint32_t (*rows)[256];
    int32_t *states; /* of each row */
    uint32_t n_rows, max_rows;

    uint32_t *path; /* the row at each depth */
    int32_t *path_states;
    struct cursor *cursors; /* at each depth, in a walk without rows */
};

struct walker *walker_create(size_t max_bytes, struct pawl_error *err) {
    struct walker *w = mem_zalloc(sizeof *w, err);
    if (!w) return NULL;
    w->max_rows = (uint32_t)max_bytes + SPARE_ROWS;
    w->rows = mem_map(w->max_rows * sizeof *w->rows, err);
    w->states = mem_array(w->max_rows, sizeof *w->states, err);
    w->path = mem_array(max_bytes + 1, sizeof *w->path, err);
    w->path_states = mem_array(max_bytes + 1, sizeof *w->path_states, err);
    w->cursors = mem_array(max_bytes + 1, sizeof *w->cursors, err);
    if (w->rows && w->states && w->path && w->path_states && w->cursors) return w;
    walker_destroy(w);
    return NULL;
}

void walker_destroy(struct walker *w) {
    if (!w) return;
    mem_unmap(w->rows, w->max_rows * sizeof *w->rows);
    mem_free(w->states);
    mem_free(w->path);
    mem_free(w->path_states);
    mem_free(w->cursors);
    mem_free(w);
}

static uint32_t row_of(struct walker *w, struct machine *m, int32_t state) {
    if (state == DEAD_STATE) return REFUSED;
    uint32_t *row = &m->states.entries[state].number; /* which may be left from an earlier walk */
    if (*row >= FIRST_ROW && *row < w->n_rows && w->states[*row] == state) return *row;

    *row = w->n_rows++;
    w->states[*row] = state;
    uint64_t candidates[4];
    machine_next_bytes(m, state, candidates);
    uint32_t *next = memset(w->rows[*row], REFUSED, sizeof *w->rows);
    for (int i = 0; i < 4; i++)
        for (uint64_t bits = candidates[i]; bits; bits &= bits - 1)
            next[64 * i + __builtin_ctzll(bits)] = UNKNOWN;
    return *row;
}

static void keep_only_path(struct walker *w, struct machine *m, size_t depth) {
    for (size_t i = 0; i <= depth; i++) w->path_states[i] = w->states[w->path[i]];
    w->n_rows = FIRST_ROW;
    for (size_t i = 0; i <= depth; i++) w->path[i] = row_of(w, m, w->path_states[i]);
}

static uint32_t learn_step(struct walker *w, struct machine *m, const struct trie_node *node) {
    if (w->n_rows == w->max_rows) keep_only_path(w, m, node->depth);
    const uint32_t from = w->path[node->depth];
    const uint32_t to = row_of(w, m, machine_step(m, w->states[from], node->byte));
    w->rows[from][node->byte] = to;
    return to;
}

/* Returns false if it gives up, because it has come to need most_rows. */
static bool walk(struct walker *w, uint32_t mask[], const struct trie *t, struct machine *m,
                 int32_t state, uint32_t most_rows) {
    if (state == DEAD_STATE) return true;
    uint32_t(*const rows)[256] = w->rows, *const path = w->path;
    const struct trie_node *const nodes = t->nodes, *const end = nodes + t->n_nodes;
    w->n_rows = FIRST_ROW;
    path[0] = row_of(w, m, state);
    for (const struct trie_node *node = nodes; node < end;) {
        uint32_t row = rows[path[node->depth]][node->byte];
        if (row == UNKNOWN) {
            if (w->n_rows == most_rows) return false;
            row = learn_step(w, m, node);
        }
        if (row == REFUSED) {
            node = nodes + node->after;
            continue;
        }
        path[node->depth + 1] = row;
        mask[node->token / 32] |= 1U << node->token % 32;
        node++;
    }
    return true;
}

void walker_run(struct walker *w, uint32_t mask[], const struct trie *t, struct machine *m,
                int32_t state) {
    walk(w, mask, t, m, state, UINT32_MAX);
}

void walker_run_lexeme(struct walker *w, uint32_t mask[], const struct trie *t, struct machine *m,
                       int32_t state) {
    if (walk(w, mask, t, m, state, LEXEME_ROWS)) return;
    size_t n_threads;
    const struct thread *thread = machine_threads(m, state, &n_threads);
    const struct lexeme *l = m->nodes[thread->node].lexeme;
    w->cursors[0] = thread->at;
    for (uint32_t i = 0; i < t->n_nodes;) {
        const struct trie_node *node = &t->nodes[i];
        struct cursor *at = &w->cursors[node->depth + 1];
        *at = at[-1];
        const bool fits = lexeme_take(l, at, node->byte);
        mask[node->token / 32] |= (uint32_t)fits << node->token % 32;
        i = fits ? i + 1 : node->after;
    }
}
