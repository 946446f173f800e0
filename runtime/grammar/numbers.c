#include "runtime/grammar/numbers.h"

#include "base/util.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_DIGITS = 20, EXPONENT_DIGITS = 2, MOST_DIGITS = 352, LOW = 0, HIGH = 1 };

bool number_is_inexact(const json_t *number) {
    return json_is_real(number) && fabs(json_real_value(number)) >= 0x1p63;
}

long double number_value(const json_t *number) {
    if (json_is_integer(number)) return (long double)json_integer_value(number);
    return json_real_value(number);
}

static bool bound_holds(struct number_bound b, bool is_high, long double x) {
    return !b.is_set || (x == b.value ? !b.is_exclusive : (x < b.value) == is_high);
}

void number_range_narrow(struct number_range *r, const json_t *bound, bool is_high,
                         bool is_exclusive) {
    struct number_bound *old = is_high ? &r->high : &r->low;
    struct number_bound b = {number_value(bound), true, is_exclusive};
    if (number_is_inexact(bound)) {
        b.value = nextafter(json_real_value(bound), is_high ? -DBL_MAX : DBL_MAX);
        b.is_exclusive = false;
    }
    if (bound_holds(*old, is_high, b.value)) *old = b;
}

bool number_range_holds(const struct number_range *r, const json_t *number) {
    const long double x = number_value(number);
    return bound_holds(r->low, false, x) && bound_holds(r->high, true, x) &&
           (!r->is_integer || fmodl(x, max_int(r->multiple, 1)) == 0);
}

/* ---- Bounds as digits ---- */

/* A magnitude. The digits after the point do not end with a zero. */
struct decimal {
    int n_whole, n_digits; /* both 0 for infinity */
    char digits[MOST_DIGITS];
};

/* All that the automaton depends on. It has no padding, as it serves as a key. */
struct numerals {
    struct decimal bounds[2][2]; /* [is negative][LOW or HIGH], both inclusive */
    int has_sign[2];
    int max_whole, max_fraction, has_exponent, multiple;
};

/* The outermost integer or double that the bound allows. */
static long double inclusive(struct number_bound b, bool is_high, bool is_integer) {
    if (!b.is_set) return is_high ? INFINITY : -INFINITY;
    if (is_integer) {
        const long double whole = is_high ? floorl(b.value) : ceill(b.value);
        return bound_holds(b, is_high, whole) ? whole : whole + (is_high ? -1 : 1);
    }
    const double near = (double)b.value;
    return bound_holds(b, is_high, near) ? near : nextafter(near, is_high ? -DBL_MAX : DBL_MAX);
}

static bool spell(struct decimal *d, long double magnitude, struct pawl_error *err) {
    if (isinf(magnitude)) return true;
    struct buf text = {0};
    if (magnitude == floorl(magnitude))
        buf_printf(&text, "%.0Lf", magnitude);
    else
        buf_add_double(&text, (double)magnitude);

    const char *s = buf_text(&text), *exponent = strchr(s, 'e'); /* only ever a negative one */
    d->n_whole = exponent ? 1 : (int)strcspn(s, ".");
    d->n_digits = exponent ? (int)-strtol(exponent + 1, NULL, 10) : 0;
    memset(d->digits, '0', (size_t)d->n_digits);
    for (; *s && s != exponent; s++)
        if (*s != '.') d->digits[d->n_digits++] = *s;
    const bool ok = buf_check(&text, err);
    buf_free(&text);
    return ok;
}

static bool describe(struct numerals *n, const struct number_range *r, struct pawl_error *err) {
    const long double low = inclusive(r->low, false, r->is_integer);
    const long double high = inclusive(r->high, true, r->is_integer);
    n->has_sign[0] = high >= 0;
    n->has_sign[1] = low < 0;
    n->has_exponent = !r->is_integer && r->low.value == 0 && r->high.value == 0;
    n->multiple = max_int(r->multiple, 1);
    n->max_whole = USUAL_DIGITS;
    n->max_fraction = r->is_integer ? 0 : USUAL_DIGITS;

    const long double magnitudes[2][2] = {{low, high}, {-high, -low}};
    for (int i = 0; i < 4; i++) {
        const long double magnitude = magnitudes[i / 2][i % 2];
        struct decimal *d = &n->bounds[i / 2][i % 2];
        if (!spell(d, magnitude > 0 ? magnitude : 0, err)) return false;
        n->max_whole = max_int(n->max_whole, min_int(d->n_whole + 1, DBL_MAX_10_EXP));
        if (magnitude >= DBL_MIN) /* not the neighbour of an exclusive zero */
            n->max_fraction = max_int(n->max_fraction, d->n_digits - d->n_whole);
    }
    return true;
}

