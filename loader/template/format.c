#include "loader/template/format.h"

#include "loader/template/operators.h"
#include "loader/template/print.h"
#include "loader/template/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_WIDTH = 10000 };

struct reader {
    struct tpl *t;
    struct str rest;
};

struct spec {
    struct str fill;
    char align; /* < > ^, or = to pad after the sign */
    char sign;  /* + or space before a positive number, or 0 */
    char type;
    int width, precision; /* -1 for none */
};

/* Takes the next character if it is one of `choices`; otherwise returns 0. */
static char take(struct reader *r, const char *choices) {
    const uint32_t code = str_peek(r->rest, 0);
    if (!unicode_is_one_of(code, choices)) return 0;
    r->rest = str_from(r->rest, 1);
    return (char)code;
}

static struct str take_until(struct reader *r, const char *stops) {
    const struct str s = r->rest;
    struct reader ahead = *r;
    while (str_length(r->rest) && !take(&ahead, stops)) ahead.rest = r->rest = str_from(r->rest, 1);
    const size_t n = str_length(s) - str_length(r->rest);
    tpl_scan(r->t, n + 8);
    return str_slice(s, 0, n);
}

static int take_number(struct reader *r) {
    int number = -1;
    for (char digit; (digit = take(r, "0123456789"));) {
        tpl_step(r->t, 1);
        number = (number < 0 ? 0 : number * 10) + (digit - '0');
        if (number > MAX_WIDTH) tpl_fail(r->t, "a number in a format exceeds %d", MAX_WIDTH);
    }
    return number;
}

static void take_sizes(struct reader *r, struct spec *spec) {
    spec->width = take_number(r);
    spec->precision = take(r, ".") ? take_number(r) : -1;
}

static _Noreturn void fail_unsupported(struct reader *r) {
    tpl_fail(r->t, "a format is malformed or not supported at '%s'", str_encode(r->t, r->rest));
}

/* Without its sign. */
static struct str spell_number(struct tpl *t, const struct spec *spec, struct value v) {
    struct buf *text = tpl_scratch(t);
    if (strchr("efg", spec->type)) {
        const double x = fabs(value_as_real(t, v));
        const int precision = spec->precision < 0 ? 6 : spec->precision;
        buf_printf(text,
                   spec->type == 'e'   ? "%.*e"
                   : spec->type == 'f' ? "%.*f"
                                       : "%.*g",
                   precision, x);
    } else {
        const int64_t i = value_as_int(t, v);
        buf_printf(text,
                   spec->type == 'x'   ? "%" PRIx64
                   : spec->type == 'X' ? "%" PRIX64
                                       : "%" PRIu64,
                   i < 0 ? -(uint64_t)i : (uint64_t)i);
    }
    struct str digits = {0};
    str_add_ascii(t, &digits, tpl_scratch_text(t), 0);
    return digits;
}

static void add_field(struct tpl *t, struct str *out, const struct spec *spec, struct value v) {
    struct str sign = {0}, body;
    if (spec->type == 's' || spec->type == 'r') {
        body = spec->type == 's' ? print_str(t, v) : print_repr(t, v);
        if (spec->precision >= 0 && str_length(body) > (size_t)spec->precision)
            body = str_slice(body, 0, (size_t)spec->precision);
    } else {
        body = spell_number(t, spec, v);
        const double x = value_as_real(t, v);
        if (signbit(x) && !isnan(x))
            str_add_char(t, &sign, '-');
        else if (spec->sign)
            str_add_char(t, &sign, (uint32_t)spec->sign);
    }
    const int64_t n_fill = spec->width - (int64_t)(str_length(sign) + str_length(body));
    const int64_t n_before = spec->align == '<' ? 0 : spec->align == '^' ? n_fill / 2 : n_fill;
    if (spec->align == '=') str_add(t, out, sign);
    str_add_repeated(t, out, spec->fill, n_before);
    if (spec->align != '=') str_add(t, out, sign);
    str_add(t, out, body);
    str_add_repeated(t, out, spec->fill, n_fill - n_before);
}

static struct value find_argument(struct tpl *t, const struct dict *args, struct value key) {
    const struct value *v = dict_find(t, args, key);
    if (!v) tpl_fail(t, "the format lacks its argument %s", str_encode(t, print_repr(t, key)));
    return *v;
}

