#include "loader/template/operators.h"

#include "loader/template/format.h"
#include "loader/template/print.h"

#include <math.h>

static _Noreturn void fail_overflow(struct tpl *t) {
    tpl_fail(t, "an integer does not fit in 64 bits");
}

struct value operator_truncate(struct tpl *t, double x) {
    if (!(x >= -0x1p63 && x < 0x1p63)) fail_overflow(t);
    return value_int((int64_t)x);
}

static int64_t integer_power(struct tpl *t, int64_t base, int64_t exponent) {
    int64_t result = 1;
    while (exponent) {
        if (exponent & 1 && __builtin_mul_overflow(result, base, &result)) fail_overflow(t);
        exponent /= 2;
        if (exponent && __builtin_mul_overflow(base, base, &base)) fail_overflow(t);
    }
    return result;
}

/* Division rounds down, and a remainder has the divisor's sign. */
static int64_t integer_arithmetic(struct tpl *t, enum operator_kind op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflow = false;
    switch (op) {
    case OPERATOR_ADD: overflow = __builtin_add_overflow(a, b, &result); break;
    case OPERATOR_SUBTRACT: overflow = __builtin_sub_overflow(a, b, &result); break;
    case OPERATOR_MULTIPLY: overflow = __builtin_mul_overflow(a, b, &result); break;
    case OPERATOR_POWER: return integer_power(t, a, b);
    default: {
        if (b == 0) tpl_fail(t, "division by zero");
        const int64_t remainder = b == -1 ? 0 : a % b;
        const bool rounded_up = remainder && (remainder < 0) != (b < 0);
        if (op == OPERATOR_MODULO) return rounded_up ? remainder + b : remainder;
        overflow = a == INT64_MIN && b == -1;
        if (!overflow) result = a / b - rounded_up;
    }
    }
    if (overflow) fail_overflow(t);
    return result;
}

static double real_arithmetic(struct tpl *t, enum operator_kind op, double a, double b) {
    if (op == OPERATOR_ADD) return a + b;
    if (op == OPERATOR_SUBTRACT) return a - b;
    if (op == OPERATOR_MULTIPLY) return a * b;
    if (op == OPERATOR_POWER ? a == 0 && b < 0 : b == 0) tpl_fail(t, "division by zero");
    if (op == OPERATOR_POWER) return pow(a, b);
    if (op == OPERATOR_DIVIDE) return a / b;

    double remainder = fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
    return op == OPERATOR_MODULO ? copysign(remainder, b) : round((a - remainder) / b);
}

static struct value arithmetic(struct tpl *t, enum operator_kind op, struct value a,
                               struct value b) {
    if (value_is_integer(a) && value_is_integer(b) && op != OPERATOR_DIVIDE &&
        (op != OPERATOR_POWER || b.integer >= 0))
        return value_int(integer_arithmetic(t, op, a.integer, b.integer));
    const double x = value_as_real(t, a), y = value_as_real(t, b);
    return value_float(real_arithmetic(t, op, x, y));
}

struct value operator_negate(struct tpl *t, struct value v) {
    if (v.kind == VALUE_FLOAT) return value_float(-v.real);
    return arithmetic(t, OPERATOR_SUBTRACT, value_int(0), v);
}

static bool is_joinable(struct value v) {
    return v.kind == VALUE_STRING || v.kind == VALUE_LIST || v.kind == VALUE_TUPLE;
}

static struct value join(struct tpl *t, struct value a, struct value b) {
    if (b.kind != a.kind) value_fail(t, b, value_type(a));
    if (a.kind != VALUE_STRING) {
        a.list.run = run_join(t, a.list.run, b.list.run, sizeof a);
        return a;
    }
    if (b.markup && !a.markup) a.string = str_escape_html(t, a.string);
    if (a.markup && !b.markup) b.string = str_escape_html(t, b.string);
    a.markup |= b.markup;
    str_add(t, &a.string, b.string);
    return a;
}

static struct value repeat(struct tpl *t, struct value v, int64_t n_times) {
    struct value out = {.kind = v.kind, .markup = v.markup, .list = {{0}}};
    if (v.kind == VALUE_STRING)
        str_add_repeated(t, &out.string, v.string, n_times);
    else
        for (int64_t i = 0; i < n_times && list_length(v.list); i++) out = join(t, out, v);
    return out;
}

static bool contains(struct tpl *t, struct value container, struct value item) {
    if (container.kind == VALUE_STRING)
        return str_find(t, container.string, value_as_str(t, item), false) != STR_NOT_FOUND;
    if (container.kind == VALUE_DICT) return dict_find(t, container.dict, item) != NULL;

    const struct value items = value_iterate(t, container);
    const size_t n = value_length(t, items);
    for (size_t i = 0; i < n; i++) {
        if (!value_equal(t, value_at(items, i), item)) continue;
        if (container.kind == VALUE_ITERATOR) *container.unread = list_slice(items.list, i + 1, n);
        return true;
    }
    return false;
}

struct value operator_apply(struct tpl *t, enum operator_kind op, struct value a, struct value b) {
    if (op == OPERATOR_ADD && is_joinable(a)) return join(t, a, b);
    if (op == OPERATOR_MULTIPLY && is_joinable(a)) return repeat(t, a, value_as_int(t, b));
    if (op == OPERATOR_MULTIPLY && is_joinable(b)) return repeat(t, b, value_as_int(t, a));
    if (op == OPERATOR_MODULO && a.kind == VALUE_STRING)
        return value_string(format_percent(t, a.string, b));

    switch (op) {
    case OPERATOR_CONCAT:
        return join(t, value_string(print_str(t, a)), value_string(print_str(t, b)));
    case OPERATOR_EQUAL: return value_bool(value_equal(t, a, b));
    case OPERATOR_NOT_EQUAL: return value_bool(!value_equal(t, a, b));
    case OPERATOR_LESS: return value_bool(value_compare(t, a, b) < 0);
    case OPERATOR_LESS_EQUAL: return value_bool(value_compare(t, a, b) <= 0);
    case OPERATOR_GREATER: return value_bool(value_compare(t, a, b) > 0);
    case OPERATOR_GREATER_EQUAL: return value_bool(value_compare(t, a, b) >= 0);
    case OPERATOR_IN: return value_bool(contains(t, b, a));
    case OPERATOR_NOT_IN: return value_bool(!contains(t, b, a));
    default: return arithmetic(t, op, a, b);
    }
}
