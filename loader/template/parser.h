/* parser.h: what the parsers of expressions and of statements share. */
#ifndef LOADER_TEMPLATE_PARSER_H
#define LOADER_TEMPLATE_PARSER_H

#include "loader/template/lexer.h"
#include "loader/template/syntax.h"

struct parser {
    struct tpl *t;
    const struct lexeme *next;
    bool in_loop;
    unsigned specials; /* seen so far in the innermost macro */
};

/* A word is a name or a symbol. */
bool parser_sees(const struct parser *p, const char *word);
bool parser_take(struct parser *p, const char *word);
void parser_expect(struct parser *p, const char *word);
struct str parser_name(struct parser *p);
_Noreturn void parser_fail(struct parser *p, const char *expected);

struct node *parser_node(struct parser *p, enum node_kind kind, struct node *a, struct node *b);

/* Links `node` in at the end of a chain, and returns the new end. */
static inline struct node **parser_append(struct node **end, struct node *node) {
    *end = node;
    return &node->next;
}

struct node *parse_expression(struct parser *p);

/* One expression, or a tuple of them with no brackets. Some statements give `if` a meaning of
 * their own, and leave out `with_choice`. */
struct node *parse_tuple(struct parser *p, bool with_choice);

/* NAME(ARGUMENTS) applied to `operand`. */
struct node *parse_filter(struct parser *p, struct node *operand);

#endif
