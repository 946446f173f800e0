/* Statements, and a whole template. Expressions are in parse_expression.c. */
#include "base/util.h"
#include "loader/template/builtin.h"
#include "loader/template/parser.h"

static struct node *parse_statements(struct parser *p);

/* The rest of an opening tag, then a body, up to the name in the tag that ends or divides it. */
static struct node *parse_body(struct parser *p, const char *closer) {
    const int line = p->t->line;
    parser_take(p, ":");
    parser_expect(p, "%}");
    struct node *body = parse_statements(p);
    if (p->next->kind == LEXEME_END) {
        p->t->line = line;
        tpl_fail(p->t, "this block is never closed by '%s'", closer);
    }
    return body;
}

static struct node *parse_last_body(struct parser *p, const char *closer) {
    struct node *body = parse_body(p, closer);
    parser_expect(p, closer);
    return body;
}

/* The same for a body that Jinja makes a function of, so that `break` cannot leave it. */
static struct node *parse_closed_body(struct parser *p, const char *closer) {
    const bool in_loop = p->in_loop;
    p->in_loop = false;
    struct node *body = parse_last_body(p, closer);
    p->in_loop = in_loop;
    return body;
}

static struct node *parse_variable(struct parser *p) {
    struct node *node = parser_node(p, NODE_NAME, NULL, NULL);
    node->name = parser_name(p);
    return node;
}

static struct node *parse_targets(struct parser *p);

static struct node *parse_target(struct parser *p) {
    if (parser_take(p, "(")) {
        tpl_enter(p->t);
        struct node *inner = parse_targets(p);
        tpl_leave(p->t);
        parser_expect(p, ")");
        return inner;
    }
    struct node *node = parse_variable(p);
    if (!parser_take(p, ".")) return node;
    node = parser_node(p, NODE_ATTRIBUTE, node, NULL);
    node->name = parser_name(p);
    return node;
}

static struct node *parse_targets(struct parser *p) {
    struct node *first = parse_target(p), **end = &first->next;
    if (!parser_sees(p, ",")) return first;
    while (parser_take(p, ",") && !parser_sees(p, ")")) end = parser_append(end, parse_target(p));
    return parser_node(p, NODE_TUPLE, first, NULL);
}

static void parse_if(struct parser *p, struct node *node) {
    struct node **end = &node->a;
    do {
        struct node *branch = parser_node(p, NODE_BRANCH, parse_tuple(p, false), NULL);
        branch->b = parse_body(p, "endif");
        end = parser_append(end, branch);
    } while (parser_take(p, "elif"));
    if (parser_take(p, "else")) *end = parser_node(p, NODE_BRANCH, NULL, parse_body(p, "endif"));
    parser_expect(p, "endif");
}

static void parse_for(struct parser *p, struct node *node) {
    node->a = parse_targets(p);
    parser_expect(p, "in");
    node->b = parse_tuple(p, false);
    node->c = parser_node(p, NODE_BRANCH, parser_take(p, "if") ? parse_expression(p) : NULL, NULL);
    if (parser_take(p, "recursive"))
        tpl_fail(p->t, "recursive loops are not supported; use a macro");

    const bool in_loop = p->in_loop;
    p->in_loop = true;
    node->c->b = parse_body(p, "endfor");
    p->in_loop = in_loop;
    if (parser_take(p, "else")) node->d = parse_body(p, "endfor");
    parser_expect(p, "endfor");
}

static void parse_set(struct parser *p, struct node *node) {
    node->a = parse_targets(p);
    if (parser_take(p, "=")) {
        node->b = parse_tuple(p, true);
        return;
    }
    node->kind = NODE_CAPTURE;
    while (parser_take(p, "|")) node->c = parse_filter(p, node->c);
    node->b = parse_last_body(p, "endset");
}

static void parse_filter_block(struct parser *p, struct node *node) {
    do node->c = parse_filter(p, node->c);
    while (parser_take(p, "|"));
    node->b = parse_last_body(p, "endfilter");
}

static void parse_with(struct parser *p, struct node *node) {
    for (struct node **end = &node->a; !parser_sees(p, "%}");) {
        if (end != &node->a) parser_expect(p, ",");
        struct node *set = parser_node(p, NODE_SET, parse_target(p), NULL);
        parser_expect(p, "=");
        set->b = parse_expression(p);
        end = parser_append(end, set);
    }
    node->b = parse_last_body(p, "endwith");
}

/* transformers' tag for the assistant's text. It has no effect but to open a scope. */
static void parse_generation(struct parser *p, struct node *node) {
    node->b = parse_closed_body(p, "endgeneration");
}

/* Starts after the opening bracket. */
static void parse_parameters(struct parser *p, struct node *macro) {
    for (struct node **end = &macro->a; !parser_take(p, ")");) {
        if (end != &macro->a) parser_expect(p, ",");
        struct node *parameter = parse_variable(p);
        if (parser_take(p, "=")) parameter->a = parse_expression(p);
        end = parser_append(end, parameter);
    }
}

