/* What may follow `is`. */
#include "loader/template/builtin.h"
#include "loader/template/operators.h"
#include "loader/template/print.h"
#include "loader/template/unicode.h"

#define KIND(name) (1 << VALUE_##name)
#define SEQUENCES                                                                                  \
    (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))

/* The variant is a set of kinds. */
static struct value is_kind(struct tpl *t, const struct call *c) {
    (void)t;
    return value_bool(c->variant & 1 << c->self.kind);
}

static struct value is_boolean_constant(struct tpl *t, const struct call *c) {
    (void)t;
    return value_bool(c->self.kind == VALUE_BOOL && c->self.integer == c->variant);
}

static struct value is_related(struct tpl *t, const struct call *c) {
    return operator_apply(t, c->variant, c->self, c->arg[0]);
}

/* The variant is the remainder, and the divisor is 2 unless given. */
static struct value has_remainder(struct tpl *t, const struct call *c) {
    const struct value divisor = builtin_or(c->arg[0], value_int(2));
    const struct value remainder = operator_apply(t, OPERATOR_MODULO, c->self, divisor);
    return value_bool(value_equal(t, remainder, value_int(c->variant)));
}

static struct value has_case(struct tpl *t, const struct call *c) {
    return value_bool(unicode_has_case(t, print_str(t, c->self), c->variant));
}

static struct value is_same(struct tpl *t, const struct call *c) {
    const struct value a = c->self, b = c->arg[0];
    if (a.kind != b.kind || a.kind == VALUE_UNDEFINED) return value_bool(false);
    if (a.kind == VALUE_DICT) return value_bool(a.dict == b.dict);
    if (a.kind == VALUE_LIST && a.list.run.items != b.list.run.items) return value_bool(false);
    return value_bool(value_equal(t, a, b));
}

/* The variant says whether to look for a filter or a test. */
static struct value names_builtin(struct tpl *t, const struct call *c) {
    const struct str name = print_str(t, c->self);
    return value_bool((c->variant ? filter_find(name) : predicate_find(name)) != NULL);
}

static const struct builtin predicates[] = {
    {"defined", is_kind, ~KIND(UNDEFINED), 0, {0}},
    {"undefined", is_kind, KIND(UNDEFINED), 0, {0}},
    {"none", is_kind, KIND(NONE), 0, {0}},
    {"boolean", is_kind, KIND(BOOL), 0, {0}},
    {"integer", is_kind, KIND(INT), 0, {0}},
    {"float", is_kind, KIND(FLOAT), 0, {0}},
    {"number", is_kind, KIND(BOOL) | KIND(INT) | KIND(FLOAT), 0, {0}},
    {"string", is_kind, KIND(STRING), 0, {0}},
    {"mapping", is_kind, KIND(DICT), 0, {0}},
    {"sequence", is_kind, SEQUENCES, 0, {0}},
    {"iterable", is_kind, SEQUENCES | KIND(VIEW) | KIND(ITERATOR), 0, {0}},
    {"callable", is_kind, KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION), 0, {0}},
    {"true", is_boolean_constant, true, 0, {0}},
    {"false", is_boolean_constant, false, 0, {0}},
    {"even", has_remainder, 0, 0, {0}},
    {"odd", has_remainder, 1, 0, {0}},
    {"divisibleby", has_remainder, 0, 1, {"num"}},
    {"lower", has_case, CASE_LOWER, 0, {0}},
    {"upper", has_case, CASE_UPPER, 0, {0}},
    {"sameas", is_same, 0, 1, {"other"}},
    {"filter", names_builtin, true, 0, {0}},
    {"test", names_builtin, false, 0, {0}},
    {"in", is_related, OPERATOR_IN, 1, {"seq"}},
#define COMPARISON(name, op)                                                                       \
    {                                                                                              \
        name, is_related, OPERATOR_##op, 1, { "other" }                                            \
    }
    COMPARISON("==", EQUAL),
    COMPARISON("eq", EQUAL),
    COMPARISON("equalto", EQUAL),
    COMPARISON("!=", NOT_EQUAL),
    COMPARISON("ne", NOT_EQUAL),
    COMPARISON("<", LESS),
    COMPARISON("lt", LESS),
    COMPARISON("lessthan", LESS),
    COMPARISON("<=", LESS_EQUAL),
    COMPARISON("le", LESS_EQUAL),
    COMPARISON(">", GREATER),
    COMPARISON("gt", GREATER),
    COMPARISON("greaterthan", GREATER),
    COMPARISON(">=", GREATER_EQUAL),
    COMPARISON("ge", GREATER_EQUAL),
    {0},
};

const struct builtin *predicate_find(struct str name) { return builtin_find(predicates, name); }
