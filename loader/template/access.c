#include "loader/template/access.h"

#include "loader/template/builtin.h"
#include "loader/template/eval.h"

enum { MAX_INDEX_DIGITS = 18 };

static bool is_sequence(struct value v) { return v.kind >= VALUE_STRING && v.kind <= VALUE_RANGE; }

/* This and the next return an absent value for what is missing. */
static struct value find_attribute(struct tpl *t, struct value v, struct str name) {
    const struct builtin *method = method_find(v, name);
    if (method) {
        if (!method->run) return value_undefined(name);
        struct value *self = tpl_alloc(t, 1, sizeof *self);
        *self = v;
        return (struct value){.kind = VALUE_FUNCTION, .function = {method, self}};
    }
    if (v.kind == VALUE_LOOP) return loop_attribute(t, v.loop, name);
    const struct value *found =
        v.kind == VALUE_NAMESPACE ? dict_find(t, v.dict, value_string(name)) : NULL;
    return found ? *found : (struct value){0};
}

static struct value find_item(struct tpl *t, struct value v, struct value key) {
    if (v.kind == VALUE_UNDEFINED) value_fail(t, v, "a value with members");
    if (v.kind == VALUE_DICT && dict_takes_key(key)) {
        const struct value *found = dict_find(t, v.dict, key);
        if (found) return *found;
    }
    if (is_sequence(v) && value_is_integer(key)) {
        const int64_t n = (int64_t)value_length(t, v), i = key.integer;
        if (i >= -n && i < n) return value_at(v, (size_t)(i < 0 ? i + n : i));
    }
    return (struct value){0};
}

struct value access_attribute(struct tpl *t, struct value v, struct str name) {
    struct value found = find_attribute(t, v, name);
    if (found.kind == VALUE_ABSENT) found = find_item(t, v, value_string(name));
    return found.kind == VALUE_ABSENT ? value_undefined(name) : found;
}

struct value access_item(struct tpl *t, struct value v, struct value key) {
    const struct value found = find_item(t, v, key);
    if (found.kind != VALUE_ABSENT) return found;
    if (key.kind == VALUE_STRING) return access_attribute(t, v, key.string);
    return value_undefined((struct str){0});
}

/* Going forwards a bound lies in [0, n]; going backwards, in [-1, n - 1]. */
static int64_t clamp_bound(struct tpl *t, struct value bound, int64_t n, bool backwards,
                           bool is_start) {
    const int64_t least = -(int64_t)backwards, most = n + least;
    if (!value_is_given(bound)) return is_start == backwards ? most : least;
    int64_t i = value_as_int(t, bound);
    if (i < 0) i += n;
    return i < least ? least : i > most ? most : i;
}

struct value access_slice(struct tpl *t, struct value v, struct value start, struct value stop,
                          struct value step) {
    if (!is_sequence(v)) value_fail(t, v, "a string or a list to slice");
    const int64_t n = (int64_t)value_length(t, v);
    const int64_t stride = builtin_int(t, step, 1);
    if (stride == 0) tpl_fail(t, "the step of a slice cannot be zero");
    const int64_t first = clamp_bound(t, start, n, stride < 0, true);
    const int64_t end = clamp_bound(t, stop, n, stride < 0, false);

    if (v.kind == VALUE_RANGE) v = value_list(VALUE_LIST, value_to_list(t, v));
    struct value out = {.kind = v.kind, .markup = v.markup, .list = {{0}}};
    if (stride < 0 ? first <= end : first >= end) return out;
    if (stride == 1) {
        if (v.kind == VALUE_STRING)
            out.string = str_slice(v.string, (size_t)first, (size_t)end);
        else
            out.list = list_slice(v.list, (size_t)first, (size_t)end);
        return out;
    }
    const int64_t n_items = (end - first + (stride < 0 ? 1 : -1)) / stride + 1;
    for (int64_t k = 0; k < n_items; k++) {
        const size_t i = (size_t)(first + k * stride);
        if (v.kind == VALUE_STRING)
            str_add_char(t, &out.string, str_marked(v.string, i));
        else
            list_add(t, &out.list, list_at(v.list, i));
    }
    return out;
}

static struct value path_key(struct str part) {
    if (!str_length(part) || str_length(part) > MAX_INDEX_DIGITS) return value_string(part);
    int64_t index = 0;
    for (size_t i = 0; i < str_length(part); i++) {
        const uint32_t digit = str_code(part, i) - '0';
        if (digit > 9) return value_string(part);
        index = index * 10 + digit;
    }
    return value_int(index);
}

static struct value path_step(struct tpl *t, struct value v, struct value key,
                              struct value otherwise) {
    tpl_step(t, 1);
    v = access_item(t, v, key);
    return v.kind == VALUE_UNDEFINED && value_is_given(otherwise) ? otherwise : v;
}

struct value access_path_or(struct tpl *t, struct value v, struct value path,
                            struct value otherwise) {
    if (!value_is_given(path)) return v;
    if (path.kind != VALUE_STRING) return path_step(t, v, path, otherwise);
    for (struct str rest = path.string;;) {
        const size_t dot = str_find(t, rest, STR_LITERAL("."), false);
        if (dot == STR_NOT_FOUND) return path_step(t, v, path_key(rest), otherwise);
        v = path_step(t, v, path_key(str_slice(rest, 0, dot)), otherwise);
        rest = str_from(rest, dot + 1);
    }
}
