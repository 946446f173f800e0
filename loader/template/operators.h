/* operators.h: arithmetic and comparison by Python's rules, but on integers of 64 bits. */
#ifndef LOADER_TEMPLATE_OPERATORS_H
#define LOADER_TEMPLATE_OPERATORS_H

#include "loader/template/value.h"

enum operator_kind {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_CONCAT,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
};

struct value operator_apply(struct tpl *t, enum operator_kind op, struct value a, struct value b);

struct value operator_negate(struct tpl *t, struct value v);

/* Python's int(x). */
struct value operator_truncate(struct tpl *t, double x);

#endif
