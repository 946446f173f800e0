/* regex.c: from the tree of a regular expression, by Thompson's construction and then the subset
 * construction, to an automaton. */
#include "runtime/grammar/regex.h"

#include "base/mem.h"
#include "base/util.h"

#include <stdlib.h>

enum { FAILED = -1, MATCHED = 0, NODE_STEPS = 32 };

/* Node MATCHED is a class of all characters, which leads to itself. */
struct nfa_node {
    enum regex_kind kind; /* never a sequence or a repeat */
    int32_t next, other;
    const struct regex_range *ranges;
    size_t n_ranges;
    uint32_t visit; /* the last closure that reached it */
};

struct nfa {
    struct compiler *c;
    struct nfa_node *nodes;
    size_t n_nodes, capacity;
    int32_t start; /* no node leads here */

    /* For one state at a time. Each has room for all the nodes. */
    uint32_t n_visits;
    int32_t *reached, *targets;
    size_t n_reached;
    const struct regex_range **ranges_left;
};

static int32_t add_node(struct nfa *n, struct nfa_node node) {
    if (node.next == FAILED || node.other == FAILED ||
        !mem_grow(&n->nodes, &n->capacity, n->n_nodes + 1, sizeof node, n->c->err))
        return FAILED;
    n->nodes[n->n_nodes] = node;
    return (int32_t)n->n_nodes++;
}

static int32_t either(struct nfa *n, int32_t a, int32_t b) {
    return add_node(n, (struct nfa_node){REGEX_CHOICE, .next = a, .other = b});
}

static int32_t build(struct nfa *n, const struct regex *r, int32_t next);

static int32_t build_star(struct nfa *n, const struct regex *body, int32_t next) {
    const int32_t loop = either(n, next, next), first = build(n, body, loop);
    if (first == FAILED) return FAILED;
    n->nodes[loop].next = first;
    return loop;
}

static int32_t build_repeat(struct nfa *n, const struct regex *r, int32_t next) {
    int32_t first = r->max < 0 ? build_star(n, r->last_child, next) : next;
    for (int i = r->min; i < r->max && first != FAILED; i++)
        first = either(n, build(n, r->last_child, first), next);
    for (int i = 0; i < r->min && first != FAILED; i++) first = build(n, r->last_child, first);
    return first;
}

/* Returns the node that matches `r` and goes on to `next`. */
static int32_t build(struct nfa *n, const struct regex *r, int32_t next) {
    if (next == FAILED || !compiler_spend(n->c, NODE_STEPS)) return FAILED;
    if (r->kind == REGEX_REPEAT) return build_repeat(n, r, next);
    if (r->kind == REGEX_SEQUENCE) {
        for (r = r->last_child; r; r = r->previous) next = build(n, r, next);
        return next;
    }
    if (r->kind == REGEX_CHOICE) {
        int32_t first = build(n, r->last_child, next);
        for (r = r->last_child->previous; r; r = r->previous)
            first = either(n, build(n, r, next), first);
        return first;
    }
    return add_node(
        n, (struct nfa_node){r->kind, .next = next, .ranges = r->ranges, .n_ranges = r->n_ranges});
}

static void reach(struct nfa *n, int32_t id) {
    if (n->nodes[id].visit == n->n_visits) return;
    n->nodes[id].visit = n->n_visits;
    n->reached[n->n_reached++] = id;
}

/* Finds all that follows from a set with no character read. Returns whether MATCHED does. */
static bool close_set(struct nfa *n, const int32_t set[], size_t n_set, bool at_end) {
    n->n_visits++;
    n->n_reached = 0;
    for (size_t i = 0; i < n_set; i++) reach(n, set[i]);
    for (size_t i = 0; i < n->n_reached; i++) {
        const struct nfa_node *node = &n->nodes[n->reached[i]];
        if (node->kind == REGEX_CHOICE) reach(n, node->other);
        if (node->kind == REGEX_CHOICE || (node->kind == REGEX_END && at_end) ||
            (node->kind == REGEX_BEGIN && set[0] == n->start))
            reach(n, node->next);
    }
    return n->nodes[MATCHED].visit == n->n_visits;
}

