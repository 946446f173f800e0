/* Expressions, from the tightest binding to the loosest. */
#include "base/util.h"
#include "loader/template/builtin.h"
#include "loader/template/parser.h"

enum precedence { COMPARISON, SUM, CONCAT, PRODUCT, POWER, UNARY };

static const struct {
    const char *word;
    enum precedence precedence;
    enum operator_kind op;
} binary_operators[] = {
    {"==", COMPARISON, OPERATOR_EQUAL},
    {"!=", COMPARISON, OPERATOR_NOT_EQUAL},
    {"<", COMPARISON, OPERATOR_LESS},
    {"<=", COMPARISON, OPERATOR_LESS_EQUAL},
    {">", COMPARISON, OPERATOR_GREATER},
    {">=", COMPARISON, OPERATOR_GREATER_EQUAL},
    {"in", COMPARISON, OPERATOR_IN},
    {"not", COMPARISON, OPERATOR_NOT_IN},
    {"+", SUM, OPERATOR_ADD},
    {"-", SUM, OPERATOR_SUBTRACT},
    {"~", CONCAT, OPERATOR_CONCAT},
    {"*", PRODUCT, OPERATOR_MULTIPLY},
    {"/", PRODUCT, OPERATOR_DIVIDE},
    {"//", PRODUCT, OPERATOR_FLOOR_DIVIDE},
    {"%", PRODUCT, OPERATOR_MODULO},
    {"**", POWER, OPERATOR_POWER},
};

static struct node *constant(struct parser *p, struct value value) {
    struct node *node = parser_node(p, NODE_CONSTANT, NULL, NULL);
    node->value = value;
    return node;
}

/* A list of constants is built here, once, and not at each `role in ["user", "tool"]`. */
static struct node *sequence(struct parser *p, enum node_kind kind, struct node *items) {
    struct list values = {0};
    for (const struct node *item = items; item; item = item->next) {
        if (item->kind != NODE_CONSTANT) return parser_node(p, kind, items, NULL);
        list_add(p->t, &values, item->value);
    }
    values.run.room = NULL;
    return constant(p, value_list(kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, values));
}

/* Steps to the next of the items before `close`, which may end with a comma. */
static bool has_item(struct parser *p, bool is_first, const char *close) {
    if (parser_take(p, close)) return false;
    if (!is_first && !parser_take(p, ",")) parser_expect(p, close);
    return !parser_take(p, close);
}

static struct node *parse_items(struct parser *p, const char *close, bool in_pairs) {
    struct node *items = NULL, **end = &items;
    while (has_item(p, end == &items, close)) {
        end = parser_append(end, parse_expression(p));
        if (!in_pairs) continue;
        parser_expect(p, ":");
        end = parser_append(end, parse_expression(p));
    }
    return items;
}

static struct node *parse_literal(struct parser *p) {
    struct value value = p->next++->value;
    if (value.kind == VALUE_STRING) {
        while (p->next->kind == LEXEME_LITERAL && p->next->value.kind == VALUE_STRING)
            str_add(p->t, &value.string, p->next++->value.string);
        value.string.run.room = NULL;
    }
    return constant(p, value);
}

static struct node *parse_name(struct parser *p) {
    const struct str name = parser_name(p);
    if (str_is(name, "true") || str_is(name, "True")) return constant(p, value_bool(true));
    if (str_is(name, "false") || str_is(name, "False")) return constant(p, value_bool(false));
    if (str_is(name, "none") || str_is(name, "None")) return constant(p, value_none());

    if (str_is(name, "varargs")) p->specials |= MACRO_VARARGS;
    if (str_is(name, "kwargs")) p->specials |= MACRO_KWARGS;
    if (str_is(name, "caller")) p->specials |= MACRO_CALLER;
    struct node *node = parser_node(p, NODE_NAME, NULL, NULL);
    node->name = name;
    return node;
}

