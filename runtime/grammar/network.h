/* network.h: a compiled grammar, which is a recursive transition network over bytes.
 *
 * Invariants:
 *   1. From every node, some text leads to the end of its rule.
 *   2. Every cycle reads a byte, and so does every rule before it returns or calls another.
 *   3. Within a rule, no loop that counts its rounds holds another loop. */
#ifndef RUNTIME_GRAMMAR_NETWORK_H
#define RUNTIME_GRAMMAR_NETWORK_H

#include "runtime/grammar/schema.h"

enum node_kind {
    NODE_RETURN,  /* the end of a rule */
    NODE_FINISH,  /* the end of the text */
    NODE_LITERAL, /* its bytes, then `next` */
    NODE_LEXEME,  /* its lexeme, then `next` */
    NODE_GAP,     /* nothing, a space, or a line break and indentation; then `next` */
    NODE_EITHER,  /* `next` or `other` */
    NODE_CALL,    /* the rule that starts at `other`, then `next` */
    NODE_LOOP,    /* `other`, which leads back here, from min to max times; then `next` */
};

/* The first nodes of every network; and the lack of a way. */
enum { RETURN_NODE, FINISH_NODE, NO_NODE = -1 };

struct node {
    enum node_kind kind;
    int32_t next, other;
    uint32_t min, max; /* a literal has `max` bytes */
    union {
        const char *bytes;
        const struct lexeme *lexeme;
    };
};

struct grammar {
    struct node *nodes;
    size_t n_nodes, capacity;
    int32_t start;
    struct arena arena;
};

/* A network is built backwards: each function is given what follows, and returns its own first
 * node. What leads to NO_NODE is NO_NODE. So is everything after a failure, which sets `failed`. */
struct builder {
    struct grammar *g;
    struct compiler *c;
    bool failed;
    bool takes_python; /* values may also have its single quotes, True, False and None */
};

static inline int32_t network_fail(struct builder *b) {
    b->failed = true;
    return NO_NODE;
}

/* ---- network.c ---- */

int32_t network_add(struct builder *b, struct node node);
int32_t network_either(struct builder *b, int32_t one, int32_t other);
int32_t network_call(struct builder *b, const struct rule *rule, int32_t next);
int32_t network_literal(struct builder *b, const char *text, int32_t next);
int32_t network_pattern(struct builder *b, const char *pattern, int32_t next);

/* `text` as a JSON string, less the opening quote. */
int32_t network_after_quote(struct builder *b, const char *text, int32_t next);

/* These take NULL for a failure. */
int32_t network_lexeme(struct builder *b, const struct lexeme *l, int32_t next);
int32_t network_automaton(struct builder *b, const struct automaton *a, int32_t next);

/* A loop's body ends at the loop, so it is built in between these two. */
int32_t network_loop(struct builder *b, uint32_t min, uint32_t max, int32_t next);
void network_close_loop(struct builder *b, int32_t loop, int32_t body);

/* ---- json_text.c: values as JSON ---- */

/* Makes the root of a schema, and every rule within, ready to be called. */
void json_text_add_rules(struct builder *b, struct rule *root);

/* One possible shape, whose schema's rules have been added. */
int32_t json_text_shape(struct builder *b, const struct shape *s, int32_t next);

/* ---- call_text.c: tool calls ---- */

struct grammar_source;

int32_t call_text(struct builder *b, const struct grammar_source *source, int32_t next);

int32_t call_after_comma(struct builder *b, int32_t next);

/* A bare key that is not among an object's members; or NULL, for a failure. */
const struct lexeme *call_other_key(struct builder *b, const struct shape *s,
                                    enum spelling spelling, bool strict);

/* ---- call_python.c ---- */

/* Between the parentheses, for one possible shape of the arguments. */
int32_t call_python_arguments(struct builder *b, const struct shape *s, bool strict, int32_t next);

#endif