static int compare_ids(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Adds the edge that starts at `first`, which ends where any of the classes begins or ends. */
static bool add_next_edge(struct nfa *n, struct explorer *x, uint32_t first, uint32_t *last) {
    size_t n_targets = 0;
    *last = LAST_CHARACTER;
    n->n_visits++;
    for (size_t i = 0; i < n->n_reached; i++) {
        const struct nfa_node *node = &n->nodes[n->reached[i]];
        if (node->kind != REGEX_CLASS) continue;
        const struct regex_range *range = n->ranges_left[i], *end = node->ranges + node->n_ranges;
        while (range < end && range->last < first) range++;
        n->ranges_left[i] = range;
        if (range == end) continue;
        *last = min_size(*last, range->first > first ? range->first - 1 : range->last);
        if (range->first > first || n->nodes[node->next].visit == n->n_visits) continue;
        n->nodes[node->next].visit = n->n_visits;
        n->targets[n_targets++] = node->next;
    }
    qsort(n->targets, n_targets, sizeof *n->targets, compare_ids);
    if (n->nodes[MATCHED].visit == n->n_visits) n_targets = 1; /* nothing else matters then */
    return compiler_spend(n->c, n->n_reached + 4 * n_targets) &&
           explorer_edge(x, first, *last, n->targets, n_targets * sizeof *n->targets);
}

static bool explore_set(struct explorer *x, void *context, const void *key, size_t n_bytes,
                        bool *accepts) {
    struct nfa *n = context;
    *accepts = close_set(n, key, n_bytes / sizeof(int32_t), true);
    if (!compiler_spend(n->c, 2 * n->n_reached)) return false;
    if (close_set(n, key, n_bytes / sizeof(int32_t), false))
        return explorer_edge(x, 0, LAST_CHARACTER, &(int32_t){MATCHED}, sizeof(int32_t));

    for (size_t i = 0; i < n->n_reached; i++) n->ranges_left[i] = n->nodes[n->reached[i]].ranges;
    for (uint32_t first = 0, last; first <= LAST_CHARACTER; first = last + 1)
        if (!add_next_edge(n, x, first, &last)) return false;
    return true;
}

static const struct automaton *compile_tree(struct nfa *n, const struct regex *tree) {
    static const struct regex_range all = {0, LAST_CHARACTER};
    static const struct regex any = {REGEX_CLASS, .ranges = &all, .n_ranges = 1};
    const int32_t search = build_star(n, &any, build(n, tree, build(n, &any, MATCHED)));
    n->start = either(n, search, search);
    if (n->start == FAILED) return NULL;

    n->reached = compiler_array(n->c, n->n_nodes, sizeof *n->reached);
    n->targets = compiler_array(n->c, n->n_nodes, sizeof *n->targets);
    n->ranges_left = compiler_array(n->c, n->n_nodes, sizeof *n->ranges_left);
    if (!n->reached || !n->targets || !n->ranges_left) return NULL;
    return automaton_explore(n->c, explore_set, n, &n->start, sizeof n->start);
}

/* The repeat, if the whole tree is ^CLASS{min,max}$; otherwise NULL. */
static const struct regex *sole_repeat(const struct regex *tree) {
    const struct regex *sequence = tree->last_child, *end = sequence->last_child;
    if (sequence->previous || !end || end->kind != REGEX_END || !end->previous) return NULL;
    const struct regex *repeat = end->previous, *begin = repeat->previous;
    const bool is_anchored = begin && begin->kind == REGEX_BEGIN && !begin->previous;
    return is_anchored && repeat->kind == REGEX_REPEAT && repeat->last_child->kind == REGEX_CLASS
               ? repeat
               : NULL;
}

static bool explore_class(struct explorer *x, void *class, const void *key, size_t n_bytes,
                          bool *accepts) {
    const struct regex *r = class;
    *accepts = true;
    for (size_t i = 0; i < r->n_ranges; i++)
        if (!explorer_edge(x, r->ranges[i].first, r->ranges[i].last, key, n_bytes)) return false;
    return true;
}

static bool compile_texts(struct compiler *c, struct regex_texts *texts, const struct regex *tree) {
    const struct regex *repeat = sole_repeat(tree);
    texts->min_length = repeat ? (uint32_t)repeat->min : 0;
    texts->max_length = repeat && repeat->max >= 0 ? (uint32_t)repeat->max : UNBOUNDED;
    struct nfa n = {.c = c};
    texts->automaton = repeat
                           ? automaton_explore(c, explore_class, (void *)repeat->last_child, "", 0)
                           : compile_tree(&n, tree);
    mem_free(n.nodes);
    return texts->automaton != NULL;
}

const struct regex_texts *regex_compile(struct compiler *c, const char *pattern, size_t n_bytes) {
    if (!compiler_spend(c, n_bytes / 4)) return NULL;
    const int32_t id = table_add(&c->patterns, pattern, n_bytes, c->err);
    if (id < 0) return NULL;
    struct table_entry *known = &c->patterns.entries[id];
    if (known->pointer) return known->pointer;

    struct regex_texts *texts = compiler_array(c, 1, sizeof *texts);
    const struct regex *tree = texts ? regex_parse(c, pattern, n_bytes) : NULL;
    if (tree && compile_texts(c, texts, tree)) known->pointer = texts;
    return known->pointer;
}
