/* Filters on single values. Those on sequences are in sequence_filters.c. */
#include "base/c_locale.h"
#include "loader/template/builtin.h"
#include "loader/template/format.h"
#include "loader/template/operators.h"
#include "loader/template/print.h"
#include "loader/template/unicode.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DECIMALS = 300 };

/* A string made from `source`, which stays markup if that was. */
static struct value derived(struct value source, struct str s) {
    return (struct value){.kind = VALUE_STRING, .markup = source.markup, .string = s};
}

static struct value filter_default(struct tpl *t, const struct call *c) {
    (void)t;
    if (c->self.kind != VALUE_UNDEFINED && (!value_truth(c->arg[1]) || value_truth(c->self)))
        return c->self;
    return builtin_or(c->arg[0], value_string((struct str){0}));
}

/* ---- Text ---- */

static struct value filter_string(struct tpl *t, const struct call *c) {
    return derived(c->self, print_str(t, c->self));
}

/* The variant says whether to escape. */
static struct value filter_markup(struct tpl *t, const struct call *c) {
    struct str s = print_str(t, c->self);
    if (c->variant && !c->self.markup) s = str_escape_html(t, s);
    return (struct value){.kind = VALUE_STRING, .markup = true, .string = s};
}

static struct value filter_case(struct tpl *t, const struct call *c) {
    return derived(c->self, unicode_change_case(t, print_str(t, c->self), c->variant));
}

static struct value filter_trim(struct tpl *t, const struct call *c) {
    const bool given = value_is_given(c->arg[0]);
    const struct str chars = given ? value_as_str(t, c->arg[0]) : (struct str){0};
    return derived(c->self, str_strip(t, print_str(t, c->self), given ? &chars : NULL, STR_BOTH));
}

static struct value filter_replace(struct tpl *t, const struct call *c) {
    return value_string(str_replace(t, print_str(t, c->self), print_str(t, c->arg[0]),
                                    print_str(t, c->arg[1]), builtin_int(t, c->arg[2], -1)));
}

static struct value filter_format(struct tpl *t, const struct call *c) {
    if (c->n_positional && c->n_positional < c->args->n)
        tpl_fail(t, "'format' takes arguments by position or by name, not both");
    struct dict named = *c->args;
    struct list positional = {0};
    for (size_t i = 0; i < c->n_positional; i++) list_add(t, &positional, named.entries[i].value);
    const struct value operand = c->n_positional < named.n ? value_dict(VALUE_DICT, &named)
                                                           : value_list(VALUE_TUPLE, positional);
    return value_string(format_percent(t, print_str(t, c->self), operand));
}

/* A string as it is, or that many spaces. */
static struct str indentation(struct tpl *t, struct value width) {
    if (width.kind == VALUE_STRING) return width.string;
    struct str spaces = {0};
    str_add_repeated(t, &spaces, STR_LITERAL(" "), value_as_int(t, width));
    return spaces;
}

static struct value filter_indent(struct tpl *t, const struct call *c) {
    const struct str indent = indentation(t, builtin_or(c->arg[0], value_int(4)));
    struct str rest = value_as_str(t, c->self), out = {0};
    str_add_char(t, &rest, '\n');
    if (value_truth(c->arg[1])) out = indent;
    str_add(t, &out, str_take_line(t, &rest, false));
    while (str_length(rest)) {
        const struct str line = str_take_line(t, &rest, false);
        str_add_char(t, &out, '\n');
        if (str_length(line) || value_truth(c->arg[2])) str_add(t, &out, indent);
        str_add(t, &out, line);
    }
    return derived(c->self, out);
}

/* transformers' own, which is json.dumps: unlike Jinja's, it keeps key order and escapes no HTML.
 */
static struct value filter_tojson(struct tpl *t, const struct call *c) {
    struct json_style style = {.ensure_ascii = value_truth(c->arg[0]),
                               .multiline = value_is_given(c->arg[1]),
                               .sort_keys = value_truth(c->arg[3]),
                               .after_item = STR_LITERAL(", "),
                               .after_key = STR_LITERAL(": ")};
    if (style.multiline) {
        style.indent = indentation(t, c->arg[1]);
        style.after_item = STR_LITERAL(",");
    }
    if (value_is_given(c->arg[2])) {
        const struct list separators = value_to_list(t, c->arg[2]);
        if (list_length(separators) != 2) tpl_fail(t, "'tojson' takes two separators");
        style.after_item = value_as_str(t, list_at(separators, 0));
        style.after_key = value_as_str(t, list_at(separators, 1));
    }
    return value_string(print_json(t, c->self, &style));
}

/* ---- Numbers ---- */

