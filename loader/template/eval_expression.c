/* The values of expressions: names, operators, filters and calls. */
#include "loader/template/access.h"
#include "loader/template/builtin.h"
#include "loader/template/eval.h"

static void add_positional(struct tpl *t, struct dict *args, struct value v) {
    dict_set(t, args, value_int((int64_t)args->n), v);
}

static void add_named(struct tpl *t, struct dict *args, struct value name, struct value v) {
    const struct str text = value_as_str(t, name);
    if (dict_find(t, args, name))
        tpl_fail(t, "the argument '%s' is given twice", str_encode(t, text));
    dict_set(t, args, name, v);
}

static void add_spread(struct tpl *t, struct dict *args, struct value v, bool named) {
    if (named && v.kind != VALUE_DICT) value_fail(t, v, "a dict after **");
    const struct value items = value_iterate(t, v);
    for (size_t i = 0; i < value_length(t, items); i++) {
        if (named)
            add_named(t, args, v.dict->entries[i].key, v.dict->entries[i].value);
        else
            add_positional(t, args, value_at(items, i));
    }
}

/* Evaluates arguments into the variables of a spare scope, which the caller closes. */
static struct scope *eval_arguments(struct tpl *t, struct scope *s, const struct node *first) {
    struct scope *holder = scope_open(t, NULL);
    struct dict *args = &holder->variables;
    for (const struct node *arg = first; arg; arg = arg->next) {
        if (arg->kind == NODE_KEYWORD)
            add_named(t, args, value_string(arg->name), eval_expression(t, s, arg->a));
        else if (arg->kind == NODE_SPREAD || arg->kind == NODE_SPREAD_DICT)
            add_spread(t, args, eval_expression(t, s, arg->a), arg->kind == NODE_SPREAD_DICT);
        else
            add_positional(t, args, eval_expression(t, s, arg));
    }
    return holder;
}

static struct value apply_builtin(struct tpl *t, struct scope *s, const struct node *node,
                                  struct value operand) {
    t->line = node->line;
    if (!node->builtin)
        builtin_fail_unknown(t, node->kind == NODE_FILTER ? "filter" : "test", node->name);
    struct scope *args = eval_arguments(t, s, node->b);
    const struct value result = builtin_call(t, node->builtin, operand, &args->variables);
    scope_close(t, args);
    return result;
}

struct value eval_filters(struct tpl *t, struct scope *s, const struct node *last,
                          struct value input) {
    if (!last) return input;
    tpl_enter(t);
    const struct value result = apply_builtin(t, s, last, eval_filters(t, s, last->a, input));
    tpl_leave(t);
    return result;
}

/* A method that is called at once keeps its object in `self`, and so allocates nothing. */
static struct value eval_callee(struct tpl *t, struct scope *s, const struct node *node,
                                struct value *self) {
    if (node->kind != NODE_ATTRIBUTE) return eval_expression(t, s, node);
    *self = eval_expression(t, s, node->a);
    const struct builtin *method = method_find(*self, node->name);
    if (method && !method->run)
        tpl_fail(t, "a template cannot change a %s, so '%s' is refused", value_type(*self),
                 method->name);
    if (method) return (struct value){.kind = VALUE_FUNCTION, .function = {method, self}};

    const struct value member = access_attribute(t, *self, node->name);
    if (member.kind == VALUE_UNDEFINED)
        tpl_fail(t, "%s has no supported method '%s'", value_type(*self),
                 str_encode(t, node->name));
    return member;
}

struct value eval_call(struct tpl *t, struct scope *s, const struct node *call,
                       struct value caller) {
    struct value self = {0}, result;
    const struct value callee = eval_callee(t, s, call->a, &self);
    struct scope *args = eval_arguments(t, s, call->b);
    if (caller.kind != VALUE_ABSENT) scope_set(t, args, STR_LITERAL("caller"), caller);

    t->line = call->line;
    if (callee.kind == VALUE_MACRO) {
        result = eval_macro(t, callee, &args->variables);
    } else if (callee.kind == VALUE_FUNCTION) {
        if (callee.function.self) self = *callee.function.self;
        result = builtin_call(t, callee.function.builtin, self, &args->variables);
    } else {
        value_fail(t, callee, "a macro or a function");
    }
    scope_close(t, args);
    return result;
}

static struct value eval_list(struct tpl *t, struct scope *s, const struct node *node) {
    struct list items = {0};
    for (const struct node *item = node->a; item; item = item->next)
        list_add(t, &items, eval_expression(t, s, item));
    return value_list(node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, items);
}

static struct value eval_dict(struct tpl *t, struct scope *s, const struct node *node) {
    struct dict *d = dict_create(t, 0);
    for (const struct node *item = node->a; item; item = item->next->next) {
        const struct value key = eval_expression(t, s, item);
        dict_set(t, d, key, eval_expression(t, s, item->next));
    }
    return value_dict(VALUE_DICT, d);
}

static struct value eval_slice(struct tpl *t, struct scope *s, const struct node *node,
                               struct value operand) {
    const struct value start = eval_expression(t, s, node->b);
    const struct value stop = eval_expression(t, s, node->c);
    return access_slice(t, operand, start, stop, eval_expression(t, s, node->d));
}

static bool eval_comparisons(struct tpl *t, struct scope *s, const struct node *links,
                             struct value left) {
    for (const struct node *link = links; link; link = link->next) {
        const struct value right = eval_expression(t, s, link->b);
        if (!value_truth(operator_apply(t, link->op, left, right))) return false;
        left = right;
    }
    return true;
}

/* The kinds of node that begin by evaluating their first child, to `a`. */
static struct value eval_operation(struct tpl *t, struct scope *s, const struct node *node,
                                   struct value a) {
    switch (node->kind) {
    case NODE_ATTRIBUTE: return access_attribute(t, a, node->name);
    case NODE_ITEM: return access_item(t, a, eval_expression(t, s, node->b));
    case NODE_SLICE: return eval_slice(t, s, node, a);
    case NODE_NOT: return value_bool(!value_truth(a));
    case NODE_NEGATE: return operator_negate(t, a);
    case NODE_AND: return value_truth(a) ? eval_expression(t, s, node->b) : a;
    case NODE_OR: return value_truth(a) ? a : eval_expression(t, s, node->b);
    case NODE_BINARY: return operator_apply(t, node->op, a, eval_expression(t, s, node->b));
    case NODE_COMPARE: return value_bool(eval_comparisons(t, s, node->b, a));
    default: return apply_builtin(t, s, node, a);
    }
}

static struct value eval_node(struct tpl *t, struct scope *s, const struct node *node) {
    switch (node->kind) {
    case NODE_CONSTANT: return node->value;
    case NODE_NAME: return scope_find(t, s, node->name);
    case NODE_LIST:
    case NODE_TUPLE: return eval_list(t, s, node);
    case NODE_DICT: return eval_dict(t, s, node);
    case NODE_CALL: return eval_call(t, s, node, (struct value){0});
    case NODE_CHOICE:
        if (value_truth(eval_expression(t, s, node->b))) return eval_expression(t, s, node->a);
        return node->c ? eval_expression(t, s, node->c) : value_undefined((struct str){0});
    default: return eval_operation(t, s, node, eval_expression(t, s, node->a));
    }
}

struct value eval_expression(struct tpl *t, struct scope *s, const struct node *node) {
    if (!node) return (struct value){0};
    const int outer_line = t->line;
    t->line = node->line;
    tpl_enter(t);
    const struct value result = eval_node(t, s, node);
    tpl_leave(t);
    t->line = outer_line;
    return result;
}
