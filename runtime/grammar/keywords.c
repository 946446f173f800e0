/* keywords.c: reading single keywords of a schema, and saying where they are. */
#include "runtime/grammar/reading.h"

#include "base/util.h"
#include "runtime/grammar/numbers.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SCHEMA = TYPE_OBJECT | TYPE_BOOLEAN, LARGEST_COUNT = INT32_MAX };

static const struct {
    const char *name;
    unsigned constrains, takes;
} keywords[N_KEYWORDS] = {
    [KEY_REF] = {"$ref", TYPE_ANY, TYPE_STRING},
    [KEY_ALL_OF] = {"allOf", TYPE_ANY, TYPE_ARRAY},
    [KEY_ANY_OF] = {"anyOf", TYPE_ANY, TYPE_ARRAY},
    [KEY_ONE_OF] = {"oneOf", TYPE_ANY, TYPE_ARRAY},
    [KEY_TYPE] = {"type", TYPE_ANY, TYPE_STRING | TYPE_ARRAY},
    [KEY_ENUM] = {"enum", TYPE_ANY, TYPE_ARRAY},
    [KEY_CONST] = {"const", TYPE_ANY, TYPE_ANY},
    [KEY_MINIMUM] = {"minimum", TYPE_NUMBER, TYPE_NUMBER},
    [KEY_MAXIMUM] = {"maximum", TYPE_NUMBER, TYPE_NUMBER},
    [KEY_EXCLUSIVE_MINIMUM] = {"exclusiveMinimum", TYPE_NUMBER, TYPE_NUMBER | TYPE_BOOLEAN},
    [KEY_EXCLUSIVE_MAXIMUM] = {"exclusiveMaximum", TYPE_NUMBER, TYPE_NUMBER | TYPE_BOOLEAN},
    [KEY_MULTIPLE_OF] = {"multipleOf", TYPE_NUMBER, TYPE_NUMBER},
    [KEY_MIN_LENGTH] = {"minLength", TYPE_STRING, TYPE_INTEGER},
    [KEY_MAX_LENGTH] = {"maxLength", TYPE_STRING, TYPE_INTEGER},
    [KEY_PATTERN] = {"pattern", TYPE_STRING, TYPE_STRING},
    [KEY_FORMAT] = {"format", TYPE_STRING, TYPE_STRING},
    [KEY_ITEMS] = {"items", TYPE_ARRAY, SCHEMA | TYPE_ARRAY},
    [KEY_PREFIX_ITEMS] = {"prefixItems", TYPE_ARRAY, TYPE_ARRAY},
    [KEY_ADDITIONAL_ITEMS] = {"additionalItems", TYPE_ARRAY, SCHEMA},
    [KEY_MIN_ITEMS] = {"minItems", TYPE_ARRAY, TYPE_INTEGER},
    [KEY_MAX_ITEMS] = {"maxItems", TYPE_ARRAY, TYPE_INTEGER},
    [KEY_UNIQUE_ITEMS] = {"uniqueItems", TYPE_ARRAY, TYPE_BOOLEAN},
    [KEY_PROPERTIES] = {"properties", TYPE_OBJECT, TYPE_OBJECT},
    [KEY_REQUIRED] = {"required", TYPE_OBJECT, TYPE_ARRAY},
    [KEY_ADDITIONAL_PROPERTIES] = {"additionalProperties", TYPE_OBJECT, SCHEMA},
    [KEY_PROPERTY_NAMES] = {"propertyNames", TYPE_OBJECT, SCHEMA},
    [KEY_MIN_PROPERTIES] = {"minProperties", TYPE_OBJECT, TYPE_INTEGER},
    [KEY_MAX_PROPERTIES] = {"maxProperties", TYPE_OBJECT, TYPE_INTEGER},
    [KEY_NOT] = {"not", TYPE_ANY, TYPE_ANY},
    [KEY_IF] = {"if", TYPE_ANY, TYPE_ANY},
    [KEY_DYNAMIC_REF] = {"$dynamicRef", TYPE_ANY, TYPE_ANY},
    [KEY_RECURSIVE_REF] = {"$recursiveRef", TYPE_ANY, TYPE_ANY},
    [KEY_CONTAINS] = {"contains", TYPE_ARRAY, TYPE_ANY},
    [KEY_UNEVALUATED_ITEMS] = {"unevaluatedItems", TYPE_ARRAY, TYPE_ANY},
    [KEY_PATTERN_PROPERTIES] = {"patternProperties", TYPE_OBJECT, TYPE_ANY},
    [KEY_UNEVALUATED_PROPERTIES] = {"unevaluatedProperties", TYPE_OBJECT, TYPE_ANY},
    [KEY_DEPENDENCIES] = {"dependencies", TYPE_OBJECT, TYPE_ANY},
    [KEY_DEPENDENT_REQUIRED] = {"dependentRequired", TYPE_OBJECT, TYPE_ANY},
    [KEY_DEPENDENT_SCHEMAS] = {"dependentSchemas", TYPE_OBJECT, TYPE_ANY},
};

