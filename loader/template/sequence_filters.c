/* Filters on sequences. Those on single values are in filters.c. */
#include "loader/template/access.h"
#include "loader/template/builtin.h"
#include "loader/template/operators.h"
#include "loader/template/print.h"
#include "loader/template/unicode.h"

enum { SELECT_REJECTS = 1, SELECT_BY_ATTRIBUTE = 2 };

/* For filters that visit every item. */
static struct list all_items(struct tpl *t, struct value v) {
    const struct list items = value_to_list(t, v);
    tpl_step(t, list_length(items));
    return items;
}

static struct value no_item(void) { return value_undefined((struct str){0}); }

static struct value filter_length(struct tpl *t, const struct call *c) {
    return value_int((int64_t)value_length(t, c->self));
}

static struct value filter_list(struct tpl *t, const struct call *c) {
    return value_list(VALUE_LIST, value_to_list(t, c->self));
}

static struct value filter_items(struct tpl *t, const struct call *c) {
    if (c->self.kind == VALUE_UNDEFINED) return value_iterator(t, (struct list){0});
    if (c->self.kind != VALUE_DICT) value_fail(t, c->self, "a dict");
    return value_iterator(t, dict_items(t, c->self.dict));
}

static struct value filter_first(struct tpl *t, const struct call *c) {
    const struct value items = value_iterate(t, c->self);
    const size_t n = value_length(t, items);
    if (!n) return no_item();
    if (c->self.kind == VALUE_ITERATOR) *c->self.unread = list_slice(items.list, 1, n);
    return value_at(items, 0);
}

static struct value filter_last(struct tpl *t, const struct call *c) {
    const size_t n = value_length(t, c->self);
    return n ? value_at(c->self, n - 1) : no_item();
}

static struct value filter_reverse(struct tpl *t, const struct call *c) {
    const bool is_string = c->self.kind == VALUE_STRING;
    const struct value items = is_string ? c->self : filter_list(t, c);
    const struct value back = access_slice(t, items, value_none(), value_none(), value_int(-1));
    return is_string || c->self.kind == VALUE_ITERATOR ? back : value_iterator(t, back.list);
}

static struct value filter_join(struct tpl *t, const struct call *c) {
    const struct str separator =
        c->arg[0].kind == VALUE_ABSENT ? (struct str){0} : print_str(t, c->arg[0]);
    const struct list items = all_items(t, c->self);
    struct str out = {0};
    for (size_t i = 0; i < list_length(items); i++) {
        if (i) str_add(t, &out, separator);
        str_add(t, &out, print_str(t, access_path(t, list_at(items, i), c->arg[1])));
    }
    return value_string(out);
}

static struct value filter_sum(struct tpl *t, const struct call *c) {
    const struct list items = all_items(t, c->self);
    struct value sum = builtin_or(c->arg[1], value_int(0));
    for (size_t i = 0; i < list_length(items); i++)
        sum = operator_apply(t, OPERATOR_ADD, sum, access_path(t, list_at(items, i), c->arg[0]));
    return sum;
}

/* ---- Ordering ---- */

static struct value order_key(struct tpl *t, struct value item, struct value case_sensitive,
                              struct value attribute) {
    const struct value key = access_path(t, item, attribute);
    if (key.kind != VALUE_STRING || value_truth(case_sensitive)) return key;
    return value_string(unicode_change_case(t, key.string, CASE_LOWER));
}

/* A list, since `sort` takes several attributes with commas between them. */
static struct value sort_key(struct tpl *t, struct value item, struct value case_sensitive,
                             struct value attribute) {
    struct list key = {0};
    while (attribute.kind == VALUE_STRING) {
        const size_t comma = str_find(t, attribute.string, STR_LITERAL(","), false);
        if (comma == STR_NOT_FOUND) break;
        const struct value first = value_string(str_slice(attribute.string, 0, comma));
        list_add(t, &key, order_key(t, item, case_sensitive, first));
        attribute.string = str_from(attribute.string, comma + 1);
    }
    list_add(t, &key, order_key(t, item, case_sensitive, attribute));
    return value_list(VALUE_LIST, key);
}

static struct value filter_sort(struct tpl *t, const struct call *c) {
    const struct list items = all_items(t, c->self);
    struct list keys = {0};
    for (size_t i = 0; i < list_length(items); i++)
        list_add(t, &keys, sort_key(t, list_at(items, i), c->arg[1], c->arg[2]));
    return value_list(VALUE_LIST, list_sort(t, items, keys, value_truth(c->arg[0])));
}

static struct value filter_dictsort(struct tpl *t, const struct call *c) {
    if (c->self.kind != VALUE_DICT) value_fail(t, c->self, "a dict");
    const struct str by =
        value_is_given(c->arg[1]) ? value_as_str(t, c->arg[1]) : STR_LITERAL("key");
    if (!str_is(by, "key") && !str_is(by, "value")) tpl_fail(t, "'dictsort' sorts by key or value");

    const struct list items = dict_items(t, c->self.dict);
    struct list keys = {0};
    for (size_t i = 0; i < list_length(items); i++)
        list_add(t, &keys,
                 order_key(t, list_at(items, i), c->arg[0], value_int(str_is(by, "value"))));
    return value_list(VALUE_LIST, list_sort(t, items, keys, value_truth(c->arg[2])));
}

