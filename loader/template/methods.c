/* Methods of dicts, lists and loops. Those of strings are in string_methods.c. */
#include "loader/template/builtin.h"
#include "loader/template/eval.h"

static struct value dict_get(struct tpl *t, const struct call *c) {
    const struct value *found = dict_find(t, c->self.dict, c->arg[0]);
    if (found) return *found;
    return builtin_or(c->arg[1], value_none());
}

static struct value dict_view_keys(struct tpl *t, const struct call *c) {
    return value_list(VALUE_VIEW, value_to_list(t, c->self));
}

static struct value dict_view_values(struct tpl *t, const struct call *c) {
    struct list values = {0};
    for (size_t i = 0; i < c->self.dict->n; i++)
        list_add(t, &values, c->self.dict->entries[i].value);
    return value_list(VALUE_VIEW, values);
}

static struct value dict_view_items(struct tpl *t, const struct call *c) {
    return value_list(VALUE_VIEW, dict_items(t, c->self.dict));
}

/* What cannot change needs no copy. */
static struct value copy(struct tpl *t, const struct call *c) {
    (void)t;
    return c->self;
}

static struct value list_count(struct tpl *t, const struct call *c) {
    int64_t n = 0;
    for (size_t i = 0; i < list_length(c->self.list); i++)
        n += value_equal(t, list_at(c->self.list, i), c->arg[0]);
    return value_int(n);
}

static struct value list_index(struct tpl *t, const struct call *c) {
    for (size_t i = 0; i < list_length(c->self.list); i++)
        if (value_equal(t, list_at(c->self.list, i), c->arg[0])) return value_int((int64_t)i);
    tpl_fail(t, "'index' did not find the value in the list");
}

static struct value loop_cycle(struct tpl *t, const struct call *c) {
    if (!c->n_positional) tpl_fail(t, "'cycle' needs values to cycle through");
    const int64_t index = loop_attribute(t, c->self.loop, STR_LITERAL("index0")).integer;
    return c->args->entries[(size_t)index % c->n_positional].value;
}

static const struct builtin dict_methods[] = {
    {"get", dict_get, 0, 1, {"key", "default"}},
    {"items", dict_view_items, 0, 0, {0}},
    {"keys", dict_view_keys, 0, 0, {0}},
    {"values", dict_view_values, 0, 0, {0}},
    {"copy", copy, 0, 0, {0}},
    {.name = "clear"},
    {.name = "pop"},
    {.name = "popitem"},
    {.name = "setdefault"},
    {.name = "update"},
    {0},
};

static const struct builtin list_methods[] = {
    {"count", list_count, 0, 1, {"value"}},
    {"index", list_index, 0, 1, {"value"}},
    {"copy", copy, 0, 0, {0}},
    {.name = "append"},
    {.name = "clear"},
    {.name = "extend"},
    {.name = "insert"},
    {.name = "pop"},
    {.name = "remove"},
    {.name = "reverse"},
    {.name = "sort"},
    {0},
};

static const struct builtin loop_methods[] = {
    {"cycle", loop_cycle, 0, BUILTIN_VARIADIC, {0}},
    {0},
};

const struct builtin *method_find(struct value self, struct str name) {
    switch (self.kind) {
    case VALUE_STRING: return string_method_find(name);
    case VALUE_DICT: return builtin_find(dict_methods, name);
    case VALUE_LIST:
    case VALUE_TUPLE: return builtin_find(list_methods, name);
    case VALUE_LOOP: return builtin_find(loop_methods, name);
    default: return NULL;
    }
}