const char *keyword_name(enum keyword k) { return keywords[k].name; }
unsigned keyword_types(enum keyword k) { return keywords[k].constrains; }

/* ---- Values ---- */

unsigned types_named(const json_t *type) {
    unsigned types = json_type_named(type);
    for (size_t i = 0; i < json_array_size(type); i++) {
        const unsigned more = json_type_named(json_array_get(type, i));
        if (!more || i == MAX_PARTS) return 0;
        types |= more;
    }
    return types;
}

unsigned types_of_value(const json_t *value) {
    if (json_is_number(value))
        return floorl(number_value(value)) == number_value(value) ? TYPE_INTEGER : TYPE_FRACTION;
    if (json_is_string(value)) return TYPE_STRING;
    if (json_is_array(value)) return TYPE_ARRAY;
    if (json_is_object(value)) return TYPE_OBJECT;
    return json_is_boolean(value) ? TYPE_BOOLEAN : TYPE_NULL;
}

bool values_equal(const json_t *a, const json_t *b) {
    if (json_is_number(a) && json_is_number(b)) return number_value(a) == number_value(b);
    return json_equal(a, b);
}

/* ---- Places ---- */

struct path place_path(const struct place *place) {
    struct path path = {""};
    for (;; place = place->parent) {
        const struct path tail = path;
        char step[sizeof path.text / 2];
        const bool is_first = !place || !place->parent || place->keyword == KEY_REF;
        if (is_first)
            snprintf(step, sizeof step, "%s", place && place->name ? place->name : "#");
        else if (place->index >= 0)
            snprintf(step, sizeof step, "/%s/%d", keyword_name(place->keyword), place->index);
        else
            snprintf(step, sizeof step, "/%s%s%s", keyword_name(place->keyword),
                     place->name ? "/" : "", place->name ? place->name : "");
        const bool fits = strlen(step) + strlen(tail.text) + sizeof "..." <= sizeof path.text;
        stpcpy(stpcpy(path.text, fits ? step : "..."), tail.text);
        if (is_first || !fits) return path;
    }
}

bool reading_overlook(struct reading *r, const struct place *place, enum keyword k,
                      const char *reason) {
    struct pawl_error *err = r->c->err;
    if (!reason && err->status != PAWL_BAD_INPUT) return false;
    if (!r->strict) return true;
    if (reason) error_set(err, PAWL_BAD_INPUT, "%s", reason);
    return error_context(err, "\"%s\" at %s cannot be enforced", keyword_name(k),
                         place_path(place).text);
}

/* ---- Facts ---- */

static bool is_well_formed(enum keyword k, const json_t *value) {
    if (!(types_of_value(value) & keywords[k].takes)) return false;
    if (keywords[k].takes == TYPE_INTEGER) return number_value(value) >= 0;
    for (size_t i = 0; k == KEY_REQUIRED && i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i))) return false;
    return k != KEY_TYPE || types_named(value) != 0;
}

bool facts_read(struct reading *r, struct facts *f, const struct place *place) {
    *f = (struct facts){.place = place};
    if (place->keyword == KEY_CONST) {
        f->values[KEY_CONST] = place->schema;
        return true;
    }
    if (r->strict && !(types_of_value(place->schema) & SCHEMA))
        return error_set(r->c->err, PAWL_BAD_INPUT,
                         "the schema at %s is not an object or a boolean", place_path(place).text);

    const char *name;
    json_t *value;
    json_object_foreach((json_t *)place->schema, name, value) {
        if (!compiler_spend(r->c, N_KEYWORDS + json_array_size(value))) return false;
        enum keyword k = 0;
        while (k < N_KEYWORDS && strcmp(keywords[k].name, name) != 0) k++;
        if (k == N_KEYWORDS) continue;
        if (is_well_formed(k, value))
            f->values[k] = value;
        else if (!reading_overlook(r, place, k, "its value is malformed"))
            return false;
    }
    /* The patterns say which keys are additional, so neither keyword means much alone. */
    if (f->values[KEY_PATTERN_PROPERTIES]) f->values[KEY_ADDITIONAL_PROPERTIES] = json_true();
    return true;
}

struct place facts_child(const struct facts *f, enum keyword k, const char *name, int index) {
    const json_t *value = f->values[k];
    if (name) value = json_object_get(value, name);
    if (index >= 0) value = json_array_get(value, (size_t)index);
    return (struct place){value, f->place, k, name, index};
}

uint32_t parts_count(const struct reading *r, enum keyword k, bool is_max) {
    uint32_t count = is_max ? UNBOUNDED : 0;
    for_each_part(part, r) {
        if (!part->values[k]) continue;
        const uint32_t given = (uint32_t)fminl(number_value(part->values[k]), LARGEST_COUNT);
        count = is_max ? min_size(count, given) : max_size(count, given);
    }
    return count;
}

const struct place *parts_place(const struct reading *r, enum keyword k) {
    const struct place *place = NULL;
    for_each_part(part, r)
        if (part->values[k]) place = part->place;
    return place;
}