static void parse_macro_body(struct parser *p, struct node *macro, const char *closer) {
    const unsigned outer = p->specials;
    p->specials = 0;
    macro->b = parse_closed_body(p, closer);
    macro->specials = p->specials;
    p->specials |= outer;
}

static void parse_macro(struct parser *p, struct node *node) {
    node->name = parser_name(p);
    parser_expect(p, "(");
    parse_parameters(p, node);
    parse_macro_body(p, node, "endmacro");
}

static void parse_call_block(struct parser *p, struct node *node) {
    node->b = parser_node(p, NODE_MACRO, NULL, NULL);
    node->b->name = STR_LITERAL("caller");
    if (parser_take(p, "(")) parse_parameters(p, node->b);
    node->a = parse_expression(p);
    if (node->a->kind != NODE_CALL) tpl_fail(p->t, "'call' must be followed by a call");
    parse_macro_body(p, node->b, "endcall");
}

static void parse_jump(struct parser *p, struct node *node) {
    if (!p->in_loop)
        tpl_fail(p->t, "'%s' is outside a loop", node->kind == NODE_BREAK ? "break" : "continue");
}

/* Each parser starts after the tag's name, and stops before the last `%}`. */
static const struct {
    const char *name;
    enum node_kind kind;
    void (*parse)(struct parser *p, struct node *node);
} tags[] = {
    {"if", NODE_IF, parse_if},          {"for", NODE_FOR, parse_for},
    {"set", NODE_SET, parse_set},       {"filter", NODE_CAPTURE, parse_filter_block},
    {"with", NODE_WITH, parse_with},    {"generation", NODE_WITH, parse_generation},
    {"macro", NODE_MACRO, parse_macro}, {"call", NODE_CALL_BLOCK, parse_call_block},
    {"break", NODE_BREAK, parse_jump},  {"continue", NODE_CONTINUE, parse_jump},
};

/* NULL, with the name left unread, for a tag that ends or divides a body. */
static struct node *parse_tag(struct parser *p) {
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (!parser_take(p, tags[i].name)) continue;
        struct node *node = parser_node(p, tags[i].kind, NULL, NULL);
        tags[i].parse(p, node);
        parser_expect(p, "%}");
        return node;
    }
    if (parser_sees(p, "else") || parser_sees(p, "elif")) return NULL;
    const struct str name = parser_name(p);
    if (!str_is(str_slice(name, 0, min_size(str_length(name), 3)), "end"))
        tpl_fail(p->t, "the tag '%s' is not supported", str_encode(p->t, name));
    p->next--;
    return NULL;
}

static struct node *parse_statement(struct parser *p) {
    if (p->next->kind == LEXEME_END) return NULL;
    if (parser_take(p, "{%")) return parse_tag(p);

    p->t->line = p->next->line;
    struct node *node = parser_node(p, NODE_OUTPUT, NULL, NULL);
    if (parser_take(p, "{{")) {
        node->a = parse_tuple(p, true);
        parser_expect(p, "}}");
    } else {
        node->a = parser_node(p, NODE_CONSTANT, NULL, NULL);
        node->a->value = p->next++->value;
    }
    return node;
}

static struct node *parse_statements(struct parser *p) {
    struct node *first = NULL, **end = &first;
    tpl_enter(p->t);
    for (struct node *node; (node = parse_statement(p));) end = parser_append(end, node);
    tpl_leave(p->t);
    return first;
}

/* An unknown filter or test is refused now, unless a condition guards it: templates written for
 * several engines keep such things in branches that are never taken. */
static void check_builtins(struct tpl *t, const struct node *chain) {
    tpl_enter(t);
    for (const struct node *node = chain; node; node = node->next) {
        if (node->kind == NODE_IF || node->kind == NODE_CHOICE) continue;
        t->line = node->line;
        if ((node->kind == NODE_FILTER || node->kind == NODE_TEST) && !node->builtin)
            builtin_fail_unknown(t, node->kind == NODE_FILTER ? "filter" : "test", node->name);
        const struct node *children[] = {node->a, node->b, node->c, node->d};
        for (size_t i = 0; i < COUNT_OF(children); i++) check_builtins(t, children[i]);
    }
    tpl_leave(t);
}

const struct node *syntax_parse(struct tpl *t, const char *source, size_t n_bytes) {
    struct parser p = {.t = t, .next = lexer_run(t, source, n_bytes)};
    const struct node *statements = parse_statements(&p);
    if (p.next->kind != LEXEME_END) {
        const struct str name = parser_name(&p);
        tpl_fail(t, "'%s' belongs to no open block", str_encode(t, name));
    }
    check_builtins(t, statements);
    return statements;
}