/* ---- The automaton ---- */

enum part { START, MINUS, ZERO, WHOLE, POINT, FRACTION, LETTER_E, EXPONENT_SIGN, EXPONENT };

struct numeral {
    int part, is_negative;
    int n_digits; /* in this part */
    int order[2]; /* of the digits so far against those of each bound: -1, 0 or 1 */
    int remainder;
};

/* The order of the whole part, now that it is complete. */
static int whole_order(const struct decimal *d, int n_digits, int order) {
    if (d->n_whole == 0) return -1;
    return n_digits == d->n_whole ? order : n_digits < d->n_whole ? -1 : 1;
}

static bool is_complete(const struct numerals *n, const struct numeral *s) {
    if (s->part != ZERO && s->part != WHOLE && s->part != FRACTION) return s->part == EXPONENT;
    int order[2];
    for (int i = LOW; i <= HIGH; i++) {
        const struct decimal *d = &n->bounds[s->is_negative][i];
        const bool in_fraction = s->part == FRACTION;
        order[i] = in_fraction ? s->order[i] : whole_order(d, s->n_digits, s->order[i]);
        if (order[i] == 0 && d->n_whole + (in_fraction ? s->n_digits : 0) < d->n_digits)
            order[i] = -1;
    }
    return order[LOW] >= 0 && order[HIGH] <= 0 && s->remainder == 0;
}

static bool take_digit(const struct numerals *n, struct numeral *s, char digit) {
    if (s->part >= LETTER_E) {
        s->part = EXPONENT;
        return ++s->n_digits <= EXPONENT_DIGITS;
    }
    if (s->part == ZERO || !n->has_sign[s->is_negative]) return false;
    const bool in_fraction = s->part >= POINT;
    for (int i = LOW; i <= HIGH; i++) {
        const struct decimal *d = &n->bounds[s->is_negative][i];
        const int at = s->n_digits + (in_fraction ? d->n_whole : 0);
        const int other = at < d->n_digits ? d->digits[at] : '0';
        if (s->order[i] == 0) s->order[i] = (digit > other) - (digit < other);
        if (!in_fraction && s->n_digits >= d->n_whole) s->order[i] = 1; /* to have fewer states */
    }
    s->remainder = (s->remainder * 10 + digit - '0') % n->multiple;
    s->part = in_fraction ? FRACTION : s->part != WHOLE && digit == '0' ? ZERO : WHOLE;
    const int n_high = n->bounds[s->is_negative][HIGH].n_whole;
    const int max_whole = n_high ? min_int(n_high, n->max_whole) : n->max_whole;
    return ++s->n_digits <= (in_fraction ? n->max_fraction : max_whole);
}

static bool take(const struct numerals *n, struct numeral *s, char c) {
    const struct numeral was = *s;
    if (c >= '0' && c <= '9') return take_digit(n, s, c);
    if (c == 'e' || c == 'E') {
        *s = (struct numeral){.part = LETTER_E};
        return n->has_exponent && was.part != EXPONENT && is_complete(n, &was);
    }
    if (c == '.') {
        *s = (struct numeral){POINT, .is_negative = was.is_negative};
        for (int i = LOW; i <= HIGH; i++)
            s->order[i] = whole_order(&n->bounds[was.is_negative][i], was.n_digits, was.order[i]);
        return n->max_fraction > 0 && (was.part == ZERO || was.part == WHOLE);
    }
    s->is_negative = was.part == START;
    s->part = was.part == START ? MINUS : EXPONENT_SIGN;
    return was.part == LETTER_E || (was.part == START && c == '-');
}

static bool explore_numeral(struct explorer *x, void *context, const void *key, size_t n_bytes,
                            bool *accepts) {
    *accepts = is_complete(context, key);
    for (const char *c = "+-.0123456789Ee"; *c; c++) {
        struct numeral next = *(const struct numeral *)key;
        if (take(context, &next, *c) && !explorer_edge(x, *c, *c, &next, n_bytes)) return false;
    }
    return true;
}

const struct automaton *number_range_compile(struct compiler *c, const struct number_range *r) {
    struct numerals n = {0};
    if (!compiler_spend(c, sizeof n / 4) || !describe(&n, r, c->err)) return NULL;
    const int32_t id = table_add(&c->numbers, &n, sizeof n, c->err);
    if (id < 0) return NULL;
    const struct numeral start = {.part = START};
    struct table_entry *known = &c->numbers.entries[id];
    if (!known->pointer)
        known->pointer = automaton_explore(c, explore_numeral, &n, &start, sizeof start);
    return known->pointer;
}