static struct node *parse_primary(struct parser *p) {
    if (p->next->kind == LEXEME_LITERAL) return parse_literal(p);
    if (p->next->kind == LEXEME_NAME) return parse_name(p);
    if (parser_take(p, "[")) return sequence(p, NODE_LIST, parse_items(p, "]", false));
    if (parser_take(p, "{")) return parser_node(p, NODE_DICT, parse_items(p, "}", true), NULL);
    if (!parser_take(p, "(")) parser_fail(p, "an expression");
    struct node *inner = parser_sees(p, ")") ? sequence(p, NODE_TUPLE, NULL) : parse_tuple(p, true);
    parser_expect(p, ")");
    return inner;
}

static struct node *parse_argument(struct parser *p) {
    if (parser_take(p, "*")) return parser_node(p, NODE_SPREAD, parse_expression(p), NULL);
    if (parser_take(p, "**")) return parser_node(p, NODE_SPREAD_DICT, parse_expression(p), NULL);
    if (p->next->kind != LEXEME_NAME || p->next[1].kind != LEXEME_SYMBOL ||
        !str_is(p->next[1].value.string, "="))
        return parse_expression(p);

    struct node *keyword = parser_node(p, NODE_KEYWORD, NULL, NULL);
    keyword->name = parser_name(p);
    parser_expect(p, "=");
    keyword->a = parse_expression(p);
    return keyword;
}

/* Starts after the opening bracket. */
static struct node *parse_arguments(struct parser *p) {
    struct node *args = NULL, **end = &args;
    bool named = false;
    while (has_item(p, end == &args, ")")) {
        struct node *arg = parse_argument(p);
        const bool has_name = arg->kind == NODE_KEYWORD || arg->kind == NODE_SPREAD_DICT;
        if (named && !has_name)
            tpl_fail(p->t, "an argument without a name follows one with a name");
        named = has_name;
        end = parser_append(end, arg);
    }
    return args;
}

static struct node *parse_call(struct parser *p, struct node *callee) {
    struct node *call = parser_node(p, NODE_CALL, callee, NULL);
    call->b = parse_arguments(p);
    return call;
}

static struct node *parse_bound(struct parser *p) {
    return parser_sees(p, ":") || parser_sees(p, "]") ? NULL : parse_expression(p);
}

static struct node *parse_subscript(struct parser *p, struct node *operand) {
    struct node *node = parser_node(p, NODE_ITEM, operand, NULL);
    if (!parser_sees(p, ":")) node->b = parse_expression(p);
    if (parser_take(p, ":")) {
        node->kind = NODE_SLICE;
        node->c = parse_bound(p);
        if (parser_take(p, ":")) node->d = parse_bound(p);
    }
    parser_expect(p, "]");
    return node;
}

static struct node *parse_attribute(struct parser *p, struct node *operand) {
    if (p->next->kind == LEXEME_LITERAL && p->next->value.kind == VALUE_INT)
        return parser_node(p, NODE_ITEM, operand, parse_literal(p));
    struct node *node = parser_node(p, NODE_ATTRIBUTE, operand, NULL);
    node->name = parser_name(p);
    return node;
}

