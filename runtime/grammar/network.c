#include "runtime/grammar/network.h"

#include "base/mem.h"
#include "runtime/grammar/regex.h"

#include <string.h>

enum { NODE_STEPS = 32 };

int32_t network_add(struct builder *b, struct node node) {
    struct grammar *g = b->g;
    if (b->failed || node.next == NO_NODE || node.other == NO_NODE) return NO_NODE;
    if (!compiler_spend(b->c, NODE_STEPS) ||
        !mem_grow(&g->nodes, &g->capacity, g->n_nodes + 1, sizeof node, b->c->err))
        return network_fail(b);
    g->nodes[g->n_nodes] = node;
    return (int32_t)g->n_nodes++;
}

int32_t network_either(struct builder *b, int32_t one, int32_t other) {
    if (one == NO_NODE || other == NO_NODE) return one == NO_NODE ? other : one;
    return network_add(b, (struct node){NODE_EITHER, .next = one, .other = other});
}

int32_t network_call(struct builder *b, const struct rule *rule, int32_t next) {
    if (!rule->is_possible) return NO_NODE;
    return network_add(b, (struct node){NODE_CALL, .next = next, .other = rule->first_node});
}

int32_t network_literal(struct builder *b, const char *text, int32_t next) {
    const size_t n_bytes = strlen(text);
    if (n_bytes == 0 || next == NO_NODE || b->failed) return next;
    const char *copy =
        compiler_spend(b->c, n_bytes) ? arena_copy(b->c->kept, text, n_bytes, b->c->err) : NULL;
    if (!copy) return network_fail(b);
    return network_add(b,
                       (struct node){NODE_LITERAL, next, .max = (uint32_t)n_bytes, .bytes = copy});
}

int32_t network_after_quote(struct builder *b, const char *text, int32_t next) {
    if (b->failed) return NO_NODE;
    struct buf quoted = {0};
    json_write_string(&quoted, text, strlen(text));
    next =
        buf_check(&quoted, b->c->err) ? network_literal(b, quoted.data + 1, next) : network_fail(b);
    buf_free(&quoted);
    return next;
}

int32_t network_lexeme(struct builder *b, const struct lexeme *l, int32_t next) {
    if (!l) return network_fail(b);
    if (lexeme_is_empty(l)) return NO_NODE;
    return network_add(b, (struct node){NODE_LEXEME, next, .lexeme = l});
}

int32_t network_automaton(struct builder *b, const struct automaton *a, int32_t next) {
    return network_lexeme(b, a ? lexeme_create(b->c, a, SPELLING_BARE, 0, UNBOUNDED) : NULL, next);
}

int32_t network_pattern(struct builder *b, const char *pattern, int32_t next) {
    if (b->failed || next == NO_NODE) return NO_NODE;
    const struct regex_texts *t = regex_compile(b->c, pattern, strlen(pattern));
    if (!t) return network_fail(b);
    return network_lexeme(
        b, lexeme_create(b->c, t->automaton, SPELLING_BARE, t->min_length, t->max_length), next);
}

int32_t network_loop(struct builder *b, uint32_t min, uint32_t max, int32_t next) {
    return network_add(b, (struct node){NODE_LOOP, next, .min = min, .max = max});
}

void network_close_loop(struct builder *b, int32_t loop, int32_t body) {
    if (!b->failed) b->g->nodes[loop].other = body;
}
