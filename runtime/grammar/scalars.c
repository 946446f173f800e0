/* scalars.c: the shapes of numbers, strings, booleans and null. */
#include "runtime/grammar/reading.h"

#include "base/utf8.h"
#include "base/util.h"
#include "runtime/grammar/formats.h"
#include "runtime/grammar/numbers.h"
#include "runtime/grammar/regex.h"

#include <string.h>

/* ---- Numbers ---- */

static void read_bound(struct number_range *range, const struct facts *f, bool is_high) {
    const json_t *bound = f->values[is_high ? KEY_MAXIMUM : KEY_MINIMUM];
    const json_t *exclusive = f->values[is_high ? KEY_EXCLUSIVE_MAXIMUM : KEY_EXCLUSIVE_MINIMUM];
    if (bound) number_range_narrow(range, bound, is_high, json_is_true(exclusive));
    if (json_is_number(exclusive)) number_range_narrow(range, exclusive, is_high, true);
}

static bool read_multiple(struct reading *r, struct number_range *range, const struct facts *f) {
    const json_t *value = f->values[KEY_MULTIPLE_OF];
    const int before = max_int(range->multiple, 1);
    for (int common = before; common <= NUMBER_MAX_MULTIPLE; common += before) {
        const long double x = number_value(value);
        if (x < 1 || x > common || x != (int)x || common % (int)x != 0) continue;
        range->multiple = common;
        range->is_integer = true;
        return true;
    }
    return reading_overlook(r, f->place, KEY_MULTIPLE_OF, "it must be whole, and from 1 to 1000");
}

static bool read_range(struct reading *r, struct number_range *range, unsigned types) {
    range->is_integer = !(types & TYPE_FRACTION);
    for_each_part(part, r) {
        read_bound(range, part, false);
        read_bound(range, part, true);
        if (part->values[KEY_MULTIPLE_OF] &&
            !(compiler_spend(r->c, NUMBER_MAX_MULTIPLE) && read_multiple(r, range, part)))
            return false;
    }
    return true;
}

/* Blames the first of the keywords from `first` to `last` that is there. */
static bool blame_any(struct reading *r, enum keyword first, enum keyword last) {
    while (first < last && !parts_place(r, first)) first++;
    return reading_blame(r, first);
}

static bool add_number(struct reading *r, const struct number_range *range) {
    const struct automaton *a = number_range_compile(r->c, range);
    const struct lexeme *l = a ? lexeme_create(r->c, a, SPELLING_BARE, 0, UNBOUNDED) : NULL;
    if (l && lexeme_is_empty(l)) return blame_any(r, KEY_MINIMUM, KEY_MULTIPLE_OF);
    return l && reading_shape(r, (struct shape){SHAPE_NUMBER, .lexeme = l});
}

/* ---- Strings ---- */

/* Narrows *l to the texts that match, and are no longer than max_length. */
static bool narrow(struct compiler *c, const struct lexeme **l, const char *pattern, size_t n_bytes,
                   uint32_t max_length) {
    const int64_t max_steps = compiler_ration(c);
    const struct regex_texts *t = regex_compile(c, pattern, n_bytes);
    const struct automaton *a = t ? automaton_intersect(c, (*l)->automaton, t->automaton) : NULL;
    max_length = min_size(max_length, (*l)->max_length);
    const struct lexeme *narrower =
        a ? lexeme_create(c, a, SPELLING_ESCAPED, max_size((*l)->min_length, t->min_length),
                          min_size(max_length, t->max_length))
          : NULL;
    c->max_steps = max_steps;
    if (narrower) *l = narrower;
    return narrower != NULL;
}

