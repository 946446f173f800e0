#include "runtime/grammar/machine.h"

#include "base/mem.h"

#include <stdlib.h>
#include <string.h>

/* Of the states. A byte of text takes 32 at most for each way to read it. */
enum { MAX_BYTES = 256 << 20 };

/* Enough for indented JSON, but too little for a model to get lost in. */
enum { INDENT_PER_LEVEL = 4, MAX_INDENT = 64 };

static void push(struct machine *m, struct threads *list, struct thread t) {
    if (list->n < list->capacity ||
        mem_grow(&list->all, &list->capacity, list->n + 1, sizeof t, &m->error))
        list->all[list->n++] = t;
    else
        m->failed = true;
}

static void go_to(struct machine *m, const struct thread *from, int32_t node, uint32_t n_rounds) {
    push(m, &m->to_follow, (struct thread){node, from->callers, .n_rounds = n_rounds});
}

static int compare_threads(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct thread));
}

static size_t sort_distinct(struct thread threads[], size_t n) {
    size_t n_in_order = 1;
    while (n_in_order < n && compare_threads(&threads[n_in_order - 1], &threads[n_in_order]) < 0)
        n_in_order++;
    if (n_in_order >= n) return n;
    qsort(threads, n, sizeof *threads, compare_threads);
    size_t n_distinct = 1;
    for (size_t i = 1; i < n; i++)
        if (compare_threads(&threads[i], &threads[n_distinct - 1]))
            threads[n_distinct++] = threads[i];
    return n_distinct;
}

static int32_t number_set(struct machine *m, struct thread threads[], size_t n) {
    if (n == 0 || m->failed) return DEAD_STATE;
    n = sort_distinct(threads, n);
    int32_t state = -1;
    if (m->states.n_words < MAX_BYTES / sizeof *m->states.words)
        state = table_add(&m->states, threads, n * sizeof *threads, &m->error);
    else
        error_set(&m->error, PAWL_BAD_INPUT,
                  "the schema is too ambiguous for a reply of this length");
    m->failed = state < 0;
    return m->failed ? DEAD_STATE : state;
}

/* Moves a thread on by one node without reading, or settles it where it must read. `returned` is
 * the last set of callers that was resumed. */
static void follow(struct machine *m, struct thread t, int32_t *returned) {
    const struct node *node = &m->nodes[t.node];
    switch (node->kind) {
    case NODE_RETURN: {
        size_t n;
        const struct thread *callers = machine_threads(m, t.callers, &n);
        for (size_t i = 0; i < n && t.callers != *returned; i++) push(m, &m->to_follow, callers[i]);
        *returned = t.callers;
        break;
    }
    case NODE_EITHER:
        go_to(m, &t, node->next, t.n_rounds);
        go_to(m, &t, node->other, t.n_rounds);
        break;
    case NODE_LOOP: {
        const bool has_enough = t.n_rounds >= node->min;
        const bool counts = !has_enough || node->max != UNBOUNDED;
        if (has_enough) go_to(m, &t, node->next, 0);
        if (t.n_rounds < node->max) go_to(m, &t, node->other, t.n_rounds + counts);
        break;
    }
    case NODE_CALL: /* the rule rides along in the cursor, which is free */
        push(m, &m->calls,
             (struct thread){node->next, t.callers, t.n_rounds, {.state = node->other}});
        break;
    case NODE_GAP:
    case NODE_LEXEME:
        if (node->kind == NODE_GAP || lexeme_may_end(node->lexeme, &t.at))
            go_to(m, &t, node->next, t.n_rounds);
        push(m, &m->settled, t);
        break;
    default: push(m, &m->settled, t);
    }
}

static int compare_rules(const void *left, const void *right) {
    const struct thread *a = left, *b = right;
    return (a->at.state > b->at.state) - (a->at.state < b->at.state);
}

/* Starts each rule that is called, once for all its callers. */
static void start_calls(struct machine *m) {
    struct thread *calls = m->calls.all;
    if (m->calls.n > 1) qsort(calls, m->calls.n, sizeof *calls, compare_rules);
    for (size_t first = 0, end = 0; first < m->calls.n; first = end) {
        const uint32_t rule = calls[first].at.state;
        while (end < m->calls.n && calls[end].at.state == rule) calls[end++].at.state = 0;
        const int32_t callers = number_set(m, calls + first, end - first);
        push(m, &m->to_follow, (struct thread){.node = (int32_t)rule, .callers = callers});
    }
    m->calls.n = 0;
}

