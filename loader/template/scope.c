/* The names that a block sees, and assigning to them. */
#include "loader/template/builtin.h"
#include "loader/template/eval.h"

struct scope *scope_open(struct tpl *t, struct scope *outer) {
    struct scope *s = t->idle_scopes;
    if (s)
        t->idle_scopes = s->outer;
    else
        s = tpl_alloc(t, 1, sizeof *s);
    s->outer = outer;
    return s;
}

void scope_close(struct tpl *t, struct scope *s) {
    if (s->kept) return;
    dict_clear(t, &s->variables);
    s->outer = t->idle_scopes;
    t->idle_scopes = s;
}

void scope_keep(struct scope *s) {
    for (; s && !s->kept; s = s->outer) s->kept = true;
}

struct value scope_find(struct tpl *t, const struct scope *s, struct str name) {
    for (; s; s = s->outer) {
        tpl_step(t, 1);
        const struct value *v = dict_find(t, &s->variables, value_string(name));
        if (v) return *v;
    }
    const struct builtin *global = global_find(name);
    if (!global) return value_undefined(name);
    return (struct value){.kind = VALUE_FUNCTION, .function = {global, NULL}};
}

void scope_set(struct tpl *t, struct scope *s, struct str name, struct value v) {
    dict_set(t, &s->variables, value_string(name), v);
}

static void unpack(struct tpl *t, struct scope *s, const struct node *targets, struct value v) {
    const struct value items = value_iterate(t, v);
    size_t n_targets = 0;
    for (const struct node *target = targets; target; target = target->next) n_targets++;
    if (n_targets != value_length(t, items))
        tpl_fail(t, "cannot unpack %zu values into %zu names", value_length(t, items), n_targets);
    for (size_t i = 0; targets; targets = targets->next)
        scope_assign(t, s, targets, value_at(items, i++));
}

void scope_assign(struct tpl *t, struct scope *s, const struct node *target, struct value v) {
    tpl_enter(t);
    if (target->kind == NODE_NAME) {
        scope_set(t, s, target->name, v);
    } else if (target->kind == NODE_TUPLE) {
        unpack(t, s, target->a, v);
    } else {
        const struct value owner = scope_find(t, s, target->a->name);
        if (owner.kind != VALUE_NAMESPACE) value_fail(t, owner, "a namespace to assign to");
        dict_set(t, owner.dict, value_string(target->name), v);
    }
    tpl_leave(t);
}