static struct node *parse_postfix(struct parser *p, struct node *node) {
    for (;;) {
        if (parser_take(p, "."))
            node = parse_attribute(p, node);
        else if (parser_take(p, "["))
            node = parse_subscript(p, node);
        else if (parser_take(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

struct node *parse_filter(struct parser *p, struct node *operand) {
    struct node *node = parser_node(p, NODE_FILTER, operand, NULL);
    node->name = parser_name(p);
    node->builtin = filter_find(node->name);
    if (parser_take(p, "(")) node->b = parse_arguments(p);
    return node;
}

/* A test may take one argument with no brackets: `x is divisibleby 3`. */
static bool sees_bare_argument(const struct parser *p) {
    if (p->next->kind == LEXEME_NAME)
        return !parser_sees(p, "else") && !parser_sees(p, "or") && !parser_sees(p, "and");
    return p->next->kind == LEXEME_LITERAL || parser_sees(p, "[") || parser_sees(p, "{");
}

static struct node *parse_test(struct parser *p, struct node *operand) {
    const bool negated = parser_take(p, "not");
    struct node *node = parser_node(p, NODE_TEST, operand, NULL);
    node->name = parser_name(p);
    node->builtin = predicate_find(node->name);
    if (parser_take(p, "("))
        node->b = parse_arguments(p);
    else if (sees_bare_argument(p))
        node->b = parse_postfix(p, parse_primary(p));
    return negated ? parser_node(p, NODE_NOT, node, NULL) : node;
}

static struct node *parse_signed(struct parser *p) {
    struct node *node;
    tpl_enter(p->t);
    if (parser_take(p, "-"))
        node = parser_node(p, NODE_NEGATE, parse_signed(p), NULL);
    else if (parser_take(p, "+")) /* as -(-x), which checks that x is a number */
        node =
            parser_node(p, NODE_NEGATE, parser_node(p, NODE_NEGATE, parse_signed(p), NULL), NULL);
    else
        node = parse_postfix(p, parse_primary(p));
    tpl_leave(p->t);
    return node;
}

static struct node *parse_filtered(struct parser *p) {
    for (struct node *node = parse_signed(p);;) {
        if (parser_take(p, "|"))
            node = parse_filter(p, node);
        else if (parser_take(p, "is"))
            node = parse_test(p, node);
        else if (parser_take(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

static struct node *parse_binary(struct parser *p, enum precedence precedence);

/* An operator of this precedence and its right side, or NULL if none is next. */
static struct node *parse_operation(struct parser *p, enum precedence precedence) {
    for (size_t i = 0; i < COUNT_OF(binary_operators); i++) {
        if (binary_operators[i].precedence != precedence ||
            !parser_take(p, binary_operators[i].word))
            continue;
        struct node *node = parser_node(p, NODE_BINARY, NULL, NULL);
        node->op = binary_operators[i].op;
        if (node->op == OPERATOR_NOT_IN) parser_expect(p, "in");
        node->b = parse_binary(p, precedence + 1);
        return node;
    }
    return NULL;
}

static struct node *parse_binary(struct parser *p, enum precedence precedence) {
    if (precedence == UNARY) return parse_filtered(p);
    struct node *left = parse_binary(p, precedence + 1);
    for (struct node *node; (node = parse_operation(p, precedence)); left = node) node->a = left;
    return left;
}

static struct node *parse_comparison(struct parser *p) {
    struct node *first = parse_binary(p, SUM), *links = NULL, **end = &links;
    for (struct node *link; (link = parse_operation(p, COMPARISON));)
        end = parser_append(end, link);
    return links ? parser_node(p, NODE_COMPARE, first, links) : first;
}

static struct node *parse_not(struct parser *p) {
    tpl_enter(p->t);
    struct node *node =
        parser_take(p, "not") ? parser_node(p, NODE_NOT, parse_not(p), NULL) : parse_comparison(p);
    tpl_leave(p->t);
    return node;
}

static struct node *parse_and(struct parser *p) {
    struct node *node = parse_not(p);
    while (parser_take(p, "and")) node = parser_node(p, NODE_AND, node, parse_not(p));
    return node;
}

static struct node *parse_or(struct parser *p) {
    struct node *node = parse_and(p);
    while (parser_take(p, "or")) node = parser_node(p, NODE_OR, node, parse_and(p));
    return node;
}

struct node *parse_expression(struct parser *p) {
    tpl_enter(p->t);
    struct node *node = parse_or(p);
    while (parser_take(p, "if")) {
        node = parser_node(p, NODE_CHOICE, node, parse_or(p));
        if (parser_take(p, "else")) node->c = parse_expression(p);
    }
    tpl_leave(p->t);
    return node;
}

static bool sees_tuple_end(const struct parser *p) {
    return parser_sees(p, ")") || parser_sees(p, "%}") || parser_sees(p, "}}");
}

struct node *parse_tuple(struct parser *p, bool with_choice) {
    struct node *(*const parse_item)(struct parser *) = with_choice ? parse_expression : parse_or;
    struct node *first = parse_item(p);
    if (!parser_sees(p, ",")) return first;
    for (struct node **end = &first->next; parser_take(p, ",") && !sees_tuple_end(p);)
        end = parser_append(end, parse_item(p));
    return sequence(p, NODE_TUPLE, first);
}