static bool read_format(struct reading *r, const struct lexeme **l, const struct facts *f) {
    const struct string_format *format =
        string_format_find(json_string_value(f->values[KEY_FORMAT]));
    if (!format) return reading_overlook(r, f->place, KEY_FORMAT, "this format is not known");
    const uint32_t max_length = format->max_length ? format->max_length : UNBOUNDED;
    const char *patterns[] = {format->pattern, format->second_pattern};
    for (size_t i = 0; i < COUNT_OF(patterns) && patterns[i]; i++)
        if (!narrow(r->c, l, patterns[i], strlen(patterns[i]), max_length))
            return reading_overlook(r, f->place, KEY_FORMAT, NULL);
    return true;
}

static const struct lexeme *read_string(struct reading *r) {
    const struct lexeme *l =
        lexeme_create(r->c, &automaton_any, SPELLING_ESCAPED, parts_count(r, KEY_MIN_LENGTH, false),
                      parts_count(r, KEY_MAX_LENGTH, true));
    if (!l) return NULL;
    for_each_part(part, r) {
        const json_t *pattern = part->values[KEY_PATTERN];
        if (part->values[KEY_FORMAT] && !read_format(r, &l, part)) return NULL;
        if (pattern &&
            !narrow(r->c, &l, json_string_value(pattern), json_string_length(pattern), UNBOUNDED) &&
            !reading_overlook(r, part->place, KEY_PATTERN, NULL))
            return NULL;
    }
    return l;
}

static bool add_string(struct reading *r, const struct lexeme *l) {
    if (!lexeme_is_empty(l)) return reading_shape(r, (struct shape){SHAPE_STRING, .lexeme = l});
    return blame_any(r, l->automaton->n_states ? KEY_MIN_LENGTH : KEY_PATTERN, KEY_FORMAT);
}

static bool string_fits(const struct lexeme *l, const json_t *string) {
    const char *text = json_string_value(string);
    const size_t length = utf8_length(text, json_string_length(string));
    return length >= l->min_length && length <= l->max_length &&
           automaton_accepts(l->automaton, text, json_string_length(string));
}

/* ---- Constants ---- */

static bool add_constants(struct reading *r, const json_t **constants, size_t n) {
    return n == 0 || reading_shape(r, (struct shape){SHAPE_CONSTANTS, .constants = constants,
                                                     .n_constants = n});
}

static bool add_fitting(struct reading *r, const json_t **constants, size_t n_constants,
                        const struct number_range *range, const struct lexeme *string) {
    const enum keyword k = parts_place(r, KEY_CONST) ? KEY_CONST : KEY_ENUM;
    size_t n = 0;
    for (size_t i = 0; i < n_constants; i++) {
        const json_t *value = constants[i];
        if (!compiler_spend(r->c, 4 + json_string_length(value))) return false;
        if (number_is_inexact(value) &&
            !reading_overlook(r, parts_place(r, k), k, "a number in it needs more than 64 bits"))
            return false;
        if (json_is_number(value) && !number_range_holds(range, value)) continue;
        if (string && json_is_string(value) && !string_fits(string, value)) continue;
        constants[n++] = value;
    }
    return add_constants(r, constants, n);
}

static bool add_keywords(struct reading *r, unsigned types) {
    const json_t **constants = compiler_array(r->c, 3, sizeof *constants);
    if (!constants) return false;
    size_t n = 0;
    if (types & TYPE_NULL) constants[n++] = json_null();
    if (types & TYPE_BOOLEAN) constants[n++] = json_true();
    if (types & TYPE_BOOLEAN) constants[n++] = json_false();
    return add_constants(r, constants, n);
}

bool scalars_add(struct reading *r, unsigned types, const json_t **constants, size_t n_constants) {
    struct number_range range = {0};
    if ((types & TYPE_NUMBER) && !read_range(r, &range, types)) return false;
    const struct lexeme *string = types & TYPE_STRING ? read_string(r) : NULL;
    if ((types & TYPE_STRING) && !string) return false;

    if (constants) return add_fitting(r, constants, n_constants, &range, string);
    return add_keywords(r, types) && (!(types & TYPE_NUMBER) || add_number(r, &range)) &&
           (!string || add_string(r, string));
}
