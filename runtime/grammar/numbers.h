/* numbers.h: the JSON numbers within bounds, as an automaton over their text.
 *
 * A number has at most 20 digits on each side of its point, unless a bound needs more. An exponent
 * has at most two digits, and is allowed only if no bound is other than zero. So every number
 * reads as a finite double, and that double is within the bounds too. */
#ifndef RUNTIME_GRAMMAR_NUMBERS_H
#define RUNTIME_GRAMMAR_NUMBERS_H

#include "base/json.h"
#include "runtime/grammar/automaton.h"

enum { NUMBER_MAX_MULTIPLE = 1000 };

/* A long double holds every 64-bit integer and every double. */
struct number_bound {
    long double value;
    bool is_set, is_exclusive;
};

/* A zeroed struct stands for all numbers. */
struct number_range {
    struct number_bound low, high;
    bool is_integer;
    int multiple; /* 0, or what the integers must be multiples of */
};

/* Whether json_parse may have rounded it from an integer beyond 64 bits. */
bool number_is_inexact(const json_t *number);

long double number_value(const json_t *number);

/* An inexact bound is moved inwards, to be safe. */
void number_range_narrow(struct number_range *r, const json_t *bound, bool is_high,
                         bool is_exclusive);

bool number_range_holds(const struct number_range *r, const json_t *number);

const struct automaton *number_range_compile(struct compiler *c, const struct number_range *r);

#endif
