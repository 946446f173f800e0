/* The functions that every template can call. */
#include "loader/template/builtin.h"
#include "loader/template/print.h"

#include <time.h>

enum { MAX_RANGE = 100000, MAX_DATE_BYTES = 1024 }; /* the first is the limit of Jinja's sandbox */

static struct value global_range(struct tpl *t, const struct call *c) {
    const bool has_start = c->arg[1].kind != VALUE_ABSENT;
    const int64_t start = has_start ? value_as_int(t, c->arg[0]) : 0;
    const int64_t stop = value_as_int(t, c->arg[has_start]), step = builtin_int(t, c->arg[2], 1);
    if (step == 0) tpl_fail(t, "the step of a range cannot be zero");

    uint64_t n = 0;
    if (step > 0 && start < stop) n = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    if (step < 0 && start > stop) n = ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    if (n > MAX_RANGE) tpl_fail(t, "a range has more than %d items", MAX_RANGE);
    return (struct value){.kind = VALUE_RANGE, .range = {start, step, n}};
}

/* Adds the entries of a dict, or of a sequence of pairs. */
static void add_entries(struct tpl *t, struct dict *d, struct value source) {
    const struct list pairs =
        source.kind == VALUE_DICT ? dict_items(t, source.dict) : value_to_list(t, source);
    for (size_t i = 0; i < list_length(pairs); i++) {
        const struct list pair = value_to_list(t, list_at(pairs, i));
        if (list_length(pair) != 2) tpl_fail(t, "a dict is made of pairs");
        tpl_step(t, 1);
        dict_set(t, d, list_at(pair, 0), list_at(pair, 1));
    }
}

/* The variant is the kind to make. */
static struct value global_dict(struct tpl *t, const struct call *c) {
    if (c->n_positional > 1) tpl_fail(t, "only one argument may be without a name");
    struct dict *d = dict_create(t, c->args->n);
    if (c->n_positional) add_entries(t, d, c->args->entries[0].value);
    for (size_t i = c->n_positional; i < c->args->n; i++)
        dict_set(t, d, c->args->entries[i].key, c->args->entries[i].value);
    return value_dict(c->variant, d);
}

static struct value global_raise(struct tpl *t, const struct call *c) {
    tpl_fail(t, "%s", str_encode(t, print_str(t, c->arg[0])));
}

static struct value global_strftime(struct tpl *t, const struct call *c) {
    const struct str format = value_as_str(t, c->arg[0]);
    const time_t now = time(NULL);
    struct tm local;
    if (!localtime_r(&now, &local)) tpl_fail(t, "the local time is not known");
    local.tm_isdst = -1; /* Python's now() has no time zone, so %z and %Z are empty */
    local.tm_zone = "";

    char text[MAX_DATE_BYTES];
    tpl_step(t, 100);
    const size_t n_bytes = strftime(text, sizeof text, str_encode(t, format), &local);
    return value_string(str_decode(t, text, n_bytes, str_mark(t, format)));
}

static const struct builtin globals[] = {
    {"dict", global_dict, VALUE_DICT, BUILTIN_VARIADIC, {0}},
    {"namespace", global_dict, VALUE_NAMESPACE, BUILTIN_VARIADIC, {0}},
    {"raise_exception", global_raise, 0, 1, {"message"}},
    {"range", global_range, 0, 1, {"start", "stop", "step"}},
    {"strftime_now", global_strftime, 0, 1, {"format"}},
    {0},
};

const struct builtin *global_find(struct str name) { return builtin_find(globals, name); }