/* The variant is 1 for the greatest and -1 for the least. */
static struct value filter_extreme(struct tpl *t, const struct call *c) {
    const struct list items = all_items(t, c->self);
    struct value best = no_item(), best_key = best;
    for (size_t i = 0; i < list_length(items); i++) {
        const struct value key = order_key(t, list_at(items, i), c->arg[0], c->arg[1]);
        if (i && !(value_compare(t, key, best_key) * c->variant > 0)) continue;
        best = list_at(items, i);
        best_key = key;
    }
    return best;
}

static struct value filter_unique(struct tpl *t, const struct call *c) {
    const struct list items = all_items(t, c->self);
    struct dict seen = {0};
    struct list kept = {0};
    for (size_t i = 0; i < list_length(items); i++) {
        dict_set(t, &seen, order_key(t, list_at(items, i), c->arg[0], c->arg[1]), value_none());
        if (seen.n > list_length(kept)) list_add(t, &kept, list_at(items, i));
    }
    return value_iterator(t, kept);
}

/* ---- Filters that apply another filter or a test ---- */

/* The arguments from position `first` on, numbered afresh. */
static struct dict later_arguments(struct tpl *t, const struct call *c, size_t first) {
    struct dict rest = {0};
    for (size_t i = first; i < c->args->n; i++) {
        const struct dict_entry arg = c->args->entries[i];
        dict_set(t, &rest, i < c->n_positional ? value_int((int64_t)rest.n) : arg.key, arg.value);
    }
    return rest;
}

static struct value map_attribute(struct tpl *t, const struct call *c, struct list items) {
    const struct value *path = dict_find(t, c->args, value_string(STR_LITERAL("attribute")));
    const struct value *otherwise = dict_find(t, c->args, value_string(STR_LITERAL("default")));
    if (!path || c->args->n != (otherwise ? 2 : 1))
        tpl_fail(t, "'map' takes a filter's name, or an attribute and perhaps a default");
    struct list out = {0};
    for (size_t i = 0; i < list_length(items); i++)
        list_add(
            t, &out,
            access_path_or(t, list_at(items, i), *path, otherwise ? *otherwise : value_none()));
    return value_iterator(t, out);
}

static struct value filter_map(struct tpl *t, const struct call *c) {
    struct list out = {0};
    if (!value_truth(c->self)) return value_iterator(t, out);
    const struct list items = all_items(t, c->self);
    if (!c->n_positional) return map_attribute(t, c, items);

    const struct str name = value_as_str(t, c->args->entries[0].value);
    const struct builtin *filter = filter_find(name);
    if (!filter) builtin_fail_unknown(t, "filter", name);
    const struct dict args = later_arguments(t, c, 1);
    for (size_t i = 0; i < list_length(items); i++)
        list_add(t, &out, builtin_call(t, filter, list_at(items, i), &args));
    return value_iterator(t, out);
}

static struct value filter_select(struct tpl *t, const struct call *c) {
    struct list out = {0};
    if (!value_truth(c->self)) return value_iterator(t, out);
    const size_t n_paths = c->variant & SELECT_BY_ATTRIBUTE ? 1 : 0;
    if (c->n_positional < n_paths) tpl_fail(t, "the name of the attribute to test is missing");
    const struct value path = n_paths ? c->args->entries[0].value : value_none();

    const struct builtin *test = NULL;
    if (c->n_positional > n_paths) {
        const struct str name = value_as_str(t, c->args->entries[n_paths].value);
        test = predicate_find(name);
        if (!test) builtin_fail_unknown(t, "test", name);
    }
    const struct dict args = later_arguments(t, c, n_paths + 1);
    const struct list items = all_items(t, c->self);
    for (size_t i = 0; i < list_length(items); i++) {
        const struct value v = access_path(t, list_at(items, i), path);
        const bool passes = value_truth(test ? builtin_call(t, test, v, &args) : v);
        if (passes == !(c->variant & SELECT_REJECTS)) list_add(t, &out, list_at(items, i));
    }
    return value_iterator(t, out);
}

static const struct builtin filters[] = {
    {"count", filter_length, 0, 0, {0}},
    {"dictsort", filter_dictsort, 0, 0, {"case_sensitive", "by", "reverse"}},
    {"first", filter_first, 0, 0, {0}},
    {"items", filter_items, 0, 0, {0}},
    {"join", filter_join, 0, 0, {"d", "attribute"}},
    {"last", filter_last, 0, 0, {0}},
    {"length", filter_length, 0, 0, {0}},
    {"list", filter_list, 0, 0, {0}},
    {"map", filter_map, 0, BUILTIN_VARIADIC, {0}},
    {"max", filter_extreme, 1, 0, {"case_sensitive", "attribute"}},
    {"min", filter_extreme, -1, 0, {"case_sensitive", "attribute"}},
    {"reject", filter_select, SELECT_REJECTS, BUILTIN_VARIADIC, {0}},
    {"rejectattr", filter_select, SELECT_REJECTS | SELECT_BY_ATTRIBUTE, BUILTIN_VARIADIC, {0}},
    {"reverse", filter_reverse, 0, 0, {0}},
    {"select", filter_select, 0, BUILTIN_VARIADIC, {0}},
    {"selectattr", filter_select, SELECT_BY_ATTRIBUTE, BUILTIN_VARIADIC, {0}},
    {"sort", filter_sort, 0, 0, {"reverse", "case_sensitive", "attribute"}},
    {"sum", filter_sum, 0, 0, {"attribute", "start"}},
    {"unique", filter_unique, 0, 0, {"case_sensitive", "attribute"}},
    {0},
};

const struct builtin *sequence_filter_find(struct str name) { return builtin_find(filters, name); }
