#include "loader/template/value.h"

#include "base/util.h"
#include "loader/template/dict.h"

struct value value_iterator(struct tpl *t, struct list items) {
    struct list *unread = tpl_alloc(t, 1, sizeof *unread);
    *unread = items;
    return (struct value){.kind = VALUE_ITERATOR, .unread = unread};
}

struct value value_pair(struct tpl *t, struct value first, struct value second) {
    struct value *items = tpl_alloc(t, 2, sizeof *items);
    items[0] = first;
    items[1] = second;
    return value_list(VALUE_TUPLE, (struct list){{items, 2, NULL}});
}

const char *value_type(struct value v) {
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",    [VALUE_UNDEFINED] = "Undefined",
        [VALUE_NONE] = "None",         [VALUE_BOOL] = "bool",
        [VALUE_INT] = "int",           [VALUE_FLOAT] = "float",
        [VALUE_STRING] = "str",        [VALUE_LIST] = "list",
        [VALUE_TUPLE] = "tuple",       [VALUE_RANGE] = "range",
        [VALUE_VIEW] = "dict view",    [VALUE_ITERATOR] = "generator",
        [VALUE_DICT] = "dict",         [VALUE_NAMESPACE] = "Namespace",
        [VALUE_LOOP] = "loop",         [VALUE_MACRO] = "macro",
        [VALUE_FUNCTION] = "function",
    };
    return names[v.kind];
}

void value_fail(struct tpl *t, struct value v, const char *wanted) {
    if (v.kind == VALUE_UNDEFINED && str_length(v.string))
        tpl_fail(t, "'%s' is undefined", str_encode(t, v.string));
    tpl_fail(t, "expected %s, not %s", wanted, value_type(v));
}

int64_t value_as_int(struct tpl *t, struct value v) {
    if (!value_is_integer(v)) value_fail(t, v, "an integer");
    return v.integer;
}

double value_as_real(struct tpl *t, struct value v) {
    if (!value_is_number(v)) value_fail(t, v, "a number");
    return v.kind == VALUE_FLOAT ? v.real : (double)v.integer;
}

struct str value_as_str(struct tpl *t, struct value v) {
    if (v.kind != VALUE_STRING) value_fail(t, v, "a string");
    return v.string;
}

bool value_truth(struct value v) {
    switch (v.kind) {
    case VALUE_ABSENT:
    case VALUE_UNDEFINED:
    case VALUE_NONE: return false;
    case VALUE_BOOL:
    case VALUE_INT: return v.integer != 0;
    case VALUE_FLOAT: return v.real != 0;
    case VALUE_STRING: return str_length(v.string) > 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_VIEW: return list_length(v.list) > 0;
    case VALUE_RANGE: return v.range.n > 0;
    case VALUE_DICT: return v.dict->n > 0;
    default: return true;
    }
}

static double compare_numbers(struct tpl *t, struct value a, struct value b) {
    if (value_is_integer(a) && value_is_integer(b))
        return (a.integer > b.integer) - (a.integer < b.integer);
    const double x = value_as_real(t, a), y = value_as_real(t, b);
    return x == y ? 0 : x - y;
}

static size_t common_prefix(struct tpl *t, struct value a, struct value b) {
    const size_t n = min_size(value_length(t, a), value_length(t, b));
    size_t i = 0;
    tpl_enter(t);
    while (i < n && value_equal(t, value_at(a, i), value_at(b, i))) i++;
    tpl_leave(t);
    return i;
}

static bool dicts_equal(struct tpl *t, const struct dict *a, const struct dict *b) {
    bool equal = a->n == b->n;
    tpl_enter(t);
    for (size_t i = 0; equal && i < a->n; i++) {
        const struct value *other = dict_find(t, b, a->entries[i].key);
        equal = other && value_equal(t, a->entries[i].value, *other);
    }
    tpl_leave(t);
    return equal;
}

bool value_equal(struct tpl *t, struct value a, struct value b) {
    tpl_step(t, 1);
    if (value_is_number(a) && value_is_number(b)) return compare_numbers(t, a, b) == 0;
    if (a.kind != b.kind) return false;
    switch (a.kind) {
    case VALUE_STRING: return str_equal(t, a.string, b.string);
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_VIEW:
    case VALUE_RANGE:
        return value_length(t, a) == value_length(t, b) &&
               common_prefix(t, a, b) == value_length(t, a);
    case VALUE_DICT: return a.dict == b.dict || dicts_equal(t, a.dict, b.dict);
    case VALUE_NAMESPACE: return a.dict == b.dict;
    case VALUE_ITERATOR: return a.unread == b.unread;
    case VALUE_LOOP: return a.loop == b.loop;
    case VALUE_MACRO: return a.macro.definition == b.macro.definition;
    case VALUE_FUNCTION: return a.function.builtin == b.function.builtin;
    default: return true;
    }
}

