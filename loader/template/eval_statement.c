/* Running statements and macros. `for` is in loop.c. */
#include "loader/template/builtin.h"
#include "loader/template/eval.h"
#include "loader/template/print.h"

static struct value define_macro(struct scope *s, const struct node *definition) {
    scope_keep(s);
    return (struct value){.kind = VALUE_MACRO, .macro = {definition, s}};
}

/* Sets the parameters that have arguments, and gives the rest to varargs and kwargs. */
static void bind_arguments(struct tpl *t, struct scope *s, const struct node *macro,
                           const struct dict *args) {
    const struct node *by_position = macro->a;
    struct list varargs = {0};
    struct dict *kwargs = macro->specials & MACRO_KWARGS ? dict_create(t, 0) : NULL;
    for (size_t i = 0; i < args->n; i++) {
        const struct dict_entry arg = args->entries[i];
        const bool named = arg.key.kind == VALUE_STRING;
        const struct node *parameter = by_position;
        for (; named && parameter; parameter = parameter->next) {
            tpl_step(t, 1);
            if (str_equal(t, parameter->name, arg.key.string)) break;
        }
        if (parameter)
            scope_set(t, s, parameter->name, arg.value);
        else if (named && macro->specials & MACRO_CALLER && str_is(arg.key.string, "caller"))
            scope_set(t, s, arg.key.string, arg.value);
        else if (named && kwargs)
            dict_set(t, kwargs, arg.key, arg.value);
        else if (!named && macro->specials & MACRO_VARARGS)
            list_add(t, &varargs, arg.value);
        else
            builtin_fail_argument(t, str_encode(t, macro->name), arg.key);
        if (parameter && !named) by_position = parameter->next;
    }
    if (macro->specials & MACRO_VARARGS)
        scope_set(t, s, STR_LITERAL("varargs"), value_list(VALUE_TUPLE, varargs));
    if (kwargs) scope_set(t, s, STR_LITERAL("kwargs"), value_dict(VALUE_DICT, kwargs));
}

struct value eval_macro(struct tpl *t, struct value macro, const struct dict *args) {
    const struct node *definition = macro.macro.definition;
    struct scope *s = scope_open(t, macro.macro.scope);
    bind_arguments(t, s, definition, args);
    for (const struct node *p = definition->a; p; p = p->next) {
        tpl_step(t, 1);
        if (dict_find(t, &s->variables, value_string(p->name))) continue;
        scope_set(t, s, p->name, p->a ? eval_expression(t, s, p->a) : value_undefined(p->name));
    }
    struct str out = {0};
    eval_statements(t, &out, s, definition->b);
    scope_close(t, s);
    return value_string(out);
}

static enum flow eval_if(struct tpl *t, struct str *out, struct scope *s, const struct node *node) {
    for (const struct node *branch = node->a; branch; branch = branch->next)
        if (!branch->a || value_truth(eval_expression(t, s, branch->a)))
            return eval_statements(t, out, s, branch->b);
    return FLOW_ON;
}

static enum flow eval_capture(struct tpl *t, struct str *out, struct scope *s,
                              const struct node *node) {
    struct str text = {0};
    struct scope *inner = scope_open(t, s);
    const enum flow flow = eval_statements(t, &text, inner, node->b);
    if (flow == FLOW_ON) {
        const struct value v = eval_filters(t, inner, node->c, value_string(text));
        if (node->a)
            scope_assign(t, s, node->a, v);
        else
            str_add(t, out, value_as_str(t, v));
    }
    scope_close(t, inner);
    return flow;
}

static enum flow eval_with(struct tpl *t, struct str *out, struct scope *s,
                           const struct node *node) {
    struct scope *inner = scope_open(t, s);
    for (const struct node *set = node->a; set; set = set->next)
        scope_assign(t, inner, set->a, eval_expression(t, s, set->b));
    const enum flow flow = eval_statements(t, out, inner, node->b);
    scope_close(t, inner);
    return flow;
}

static enum flow eval_statement(struct tpl *t, struct str *out, struct scope *s,
                                const struct node *node) {
    switch (node->kind) {
    case NODE_OUTPUT: str_add(t, out, print_str(t, eval_expression(t, s, node->a))); break;
    case NODE_SET: scope_assign(t, s, node->a, eval_expression(t, s, node->b)); break;
    case NODE_MACRO: scope_set(t, s, node->name, define_macro(s, node)); break;
    case NODE_CALL_BLOCK:
        str_add(t, out, print_str(t, eval_call(t, s, node->a, define_macro(s, node->b))));
        break;
    case NODE_IF: return eval_if(t, out, s, node);
    case NODE_FOR: return loop_run(t, out, s, node);
    case NODE_CAPTURE: return eval_capture(t, out, s, node);
    case NODE_WITH: return eval_with(t, out, s, node);
    default: return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
    return FLOW_ON;
}

enum flow eval_statements(struct tpl *t, struct str *out, struct scope *s,
                          const struct node *first) {
    enum flow flow = FLOW_ON;
    tpl_enter(t);
    for (const struct node *node = first; node && flow == FLOW_ON; node = node->next) {
        t->line = node->line;
        tpl_step(t, 1);
        flow = eval_statement(t, out, s, node);
    }
    tpl_leave(t);
    return flow;
}
