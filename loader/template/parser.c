#include "loader/template/parser.h"

#include "loader/template/print.h"

#include <stdio.h>

bool parser_sees(const struct parser *p, const char *word) {
    return (p->next->kind == LEXEME_NAME || p->next->kind == LEXEME_SYMBOL) &&
           str_is(p->next->value.string, word);
}

bool parser_take(struct parser *p, const char *word) {
    if (!parser_sees(p, word)) return false;
    p->t->line = p->next++->line;
    return true;
}

void parser_fail(struct parser *p, const char *expected) {
    p->t->line = p->next->line;
    tpl_fail(p->t, "expected %s, not %.80s", expected,
             str_encode(p->t, print_repr(p->t, p->next->value)));
}

void parser_expect(struct parser *p, const char *word) {
    if (parser_take(p, word)) return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", word);
    parser_fail(p, quoted);
}

struct str parser_name(struct parser *p) {
    if (p->next->kind != LEXEME_NAME) parser_fail(p, "a name");
    p->t->line = p->next->line;
    return p->next++->value.string;
}

struct node *parser_node(struct parser *p, enum node_kind kind, struct node *a, struct node *b) {
    struct node *node = tpl_alloc(p->t, 1, sizeof *node);
    node->kind = kind;
    node->line = p->t->line;
    node->a = a;
    node->b = b;
    return node;
}