static struct spec take_percent_spec(struct reader *r) {
    struct spec spec = {.fill = STR_LITERAL(" "), .align = '>'};
    bool zeros = false;
    for (char flag; (flag = take(r, "-0+ "));) {
        tpl_step(r->t, 1);
        if (flag == '-') spec.align = '<';
        if (flag == '0') zeros = true;
        if (flag == '+' || (flag == ' ' && !spec.sign)) spec.sign = flag;
    }
    take_sizes(r, &spec);
    spec.type = take(r, "srdixXefg");
    if (!spec.type || (spec.precision >= 0 && strchr("dixX", spec.type))) fail_unsupported(r);
    if (zeros && spec.align == '>' && !strchr("sr", spec.type)) {
        spec.fill = STR_LITERAL("0");
        spec.align = '=';
    }
    return spec;
}

struct str format_percent(struct tpl *t, struct str format, struct value operand) {
    const struct list args =
        operand.kind == VALUE_TUPLE ? operand.list : (struct list){{&operand, 1, NULL}};
    struct reader r = {t, format};
    struct str out = {0};
    size_t n_used = 0;
    for (;;) {
        str_add(t, &out, take_until(&r, "%"));
        const struct str field = r.rest;
        if (!take(&r, "%")) break;
        if (take(&r, "%")) {
            str_add(t, &out, str_slice(field, 0, 1));
            continue;
        }
        struct value v;
        if (take(&r, "(")) {
            if (operand.kind != VALUE_DICT) value_fail(t, operand, "a dict to format");
            v = find_argument(t, operand.dict, value_string(take_until(&r, ")")));
            take(&r, ")");
        } else {
            if (n_used == list_length(args)) tpl_fail(t, "the format has too few arguments");
            v = list_at(args, n_used++);
        }
        const struct spec spec = take_percent_spec(&r);
        if (v.kind == VALUE_FLOAT && strchr("di", spec.type)) v = operator_truncate(t, v.real);
        add_field(t, &out, &spec, v);
    }
    if (n_used < list_length(args) && operand.kind != VALUE_DICT && operand.kind != VALUE_LIST)
        tpl_fail(t, "the format has too many arguments");
    return out;
}

static struct spec take_brace_spec(struct reader *r, struct value v) {
    struct spec spec = {.fill = STR_LITERAL(" "), .type = 's', .width = -1, .precision = -1};
    if (!take(r, ":") || str_peek(r->rest, 0) == '}') return spec;

    const uint32_t second = str_peek(r->rest, 1);
    if (second == '<' || second == '>' || second == '^') {
        spec.fill = str_slice(r->rest, 0, 1);
        r->rest = str_from(r->rest, 1);
    }
    spec.align = take(r, "<>^");
    spec.sign = take(r, "+ ");
    if (take(r, "0")) {
        spec.fill = STR_LITERAL("0");
        if (!spec.align && value_is_number(v)) spec.align = '=';
    }
    if (!spec.align) spec.align = value_is_number(v) ? '>' : '<';
    take_sizes(r, &spec);
    spec.type = take(r, v.kind == VALUE_STRING ? "s" : "dxXefg");
    if (!spec.type && v.kind != VALUE_STRING && !value_is_integer(v)) fail_unsupported(r);
    if (!spec.type) spec.type = v.kind == VALUE_STRING ? 's' : 'd';
    return spec;
}

struct str format_braces(struct tpl *t, struct str format, const struct dict *args) {
    struct reader r = {t, format};
    struct str out = {0};
    int64_t n_unnamed = 0;
    for (;;) {
        str_add(t, &out, take_until(&r, "{}"));
        const struct str field = r.rest;
        const char brace = take(&r, "{}");
        if (!brace) return out;
        if (take(&r, brace == '{' ? "{" : "}")) {
            str_add(t, &out, str_slice(field, 0, 1));
            continue;
        }
        if (brace == '}') fail_unsupported(&r);

        const int position = take_number(&r);
        const struct str name = position < 0 ? take_until(&r, "!:}.[") : (struct str){0};
        const struct value key = str_length(name)
                                     ? value_string(name)
                                     : value_int(position < 0 ? n_unnamed++ : position);
        struct value v = find_argument(t, args, key);
        if (take(&r, "!")) {
            const char conversion = take(&r, "sr");
            if (!conversion) fail_unsupported(&r);
            v = value_string(conversion == 's' ? print_str(t, v) : print_repr(t, v));
        }
        const struct spec spec = take_brace_spec(&r, v);
        if (!take(&r, "}")) fail_unsupported(&r);
        add_field(t, &out, &spec, v);
    }
}