double value_compare(struct tpl *t, struct value a, struct value b) {
    tpl_step(t, 1);
    if (value_is_number(a)) return compare_numbers(t, a, b);
    if (a.kind == VALUE_STRING) return str_compare(t, a.string, value_as_str(t, b));
    if (a.kind != VALUE_LIST && a.kind != VALUE_TUPLE) value_fail(t, a, "a value with an order");
    if (b.kind != a.kind) value_fail(t, b, value_type(a));

    const size_t i = common_prefix(t, a, b), n_a = list_length(a.list), n_b = list_length(b.list);
    if (i == n_a || i == n_b) return (n_a > i) - (n_b > i);
    tpl_enter(t);
    const double order = value_compare(t, list_at(a.list, i), list_at(b.list, i));
    tpl_leave(t);
    return order;
}

struct list list_slice(struct list list, size_t start, size_t end) {
    if (start == end) return (struct list){0};
    const struct value *items = list.run.items;
    return (struct list){{items + start, end - start, list.run.room}};
}

void list_add(struct tpl *t, struct list *list, struct value v) {
    *(struct value *)run_extend(t, &list->run, 1, sizeof v) = v;
}

size_t value_length(struct tpl *t, struct value v) {
    switch (v.kind) {
    case VALUE_UNDEFINED: return 0;
    case VALUE_STRING: return str_length(v.string);
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_VIEW: return list_length(v.list);
    case VALUE_RANGE: return v.range.n;
    case VALUE_DICT: return v.dict->n;
    default: value_fail(t, v, "a value with a length");
    }
}

static bool is_iterable(struct value v) {
    return v.kind == VALUE_UNDEFINED || (v.kind >= VALUE_STRING && v.kind <= VALUE_DICT);
}

struct value value_iterate(struct tpl *t, struct value v) {
    if (!is_iterable(v)) value_fail(t, v, "an iterable");
    if (v.kind != VALUE_ITERATOR) return v;
    const struct list items = *v.unread;
    *v.unread = (struct list){0};
    return value_list(VALUE_LIST, items);
}

struct value value_at(struct value sequence, size_t i) {
    switch (sequence.kind) {
    case VALUE_STRING: return value_string(str_slice(sequence.string, i, i + 1));
    case VALUE_RANGE: /* unsigned, since the product may wrap where the sum does not */
        return value_int(
            (int64_t)((uint64_t)sequence.range.start + i * (uint64_t)sequence.range.step));
    case VALUE_DICT: return sequence.dict->entries[i].key;
    default: return list_at(sequence.list, i);
    }
}

struct list value_to_list(struct tpl *t, struct value iterable) {
    const struct value v = value_iterate(t, iterable);
    if (v.kind == VALUE_LIST || v.kind == VALUE_TUPLE || v.kind == VALUE_VIEW) return v.list;
    const size_t n = value_length(t, v);
    struct value *items = tpl_alloc(t, n, sizeof *items);
    for (size_t i = 0; i < n; i++) items[i] = value_at(v, i);
    return (struct list){{items, n, NULL}};
}

/* A merge sort, since qsort is not stable and a comparison may fail. */
struct list list_sort(struct tpl *t, struct list items, struct list keys, bool reverse) {
    const size_t n = list_length(items);
    size_t *order = tpl_alloc(t, 2 * n, sizeof *order), *merged = order + n;
    for (size_t i = 0; i < n; i++) order[i] = i;
    for (size_t width = 1; width < n; width *= 2) {
        for (size_t start = 0; start < n; start += 2 * width) {
            const size_t middle = min_size(start + width, n), end = min_size(middle + width, n);
            for (size_t k = start, left = start, right = middle; k < end; k++) {
                bool take_right = left == middle;
                if (left < middle && right < end) {
                    const double sign =
                        value_compare(t, list_at(keys, order[right]), list_at(keys, order[left]));
                    take_right = reverse ? sign > 0 : sign < 0;
                }
                merged[k] = order[take_right ? right++ : left++];
            }
        }
        size_t *spare = order;
        order = merged;
        merged = spare;
    }
    struct list sorted = {0};
    for (size_t i = 0; i < n; i++) list_add(t, &sorted, list_at(items, order[i]));
    return sorted;
}