static int32_t settle(struct machine *m) {
    int32_t returned = DEAD_STATE;
    m->settled.n = 0;
    while (m->to_follow.n > 0) {
        follow(m, m->to_follow.all[--m->to_follow.n], &returned);
        if (m->to_follow.n == 0) start_calls(m);
    }
    return number_set(m, m->settled.all, m->settled.n);
}

int32_t machine_start(struct machine *m, const struct grammar *g) {
    m->nodes = g->nodes;
    m->failed = table_add(&m->states, "", 0, &m->error) != DEAD_STATE;
    if (m->failed) return DEAD_STATE;
    push(m, &m->to_follow, (struct thread){.node = g->start});
    return settle(m);
}

void machine_free(struct machine *m) {
    table_free(&m->states);
    mem_free(m->to_follow.all);
    mem_free(m->calls.all);
    mem_free(m->settled.all);
}

/* All the callers in a set are equally deep, as they have read the same JSON. */
static uint32_t most_indent(const struct machine *m, int32_t callers) {
    uint32_t most = 0;
    for (size_t n; callers != DEAD_STATE && most < MAX_INDENT; most += INDENT_PER_LEVEL)
        callers = machine_threads(m, callers, &n)->callers;
    return most;
}

static void take_gap(struct machine *m, struct thread t, uint8_t byte) {
    const uint32_t n_before = t.at.state++;
    if (n_before == 0 && byte == ' ') go_to(m, &t, m->nodes[t.node].next, t.n_rounds);
    if (n_before == 0 ? byte == '\n'
                      : (byte == ' ' || byte == '\t') && n_before <= most_indent(m, t.callers))
        push(m, &m->to_follow, t);
}

int32_t machine_step(struct machine *m, int32_t state, uint8_t byte) {
    size_t n;
    const struct thread *threads = machine_threads(m, state, &n);
    while (n-- > 0) { /* to_follow is a stack, so most will settle in order */
        struct thread t = threads[n];
        const struct node *node = &m->nodes[t.node];
        if (node->kind == NODE_GAP) take_gap(m, t, byte);
        if (node->kind == NODE_LITERAL && (uint8_t)node->bytes[t.at.state] == byte) {
            if (++t.at.state == node->max)
                go_to(m, &t, node->next, t.n_rounds);
            else
                push(m, &m->to_follow, t);
        }
        if (node->kind == NODE_LEXEME && lexeme_take(node->lexeme, &t.at, byte))
            push(m, &m->to_follow, t);
    }
    return settle(m);
}

void machine_next_bytes(const struct machine *m, int32_t state, uint64_t bytes[4]) {
    size_t n;
    const struct thread *threads = machine_threads(m, state, &n);
    memset(bytes, 0, 4 * sizeof *bytes);
    for (const struct thread *t = threads; t < threads + n; t++) {
        const struct node *node = &m->nodes[t->node];
        if (node->kind == NODE_LEXEME) lexeme_next_bytes(node->lexeme, &t->at, bytes);
        if (node->kind == NODE_GAP) bytes[0] |= 1ULL << ' ' | 1ULL << '\t' | 1ULL << '\n';
        if (node->kind != NODE_LITERAL) continue;
        const uint8_t byte = (uint8_t)node->bytes[t->at.state];
        bytes[byte / 64] |= 1ULL << byte % 64;
    }
}

int32_t machine_filter(struct machine *m, int32_t state,
                       bool keep(void *context, const struct node *node, struct thread *t),
                       void *context) {
    size_t n;
    const struct thread *threads = machine_threads(m, state, &n);
    m->settled.n = 0;
    for (size_t i = 0; i < n; i++) {
        struct thread t = threads[i];
        if (keep(context, &m->nodes[t.node], &t)) push(m, &m->settled, t);
    }
    return number_set(m, m->settled.all, m->settled.n);
}