/* The text that Python would read a number from, for strtod and strtoll; "" if there is none. */
static const char *numeral(struct tpl *t, struct str s) {
    s = str_strip(t, s, NULL, STR_BOTH);
    tpl_scan(t, str_length(s));
    struct buf *text = tpl_scratch(t);
    for (size_t i = 0; i < str_length(s); i++) {
        const uint32_t code = str_code(s, i);
        if (code == '_' && i > 0 && unicode_is_digit(str_code(s, i - 1)) &&
            unicode_is_digit(str_peek(s, i + 1)))
            continue;
        if (code == 0 || code >= 0x80) return "";
        buf_add_char(text, (char)code);
    }
    return tpl_scratch_text(t);
}

static bool to_real(struct tpl *t, double *out, struct value v) {
    if (value_is_number(v) || v.kind == VALUE_UNDEFINED) {
        *out = value_as_real(t, v);
        return true;
    }
    if (v.kind != VALUE_STRING) return false;
    const char *text = numeral(t, v.string);
    char *end;
    *out = c_strtod(text, &end);
    return end != text && !*end && !strpbrk(text, "xX(");
}

static struct value filter_float(struct tpl *t, const struct call *c) {
    double x;
    if (to_real(t, &x, c->self)) return value_float(x);
    return builtin_or(c->arg[0], value_float(0));
}

static struct value filter_int(struct tpl *t, const struct call *c) {
    if (value_is_integer(c->self)) return value_int(c->self.integer);
    const int64_t base = builtin_int(t, c->arg[1], 10);
    if (c->self.kind == VALUE_STRING && base >= 2 && base <= 36) {
        const char *text = numeral(t, c->self.string);
        char *end;
        errno = 0;
        const int64_t i = strtoll(text, &end, (int)base);
        if (end != text && !*end && errno != ERANGE) return value_int(i);
    }
    double x;
    if (to_real(t, &x, c->self) && isfinite(x)) return operator_truncate(t, x);
    return builtin_or(c->arg[0], value_int(0));
}

static struct value filter_abs(struct tpl *t, const struct call *c) {
    if (c->self.kind == VALUE_FLOAT) return value_float(fabs(c->self.real));
    const int64_t i = value_as_int(t, c->self);
    return i < 0 ? operator_negate(t, c->self) : value_int(i);
}

static struct value filter_round(struct tpl *t, const struct call *c) {
    const double x = value_as_real(t, c->self);
    const int64_t n_decimals = builtin_int(t, c->arg[0], 0);
    if (n_decimals < 0 || n_decimals > MAX_DECIMALS)
        tpl_fail(t, "'round' supports a precision from 0 to %d", MAX_DECIMALS);
    const struct str method =
        value_is_given(c->arg[1]) ? value_as_str(t, c->arg[1]) : STR_LITERAL("common");

    const double scale = pow(10, (double)n_decimals);
    if (str_is(method, "ceil")) return value_float(ceil(x * scale) / scale);
    if (str_is(method, "floor")) return value_float(floor(x * scale) / scale);
    if (!str_is(method, "common")) tpl_fail(t, "the method of 'round' is common, ceil or floor");
    if (value_is_integer(c->self)) return value_int(c->self.integer);

    /* Through decimal text, so that what is rounded is the exact value, as in Python. */
    tpl_step(t, 100);
    buf_printf(tpl_scratch(t), "%.*f", (int)n_decimals, x);
    return value_float(c_strtod(tpl_scratch_text(t), NULL));
}

static const struct builtin filters[] = {
    {"abs", filter_abs, 0, 0, {0}},
    {"capitalize", filter_case, CASE_CAPITALIZE, 0, {0}},
    {"d", filter_default, 0, 0, {"default_value", "boolean"}},
    {"default", filter_default, 0, 0, {"default_value", "boolean"}},
    {"e", filter_markup, true, 0, {0}},
    {"escape", filter_markup, true, 0, {0}},
    {"float", filter_float, 0, 0, {"default"}},
    {"format", filter_format, 0, BUILTIN_VARIADIC, {0}},
    {"indent", filter_indent, 0, 0, {"width", "first", "blank"}},
    {"int", filter_int, 0, 0, {"default", "base"}},
    {"lower", filter_case, CASE_LOWER, 0, {0}},
    {"replace", filter_replace, 0, 2, {"old", "new", "count"}},
    {"round", filter_round, 0, 0, {"precision", "method"}},
    {"safe", filter_markup, false, 0, {0}},
    {"string", filter_string, 0, 0, {0}},
    {"title", filter_case, CASE_TITLE_JINJA, 0, {0}},
    {"tojson", filter_tojson, 0, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", filter_trim, 0, 0, {"chars"}},
    {"upper", filter_case, CASE_UPPER, 0, {0}},
    {0},
};

const struct builtin *filter_find(struct str name) {
    const struct builtin *filter = builtin_find(filters, name);
    return filter ? filter : sequence_filter_find(name);
}
